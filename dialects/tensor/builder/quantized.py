"""Quantized tensors: integers that stand for (integer - zero point) * scale."""

import math
from typing import Any

import numpy as np

from twc.dialects.core.elements import INT8, INT32, is_integer, value_range
from twc.dialects.core.locations import refusal
from twc.dialects.tensor.builder import reductions
from twc.dialects.tensor.builder.arguments import Axis, Ints, along, as_axis
from twc.dialects.tensor.builder.creation import as_tensor, constant, make, ones
from twc.dialects.tensor.builder.promotion import astype, floating, promote
from twc.dialects.tensor.builder.shapes import repeat, reshape
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.builder.windows import channels_second, conv, per_channel
from twc.dialects.tensor.ops import DequantizeOp, QuantizeOp


def _along(x: Tensor, parameter: Tensor, axis: Axis | None) -> Tensor:
    if parameter.size == 1:
        return reshape(parameter, ())
    return parameter if axis is None else reshape(parameter, along(as_axis(x, axis), x.ndim, parameter.size))


def _as_zero_point(zero_point: TensorLike, dtype: Any) -> Tensor:
    return (
        constant(zero_point, dtype) if isinstance(zero_point, int | list | tuple) else as_tensor(zero_point)
    )


def quantize(
    x: TensorLike,
    scale: TensorLike,
    zero_point: TensorLike = 0,
    *,
    axis: Axis | None = None,
    dtype: Any = None,
) -> Tensor:
    """round(x / scale) + zero_point, saturated to `dtype`: by default the zero point's type, or int8.

    The scale and zero point broadcast against x, or with `axis` are vectors along it.
    """
    x, scale = promote(x, scale, to_float=True)
    zero_point = _as_zero_point(zero_point, INT8 if dtype is None else dtype)
    zero_point = zero_point if dtype is None else astype(zero_point, dtype)
    return make(QuantizeOp, x, _along(x, scale, axis), _along(x, zero_point, axis), letters=x.axes)


def dequantize(
    x: TensorLike, scale: TensorLike, zero_point: TensorLike = 0, *, axis: Axis | None = None
) -> Tensor:
    """(x - zero_point) * scale, in the scale's type. A product of two such tensors runs on their integers."""
    x = as_tensor(x)
    scale, zero_point = floating(scale), _as_zero_point(zero_point, x.dtype)
    return make(DequantizeOp, x, _along(x, scale, axis), _along(x, zero_point, axis), letters=x.axes)


def is_zero(x: Tensor) -> bool:
    return x.is_constant and not x.numpy().any()


def _recentred(x: TensorLike, zero_point: TensorLike) -> tuple[Tensor, Tensor]:
    """Integers and an int32 zero point, which is 0 if constant integers fit in int8 without it."""
    x, zero_point = as_tensor(x), as_tensor(zero_point)
    if not (is_integer(x.dtype) and is_integer(zero_point.dtype)):
        raise refusal(f"expected integers and their zero point, not {x} and {zero_point}")
    zero_point = astype(zero_point, INT32)
    if x.is_constant and zero_point.is_constant and x.dtype.itemsize == 1 and not is_zero(zero_point):
        centred, (low, high) = (x - zero_point).numpy(), value_range(INT8)
        if centred.shape == x.shape and np.all((low <= centred) & (centred <= high)):
            return constant(centred, INT8, copy=False), constant(0, INT32)
    return x, zero_point


def matmul_integer(
    a: TensorLike, b: TensorLike, a_zero_point: TensorLike = 0, b_zero_point: TensorLike = 0
) -> Tensor:
    """(a - a_zero_point) @ (b - b_zero_point) in int32, by a product of a and b as they are.

    The zero points broadcast against their tensors: at most one for each row of a and each column of b.
    """
    (a, a_zero), (b, b_zero) = _recentred(a, a_zero_point), _recentred(b, b_zero_point)
    product = a @ b
    if a.ndim == 1 or b.ndim == 1:
        matrices = matmul_integer(
            a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, a_zero, b_zero
        )
        return reshape(matrices, product.shape)
    if a_zero.shape[-1:] not in ((), (1,)) or b_zero.shape[-2:-1] not in ((), (1,)):
        raise refusal(f"zero points of shapes {a_zero.shape} and {b_zero.shape} vary along the summed axis")
    if not is_zero(a_zero):
        product -= a_zero * (reductions.sum(b, -2, keepdims=True) - a.shape[-1] * b_zero)
    if not is_zero(b_zero):
        product -= b_zero * reductions.sum(a, -1, keepdims=True)
    return product


@channels_second
def conv_integer(
    x: Tensor,
    weight: TensorLike,
    x_zero_point: TensorLike = 0,
    weight_zero_point: TensorLike = 0,
    stride: Ints = 1,
    padding: Any = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """conv(x - x_zero_point, weight - weight_zero_point) in int32, by a convolution of them as they are.

    x has one zero point, and the weights one or one for each filter.
    """
    weight, fill = as_tensor(weight), reshape(x_zero_point, ())
    weight, weight_zero = _recentred(weight, reshape(weight_zero_point, along(0, max(weight.ndim, 1))))

    def convolve(filters: Tensor) -> Tensor:
        return conv(x, filters, None, stride, padding, dilation, groups, fill=fill)

    result = convolve(weight)
    weight_zero = per_channel(weight_zero, result)
    if not is_zero(fill):
        totals = per_channel(reductions.sum(weight, range(1, weight.ndim)), result)
        result -= astype(fill, INT32) * (totals - math.prod(weight.shape[1:]) * weight_zero)
    if not is_zero(weight_zero):
        window_sums = convolve(ones(groups, *weight.shape[1:], dtype=INT8))
        result -= weight_zero * (repeat(window_sums, len(weight) // groups, 1) if groups > 1 else window_sums)
    return result
