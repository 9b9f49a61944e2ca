"""What convolutions and matrix products share: the sums, the bias and the way to the output, for every type."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.arithmetic.scaling import activated, requantized, rounded
from twc.frontends.tflite.model.operand import Operand, require_same_type
from twc.frontends.tflite.model.records import Declared

MOST_TERMS = 2**15
"""How many products of 8-bit numbers an int32 can sum."""


class Layer(NamedTuple):
    """A linear function of an input, whose result has its channels last."""

    sums: Callable[[Tensor, int], Tensor]
    """The sums of products with the weights, for floats or for integers less a zero point."""
    weights: Operand
    channel_axis: int
    """The axis of the weights along which their scale may vary."""
    bias: Operand | None
    activation: int
    is_asymmetric: bool = True
    """Whether a float input gets a zero point when it is quantized to meet int8 weights."""

    @property
    def channels(self) -> int:
        return self.weights.shape[self.channel_axis]

    @property
    def weight_scales(self) -> Array:
        quantization = self.weights.quantization
        if quantization is None or quantization.axis is None:
            return np.asarray(self.weights.scale)
        if quantization.axis != self.channel_axis:
            raise Error(f"the weights' scales vary along axis {quantization.axis}, not {self.channel_axis}")
        return np.asarray(quantization.scale)


def biased(sums: Tensor, bias: Operand | None) -> Tensor:
    if bias is None:
        return sums
    if bias.size != sums.shape[-1] or bias.dtype != sums.dtype:
        raise Error(f"the bias should be {sums.dtype}[{sums.shape[-1]}], not {bias.form}")
    return sums + bias.reshape(-1)


def apply_layer(
    layer: Layer, x: Operand, out: Declared, *, wide: bool = True, factor: float | None = None
) -> Tensor:
    """`wide` says whether int16 inputs have 64-bit sums where no bias says so.

    `factor` takes integer sums to the output's scale, if it is not what the scales give in float64.
    """
    require_same_type(x, out)
    if x.dtype == layer.weights.dtype == FLOAT32:
        return activated(biased(layer.sums(x, 0), layer.bias), layer.activation)
    if layer.weights.dtype != INT8:
        raise UnsupportedError(f"{x.dtype} inputs with {layer.weights.dtype} weights are not supported")
    if x.dtype == FLOAT32:
        return activated(biased(_hybrid_sums(layer, x), layer.bias), layer.activation)
    sums = integer_sums(layer, x, wide)
    factors = x.scale * layer.weight_scales / out.scale if factor is None else factor
    return requantized(sums, factors, out, layer.activation)


def integer_sums(layer: Layer, x: Operand, wide: bool = True) -> Tensor:
    """With the bias."""
    if x.dtype != INT16:
        return biased(layer.sums(x, x.zero_point), layer.bias)
    wide = wide if layer.bias is None else layer.bias.dtype == INT64
    return biased(_int16_sums(layer, x, wide), layer.bias)


def bytes_of(x: Tensor) -> tuple[Tensor, Tensor]:
    """The high and the low byte of an int16."""
    return (x >> 8).astype(INT8), x.astype(UINT8)


def _int16_sums(layer: Layer, x: Operand, wide: bool) -> Tensor:
    """By the high and the low bytes apart, so that the weights stay 8 bits wide and a matrix unit takes both."""
    if x.zero_point:
        raise Error(f"the int16 input {x.label} has the zero point {x.zero_point}, not 0")
    if wide and layer.weights.size > MOST_TERMS * layer.channels:
        return layer.sums(x.astype(INT64), 0)
    high, low = (layer.sums(part, 0) for part in bytes_of(x))
    return high.astype(INT64 if wide else INT32) * 256 + low


def _hybrid_sums(layer: Layer, x: Tensor) -> Tensor:
    """As LiteRT's own kernels do, each item of a batch is quantized to int8 by its own range."""
    axes = range(1, x.ndim)
    low, high = twct.minimum(x.min(axes, keepdims=True), 0), twct.maximum(x.max(axes, keepdims=True), 0)
    if layer.is_asymmetric:
        step = twct.where(high > low, (high - low) / 255, 1)
        zero = twct.clip(rounded(-128 - low / step), -128, 127)
        integers = twct.elementwise("saturate", rounded(x * (1 / step)) + zero, dtype=INT8)
        sums = layer.sums(integers, 0) - zero.astype(INT32) * layer.sums(twct.ones_like(integers[:1]), 0)
    else:
        reach = twct.where(high > low, twct.maximum(high, -low), 1)
        step = reach / 127
        sums = layer.sums(rounded(x * (127 / reach)).astype(INT8), 0)
    return sums.astype(FLOAT32) * (step * layer.weight_scales.astype(FLOAT32))
