"""Needs named ops. Leaves none that depends only on constants, with three exceptions.

A small constant is not expanded into a huge one, an error is left for run time, and weights may stay
quantized. A transpose, slice or reshape of a constant shares its memory.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.values import MOST_WRITTEN_OUT, Values
from twc.dialects.tensor.ops import (
    BroadcastOp,
    CheckOp,
    ConstantOp,
    DequantizeOp,
    ForOp,
    IfOp,
    NamedOp,
    constant_of,
    form_of,
)
from twc.passes.tensor.rewriting import Rules, replace
from twc.passes.tensor.views import compacted

MOST_EXPANDED = 1 << 16
"""A result with more elements than this is folded only if it has no more than its operands together."""


def _known(value: SSAValue) -> Array | None:
    op = value.owner
    if isinstance(op, BroadcastOp) and (source := constant_of(op.source)) is not None:
        return op.evaluate([source])
    return constant_of(value)


def _fold(op: NamedOp) -> Array | None:
    arrays: list[Array] = []
    for operand in op.operands:
        if (array := _known(operand)) is None:
            return None
        arrays.append(array)
    # A broadcast is free at run time, so it is expanded only as part of what uses it.
    limit = MOST_WRITTEN_OUT if isinstance(op, BroadcastOp) else MOST_EXPANDED
    sizes = [form_of(op.result).size, *(array.size for array in arrays)]
    if max(sizes) > max(limit, sum(compacted(array).size for array in arrays)):
        return None
    try:
        return op.evaluate(arrays)
    except ExecutionError:
        return None


class _Folder(Rules):
    def __init__(self, keep_quantized: bool) -> None:
        super().__init__()
        self.keep_quantized = keep_quantized

    def visit(self, op: Operation, block: Block) -> Operation | None:
        if isinstance(op, IfOp) and (condition := constant_of(op.condition)) is not None:
            branch = op.regions[0 if condition.item() else 1].block
            assert branch.last_op is not None
            end = branch.detach_op(branch.last_op)
            values, end.operands = list(end.operands), ()
            return replace(op, block, branch, values)
        if isinstance(op, ForOp) and (count := constant_of(op.count)) is not None and count.item() <= 0:
            return replace(op, block, Block(), list(op.initial))
        if isinstance(op, CheckOp) and (holds := constant_of(op.condition)) is not None and holds.item():
            return replace(op, block, Block(), [])
        if isinstance(op, NamedOp) and not self._keeps(op) and (array := _fold(op)) is not None:
            folded = ConstantOp.build((), op.result_types, location=op.location, values=Values(array))
            return replace(op, block, Block([folded]), [folded.result])
        return super().visit(op, block)

    def _keeps(self, op: NamedOp) -> bool:
        if isinstance(op, DequantizeOp):
            return self.keep_quantized and form_of(op.source).dtype.itemsize == 1
        return isinstance(op, ConstantOp)


@dataclass(frozen=True)
class FoldConstants(ModulePass):
    """Compute at compile time the tensors that depend on no input."""

    name = "fold-constants"
    keep_quantized: bool = False
    """Leave the dequantization of 8-bit constants, for the passes that use them as integers."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _Folder(self.keep_quantized).apply(op)
