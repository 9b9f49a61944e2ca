"""Needs named ops. Leaves no product that reads a repeated copy of a group's keys or values."""

import math

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.rewriting import PatternPass
from twc.dialects.core.sizes import is_static
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import form_of
from twc.dialects.tensor.ops.named import Shape, with_rank
from twc.passes.attention.blocks import scaled_operand
from twc.passes.tensor.rewriting import rebuild, tensor_rewrite_pattern


def unrepeated(value: SSAValue) -> tuple[Tensor, Shape] | None:
    """If a value repeats matrices: each of them once, and the batch axes along which they broadcast to it."""
    op, shape = value.owner, form_of(value).shape
    if isinstance(op, ops.BroadcastOp):
        own = with_rank(form_of(op.source).shape, len(shape))
        is_plain = all(size in (1, wanted) for size, wanted in zip(own, shape, strict=True))
        return (tl.lift(op.source).reshape(own), shape[:-2]) if is_plain and own[-2:] == shape[-2:] else None
    if isinstance(op, ops.ReshapeOp):
        old = form_of(op.source).shape
        return unrepeated(op.source) if (old[-2:], math.prod(old)) == (shape[-2:], math.prod(shape)) else None
    if isinstance(op, ops.TransposeOp) and op.permutation[:-2] == tuple(range(len(shape) - 2)):
        found = unrepeated(op.source)
        return found and (found[0].mT if op.permutation[-1] < op.permutation[-2] else found[0], found[1])
    if isinstance(op, ops.NamedOp) and (source := scaled_operand(op)) and (found := unrepeated(source)):
        return rebuild(
            op, *(found[0] if x is source else tl.lift(x).reshape(()) for x in op.operands)
        ), found[1]
    return None


class BroadcastRepeatedMatrices(RewritePattern):
    """A product broadcasts by a stride of 0, where a reshape that merges the repeats has to copy."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.MatmulOp) -> Tensor | None:
        lhs, heads = tl.lift(op.lhs), form_of(op.rhs).shape[:-2]
        if lhs.shape[:-2] != heads or not (found := unrepeated(op.rhs)):
            return None
        matrices, batch = found
        # Splitting an axis at a size that varies would itself take a copy.
        if len(batch) <= len(heads) or matrices.shape[:-2] == batch or not is_static(batch[1:]):
            return None
        return (lhs.reshape(*batch, *lhs.shape[-2:]) @ matrices).reshape(form_of(op.result).shape)


class ShareHeads(PatternPass):
    """Let the heads of a group read one copy of their keys and values."""

    name = "share-heads"
    patterns = (BroadcastRepeatedMatrices(),)
