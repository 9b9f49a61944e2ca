"""Softmax and the normalizations."""

import math
from collections.abc import Callable, Sequence

from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axis, widened
from twc.dialects.tensor.ops import check_broadcasts_to
from twc.frontends.layers.normalization import group_norm, local_response_norm
from twc.frontends.onnx.conversion.registry import operator, operators
from twc.frontends.onnx.model.loading import element_type
from twc.frontends.onnx.operators.attributes import axes_from


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return twct.moveaxis(twct.one_hot(twct.argmax(x, axis), x.shape[axis], x.dtype), -1, axis)


def on_flattened_tail(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Before opset 13, `axis` and all the axes after it count as one."""

    def convert(x: Tensor, *, axis: int) -> Tensor:
        axis = as_axis(x, axis)
        return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), axis=-1).reshape(x.shape)

    return convert


for _name, _function in {
    "Softmax": twct.Softmax,
    "LogSoftmax": twct.log_softmax,
    "Hardmax": _hardmax,
}.items():
    operator(_name)(on_flattened_tail(_function))
    operator(_name, since=13)(_function)

operators(
    {
        "InstanceNormalization": lambda x, scale, bias, *, epsilon: group_norm(
            x, x.shape[1], scale, bias, epsilon
        ),
        "LRN": local_response_norm,
    }
)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    axes, stash = axes_from(x, axis), element_type(stash_type)
    y = twct.LayerNorm(widened(x), scale, bias, axis=axes, eps=epsilon).astype(scale.dtype)
    check_broadcasts_to(y.shape, x.shape)
    mean, variance = (moment(widened(x), axes, keepdims=True) for moment in (twct.mean, twct.var))
    return y, mean.astype(stash), twct.rsqrt(variance + epsilon).astype(stash)


@operator("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    return twct.rms_norm(x, axis=axes_from(x, axis), eps=epsilon).astype(scale.dtype) * scale


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """ONNX Runtime's forerunner of RMSNormalization, which it writes into the standard domain."""
    wide = widened(x)
    inverse = twct.rsqrt((wide * wide).mean(axes_from(x, axis), keepdims=True) + epsilon)
    check_broadcasts_to(scale.shape, x.shape)
    return (wide * inverse * scale).astype(scale.dtype), inverse.astype(element_type(stash_type))


@operator("GroupNormalization", since=18)
def normalization_scaled_by_group(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float
) -> Tensor:
    scale, bias = (twct.repeat(v, x.shape[1] // v.size) for v in (scale, bias))
    return group_norm(x, num_groups, scale, bias, epsilon)


@operator("GroupNormalization", since=21)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float, stash_type: int
) -> Tensor:
    return group_norm(x, num_groups, scale, bias, epsilon)


@operator("BatchNormalization")
def old_batch_normalization(
    x: Tensor, *parameters: Tensor, epsilon: float, momentum: float, output_count: int, spatial: int = 1
) -> Tensor:
    if output_count > 1:
        raise UnsupportedError("training mode is supported from opset 14 on")
    channels = x if spatial else x.reshape(x.shape[0], math.prod(x.shape[1:]))
    return batch_normalization(channels, *parameters, epsilon=epsilon, momentum=momentum)[0].reshape(x.shape)


@operator("BatchNormalization", since=14)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
) -> Sequence[Tensor]:
    channels = x if x.ndim > 1 else x.reshape(x.size, 1)
    if not training_mode:
        return [twct.batch_norm(channels, mean, variance, scale, bias, eps=epsilon).reshape(x.shape)]
    axes = [0, *range(2, x.ndim)]
    current = twct.mean(widened(channels), axes), twct.var(widened(channels), axes)
    running = [
        (old * momentum + new * (1 - momentum)).astype(old.dtype)
        for old, new in zip((mean, variance), current, strict=True)
    ]
    return [twct.batch_norm(channels, *current, scale, bias, eps=epsilon).reshape(x.shape), *running]


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    norm = lp_norm(lambda powers: twct.sum(powers, axis, keepdims=True), x, p)
    return twct.where(norm == 0, 0, x / norm).astype(x.dtype)


def lp_norm(total: Callable[[Tensor], Tensor], x: Tensor, p: float) -> Tensor:
    """The p-th root of the `total` of the p-th powers of magnitudes, before rounding to x's type."""
    x = widened(x)
    if p == 2:
        return twct.sqrt(total(x * x))
    return total(abs(x)) if p == 1 else total(abs(x) ** p) ** (1 / p)
