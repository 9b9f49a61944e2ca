"""The quantize and dequantize operators that PyTorch's export-based quantization inserts."""

from typing import Any

import twc.tensor as twct
from twc.dialects.elements import value_range
from twc.dialects.tensor.builder.arguments import along
from twc.dialects.tensor.ops import Form
from twc.tensor import Tensor
from twc.torch.operators.promotion import cast
from twc.torch.registry import operator


def _parameter(value: Any, dtype: Any, x: Tensor, axis: int | None) -> Tensor:
    value = (
        value.astype(dtype) if isinstance(value, Tensor) else twct.constant(cast(value or 0, dtype), dtype)
    )
    return value.reshape(() if axis is None or value.size == 1 else along(axis % x.ndim, x.ndim))


@operator("quantized_decomposed::quantize_per_channel")
def quantize(
    x: Tensor, scale: Any, zero: Any, axis: int | None, low: Any, high: Any, _: Any, *, out: Form
) -> Tensor:
    y = twct.quantize(
        x, _parameter(scale, x.dtype, x, axis), _parameter(zero, out.dtype, x, axis), dtype=out.dtype
    )
    fills_type = isinstance(low, int) and (low, high) == value_range(out.dtype)
    return y if fills_type else twct.clip(y, cast(low, out.dtype), cast(high, out.dtype))


@operator("quantized_decomposed::dequantize_per_channel")
def dequantize(x: Tensor, scale: Any, zero: Any, axis: int | None, *_: Any) -> Tensor:
    return twct.dequantize(x, _parameter(scale, twct.float32, x, axis), _parameter(zero, x.dtype, x, axis))


@operator("quantized_decomposed::quantize_per_tensor")
def quantize_whole(x: Tensor, scale: Any, zero: Any, *rest: Any, out: Form) -> Tensor:
    return quantize(x, scale, zero, None, *rest, out=out)


@operator("quantized_decomposed::dequantize_per_tensor")
def dequantize_whole(x: Tensor, scale: Any, zero: Any, *_: Any) -> Tensor:
    return dequantize(x, scale, zero, None)
