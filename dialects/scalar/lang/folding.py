"""Identities of the elementwise operations. Each holds for NaN, signed zeros and integers that wrap.

A rule gives a simpler value, a number or None. A constant operand of a commutative operation is on the right.
Constant terms of int64 sums move outwards, where a load or store takes them as its offset.
A new rule for sums or products must also be allowed by `_has_no_identity` in canonicalization.py.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from twc.dialects.core.elements import BOOL, INT64, Number, is_float, value_range

Value: TypeAlias = Any
"""A Scalar Lang value. Its class is built on these rules, so it cannot be named here."""
Folded: TypeAlias = Value | Number | None


def split_constant(x: Value, operation: str = "add") -> tuple[Value, Value] | None:
    """`y` and the constant `c`, if `x` is the int64 scalar `y + c` (or `y * c`)."""
    if x.operation == operation and x.operands[1].constant is not None and x.lanes == 1 and x.dtype == INT64:
        return x.operands[0], x.operands[1]
    return None


def _is_zero(x: Value, sign: float) -> bool:
    """Whether `x` is an integer 0, or the floating zero of this sign."""
    return x.constant == 0 and (not isinstance(x.constant, float) or math.copysign(1, x.constant) == sign)


def _add(a: Value, b: Value) -> Folded:
    if _is_zero(b, -1):
        return a
    if a.lanes == b.lanes == 1:
        if left := split_constant(a):
            return left[0] + (left[1] + b) if b.constant is not None else (left[0] + b) + left[1]
        if right := split_constant(b):
            return (a + right[0]) + right[1]
    return None


def _subtract(a: Value, b: Value) -> Folded:
    if _is_zero(b, 1):
        return a
    if is_float(a.dtype):
        return None
    if a is b:
        return 0
    if b.constant is not None:
        return a + -b
    if a.operation == "add" and (a.operands[0] is b or a.operands[1] is b):
        return a.operands[a.operands[0] is b]
    if a.lanes == b.lanes == 1:
        if left := split_constant(a):
            return (left[0] - b) + left[1]
        if right := split_constant(b):
            return (a - right[1]) - right[0] if a.constant is not None else (a - right[0]) - right[1]
    return None


def _multiply(a: Value, b: Value) -> Folded:
    if b.constant == 1:
        return a
    if b.constant is None or is_float(a.dtype):
        return None
    if b.constant == 0:
        return 0
    if total := split_constant(a):
        return total[0] * b + total[1] * b
    if product := split_constant(a, "multiply"):
        return product[0] * (product[1] * b)
    return None


def _is_power_of_two(x: Value) -> bool:
    return isinstance(x.constant, int) and x.constant > 0 and x.constant & (x.constant - 1) == 0


def _divide(a: Value, b: Value) -> Folded:
    if b.constant == 1:
        return a
    if isinstance(b.constant, float):
        fraction, exponent = math.frexp(b.constant)
        return a * (1 / b.constant) if abs(fraction) == 0.5 and abs(exponent) < 14 else None
    return _floor_divide(a, b) if a.bounds[0] >= 0 else None


def _floor_divide(a: Value, b: Value) -> Folded:
    return a >> (int(b.constant or 0).bit_length() - 1) if _is_power_of_two(b) else None


def _modulo(a: Value, b: Value) -> Folded:
    if a.bounds[0] >= 0 and a.bounds[1] < b.bounds[0]:
        return a
    return a & (b - 1) if _is_power_of_two(b) else None


def _minimum(a: Value, b: Value) -> Folded:
    highest = value_range(a.dtype)[1] if a.dtype != INT64 else None
    if a is b or a.bounds[1] <= b.bounds[0] or (highest is not None and b.constant == highest):
        return a
    return b if b.bounds[1] <= a.bounds[0] or (highest is not None and a.constant == highest) else None


def _maximum(a: Value, b: Value) -> Folded:
    lowest = value_range(a.dtype)[0] if a.dtype != INT64 else None
    if a is b or a.bounds[0] >= b.bounds[1] or (lowest is not None and b.constant == lowest):
        return a
    return b if b.bounds[0] >= a.bounds[1] or (lowest is not None and a.constant == lowest) else None


def _less(a: Value, b: Value) -> bool | None:
    if a.bounds[1] < b.bounds[0]:
        return True
    return False if a is b or a.bounds[0] >= b.bounds[1] else None


def _less_equal(a: Value, b: Value) -> Folded:
    reverse = None if is_float(a.dtype) else _less(b, a)
    return None if reverse is None else not reverse


def _equal(a: Value, b: Value) -> bool | None:
    if a is b and not is_float(a.dtype):
        return True
    return False if a.bounds[1] < b.bounds[0] or b.bounds[1] < a.bounds[0] else None


def _not_equal(a: Value, b: Value) -> Folded:
    if b.constant == 0 and a.operation == "convert" and a.operands[0].dtype == BOOL:
        return a.operands[0]
    equal = _equal(a, b)
    return None if equal is None else not equal


def _all_ones(x: Value) -> bool:
    return x.constant == (-1 if x.dtype.kind == "i" else value_range(x.dtype)[1])


def _select(condition: Value, a: Value, b: Value) -> Folded:
    if condition.constant is not None:
        return a if condition.constant else b
    return a if a is b else None


def _undoes(operation: str) -> Callable[[Value], Folded]:
    return lambda a: a.operands[0] if a.operation == operation else None


RULES: dict[str, Callable[..., Folded]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: _modulo(a, b) if a.bounds[0] >= 0 else None,
    "modulo": _modulo,
    "minimum": _minimum,
    "maximum": _maximum,
    "less": _less,
    "less_equal": _less_equal,
    "equal": _equal,
    "not_equal": _not_equal,
    "and": lambda a, b: a if a is b or _all_ones(b) else b if b.constant == 0 else None,
    "or": lambda a, b: a if a is b or b.constant == 0 else b if _all_ones(b) else None,
    "xor": lambda a, b: 0 if a is b else a if b.constant == 0 else None,
    "shift_left": lambda a, b: a if b.constant == 0 else None,
    "shift_right": lambda a, b: a if b.constant == 0 else None,
    "select": _select,
    "negate": _undoes("negate"),
    "not": _undoes("not"),
}
