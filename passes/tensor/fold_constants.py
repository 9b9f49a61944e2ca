"""Needs named ops. Leaves none that depends only on constants, with three exceptions.

A small constant is not expanded into a huge one, an error is left for run time, and weights may stay
quantized. A transpose, slice or reshape of a constant shares its memory.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.core.sizes import dims_in, is_static
from twc.dialects.core.values import MOST_WRITTEN_OUT, Values
from twc.dialects.tensor.canonicalization import CONTROL_PATTERNS
from twc.dialects.tensor.ops import BroadcastOp, ConstantOp, DequantizeOp, NamedOp, constant_of, form_of
from twc.passes.tensor.views import compacted

MOST_EXPANDED = 1 << 16
"""A result with more elements than this is folded only if it has no more than its operands together."""


def _known(value: SSAValue) -> Array | None:
    op = value.owner
    if isinstance(op, BroadcastOp) and (source := constant_of(op.source)) is not None:
        return op.evaluate([source]) if is_static(form_of(value).shape) else None
    return constant_of(value)


def _fold(op: NamedOp) -> Array | None:
    arrays: list[Array] = []
    for operand in op.operands:
        if (array := _known(operand)) is None:
            return None
        arrays.append(array)
    if dims_in((form_of(op.result).shape, *op.literals.values())):
        return None
    # A broadcast is free at run time, so it is expanded only as part of what uses it.
    limit = MOST_WRITTEN_OUT if isinstance(op, BroadcastOp) else MOST_EXPANDED
    sizes = [form_of(op.result).size, *(array.size for array in arrays)]
    if max(sizes) > max(limit, sum(compacted(array).size for array in arrays)):
        return None
    try:
        return op.evaluate(arrays)
    except ExecutionError:
        return None


@dataclass
class FoldNamedOp(RewritePattern):
    keep_quantized: bool

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: NamedOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, DequantizeOp) and self.keep_quantized and form_of(op.source).dtype.itemsize == 1:
            return
        if op.operands and (array := _fold(op)) is not None:
            rewriter.replace(op, ConstantOp.build((), op.result_types, values=Values(array)))


@dataclass(frozen=True)
class FoldConstants(ModulePass):
    """Compute at compile time the tensors that depend on no input."""

    name = "fold-constants"
    keep_quantized: bool = False
    """Leave the dequantization of 8-bit constants, for the passes that use them as integers."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, [FoldNamedOp(self.keep_quantized), *CONTROL_PATTERNS])
