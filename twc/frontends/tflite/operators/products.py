"""Convolutions and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tflite import TensorType

from twc.dialects.core.elements import FLOAT32, INT8, INT16, INT64, is_float
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.windows import Windows
from twc.frontends.tflite.arithmetic.products import MOST_TERMS, Layer, apply_layer, bytes_of
from twc.frontends.tflite.arithmetic.scaling import REAL, requantized
from twc.frontends.tflite.arithmetic.windows import channels_last, padding_name, slide
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand, require_rank, require_same_type
from twc.frontends.tflite.model.records import Declared


def _has_one_scale(weights: Operand) -> bool:
    return weights.quantization is not None and weights.quantization.axis is None


def _factor(a: Operand, b: Operand, out: Declared) -> float:
    """Where a matrix product has one scale for each side, Micro multiplies those in float32."""
    return float(np.float32(a.scale * b.scale)) / np.float64(out.scale)


def _sums(x: Tensor, zero: int, filters: Tensor, *steps: Any) -> Tensor:
    """From channels second to channels last. The steps are those of `twct.conv`."""
    if is_float(x.dtype):
        return channels_last(twct.conv(x, filters, None, *steps))
    return channels_last(twct.conv_integer(x, filters, zero, 0, *steps))


def _convolved(
    x: Tensor, zero: int, filters: Tensor, strides: Sequence[int], dilations: Sequence[int], padding: int
) -> Tensor:
    """With filters as (filter, channel of its group, height, width). Micro takes their zero point to be 0."""
    if not filters.size or x.shape[3] % filters.shape[1]:
        raise Error(f"{x.shape[3]} channels do not suit filters over {filters.shape[1]}")
    x, windows, taps = slide(x, filters.shape[2:], strides, dilations, padding)
    kept = filters[:, :, *taps]
    kept = kept if kept.size else twct.zeros(*filters.shape[:2], *windows.sizes, dtype=filters.dtype)
    return _sums(
        x, zero, kept, windows.strides, windows.pads, windows.dilations, x.shape[1] // filters.shape[1]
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
        lambda x, zero: _convolved(x, zero, filters, *steps),
        weights,
        0,
        bias,
        fused_activation_function,
        not _has_one_scale(weights),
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
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
) -> Tensor:
    require_rank(weights, 2)
    if weights_format:
        raise UnsupportedError("shuffled weights are not supported")
    is_per_tensor = x.is_quantized and _has_one_scale(weights)

    def sums(rows: Tensor, zero: int) -> Tensor:
        if is_float(rows.dtype):
            return rows @ weights.T
        return twct.matmul_integer(rows, weights.T, zero, weights.zero_point if is_per_tensor else 0)

    y = apply_layer(
        Layer(sums, weights, 0, bias, fused_activation_function, asymmetric_quantize_inputs),
        Operand(x.reshape(-1, weights.shape[1]), x),
        out,
        wide=quantized_bias_type != TensorType.INT32,
        factor=_factor(x, weights, out) if is_per_tensor else None,
    )
    return y.reshape(*x.shape[:-1], len(weights)) if keep_num_dims else y


@operator("BATCH_MATMUL", on=REAL)
def batch_matmul(
    a: Operand,
    b: Operand,
    *,
    out: Declared,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    if min(a.ndim, b.ndim) < 2:
        raise Error(f"cannot multiply the shapes {list(a.shape)} and {list(b.shape)}")
    left, right = a.mT if adj_x else a, b.mT if adj_y else b
    if a.dtype == FLOAT32 and b.dtype == INT8 and b.size == math.prod(b.shape[-2:]):
        matrix = right.reshape(right.shape[-2:])
        layer = Layer(
            lambda rows, _: rows @ matrix, b, b.ndim - 1 - adj_y, None, 0, asymmetric_quantize_inputs
        )
        rows = apply_layer(layer, Operand(left.reshape(-1, left.shape[-1]), a), out)
        return rows.reshape((left @ right).shape)
    require_same_type(a, b, out)
    if a.dtype == FLOAT32:
        return left @ right
    if a.dtype == INT8:
        sums = twct.matmul_integer(left, right, a.zero_point, b.zero_point)
    elif a.zero_point or b.zero_point:
        raise Error("int16 inputs need the zero point 0")
    elif left.shape[-1] > MOST_TERMS:
        sums = left.astype(INT64) @ right.astype(INT64)
    else:
        top, upper, lower, bottom = ((x @ y).astype(INT64) for x in bytes_of(left) for y in bytes_of(right))
        sums = (top << 16) + (upper + lower << 8) + bottom
    return requantized(sums, _factor(a, b, out), out)


def _spread(
    x: Tensor, zero: int, weights: Tensor, size: Sequence[int], strides: Sequence[int], padding: int
) -> Tensor:
    """A transposed convolution as an ordinary one, with filters for each place within a stride."""
    filters, *window, channels = weights.shape
    forward = Windows.over(twct.zeros(1, 1, *size), window, strides, padding_name(padding), 1)
    starts = [before for before, _ in forward.pads]
    steps = [min(step, start + length) for step, start, length in zip(strides, starts, size, strict=True)]
    (down, across), (rows, columns) = (
        steps,
        (-(-size // step) for size, step in zip(window, steps, strict=True)),
    )
    whole = twct.pad(weights, {1: (0, rows * down - window[0]), 2: (0, columns * across - window[1])})
    phases = twct.flip(whole.reshape(filters, rows, down, columns, across, channels), (1, 3))
    kernels = phases.transpose(2, 4, 0, 5, 1, 3).reshape(-1, channels, rows, columns)
    pads = [
        (taps - 1, max(-(-(start + length) // step) - given, 0))
        for taps, start, length, step, given in zip(
            (rows, columns), starts, size, steps, x.shape[1:3], strict=True
        )
    ]
    y = _sums(x.transpose(0, 3, 1, 2), zero, kernels, 1, pads)
    batch, height, width, _ = y.shape
    y = y.reshape(batch, height, width, down, across, filters).transpose(0, 1, 3, 2, 4, 5)
    y = y.reshape(batch, height * down, width * across, filters)
    return y[:, starts[0] : starts[0] + size[0], starts[1] : starts[1] + size[1]]


@operator("TRANSPOSE_CONV", on=REAL, typed_input=2)
def transpose_conv(
    shape: Operand,
    weights: Operand,
    x: Operand,
    bias: Operand | None = None,
    *,
    out: Declared,
    padding: int,
    stride_h: int,
    stride_w: int,
    fused_activation_function: int = 0,
) -> Tensor:
    require_rank(x, 4)
    require_rank(weights, 4)
    _, height, width, _ = shape.ints()
    out.require_size(1, height)
    out.require_size(2, width)
    if bias is not None and bias.dtype == INT16:
        bias = Operand(bias.astype(INT64), bias)
    geometry = (height, width), (stride_h, stride_w), padding
    layer = Layer(
        lambda x, zero: _spread(x, zero, weights, *geometry), weights, 0, bias, fused_activation_function
    )
    return apply_layer(layer, x, out)
