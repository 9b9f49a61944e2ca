"""Python numbers that come from data, as `x.item()` gives them, with Python's arithmetic."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch

from twc.dialects.core.elements import BOOL, FLOAT64, INT64, UINT64, is_float
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require
from twc.frontends.torch.aten.symbols import as_size

_LIMIT = 2.0**63
"""Integers from -_LIMIT to below _LIMIT fit int64."""


@dataclass(frozen=True, eq=False)
class Number:
    """A bool, an int or a float, as a tensor without axes of bool, int64 or float64.

    Python's integers have no bounds. One that leaves int64 still serves where it is turned into a float;
    any other use of it stops the run.
    """

    bits: Tensor
    rounded: Tensor | None = None
    """For an integer that may have left int64, its value as a float."""
    fits: Tensor | None = None

    @staticmethod
    def of(x: Any) -> "Number":
        """From a Python number or a tensor of one element."""
        if isinstance(x, Number):
            return x
        if isinstance(x, torch.SymInt | torch.SymBool):
            return Number(twct.as_tensor(as_size(x)).astype(BOOL if isinstance(x, torch.SymBool) else INT64))
        if isinstance(x, int) and not -_LIMIT <= x < _LIMIT:
            return Number(twct.constant(0), twct.constant(float(x), FLOAT64), twct.constant(False))
        if isinstance(x, int | float):
            return Number(twct.constant(x, FLOAT64 if isinstance(x, float) else None))
        if not isinstance(x, Tensor) or x.size != 1:
            raise UnsupportedError("only a real number can come from data")
        x = x.reshape(())
        if x.dtype == UINT64:
            return Number(x.astype(INT64), x.astype(FLOAT64), x.astype(INT64) >= 0)
        return Number(x if x.dtype == BOOL else x.astype(FLOAT64 if is_float(x.dtype) else INT64))

    @property
    def kind(self) -> type:
        return bool if self.bits.dtype == BOOL else float if self.bits.dtype == FLOAT64 else int

    def value(self) -> Tensor:
        if self.fits is not None:
            require(self.fits, "an integer from data does not fit in 64 bits")
        return self.bits

    def as_int(self) -> Tensor:
        return self.value().astype(INT64)

    def as_float(self) -> Tensor:
        exact = self.bits.astype(FLOAT64)
        if self.fits is None or self.rounded is None:
            return exact
        require(twct.isfinite(self.rounded), "an integer from data is too large for a float")
        return twct.where(self.fits, exact, self.rounded)

    def as_bool(self) -> Tensor:
        return self.bits if self.kind is bool else self.as_float() != 0


def _any_float(*numbers: Number) -> bool:
    return any(number.kind is float for number in numbers)


def _alike(*numbers: Number) -> list[Tensor]:
    return [x.as_float() if _any_float(*numbers) else x.as_int() for x in numbers]


def _integer(wrapped: Tensor, rounded: Tensor, *operands: Number) -> Number:
    """A result that fits int64 if its wrapped value is near the one computed in floats."""
    known = [x.fits for x in operands if x.fits is not None]
    return Number(wrapped, rounded, reduce(operator.and_, known, abs(rounded - wrapped) < _LIMIT / 2))


def _sum(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Number, Number], Number]:
    def apply(a: Number, b: Number) -> Number:
        rounded = function(a.as_float(), b.as_float())
        if _any_float(a, b):
            return Number(rounded)
        total = _integer(function(a.bits.astype(INT64), b.bits.astype(INT64)), rounded, a, b)
        if total.fits is not None and (a.fits is not None or b.fits is not None):
            kept = abs(rounded) * 4 >= twct.maximum(abs(a.as_float()), abs(b.as_float()))
            inside = reduce(operator.and_, [x.fits for x in (a, b) if x.fits is not None])
            require(inside | kept, "integers from data that do not fit in 64 bits cancel")
        return total

    return apply


def _multiply(a: Number, b: Number) -> Number:
    rounded = a.as_float() * b.as_float()
    if _any_float(a, b):
        return Number(rounded)
    return _integer(a.bits.astype(INT64) * b.bits.astype(INT64), rounded, a, b)


def _negate(x: Number) -> Number:
    return _multiply(x, Number.of(-1))


def _dividing(function: Callable[[Number, Number], Number]) -> Callable[[Number, Number], Number]:
    def apply(a: Number, b: Number) -> Number:
        require(b.as_bool(), "a number from data is divided by zero")
        return function(a, b)

    return apply


def _floor_divide(a: Number, b: Number) -> Number:
    quotient, rounded = operator.floordiv(*_alike(a, b)), a.as_float() // b.as_float()
    return Number(quotient) if _any_float(a, b) else _integer(quotient, rounded)


def _power(a: Number, b: Number) -> Number:
    rounded = _finite_where_given(twct.power, a, b)
    if _any_float(a, b) or (b.bits.is_constant and b.bits.item() < 0):
        return rounded
    require(b.as_int() >= 0, "an integer from data is raised to a negative power")
    return _integer(twct.power(a.bits.astype(INT64), b.as_int()), rounded.bits, a)


def _finite_where_given(function: Callable[..., Tensor], *numbers: Number) -> Number:
    """Python raises an error where such a function makes an infinity or NaN of finite numbers."""
    operands = [x.as_float() for x in numbers]
    y = function(*operands)
    given = twct.stack(operands)
    explained = twct.isnan(given).any() | (twct.isinf(given).any() & ~twct.isnan(y))
    require(twct.isfinite(y) | explained, "a function of a number from data has no finite real value")
    return Number(y)


def _whole(rounding: Callable[[Tensor], Tensor]) -> Callable[[Number], Number]:
    def apply(x: Number) -> Number:
        if x.kind is float:
            require(twct.isfinite(x.bits), "an infinity or NaN from data is turned into an integer")
            x = Number(rounding(x.bits))
        return _whole_part(x)

    return apply


def _round(x: Number, digits: Number | None = None) -> Number:
    if digits is not None:
        raise UnsupportedError("a number from data cannot be rounded to decimal digits")
    return _whole(twct.round)(x)


def _compare(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Number, Number], Number]:
    def apply(a: Number, b: Number) -> Number:
        x, y = a.as_float(), b.as_float()
        if a.kind is float and b.kind is float:
            return Number(function(x, y))
        # Floats tell two integers apart unless they round alike.
        tied = x == y
        first, second = (_whole_part(number) for number in (a, b))
        inside = [number.fits for number in (first, second) if number.fits is not None]
        if inside:
            require(~tied | reduce(operator.and_, inside), "an integer from data does not fit in 64 bits")
        return Number(twct.where(tied, function(first.bits, second.bits), function(x, y)))

    return apply


def _whole_part(x: Number) -> Number:
    if x.kind is not float:
        return Number(x.bits.astype(INT64), x.rounded, x.fits)
    return Number(x.bits.astype(INT64), x.bits, (x.bits >= -_LIMIT) & (x.bits < _LIMIT))


def _choose(condition: Number, a: Number, b: Number) -> Number:
    pair = [a.bits, b.bits] if a.kind is b.kind is bool else _alike(a, b)
    return Number(twct.where(condition.as_bool(), *pair))


def _extreme(beats: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Number]:
    """As Python's `min` and `max`, the earlier unless the later beats it."""
    return lambda *numbers: reduce(lambda a, b: _choose(_compare(beats)(b, a), b, a), numbers)


def _bitwise(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Number, Number], Number]:
    return lambda a, b: Number(function(*([a.bits, b.bits] if a.kind is b.kind is bool else _alike(a, b))))


def _shift_count(count: Number) -> Tensor:
    require(count.as_int() >= 0, "a shift count from data is negative")
    return count.as_int()


def _shift_left(x: Number, count: Number) -> Number:
    return _integer(x.as_int() << _shift_count(count), x.as_float() * twct.exp2(count.as_float()))


def _function(name: str) -> Callable[[Number], Number]:
    function = getattr(twct, f"arc{name[1:]}" if name.startswith("a") else name)
    return lambda x: _finite_where_given(function, x)


_add = _sum(operator.add)
_BY_TARGETS: dict[tuple[Any, ...], Callable[..., Number]] = {
    (operator.add,): _add,
    (operator.sub,): _sum(operator.sub),
    (operator.mul,): _multiply,
    (operator.truediv,): _dividing(lambda a, b: Number(a.as_float() / b.as_float())),
    (operator.floordiv,): _dividing(_floor_divide),
    (operator.mod,): _dividing(lambda a, b: Number(operator.mod(*_alike(a, b)))),
    (operator.pow, pow): _power,
    (math.pow,): lambda a, b: _finite_where_given(twct.power, a, b),
    (operator.neg,): _negate,
    (operator.pos,): lambda x: x,
    (operator.abs, abs): lambda x: (
        Number(abs(x.bits))
        if x.kind is float
        else _multiply(x, Number.of(twct.where(x.as_float() < 0, -1, 1)))
    ),
    (operator.invert,): lambda x: Number(~x.as_int()),
    (operator.lshift,): _shift_left,
    (operator.rshift,): lambda x, count: Number(x.as_int() >> _shift_count(count)),
    (operator.not_, torch.sym_not): lambda x: Number(~x.as_bool()),
    (float, torch.sym_float): lambda x: Number(x.as_float()),
    (int, math.trunc, torch.sym_int): _whole(twct.trunc),
    (math.floor,): _whole(twct.floor),
    (math.ceil,): _whole(twct.ceil),
    (round,): _round,
    (max, torch.sym_max): _extreme(operator.gt),
    (min, torch.sym_min): _extreme(operator.lt),
    (torch.sym_ite,): _choose,
    (torch.sym_sum,): lambda *numbers: reduce(_add, numbers),
    **{
        (f,): _compare(f)
        for f in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    },
    **{(f,): _bitwise(f) for f in (operator.and_, operator.or_, operator.xor)},
    **{
        (getattr(math, name), getattr(torch, f"_sym_{name}")): _function(name)
        for name in ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "log2")
    },
}
ARITHMETIC = {target: function for targets, function in _BY_TARGETS.items() for target in targets}
"""By the function that a graph calls."""
METHODS = {f"__{target.__name__.rstrip('_')}__": target for target in ARITHMETIC}
"""The functions that a number's special methods stand for."""
