"""Branches and loops. One that changes memory yields the new version, and a loop carries it."""

from collections.abc import Sequence, Set

from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import EffectInstance, IsTerminator, MemoryWriteEffect, Pure, RecursiveMemoryEffect

from twc.dialects.core.op import literal_def, require
from twc.dialects.core.types import CONDITION, INDEX
from twc.dialects.scalar.ops.memory import MEMORY, MemoryType, memory_among
from twc.dialects.scalar.ops.values import ScalarOp


@irdl_op_definition
class YieldOp(ScalarOp):
    """End a block, and hand values to the branch or loop that owns it."""

    name = "scalar.yield"
    traits = traits_def(IsTerminator(), Pure())
    values = var_operand_def()

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), ControlOp), "belongs in a scalar branch or loop")


class EffectsOfBlocks(RecursiveMemoryEffect):
    """A branch or loop that gives memory writes it, so its blocks need not be searched for effects."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        return MemoryWriteEffect.get_effects(op) if memory_among(op.results) else super().get_effects(op)


class ControlOp(ScalarOp):
    traits = traits_def(EffectsOfBlocks())


class LoopOp(ControlOp):
    @property
    def is_innermost(self) -> bool:
        return not any(isinstance(op, LoopOp) for region in self.regions for op in region.walk())


def _require_block(block: Block, arguments: Sequence[Attribute], yielded: Sequence[Attribute]) -> None:
    def listed(types: Sequence[Attribute]) -> str:
        return f"({', '.join(map(str, types))})"

    if tuple(block.arg_types) != tuple(arguments):
        require(False, f"its block must take {listed(arguments)}")
    last = block.last_op
    if not isinstance(last, YieldOp) or tuple(last.operand_types) != tuple(yielded):
        require(False, f"its block must yield {listed(yielded)}")


def _require_carried(op: ControlOp, initial: Sequence[SSAValue]) -> None:
    require(tuple(value.type for value in initial) == tuple(op.result_types), "gives the types it carries")


@irdl_op_definition
class IfOp(ControlOp):
    """Run the first block if the condition holds, else the second."""

    name = "scalar.if"
    condition = operand_def(CONDITION)
    outputs = var_result_def()
    then_region = region_def("single_block")
    else_region = region_def("single_block")

    def verify_(self) -> None:
        for region in self.regions:
            _require_block(region.block, (), self.result_types)


@irdl_op_definition
class ForOp(LoopOp):
    """Run the block, which takes the counter and the carried values, for `range(start, stop, step)`."""

    name = "scalar.for"
    start = operand_def(INDEX)
    stop = operand_def(INDEX)
    initial = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    step = literal_def(int, 1)

    def verify_(self) -> None:
        require(0 < self.step < 2**63, "its step must be a positive i64")
        _require_carried(self, self.initial)
        _require_block(self.block, (INDEX, *self.result_types), self.result_types)


@irdl_op_definition
class WhileOp(LoopOp):
    """The first block yields a condition and the carried values. While it holds they go to the second block,
    which yields the next ones; then they are the results."""

    name = "scalar.while"
    initial = var_operand_def()
    outputs = var_result_def()
    condition_region = region_def("single_block")
    body = region_def("single_block")

    def verify_(self) -> None:
        _require_carried(self, self.initial)
        _require_block(self.condition_region.block, self.result_types, (CONDITION, *self.result_types))
        _require_block(self.body.block, self.result_types, self.result_types)


@irdl_op_definition
class ParallelOp(LoopOp):
    """Share `range(count)` among the cores, then wait for all. The block takes the counter and memory."""

    name = "scalar.parallel"
    memory = operand_def(MemoryType)
    count = operand_def(INDEX)
    result = result_def(MemoryType)
    body = region_def("single_block")

    def verify_(self) -> None:
        _require_block(self.block, (INDEX, MEMORY), (MEMORY,))
        parent = self.parent_op()
        while parent is not None:
            require(not isinstance(parent, ParallelOp), "cannot be inside another parallel loop")
            parent = parent.parent_op()
