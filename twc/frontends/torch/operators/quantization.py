"""Quantizing, dequantizing, fake quantization, and choosing scales from data."""

from typing import Any

import torch

from twc.dialects.core.elements import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    UINT8,
    DType,
    is_float,
    value_range,
)
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, along, ancestors, as_axis, require, widened
from twc.dialects.tensor.ops import DequantizeOp, Form
from twc.frontends.torch.aten.registry import operator


def _parameter(value: Any, x: Tensor, axis: int | None) -> Tensor:
    """A scale or zero point that broadcasts against x. A Python number keeps all its bits."""
    if not isinstance(value, Tensor):
        return twct.constant(value or 0, FLOAT64 if isinstance(value, float) else INT32)
    if value.size == 1:
        return value.reshape(())
    if axis is None or value.size != x.shape[as_axis(x, axis)]:
        raise Error(f"{value.size} scales or zero points do not suit the shape {x.shape}")
    return value.reshape(along(as_axis(x, axis), x.ndim))


def _clamped(steps: Tensor, low: Any, high: Any, dtype: DType) -> Tensor:
    if isinstance(low, int) and (low, high) == value_range(dtype):
        return steps.astype(dtype)
    low, high = (
        end.reshape(()).astype(steps.dtype) if isinstance(end, Tensor) else end for end in (low, high)
    )
    return twct.clip(steps, low, high).astype(dtype)


def _rounded_with(x: Tensor, inverse: Tensor, zero: Tensor) -> Tensor:
    """round(x * inverse + zero). The subtraction keeps the product from being fused, which would move ties."""
    return twct.round(x * inverse - -zero.astype(inverse.dtype))


def _follows_dequantization(x: Tensor) -> bool:
    return any(node.op is DequantizeOp for node in ancestors([x], lambda node: node.op is DequantizeOp))


def _quantize(
    x: Tensor, scale: Tensor, inverse: Tensor, zero: Tensor, low: Any, high: Any, out: Form
) -> Tensor:
    """PyTorch multiplies by the scale's inverse, which decides ties differently from a division.

    Between quantized layers the scale is instead left in sight, to be folded into their integer arithmetic.
    """
    if is_float(zero.dtype):
        return _clamped(twct.round(x * inverse) + zero, low, high, out.dtype)
    if scale.is_constant and not x.is_constant and _follows_dequantization(x):
        y = twct.quantize(x, scale.astype(x.dtype), zero, dtype=out.dtype)
    else:
        y = twct.quantize(x * inverse, 1.0, zero, dtype=out.dtype)
    return _clamped(y, low, high, out.dtype)


@operator("quantized_decomposed::quantize_per_tensor")
def quantize_whole(x: Tensor, scale: Any, zero: Any, low: Any, high: Any, _: Any, *, out: Form) -> Tensor:
    scale, zero = (_parameter(value, x, None) for value in (scale, zero))
    return _quantize(widened(x), scale, (1 / scale.astype(FLOAT64)).astype(FLOAT32), zero, low, high, out)


@operator("quantized_decomposed::quantize_per_channel")
def quantize_channels(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int, _: Any, *, out: Form
) -> Tensor:
    scale, zero = (_parameter(value, x, axis) for value in (scale, zero))
    return _quantize(widened(x), scale, 1 / scale, zero, low, high, out)


@operator("quantized_decomposed::quantize_per_token")
def quantize_tokens(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, _: Any, *, out: Form
) -> Tensor:
    return _clamped(_rounded_with(x, 1 / scale, zero), low, high, out.dtype)


def _in_groups(x: Tensor, scale: Tensor, zero: Tensor | None, size: int) -> tuple[Tensor, Tensor, Tensor]:
    zero = twct.constant(0) if zero is None else zero
    return x.reshape(-1, min(size, x.shape[-1])), scale.reshape(-1, 1), zero.reshape(-1, 1)


@operator("quantized_decomposed::quantize_per_channel_group")
def quantize_groups(
    x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, _: Any, size: int, *, out: Form
) -> Tensor:
    require(x == x, "the tensor to quantize holds NaN")
    return quantize_tokens(*_in_groups(x, scale, zero, size), low, high, None, out=out)


def _dequantize(x: Tensor, scale: Tensor, zero: Tensor, out: Form) -> Tensor:
    scale = scale.astype(FLOAT64 if out.dtype == FLOAT64 else FLOAT32)
    if is_float(zero.dtype):
        return (x - zero) * scale
    return twct.dequantize(x, scale, zero.astype(x.dtype))


@operator("quantized_decomposed::dequantize_per_tensor")
def dequantize_whole(x: Tensor, scale: Any, zero: Any, *_: Any, out: Form) -> Tensor:
    return dequantize_channels(x, scale, zero, None, out=out)


@operator("quantized_decomposed::dequantize_per_channel")
def dequantize_channels(x: Tensor, scale: Any, zero: Any, axis: int | None, *_: Any, out: Form) -> Tensor:
    return _dequantize(x, _parameter(scale, x, axis), _parameter(zero, x, axis), out)


@operator("quantized_decomposed::dequantize_per_token")
def dequantize_tokens(x: Tensor, scale: Tensor, zero: Tensor, *_: Any, out: Form) -> Tensor:
    return _dequantize(x, scale, zero, out)


@operator("quantized_decomposed::dequantize_per_channel_group")
def dequantize_groups(x: Tensor, scale: Tensor, zero: Tensor | None, *settings: Any, out: Form) -> Tensor:
    return _dequantize(*_in_groups(x, scale, zero, settings[3]), out)


def _fake_quantize(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int) -> list[Tensor]:
    """The nearest values that the integers from low to high stand for, and where none had to be clamped."""
    if low > high:
        raise Error("quant_min must not exceed quant_max")
    x, scale = widened(x), scale.astype(FLOAT32)
    steps = _rounded_with(x, 1 / scale, zero) if is_float(zero.dtype) else twct.round(x * (1 / scale)) + zero
    clamped = twct.where(steps > low, twct.minimum(steps, high), low)  # NaN gives the lowest, as in PyTorch
    inside = (steps >= low) & (steps <= high)
    if not is_float(zero.dtype) and zero.is_constant:
        ends = [low, high, *zero.numpy().flat]
        for dtype in (INT8, UINT8):  # so that a product of two such tensors runs on integers
            if value_range(dtype)[0] <= min(ends) and max(ends) <= value_range(dtype)[1]:
                return [twct.dequantize(clamped.astype(dtype), scale, zero.astype(dtype)), inside]
    return [(clamped - zero) * scale, inside]


@operator("fake_quantize_per_channel_affine_cachemask", "quantized_decomposed::fake_quant_per_channel")
def fake_quantize_channels(
    x: Tensor, scale: Any, zero: Any, axis: int | None, low: int, high: int
) -> list[Tensor]:
    scale, zero = (_parameter(value, x, axis) for value in (scale, zero))
    if not is_float(zero.dtype):
        require((zero >= low) & (zero <= high), "zero_point must lie between quant_min and quant_max")
    return _fake_quantize(x, scale, zero, low, high)


@operator("fake_quantize_per_tensor_affine_cachemask")
def fake_quantize_whole(x: Tensor, scale: float, zero: int, low: int, high: int) -> list[Tensor]:
    return fake_quantize_channels(x, scale, zero, None, low, high)


@operator("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_quantize_if(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, low: int, high: int
) -> list[Tensor]:
    scale, zero, enabled = (_parameter(value, x, None) for value in (scale, zero, enabled))
    y, inside = _fake_quantize(x, scale, zero.astype(INT32), low, high)
    return [twct.where(enabled, y, x), inside | (enabled == 0)]


@operator("_fake_quantize_learnable_per_channel_affine")
def fake_quantize_learned_channels(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int | None, low: int, high: int, _: float
) -> Tensor:
    zero = twct.clip(twct.round(zero), low, high).astype(INT32)
    return _fake_quantize(x, _parameter(scale, x, axis), _parameter(zero, x, axis), low, high)[0]


@operator("_fake_quantize_learnable_per_tensor_affine")
def fake_quantize_learned_whole(x: Tensor, scale: Tensor, zero: Tensor, *rest: Any) -> Tensor:
    return fake_quantize_learned_channels(x, scale[0], zero[0], None, *rest)


def _range_with_zero(x: Tensor, axis: int | None = None) -> tuple[Tensor, Tensor]:
    if not x.size:
        raise Error("an empty tensor has no range")
    return twct.minimum(x.min(axis), 0), twct.maximum(x.max(axis), 0)


def _scale_for(span: Tensor, steps: float, least: float) -> Tensor:
    """The quotient is rounded to the span's type, as in PyTorch."""
    return twct.maximum(widened((widened(span) / steps).astype(span.dtype)), least)


@operator("quantized_decomposed::choose_qparams")
def choose_parameters(x: Tensor, low: int, high: int, eps: float, _: Any) -> list[Tensor]:
    least, most = _range_with_zero(x)
    scale = _scale_for(most - least, high - low, eps)
    steps = least / scale
    return [scale, twct.clip(low - twct.round(steps).astype(INT32), low, high)]


@operator("quantized_decomposed::choose_qparams_symmetric")
def choose_symmetric_parameters(
    x: Tensor, low: int, high: int, eps: float, dtype: torch.dtype
) -> list[Tensor]:
    least, most = _range_with_zero(x)
    scale = _scale_for(twct.maximum(-least, most), (high - low) / 2, eps)
    return [scale, twct.constant(128 if dtype == torch.uint8 else 0)]


@operator("quantized_decomposed::choose_qparams_per_token")
def choose_token_scales(x: Tensor, dtype: torch.dtype) -> list[Tensor]:
    if dtype != torch.int8:
        raise Error(f"scales for each token are chosen for int8, not {dtype}")
    peak = abs(x).max(-1)
    scale = twct.maximum(widened(peak) if x.dtype == FLOAT16 else peak, 1e-5) / 127
    return [scale, twct.zeros_like(scale)]


@operator("quantized_decomposed::choose_qparams_per_token_asymmetric")
def choose_token_parameters(x: Tensor, _: Any) -> list[Tensor]:
    (low, high), (least, most) = value_range(INT8), _range_with_zero(x, -1)
    scale = _scale_for(most - least, high - low, torch.finfo(torch.float32).eps).astype(x.dtype)
    least, most = least / scale, most / scale
    zero = twct.where((low + least) + (high + most) > 0, low - least, high - most)
    return [scale, twct.round(twct.clip(zero, low, high))]
