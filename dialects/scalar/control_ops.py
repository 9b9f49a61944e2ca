"""Branches and loops. One that changes memory yields the new version, and a loop carries it."""

from collections.abc import Sequence

from xdsl.ir import Attribute, Block, SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import IsTerminator, MemoryReadEffect, MemoryWriteEffect, Pure, RecursiveMemoryEffect

from twc.dialects.base import Operand, Operands, Setting, require
from twc.dialects.elements import BOOL
from twc.dialects.scalar.memory import MEMORY
from twc.dialects.scalar.value_ops import ScalarOp, require_indices, require_memory
from twc.dialects.types import INDEX, value_type


class YieldOp(ScalarOp):
    """End a block, and hand values to the branch or loop that owns it."""

    name = "scalar.yield"
    traits = traits_def(IsTerminator(), Pure())
    result_count = 0
    values = Operands(0)

    def check(self) -> None:
        require(isinstance(self.parent_op(), ControlOp), "belongs in a scalar branch or loop")


class ControlOp(ScalarOp):
    traits = traits_def(RecursiveMemoryEffect())
    result_count = None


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


class IfOp(ControlOp):
    """Run the first block if the condition holds, else the second."""

    name = "scalar.if"
    region_count = 2
    condition = Operand(0)

    @property
    def then_block(self) -> Block:
        return self.regions[0].block

    @property
    def else_block(self) -> Block:
        return self.regions[1].block

    def check(self) -> None:
        require(self.condition.type == value_type(BOOL), "its condition must be an i1")
        for region in self.regions:
            _require_block(region.block, (), self.result_types)


class ForOp(ControlOp):
    """Run the block, which takes the counter and the carried values, for `range(start, stop, step)`."""

    name = "scalar.for"
    region_count = 1
    start = Operand(0)
    stop = Operand(1)
    initial = Operands(2)
    step = Setting(int, 1)

    def check(self) -> None:
        require_indices("its bounds", self.start, self.stop)
        require(0 < self.step < 2**63, "its step must be a positive i64")
        _require_carried(self, self.initial)
        _require_block(self.block, (INDEX, *self.result_types), self.result_types)


class WhileOp(ControlOp):
    """The first block yields a condition and the carried values. While it holds they go to the second block,
    which yields the next ones; then they are the results."""

    name = "scalar.while"
    region_count = 2
    initial = Operands(0)

    @property
    def condition_block(self) -> Block:
        return self.regions[0].block

    @property
    def body_block(self) -> Block:
        return self.regions[1].block

    def check(self) -> None:
        _require_carried(self, self.initial)
        _require_block(self.condition_block, self.result_types, (value_type(BOOL), *self.result_types))
        _require_block(self.body_block, self.result_types, self.result_types)


class ParallelOp(ControlOp):
    """Share `range(count)` among the cores, then wait for all. The block takes the counter and memory."""

    name = "scalar.parallel"
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())  # even an empty one is a barrier
    region_count = 1
    result_count = 1
    memory = Operand(0)
    count = Operand(1)

    def check(self) -> None:
        require_memory(self.memory, self.result)
        require_indices("its count", self.count)
        _require_block(self.block, (INDEX, MEMORY), (MEMORY,))
        parent = self.parent_op()
        while parent is not None:
            require(not isinstance(parent, ParallelOp), "cannot be inside another parallel loop")
            parent = parent.parent_op()
