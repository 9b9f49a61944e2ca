"""Needs scalar IR. Leaves loops without the work that is the same on every trip and cannot trap.

Scalars leave the loop's branches too. A SIMD value holds its registers for as long as the loop runs, so it
leaves only an innermost loop, and only while such values take no more than a share of the registers.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.elements import is_integer
from twc.dialects.core.types import dtype_of, lanes_of
from twc.dialects.opcode.instruction import group_size
from twc.dialects.scalar import ops
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.passes.scalar.rewriting import LOOPS, blocks_of, insert_before

_SHARE_OF_REGISTERS = 4
"""One in this many."""


def _is_speculatable(op: Operation) -> bool:
    if not isinstance(op, ops.ElementwiseOp):
        return type(op) in ops.PURE
    can_trap = op.operation.traps_on_integers and is_integer(dtype_of(op.result.type))
    return not can_trap or bool(ops.constant_of(op.operands[1]))


def _vector_registers(value: SSAValue, target: Target) -> int:
    lanes = lanes_of(value.type)
    if lanes == 1 or target.vector is None or isinstance(value.owner, ops.BroadcastOp):
        return 0  # opcodes take a broadcast scalar as it is
    return group_size(dtype_of(value.type), lanes, target.lanes)


def _hoist_from(loop: Operation, budget: int, target: Target) -> None:
    hoisted: set[SSAValue] = set()
    inside: set[SSAValue] = {argument for block in blocks_of(loop) for argument in block.args}
    for op in _trip(loop):
        if inside.isdisjoint(op.operands) and _is_speculatable(op):
            ended = (x for x in op.operands if x in hoisted and x.has_one_use())
            cost = _vector_registers(op.results[0], target) - sum(_vector_registers(x, target) for x in ended)
            if cost <= (budget if op.parent_op() is loop else 0):
                budget -= cost
                op.detach()
                hoisted.add(insert_before(loop, op))
                continue
        inside.update(op.results)


def _trip(parent: Operation) -> Iterator[Operation]:
    """The ops of a loop in order, with those in its branches but not those in its inner loops."""
    for op in [op for block in blocks_of(parent) for op in block.ops]:
        if isinstance(op, ops.IfOp):
            yield from _trip(op)
        yield op


def _hoist(block: Block, target: Target) -> bool:
    """Work from the inside out, and say whether the block has a loop."""
    has_loop = False
    for op in [op for op in block.ops if op.regions]:
        inner_loops = [_hoist(inner, target) for inner in blocks_of(op)]
        if isinstance(op, LOOPS):
            registers = target.vector.registers if target.vector and not any(inner_loops) else 0
            _hoist_from(op, registers // _SHARE_OF_REGISTERS, target)
        has_loop = has_loop or any(inner_loops) or isinstance(op, LOOPS)
    return has_loop


@dataclass(frozen=True)
class HoistInvariants(ModulePass):
    """Move out of each loop what is the same on every trip."""

    name = "hoist-invariants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _hoist(op.body.block, get_target(op))
