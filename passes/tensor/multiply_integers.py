"""Needs dequantizations right before the products that use them. Leaves 8-bit products with int32 sums.

    dequantize(a, s, y) @ dequantize(b, t, z)   becomes   convert((a - y) @ (b - z)) * (s * t)

Zero points do not widen the operands: they are corrected for afterwards, and padding is the zero point.
"""

import math

from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.rewriting import PatternPass
from twc.dialects.core.sizes import most_of
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.quantized import is_zero
from twc.dialects.tensor.builder.reductions import widened
from twc.dialects.tensor.builder.windows import per_channel
from twc.dialects.tensor.ops import ConvOp, MatmulOp
from twc.passes.tensor.quantization import Quantized
from twc.passes.tensor.rewriting import tensor_rewrite_pattern

MOST_TERMS = (2**31 - 1) // 255**2
"""A longer sum could overflow int32, and stays in floats."""


def _scaled(sums: Tensor, lhs_scale: Tensor, rhs_scale: Tensor) -> Tensor:
    return (sums * (widened(lhs_scale) * widened(rhs_scale))).astype(lhs_scale.dtype)


class UseIntegerMatmul(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp) -> Tensor | None:
        a, b = Quantized.of(op.lhs), Quantized.of(op.rhs)
        if not a or not b or most_of(a.integers.shape[-1]) > MOST_TERMS:
            return None
        if a.integers.ndim - 1 in a.varying_axes or b.integers.ndim - 2 in b.varying_axes:
            return None
        return _scaled(
            tl.matmul_integer(a.integers, b.integers, a.zero_point, b.zero_point), a.scale, b.scale
        )


class UseIntegerConv(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ConvOp) -> Tensor | None:
        x, w = Quantized.of(op.source), Quantized.of(op.weights)
        if not x or not w or math.prod(w.integers.shape[1:]) > MOST_TERMS:
            return None
        if x.varying_axes or w.varying_axes - {0} or not is_zero(tl.lift(op.fill)):
            return None
        geometry = op.strides, op.pads, op.dilations, op.groups
        sums = tl.conv_integer(x.integers, w.integers, x.zero_point, w.zero_point, *geometry)
        return _scaled(sums, x.scale, per_channel(w.scale, sums))


class MultiplyIntegers(PatternPass):
    """Run products and convolutions of dequantized tensors on their 8-bit integers."""

    name = "multiply-integers"
    patterns = (UseIntegerMatmul(), UseIntegerConv())
