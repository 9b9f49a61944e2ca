"""Needs named ops with constants folded. Leaves at most one constant shift after a product with weights.

    (conv(x, w) + b - mean) * scale + shift   becomes   conv(x, w * scale) + ((b - mean) * scale + shift)

This is how a batch norm disappears. Like any reordered sum, it changes roundings.
"""

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.elements import FLOAT32, FLOAT64, Array
from twc.dialects.core.rewriting import PatternPass
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import ConvOp, ElementwiseOp, MatmulOp, constant_of, form_of
from twc.dialects.tensor.ops.named import with_rank
from twc.passes.tensor.rewriting import operands_of, rebuild, split_constant, tensor_rewrite_pattern


def _weighted(value: SSAValue) -> ConvOp | MatmulOp | None:
    """The product with constant weights that gives the value, if nothing else uses it."""
    op = value.owner
    if not isinstance(op, ConvOp | MatmulOp) or constant_of(op.operands[1]) is None:
        return None
    return op if value.has_one_use() and form_of(value).dtype in (FLOAT32, FLOAT64) else None


def _per_channel(product: ConvOp | MatmulOp, array: Array) -> bool:
    shape = form_of(product.result).shape
    axis = 1 if isinstance(product, ConvOp) else len(shape) - 1
    fits = array.ndim <= len(shape) and array.size in (1, shape[axis])
    return fits and with_rank(array.shape, len(shape))[axis] == array.size and bool(np.isfinite(array).all())


def _shifted(value: SSAValue) -> tuple[ConvOp | MatmulOp, Array] | None:
    """The value as a product plus a constant for each channel."""
    if not (isinstance(value.owner, ops.AddOp | ops.SubtractOp) and value.has_one_use()):
        return None
    assert isinstance(value.owner, ElementwiseOp)
    if not (parts := split_constant(value.owner)) or not (product := _weighted(parts[0])):
        return None
    shift = parts[1] if isinstance(value.owner, ops.AddOp) else -parts[1]
    return (product, shift) if _per_channel(product, shift) else None


def _finite(x: Tensor) -> Tensor | None:
    return tl.constant(x.numpy(), copy=False) if np.isfinite(x.numpy()).all() else None


class MergeShifts(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.AddOp | ops.SubtractOp) -> Tensor | None:
        if not (parts := split_constant(op)) or not (inner := _shifted(parts[0])):
            return None
        product, shift = inner
        total = (
            _finite(tl.elementwise(op.operation.name, shift, parts[1]))
            if _per_channel(product, parts[1])
            else None
        )
        return None if total is None else tl.lift(product.result) + total


class ScaleWeights(RewritePattern):
    """One scale for all channels is left alone: it is cheap at run time, and spares copying the weights."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.MultiplyOp | ops.DivideOp) -> Tensor | None:
        if not (parts := split_constant(op)):
            return None
        value, scale = parts
        product, shift = _shifted(value) or (_weighted(value), None)
        if product is None or scale.size < 2 or not _per_channel(product, scale) or not scale.all():
            return None
        source, weights, *rest = operands_of(product)
        along_filters = (-1, *(1,) * (weights.ndim - 1)) if isinstance(product, ConvOp) else (-1,)
        scaled = _finite(tl.elementwise(op.operation.name, weights, scale.reshape(along_filters)))
        moved = _finite(tl.elementwise(op.operation.name, 0 if shift is None else shift, scale))
        if scaled is None or moved is None:
            return None
        result = rebuild(product, source, scaled, *rest)
        return result if shift is None else result + moved


class FoldScales(PatternPass):
    """Fold per-channel scales and shifts, such as a batch norm, into constant weights and one bias."""

    name = "fold-scales"
    patterns = (MergeShifts(), ScaleWeights())
