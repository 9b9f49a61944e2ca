"""Elementwise operators, with PyTorch's type promotion."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

import twc.tensor as twct
from twc.dialects.elements import BOOL, DType, as_dtype, is_float, is_integer
from twc.dialects.tensor.ops import Form
from twc.dialects.tensor.ops.named import working_type
from twc.tensor import Tensor
from twc.torch.arrays import TORCH_TYPES
from twc.torch.registry import operator, operators


def cast(x: Any, dtype: DType) -> Any:
    """A tensor in this type, or a Python number as this type would hold it. Integers wrap."""
    if isinstance(x, Tensor):
        return x.astype(dtype)
    if not isinstance(x, int | float):
        return x
    return float(x) if is_float(dtype) else np.array(x).astype(dtype).item()


def promoted(a: Any, b: Any) -> list[Any]:
    """Both in one type. A tensor without axes yields to one of its own kind, as a Python number does."""
    first, second = (
        torch.empty(x.shape[:1], dtype=TORCH_TYPES[x.dtype], device="meta") if isinstance(x, Tensor) else x
        for x in (a, b)
    )
    dtype = as_dtype(str(torch.result_type(first, second)).removeprefix("torch."))
    return [cast(a, dtype), cast(b, dtype)]


def _in_result_type(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(first: Any, *others: Any, out: Form) -> Tensor:
        dtype = working_type(out.dtype)  # 16-bit floats are rounded once, at the end
        first = first if isinstance(first, Tensor) else twct.constant(cast(first, dtype), dtype)
        return function(*(cast(x, dtype) for x in (first, *others)))

    return convert


def _compared(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: function(*promoted(a, b))


def _each(wrap: Callable[..., Any], table: Mapping[str, Callable[..., Any]]) -> None:
    operators({names: wrap(function) for names, function in table.items()})


def scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _divide(a: Tensor, b: Any, rounding: str | None = None) -> Tensor:
    if rounding == "floor":
        return a // b
    quotient = twct.elementwise("divide", a, b)
    return twct.trunc(quotient) if rounding else quotient


def _round(x: Tensor, decimals: float = 0) -> Tensor:
    if not decimals or is_integer(x.dtype):
        return twct.round(x)
    unit = 10.0 ** abs(decimals)
    return twct.round(x * unit) / unit if decimals > 0 else twct.round(x / unit) * unit


def _is_negative(x: Any) -> Tensor:
    x = x if isinstance(x, Tensor) else twct.constant(x)
    return (
        twct.elementwise("bitcast", x, dtype=f"int{8 * x.dtype.itemsize}") if is_float(x.dtype) else x
    ) < 0


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return twct.where(x > 0, scaled(x, scale), scaled(twct.expm1(scaled(x, input_scale)), alpha * scale))


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return twct.where(scaled(x, beta) > threshold, x, scaled(twct.softplus(scaled(x, beta)), 1 / beta))


def hypot(a: Tensor, b: Tensor) -> Tensor:
    high, low = twct.maximum(abs(a), abs(b)), twct.minimum(abs(a), abs(b))
    length = twct.where(high == 0, 0, high * twct.sqrt(1 + twct.square(low / high)))
    return twct.where(twct.isinf(a) | twct.isinf(b), math.inf, length)


_SAME_NAME = "abs ceil cos cosh erf exp exp2 expm1 floor fmod log log10 log1p log2 maximum minimum mish"
_SAME_NAME += " reciprocal rsqrt sigmoid silu sin sinh sqrt tan tanh trunc hardsigmoid hardswish"
_SAME_NAME += " bitwise_and bitwise_or bitwise_xor floor_divide leaky_relu"

_each(_in_result_type, {name: getattr(twct, name) for name in _SAME_NAME.split()})
_each(_in_result_type, {f"a{name}": getattr(twct, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")})
_each(_in_result_type, {f"a{name}h": getattr(twct, f"arc{name}h") for name in ("sin", "cos", "tan")})
_each(
    _in_result_type,
    {
        "add": lambda a, b, alpha: a + scaled(b, alpha),
        "bitwise_left_shift __lshift__": twct.left_shift,
        "bitwise_not": twct.invert,
        "bitwise_right_shift __rshift__": twct.right_shift,
        "clamp hardtanh": twct.clip,
        "clamp_max": twct.minimum,
        "clamp_min": twct.maximum,
        "copysign": lambda a, b: twct.where(_is_negative(b), -abs(a), abs(a)),
        "div": _divide,
        "elu": _elu,
        "erfc": lambda x: 1 - twct.erf(x),
        "fmax": lambda a, b: twct.where((a > b) | (b != b), a, b),
        "fmin": lambda a, b: twct.where((a < b) | (b != b), a, b),
        "gelu": twct.Gelu,
        "hypot": hypot,
        "log_sigmoid_forward": lambda x: -twct.softplus(-x),
        "mul": twct.multiply,
        "neg": twct.negative,
        "pow": twct.power,
        "relu": twct.Relu,
        "remainder": twct.mod,
        "round": _round,
        "rsub": lambda a, b, alpha: b - scaled(a, alpha),
        "sign sgn": lambda x: twct.where(x != x, False, twct.sign(x)),
        "softplus": _softplus,
        "sub": lambda a, b, alpha: a - scaled(b, alpha),
    },
)
_each(
    _compared,
    {
        "eq": twct.equal,
        "ge": twct.greater_equal,
        "gt": twct.greater,
        "le": twct.less_equal,
        "lt": twct.less,
        "ne": twct.not_equal,
    },
)
operators(
    {
        "isinf": twct.isinf,
        "isnan": twct.isnan,
        "logical_and": twct.logical_and,
        "logical_not": twct.logical_not,
        "logical_or": twct.logical_or,
        "logical_xor": twct.logical_xor,
        "masked_fill": lambda x, mask, value: twct.where(mask, cast(value, x.dtype), x),
        "signbit": _is_negative,
    }
)


@operator("where.self")
def where(condition: Tensor, a: Tensor, b: Tensor, *, out: Form) -> Tensor:
    return twct.where(condition.astype(BOOL), a.astype(out.dtype), b.astype(out.dtype))
