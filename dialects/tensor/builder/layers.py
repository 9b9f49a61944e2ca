"""Activations, normalizations and attention, as in PyTorch. Integers become float32, except in Relu."""

import math

from twc.dialects.core.elements import BOOL
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import is_static
from twc.dialects.tensor.builder import reductions
from twc.dialects.tensor.builder.arguments import Axes, as_axes, as_flag, as_float
from twc.dialects.tensor.builder.arithmetic import (
    abs,
    clip,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    rsqrt,
    tanh,
    where,
)
from twc.dialects.tensor.builder.creation import arange, as_tensor, make
from twc.dialects.tensor.builder.products import matmul
from twc.dialects.tensor.builder.promotion import astype, floating
from twc.dialects.tensor.builder.reductions import widened
from twc.dialects.tensor.builder.shapes import repeat
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.builder.windows import channels_second, per_channel
from twc.dialects.tensor.ops import GeluOp, LayerNormOp, SoftmaxOp


def Relu(x: TensorLike) -> Tensor:
    """max(x, 0). NaN stays NaN."""
    return maximum(as_tensor(x), False)


def Gelu(x: TensorLike, approximate: bool | str = False) -> Tensor:
    """x times the normal distribution function of x; `approximate` (or "tanh") computes that with tanh."""
    if not isinstance(approximate, int | str) or approximate not in (False, True, "none", "tanh"):
        raise refusal(f"Gelu: approximate is 'none' or 'tanh', not {approximate!r}")
    x = floating(x)
    return make(GeluOp, x, letters=x.axes, approximate=approximate in (True, "tanh"))


def sigmoid(x: TensorLike) -> Tensor:
    x = floating(x)
    return astype(1 / (1 + exp(-widened(x))), x.dtype)


def silu(x: TensorLike) -> Tensor:
    x = floating(x)
    wide = widened(x)
    return astype(wide / (1 + exp(-wide)), x.dtype)


def leaky_relu(x: TensorLike, negative_slope: TensorLike = 0.01) -> Tensor:
    x = floating(x)
    return where(x < 0, x * negative_slope, x)


def elu(x: TensorLike, alpha: TensorLike = 1.0) -> Tensor:
    x = floating(x)
    return where(x < 0, expm1(x) * alpha, x)


def softplus(x: TensorLike) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    x = floating(x)
    wide = widened(x)
    return astype(Relu(wide) + log1p(exp(-abs(wide))), x.dtype)


def mish(x: TensorLike) -> Tensor:
    x = floating(x)
    return astype(x * tanh(softplus(widened(x))), x.dtype)


def hardsigmoid(x: TensorLike) -> Tensor:
    x = floating(x)
    return astype(clip(widened(x) * (1 / 6) + 0.5, 0, 1), x.dtype)


def hardswish(x: TensorLike) -> Tensor:
    x = floating(x)
    return astype(x * hardsigmoid(widened(x)), x.dtype)


def Softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """exp(x) over its sum along `axis`, without overflow."""
    x = floating(x)
    return make(SoftmaxOp, x, letters=x.axes, axes=tuple(sorted(as_axes(x, axis))))


def log_softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    x = floating(x)
    shifted = widened(x) - reductions.max(x, axis, keepdims=True)
    return astype(shifted - log(reductions.sum(exp(shifted), axis, keepdims=True)), x.dtype)


def _scale_and_shift(x: Tensor, weight: "TensorLike | None", bias: "TensorLike | None") -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def LayerNorm(
    x: TensorLike,
    weight: "TensorLike | None" = None,
    bias: "TensorLike | None" = None,
    *,
    axis: Axes = -1,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias, with the mean and variance taken along `axis`."""
    x = floating(x)
    axes = tuple(sorted(as_axes(x, axis)))
    return _scale_and_shift(
        make(LayerNormOp, x, letters=x.axes, axes=axes, epsilon=as_float(eps)), weight, bias
    )


def rms_norm(
    x: TensorLike, weight: "TensorLike | None" = None, *, axis: Axes = -1, eps: float = 1e-5
) -> Tensor:
    """x / sqrt(mean(x * x) + eps) * weight."""
    x = floating(x)
    wide = widened(x)
    scale = rsqrt(reductions.mean(wide * wide, axis, keepdims=True) + as_float(eps))
    return _scale_and_shift(astype(wide * scale, x.dtype), weight, None)


@channels_second
def batch_norm(
    x: Tensor,
    mean: TensorLike,
    variance: TensorLike,
    weight: TensorLike = 1.0,
    bias: TensorLike = 0.0,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """Normalize each channel by its given mean and variance, as at inference."""
    x = floating(x)
    wide = widened(x)
    mean, variance, weight, bias = (
        astype(per_channel(v, x), wide.dtype) for v in (mean, variance, weight, bias)
    )
    return astype((wide - mean) * (weight * rsqrt(variance + as_float(eps))) + bias, x.dtype)


def linear(x: TensorLike, weight: TensorLike, bias: "TensorLike | None" = None) -> Tensor:
    """x @ weight.T + bias."""
    return _scale_and_shift(matmul(x, as_tensor(weight).T), None, bias)


def attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    mask: "TensorLike | None" = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Softmax(query @ key.mT * scale + mask) @ value, over (..., head, position, feature).

    A bool mask is true where a query may look. Groups of query heads may share a key and value head.
    """
    query, key, value = floating(query), floating(key), floating(value)
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise refusal(f"attention: shapes {query.shape}, {key.shape} and {value.shape} each need two axes")
    key, value = (_share_heads(x, query) for x in (key, value))
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else as_float(scale)
    scores = widened(query) @ widened(key).mT * scale
    if as_flag(causal):
        rows, columns = (arange(size, dtype="int32") for size in scores.shape[-2:])
        scores = where(columns <= rows[:, None], scores, -math.inf)
    if mask is not None:
        mask = as_tensor(mask)
        scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
    return astype(Softmax(scores) @ widened(value), query.dtype).named(None)


def _share_heads(x: Tensor, query: Tensor) -> Tensor:
    if min(x.ndim, query.ndim) < 3 or not is_static((x.shape[-3], query.shape[-3])):
        return x
    if not 1 < x.shape[-3] < query.shape[-3] or query.shape[-3] % x.shape[-3]:
        return x
    return repeat(x, query.shape[-3] // x.shape[-3], -3)
