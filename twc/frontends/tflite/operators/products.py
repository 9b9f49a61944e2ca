"""Convolutions and matrix products."""

from collections.abc import Sequence

import numpy as np
from tflite import TensorType

from twc.dialects.core.elements import is_float
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.arithmetic.products import Layer, apply_layer
from twc.frontends.tflite.arithmetic.scaling import REAL
from twc.frontends.tflite.arithmetic.windows import channels_last, slide
from twc.frontends.tflite.conversion.operand import Operand, require_rank
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.records import Declared


def _convolved(
    x: Tensor, zero: int, filters: Tensor, strides: Sequence[int], dilations: Sequence[int], padding: int
) -> Tensor:
    """With filters as (filter, channel of its group, height, width). Micro takes their zero point to be 0."""
    if not filters.size or x.shape[3] % filters.shape[1]:
        raise Error(f"{x.shape[3]} channels do not suit filters over {filters.shape[1]}")
    x, windows, taps = slide(x, filters.shape[2:], strides, dilations, padding)
    kept = filters[:, :, *taps]
    kept = kept if kept.size else twct.zeros(*filters.shape[:2], *windows.sizes, dtype=filters.dtype)
    steps = windows.strides, windows.pads, windows.dilations, x.shape[1] // filters.shape[1]
    return channels_last(
        twct.conv(x, kept, None, *steps) if is_float(x.dtype) else twct.conv_integer(x, kept, zero, 0, *steps)
    )


@operator("CONV_2D", on=REAL)
def conv(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    out: Declared,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
    quantized_bias_type: int = 0,
) -> Tensor:
    require_rank(x, 4)
    require_rank(weights, 4)
    steps = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), padding
    filters = weights.transpose(0, 3, 1, 2)
    layer = Layer(
        lambda x, zero: _convolved(x, zero, filters, *steps), weights, 0, bias, fused_activation_function
    )
    return apply_layer(layer, x, out, wide=quantized_bias_type != TensorType.INT32)


@operator("DEPTHWISE_CONV_2D", on=REAL)
def depthwise_conv(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    out: Declared,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: int,
) -> Tensor:
    require_rank(x, 4)
    require_rank(weights, 4)
    if len(weights) != 1:
        raise Error(f"the weights' first axis has the size {len(weights)}, not 1")
    steps = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor), padding
    filters = weights.transpose(3, 0, 1, 2)
    layer = Layer(
        lambda x, zero: _convolved(x, zero, filters, *steps), weights, 3, bias, fused_activation_function
    )
    return apply_layer(layer, x, out)


@operator("FULLY_CONNECTED", on=REAL)
def fully_connected(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    out: Declared,
    fused_activation_function: int = 0,
    weights_format: int = 0,
    keep_num_dims: bool = False,
    quantized_bias_type: int = 0,
) -> Tensor:
    require_rank(weights, 2)
    if weights_format:
        raise UnsupportedError("shuffled weights are not supported")
    is_per_tensor = x.is_quantized and weights.quantization is not None and weights.quantization.axis is None

    def sums(x: Tensor, zero: int) -> Tensor:
        rows = x.reshape(-1, weights.shape[1])
        if is_float(x.dtype):
            return rows @ weights.T
        return twct.matmul_integer(rows, weights.T, zero, weights.zero_point if is_per_tensor else 0)

    # With one scale for all the weights, Micro multiplies it by the input's in float32.
    factor = float(np.float32(x.scale * weights.scale)) / out.scale if is_per_tensor else None
    layer = Layer(sums, weights, 0, bias, fused_activation_function)
    y = apply_layer(layer, x, out, wide=quantized_bias_type != TensorType.INT32, factor=factor)
    return y.reshape(*x.shape[:-1], len(weights)) if keep_num_dims else y
