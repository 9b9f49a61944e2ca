"""Run-time integers for Tile Lang. Sums of multiples stay symbolic, so a view takes them for free."""

from __future__ import annotations

import operator
from numbers import Real
from typing import Any, TypeAlias

from xdsl.ir import SSAValue

from twc.dialects.core.elements import BOOL, INT64, DType, Number
from twc.dialects.core.locations import refusal
from twc.dialects.core.misuse import refuses_other_operators
from twc.dialects.core.sizes import Dim, Size
from twc.dialects.core.types import CONDITION, INDEX, value_type
from twc.dialects.scalar.ops import ELEMENTWISE, ConstantOp
from twc.dialects.tile.lang.emitter import emit_pure, scope

_NOT_KNOWN_YET = "a loop's index is known only at run time; branch with `with when(...)`"


@refuses_other_operators("comparisons of indices do not combine; nest `with when(...)` to require several")
class Comparison:
    """A truth value of the running program, which Python's `if` must not take for true."""

    def __init__(self, value: SSAValue) -> None:
        self.value = value

    def __bool__(self) -> bool:
        raise refusal(_NOT_KNOWN_YET)


@refuses_other_operators("an index has only +, -, *, //, % and comparisons")
class Index:
    """`constant + sum(factor * value)`. Arithmetic gives a plain int wherever the result is known."""

    def __init__(self, terms: dict[SSAValue, int], constant: int = 0) -> None:
        self.terms = terms
        self.constant = constant

    @staticmethod
    def of(value: SSAValue) -> Index:
        return Index({value: 1})

    def __add__(self, other: Int) -> Int:
        if not isinstance(other := as_int(other), Index):
            return Index(self.terms, self.constant + other)
        sums = {
            value: self.terms.get(value, 0) + other.terms.get(value, 0) for value in self.terms | other.terms
        }
        terms = {value: factor for value, factor in sums.items() if factor}
        constant = self.constant + other.constant
        return Index(terms, constant) if terms else constant

    def __mul__(self, other: Int) -> Int:
        if isinstance(other := as_int(other), Index):
            return _apply("multiply", self, other)
        terms = {value: factor * other for value, factor in self.terms.items()}
        return Index(terms, self.constant * other) if other else 0

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Int:
        return self * -1

    def __sub__(self, other: Int) -> Int:
        return self + -as_int(other)

    def __rsub__(self, other: Int) -> Int:
        return -self + other

    def __floordiv__(self, divisor: Int) -> Int:
        if isinstance(divisor := as_int(divisor), Index) or divisor <= 0:
            return _apply("floor_divide", self, divisor)
        if self.constant % divisor == 0 and all(factor % divisor == 0 for factor in self.terms.values()):
            return Index({value: f // divisor for value, f in self.terms.items()}, self.constant // divisor)
        if divisor & (divisor - 1) == 0:
            return _apply("shift_right", self, divisor.bit_length() - 1)
        # The compiler divides no negative index, so its own quotients need no correction.
        return _apply("floor_divide" if scope().location is None else "divide", self, divisor)

    def __mod__(self, divisor: Int) -> Int:
        if isinstance(divisor := as_int(divisor), int) and divisor > 1 and divisor & (divisor - 1) == 0:
            return _apply("and", self, divisor - 1)
        return self - self // divisor * divisor

    def __rfloordiv__(self, number: int) -> Int:
        return _apply("floor_divide", number, self)

    def __rmod__(self, number: int) -> Int:
        return number - number // self * self

    def __eq__(self, other: object) -> Any:
        return equal(self, as_int(other)) if isinstance(other, Real | Index) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return (
            _compare("not_equal", self, as_int(other)) if isinstance(other, Real | Index) else NotImplemented
        )

    __hash__ = object.__hash__

    def __lt__(self, other: Int) -> Condition:
        return _compare("less", self, other)

    def __le__(self, other: Int) -> Condition:
        return _compare("less_equal", self, other)

    def __gt__(self, other: Int) -> Condition:
        return _compare("less", other, self)

    def __ge__(self, other: Int) -> Condition:
        return _compare("less_equal", other, self)

    def __bool__(self) -> bool:
        raise refusal(_NOT_KNOWN_YET)


Int: TypeAlias = int | Index
Condition: TypeAlias = bool | Comparison


def _dimension(dim: Dim) -> Int:
    if (index := scope().kernel.sizes.get(dim.name)) is None:
        raise refusal(f"this kernel is not given the dimension {dim.name!r}")
    return index


def as_int(value: Any) -> Int:
    if isinstance(value, Size):
        return value.evaluate(_dimension, minimum, maximum)
    try:
        return value if isinstance(value, Index) else operator.index(value)
    except TypeError:
        raise refusal(f"expected an integer or a loop's index, not {type(value).__name__}") from None


def as_ints(name: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise refusal(
            f"{name}= takes a list of integers that are known when compiling, not {values!r}"
        ) from None


def scalar_constant(value: Number, dtype: DType) -> SSAValue:
    return emit_pure(ConstantOp, (), value_type(dtype), value=value)


def index_value(index: Int) -> SSAValue:
    """An i64 value that holds the index."""
    if not isinstance(index := as_int(index), Index):
        return scalar_constant(index, INT64)

    def combine(operation: str, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
        return emit_pure(ELEMENTWISE[operation], (lhs, rhs), INDEX)

    total, *rest = (v if f == 1 else combine("multiply", v, index_value(f)) for v, f in index.terms.items())
    for term in rest:
        total = combine("add", total, term)
    return combine("add", total, index_value(index.constant)) if index.constant else total


def condition_value(condition: Condition) -> SSAValue:
    if not isinstance(condition, bool | Comparison):
        raise refusal("a condition is True, False or a comparison of indices")
    return scalar_constant(condition, BOOL) if isinstance(condition, bool) else condition.value


def _apply(operation: str, lhs: Int, rhs: Int) -> Index:
    return Index.of(emit_pure(ELEMENTWISE[operation], (index_value(lhs), index_value(rhs)), INDEX))


def _compare(operation: str, lhs: Int, rhs: Int) -> Comparison:
    return Comparison(emit_pure(ELEMENTWISE[operation], (index_value(lhs), index_value(rhs)), CONDITION))


def equal(lhs: Int, rhs: Int) -> Condition:
    difference = lhs - rhs
    return _compare("equal", lhs, rhs) if isinstance(difference, Index) else difference == 0


def select(condition: Condition, then: Int, otherwise: Int) -> Int:
    if isinstance(condition, bool):
        return then if condition else otherwise
    operands = (condition_value(condition), index_value(then), index_value(otherwise))
    return Index.of(emit_pure(ELEMENTWISE["select"], operands, INDEX))


def evaluated(index: Int) -> Int:
    """The same number, with its sum worked out here and not again at each use."""
    return Index.of(index_value(index)) if isinstance(index, Index) else index


def divided(number: Int, divisor: Int) -> tuple[Int, Int]:
    """The quotient and the remainder of a number that is not negative. A divisor of 0 counts as 1."""
    if isinstance(divisor, int):
        rest = number % divisor
        return number // divisor, rest
    quotient = _apply("divide", number, divisor := maximum(divisor, 1))
    return quotient, number - quotient * divisor


def minimum(lhs: Int, rhs: Int) -> Int:
    return min(lhs, rhs) if isinstance(lhs, int) and isinstance(rhs, int) else _apply("minimum", lhs, rhs)


def maximum(lhs: Int, rhs: Int) -> Int:
    return max(lhs, rhs) if isinstance(lhs, int) and isinstance(rhs, int) else _apply("maximum", lhs, rhs)
