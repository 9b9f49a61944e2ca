"""Elementwise functions, spelled and broadcast as in NumPy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from twc.dialects.core.elements import BOOL, INT8, UINT64, is_float, is_integer, value_range
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.tensor.builder.creation import as_tensor, ones_like
from twc.dialects.tensor.builder.promotion import astype, elementwise, floating, promote
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike

Unary = Callable[[TensorLike], Tensor]
Binary = Callable[[TensorLike, TensorLike], Tensor]


def _documented(function: Any, operation: str) -> Any:
    function.__name__ = function.__qualname__ = operation
    function.__doc__ = OPERATIONS[operation].summary
    return function


def _unary(operation: str) -> Unary:
    return _documented(lambda a: elementwise(operation, a), operation)


def _real(operation: str) -> Unary:
    return _documented(lambda a: elementwise(operation, floating(a)), operation)


def _rounding(operation: str) -> Unary:
    def function(a: TensorLike) -> Tensor:
        a = as_tensor(a)
        return elementwise(operation, a) if is_float(a.dtype) else a

    return _documented(function, operation)


def _binary(operation: str, on_bool: str | None = None) -> Binary:
    def function(a: TensorLike, b: TensorLike) -> Tensor:
        a, b = promote(a, b)
        return elementwise(on_bool if on_bool and a.dtype == BOOL else operation, a, b)

    return _documented(function, operation)


def _is_outside(number: TensorLike, x: TensorLike) -> bool:
    if type(number) is not int or not isinstance(x, Tensor) or not is_integer(x.dtype):
        return False
    low, high = value_range(x.dtype)
    return not low <= number <= high


def _comparison(operation: str) -> Binary:
    holds = OPERATIONS[operation].meaning

    def function(a: Any, b: Any) -> Tensor:
        # A number that the tensor's type cannot hold compares with every element alike.
        if _is_outside(a, b):
            return (b == b) & bool(holds(1 if a > 0 else -1, 0))
        if _is_outside(b, a):
            return (a == a) & bool(holds(0, 1 if b > 0 else -1))
        if isinstance(a, Tensor) and isinstance(b, Tensor) and UINT64 in (a.dtype, b.dtype):
            if a.dtype.kind == "i":
                return where(a < 0, bool(holds(-1, 0)), elementwise(operation, astype(a, UINT64), b))
            if b.dtype.kind == "i":
                return where(b < 0, bool(holds(0, -1)), elementwise(operation, a, astype(b, UINT64)))
        return elementwise(operation, a, b)

    return _documented(function, operation)


add, subtract, multiply = _binary("add", "or"), _binary("subtract"), _binary("multiply", "and")
floor_divide, mod, fmod = _binary("floor_divide"), _binary("modulo"), _binary("remainder")
minimum, maximum = _binary("minimum"), _binary("maximum")
bitwise_and, bitwise_or, bitwise_xor = _binary("and"), _binary("or"), _binary("xor")
left_shift, right_shift = _binary("shift_left"), _binary("shift_right")
equal, not_equal = _comparison("equal"), _comparison("not_equal")
less, less_equal = _comparison("less"), _comparison("less_equal")
negative, invert = _unary("negate"), _unary("not")
floor, ceil, round, trunc = _rounding("floor"), _rounding("ceil"), _rounding("round"), _rounding("trunc")
sqrt, exp, expm1, log, log1p = _real("sqrt"), _real("exp"), _real("expm1"), _real("log"), _real("log1p")
sin, cos, tan, erf, erfc = _real("sin"), _real("cos"), _real("tan"), _real("erf"), _real("erfc")
sinh, cosh, tanh = _real("sinh"), _real("cosh"), _real("tanh")
arcsin, arccos, arctan = _real("asin"), _real("acos"), _real("atan")
arcsinh, arccosh, arctanh = _real("asinh"), _real("acosh"), _real("atanh")


def abs(x: TensorLike) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype == BOOL else elementwise("abs", x)


def divide(a: TensorLike, b: TensorLike) -> Tensor:
    """a / b. Integers give float32."""
    return elementwise("divide", *promote(a, b, to_float=True))


def arctan2(y: TensorLike, x: TensorLike) -> Tensor:
    return elementwise("atan2", *promote(y, x, to_float=True))


def power(base: TensorLike, exponent: TensorLike) -> Tensor:
    """base ** exponent. An integer to a negative power is rounded towards zero."""
    base, exponent = promote(base, exponent)
    if is_float(base.dtype):
        return elementwise("power", base, exponent)
    if base.dtype == BOOL:
        base, exponent = astype(base, INT8), astype(exponent, INT8)
    bits = 8 * base.dtype.itemsize
    if exponent.is_constant and exponent.numpy().min(initial=0) >= 0:
        bits = int(exponent.numpy().max(initial=1)).bit_length()
    result, square = ones_like(base), base
    for bit in range(bits):
        result = where((exponent >> bit) & 1, result * square, result)
        square = square * square
    return where((exponent < 0) & (abs(base) != 1), 0, result)


def greater(a: TensorLike, b: TensorLike) -> Tensor:
    return less(b, a)


def greater_equal(a: TensorLike, b: TensorLike) -> Tensor:
    return less_equal(b, a)


def logical_and(a: TensorLike, b: TensorLike) -> Tensor:
    return astype(a, BOOL) & astype(b, BOOL)


def logical_or(a: TensorLike, b: TensorLike) -> Tensor:
    return astype(a, BOOL) | astype(b, BOOL)


def logical_xor(a: TensorLike, b: TensorLike) -> Tensor:
    return astype(a, BOOL) ^ astype(b, BOOL)


def logical_not(x: TensorLike) -> Tensor:
    return ~astype(x, BOOL)


def where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    """a where the condition holds, else b. Both are computed; If computes only one."""
    return elementwise("select", astype(condition, BOOL), a, b)


def clip(x: TensorLike, min: "TensorLike | None" = None, max: "TensorLike | None" = None) -> Tensor:
    x = as_tensor(x)
    if min is not None and not (_is_outside(min, x) and isinstance(min, int) and min < 0):
        x = maximum(x, min)
    if max is not None and not (_is_outside(max, x) and isinstance(max, int) and max > 0):
        x = minimum(x, max)
    return x


def sign(x: TensorLike) -> Tensor:
    x = as_tensor(x)
    if x.dtype.kind in "bu":
        return astype(x != 0, x.dtype)
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


def square(x: TensorLike) -> Tensor:
    return multiply(x, x)


def reciprocal(x: TensorLike) -> Tensor:
    return divide(1, x)


def rsqrt(x: TensorLike) -> Tensor:
    return 1 / sqrt(x)


def exp2(x: TensorLike) -> Tensor:
    return power(2, floating(x))


def log2(x: TensorLike) -> Tensor:
    return log(x) / math.log(2)


def log10(x: TensorLike) -> Tensor:
    return log(x) / math.log(10)


def isnan(x: TensorLike) -> Tensor:
    return not_equal(x, x)


def isinf(x: TensorLike) -> Tensor:
    return abs(floating(x)) == np.inf


def isfinite(x: TensorLike) -> Tensor:
    return abs(floating(x)) < np.inf
