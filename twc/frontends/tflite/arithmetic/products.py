"""What convolutions and matrix products share: the sums, the bias and the way to the output, for every type."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.arithmetic.scaling import activated, requantized
from twc.frontends.tflite.conversion.operand import Operand, require_same_type
from twc.frontends.tflite.model.records import Declared

_MOST_TERMS = 2**16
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

    def biased(self, sums: Tensor) -> Tensor:
        if self.bias is None:
            return sums
        if self.bias.size != self.channels or self.bias.dtype != sums.dtype:
            raise Error(f"the bias should be {sums.dtype}[{self.channels}], not {self.bias.form}")
        return sums + self.bias.reshape(-1)


def apply_layer(
    layer: Layer, x: Operand, out: Declared, *, wide: bool = True, factor: float | None = None
) -> Tensor:
    """`wide` says whether int16 inputs have 64-bit sums where no bias says so.

    `factor` takes integer sums to the output's scale, if it is not what the scales give in float64.
    """
    require_same_type(x, out)
    if x.dtype == layer.weights.dtype == FLOAT32:
        return activated(layer.biased(layer.sums(x, 0)), layer.activation)
    if layer.weights.dtype != INT8 or x.dtype == FLOAT32:
        raise UnsupportedError(f"{x.dtype} inputs with {layer.weights.dtype} weights are not supported")
    if x.dtype == INT16:
        wide = wide if layer.bias is None else layer.bias.dtype == INT64
        sums = _int16_sums(layer, x, wide)
    else:
        sums = layer.sums(x, x.zero_point)
    factors = x.scale * layer.weight_scales / out.scale if factor is None else factor
    return requantized(layer.biased(sums), factors, out, layer.activation)


def _int16_sums(layer: Layer, x: Operand, wide: bool) -> Tensor:
    """By the high and the low bytes apart, so that the weights stay 8 bits wide and a matrix unit takes both."""
    if x.zero_point:
        raise Error(f"the int16 input {x.name!r} has the zero point {x.zero_point}, not 0")
    if wide and layer.weights.size > _MOST_TERMS * layer.channels:
        return layer.sums(x.astype(INT64), 0)
    high, low = (layer.sums(part, 0) for part in ((x >> 8).astype(INT8), x.astype(UINT8)))
    return high.astype(INT64 if wide else INT32) * 256 + low
