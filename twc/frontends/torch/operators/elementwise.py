"""Elementwise operators, with PyTorch's type promotion."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from twc.dialects.core.elements import BOOL, FLOAT32, DType, is_float
from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require
from twc.dialects.tensor.ops import Form, working_type
from twc.frontends.layers.gaussian import erfcx, log_ndtr, ndtr
from twc.frontends.torch.aten.registry import operator, operators
from twc.frontends.torch.operators.promotion import cast, fitted, promoted


def _operand(x: Any, dtype: DType) -> Any:
    """Rounded to the result's type. 16-bit floats are then widened, and rounded again only at the end."""
    return cast(cast(x, dtype), working_type(dtype))


def _first_operand(x: Any, dtype: DType) -> Tensor:
    x = _operand(x, dtype)
    return x if isinstance(x, Tensor) else twct.constant(x, working_type(dtype))


def _in_result_type(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(first: Any, *others: Any, out: Form) -> Tensor:
        return function(_first_operand(first, out.dtype), *(_operand(x, out.dtype) for x in others))

    return convert


def _with_exact_numbers(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For the operators that do not round a single number after the first operand to 16 bits."""

    def convert(first: Any, *others: Any, out: Form) -> Tensor:
        operands = (
            _operand(
                x, out.dtype if isinstance(x, Tensor) and most_of(x.size) > 1 else working_type(out.dtype)
            )
            for x in others
        )
        return function(_first_operand(first, out.dtype), *operands)

    return convert


def _with_fitting_numbers(function: Callable[..., Tensor], start: int) -> Callable[..., Tensor]:
    """For the operators whose numbers from the position `start` on must not overflow the result's type."""

    def convert(*arguments: Any, out: Form) -> Tensor:
        numbers = (fitted(x, out.dtype) for x in arguments[start:])
        return _in_result_type(function)(*arguments[:start], *numbers, out=out)

    return convert


def _compared(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: function(*promoted(a, b))


def _each(wrap: Callable[..., Any], table: Mapping[str, Callable[..., Any]]) -> None:
    operators({names: wrap(function) for names, function in table.items()})


def scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _divisor(a: Tensor, b: Any) -> Any:
    """A division stops the run by itself only if its result is needed."""
    if not is_float(a.dtype):
        require(twct.not_equal(b, 0), "integer division by zero")
    return b


def _divide(a: Tensor, b: Any, rounding: str | None = None) -> Tensor:
    if rounding == "floor":
        return a // _divisor(a, b)
    quotient = twct.elementwise("divide", a, _divisor(a, b))
    return twct.trunc(quotient) if rounding else quotient


def _remainder(a: Tensor, b: Any) -> Tensor:
    """Unlike Python's, a zero keeps the sign of a."""
    if not is_float(a.dtype):
        return a % _divisor(a, b)
    left = twct.fmod(a, b)
    return twct.where((left != 0) & ((left < 0) != (b < 0)), left + b, left)


@operator("pow.Tensor_Scalar")
def power_of_number(x: Tensor, exponent: float, *, out: Form) -> Tensor:
    if not is_float(out.dtype) and exponent < 0:
        raise Error("integers have no negative integer powers")
    x = _operand(x, out.dtype)
    if abs(exponent) == 0.5:  # unlike a power, a root of -inf is NaN
        return twct.sqrt(x) if exponent > 0 else twct.rsqrt(x)
    return x ** (cast if out.dtype == FLOAT32 else fitted)(exponent, out.dtype)


def _round(x: Tensor, decimals: float = 0) -> Tensor:
    if not decimals:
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


def _softshrink(x: Tensor, width: float) -> Tensor:
    return x - twct.clip(x, -width, width)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    high, low = twct.maximum(abs(a), abs(b)), twct.minimum(abs(a), abs(b))
    length = twct.where(high == 0, 0, high * twct.sqrt(1 + twct.square(low / high)))
    return twct.where(twct.isinf(a) | twct.isinf(b), math.inf, length)


_SAME_NAME = "abs ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p log2 maximum minimum mish"
_SAME_NAME += " reciprocal rsqrt sigmoid silu sin sinh sqrt tan tanh trunc hardsigmoid hardswish"
_SAME_NAME += " bitwise_and bitwise_or bitwise_xor"

_each(_in_result_type, {name: getattr(twct, name) for name in _SAME_NAME.split()})
_each(_in_result_type, {f"a{name}": getattr(twct, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")})
_each(_in_result_type, {f"a{name}h": getattr(twct, f"arc{name}h") for name in ("sin", "cos", "tan")})
_each(
    _in_result_type,
    {
        "angle": lambda x: twct.where(x != x, x, (x < 0).astype(x.dtype) * math.pi),
        "bitwise_left_shift __lshift__": twct.left_shift,
        "bitwise_not": twct.invert,
        "bitwise_right_shift __rshift__": twct.right_shift,
        "copysign": lambda a, b: twct.where(_is_negative(b), -abs(a), abs(a)),
        "fmax": lambda a, b: twct.where((a > b) | (b != b), a, b),
        "fmin": lambda a, b: twct.where((a < b) | (b != b), a, b),
        "fmod": lambda a, b: twct.fmod(a, _divisor(a, b)),
        "gelu": twct.Gelu,
        "hypot": hypot,
        "log_sigmoid_forward": lambda x: twct.minimum(x, 0) - twct.log1p(twct.exp(-abs(x))),
        "neg": twct.negative,
        "pow": twct.power,
        "relu": twct.Relu,
        "remainder": _remainder,
        "sign sgn": lambda x: twct.where(x != x, False, twct.sign(x)),
        "special_erfcx": erfcx,
        "special_log_ndtr": log_ndtr,
        "special_ndtr": ndtr,
    },
)
_each(
    _with_exact_numbers,
    {
        "div": _divide,
        "elu": _elu,
        "floor_divide": lambda a, b: _divide(a, b, "floor"),
        "leaky_relu": twct.leaky_relu,
        "mul": twct.multiply,
        "round": _round,
        "softplus": _softplus,
        "softshrink": _softshrink,
    },
)
_each(
    partial(_with_fitting_numbers, start=1),
    {"clamp hardtanh": twct.clip, "clamp_max": twct.minimum, "clamp_min": twct.maximum},
)
_each(
    partial(_with_fitting_numbers, start=2),
    {
        "add": lambda a, b, alpha: a + scaled(b, alpha),
        "rsub": lambda a, b, alpha: b - scaled(a, alpha),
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
        "masked_fill": lambda x, mask, value: twct.where(mask, fitted(value, x.dtype), x),
        "signbit": _is_negative,
    }
)


@operator("where.self")
def where(condition: Tensor, a: Tensor, b: Tensor, *, out: Form) -> Tensor:
    return twct.where(condition.astype(BOOL), a.astype(out.dtype), b.astype(out.dtype))
