"""The least and greatest value that an int64 operation can give."""

from collections.abc import Callable
from typing import TypeAlias

from twc.dialects.core.elements import DType, is_float, value_range

Bounds: TypeAlias = tuple[int, int]
LOWEST, HIGHEST = -(2**63), 2**63 - 1
UNBOUNDED: Bounds = (LOWEST, HIGHEST)


def wrap(number: int) -> int:
    return (number - LOWEST) % 2**64 + LOWEST


def _multiply(a: Bounds, b: Bounds) -> Bounds:
    corners = (a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])
    return min(corners), max(corners)


def _divide(a: Bounds, b: Bounds) -> Bounds:
    return (a[0] // b[1], a[1] // b[0]) if a[0] >= 0 and b[0] > 0 else UNBOUNDED


def _shift_right(a: Bounds, b: Bounds) -> Bounds:
    return (a[0] >> b[0], a[1] >> b[0]) if 0 <= b[0] == b[1] < 64 else UNBOUNDED


_RULES: dict[str, Callable[..., Bounds]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "multiply": _multiply,
    "fma": lambda a, b, c: (_multiply(a, b)[0] + c[0], _multiply(a, b)[1] + c[1]),
    "divide": _divide,
    "floor_divide": _divide,
    "remainder": lambda a, b: (0, b[1] - 1) if a[0] >= 0 and b[0] > 0 else UNBOUNDED,
    "modulo": lambda a, b: (0, b[1] - 1) if b[0] > 0 else UNBOUNDED,
    "and": lambda a, b: (0, b[1]) if b[0] >= 0 else UNBOUNDED,
    "shift_right": _shift_right,
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "select": lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
}


def bounds_of(operation: str, operands: list[Bounds]) -> Bounds:
    if (rule := _RULES.get(operation)) is None:
        return UNBOUNDED
    low, high = rule(*operands)
    return (low, high) if low >= LOWEST and high <= HIGHEST else UNBOUNDED  # or it may wrap


def widened_bounds(source: DType) -> Bounds:
    """Of a value that is converted from this type."""
    low, high = UNBOUNDED if is_float(source) or source.itemsize == 8 else value_range(source)
    return int(low), int(high)


def counter_bounds(start: Bounds, stop: Bounds, step: int) -> Bounds:
    last = stop[1] - 1
    if start[0] == start[1]:
        last -= (last - start[0]) % step
    return start[0], max(start[0], last)
