"""Real tensors in integers: a sum of integer tensors times constants, with a bound on its error.

Scaling and adding only change the constants. Integer ops are built when a value is needed in one unit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import FLOAT64, INT32, INT64, Array
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor.builder import Tensor
from twc.passes.tensor.integer_ranges import Range, corners, magnitude
from twc.passes.tensor.quantization import without_repeats

BITS = 30
"""The magnitude of a fixed-point number, which leaves room in an int32 to add two."""
_SMALL = 2**9
"""Integers up to this size lose little when they are multiplied by a rounded factor, which saves a rescale."""
_NOISE = 1e-6
"""A difference this small is taken for the rounding of the constants."""
_TIE_BITS = 14
"""An average is first rounded to this many bits of fraction, so that a tie stays one."""


def _largest(array: Array) -> float:
    return float(np.abs(array).max(initial=0))


def _is_whole(array: Array) -> bool:
    """But for float64's rounding. A tiny factor is not 0, since its integers may be huge."""
    return bool(np.all(abs(array - np.rint(array)) <= abs(array) * 2**-48))


def _integers(array: Array) -> Tensor:
    """It may wrap, as sums do."""
    return tl.constant(without_repeats(np.rint(array).astype(INT64).astype(INT32)))


def _multiply_add(x: Tensor, factor: Array, addend: Tensor) -> Tensor:
    if addend.is_constant and not addend.numpy().any():
        return x.astype(INT32) * _integers(factor)
    return tl.elementwise("fma", x.astype(INT32), _integers(factor), addend)


def _spare_bits(size: float, bits: int = BITS) -> int:
    """How often a number of this size can be doubled and stay below 2 ** bits."""
    return bits - math.frexp(size or 1)[1]


class Term(NamedTuple):
    integers: Tensor
    ends: Range
    """Within the range of an int32."""
    factor: Array


class Real(NamedTuple):
    """`offset` plus each term's integers times its factor. All of them broadcast."""

    terms: tuple[Term, ...]
    offset: Array
    error: float = 0
    """It is at most this far from the exact value."""

    @staticmethod
    def constant(values: Array) -> "Real":
        return Real((), without_repeats(values).astype(FLOAT64))

    @staticmethod
    def of(integers: Tensor, ends: Range, unit: float = 1, error: float = 0) -> "Real":
        """Integers beyond an int32 lose their low bits."""
        if ends[0] < -(2**31) or ends[1] >= 2**31:
            count = -_spare_bits(magnitude(ends))
            integers, ends = integers >> count, (ends[0] >> count, ends[1] >> count)
            unit, error = unit * 2**count, error + unit * 2**count
        return Real((Term(integers, ends, np.asarray(unit, FLOAT64)),), np.zeros(()), error)

    @property
    def only(self) -> Term:
        (term,) = self.terms
        return term

    @property
    def reach(self) -> float:
        """No part of the sum is larger."""
        return _largest(sum((abs(x.factor) * magnitude(x.ends) for x in self.terms), abs(self.offset)))

    @property
    def bounds(self) -> tuple[float, float]:
        ends = [(x.factor * x.ends[0], x.factor * x.ends[1]) for x in self.terms]
        low, high = (sum((pick(*pair) for pair in ends), self.offset) for pick in (np.minimum, np.maximum))
        return float(low.min()), float(high.max())

    def times(self, factor: Array | float) -> "Real":
        terms = tuple(x._replace(factor=without_repeats(x.factor * factor)) for x in self.terms)
        return Real(terms, without_repeats(self.offset * factor), self.error * _largest(np.asarray(factor)))

    def plus(self, other: "Real") -> "Real":
        return Real(self.terms + other.terms, self.offset + other.offset, self.error + other.error)

    def is_multiple_of(self, unit: float) -> bool:
        return all(_is_whole(x / unit) for x in (self.offset, *(term.factor for term in self.terms)))

    def in_units(self, unit: float) -> "Real":
        """As one int32 tensor that counts this unit. Its `reach` must be below 2 ** BITS units."""
        offset = self.offset / unit
        total, lost = _integers(offset), _largest(offset - np.rint(offset))
        for term in sorted(self.terms, key=lambda term: not term.integers.is_constant):
            ratio, size = term.factor / unit, magnitude(term.ends)
            drift = _largest(ratio - np.rint(ratio)) * size
            if drift < 1 or size <= _SMALL:
                total, lost = _multiply_add(term.integers, ratio, total), lost + drift
            else:
                total, lost = tl.rescale(term.integers, *tl.fixed_point(ratio)) + total, lost + 1
        low, high = self.bounds
        ends = math.floor(low / unit - lost + _NOISE), math.ceil(high / unit + lost - _NOISE)
        return Real.of(total, ends, unit, self.error + lost * unit)

    def collapsed(self, bits: int = BITS) -> "Real":
        return in_one_unit([self], bits)[0]

    def increasing(self) -> "Real":
        """As one term whose integers are in the order of the values."""
        is_plain = len(self.terms) == 1 and self.only.factor.size == self.offset.size == 1
        return self if is_plain and self.only.factor > 0 else self.collapsed()

    def product(self, other: "Real") -> "Real":
        if not (self.terms and other.terms):
            factor, x = (other, self) if self.terms else (self, other)
            return x.times(factor.offset)
        a, b = self.collapsed(), other.collapsed()
        x, y = a.only, b.only
        ends, unit = corners(int.__mul__, x.ends, y.ends), float(x.factor * y.factor)
        error = a.reach * b.error + b.reach * a.error + a.error * b.error
        if magnitude(ends) < 2**BITS:
            return Real.of(x.integers * y.integers, ends, unit, error)
        left, right = (_spare_bits(magnitude(term.ends), 31) for term in (x, y))
        count = 31 - left - right
        high = tl.rescale(x.integers << left, y.integers << right)
        ends = math.floor(ends[0] / 2**count), math.ceil(ends[1] / 2**count)
        return Real.of(high, ends, unit * 2**count, error + unit * 2**count)

    def within(self, limit: float) -> "Real":
        """The same from -limit to limit, and beyond those elsewhere, but with a smaller reach if it can."""
        if len(self.terms) != 1:
            return self
        integers, ends, factor = self.only
        a, b = ((end - self.offset) / np.where(factor == 0, 2.0**-200, factor) for end in (-limit, limit))
        least, most = np.clip(np.floor(np.minimum(a, b)), *ends), np.clip(np.ceil(np.maximum(a, b)), *ends)
        # Each channel then fills an int32, since a term has one range for all of them.
        count = np.maximum(BITS - np.frexp(np.maximum(-least, most))[1], 0)
        filled = tl.clip(integers.astype(INT32), _integers(least), _integers(most)) << _integers(count)
        ends = int(np.min(least * 2.0**count)), int(np.max(most * 2.0**count))
        return self._replace(terms=(Term(filled, ends, factor / 2.0**count),))

    @property
    def has_ties(self) -> bool:
        """Whether its values may lie exactly half way between whole numbers, other than by chance."""
        return self._is_average or any(_is_whole(term.factor * 2**_TIE_BITS) for term in self.terms)

    @property
    def _is_average(self) -> bool:
        """Whether it divides by an even number whose inverse no multiplier holds."""
        if len(self.terms) != 1:
            return False
        with np.errstate(all="ignore"):
            halves = 0.5 / abs(self.only.factor)
            is_even = (abs(halves / np.rint(halves) - 1) < _NOISE) & (halves < 2**_TIE_BITS / 16)
            return bool(np.any(is_even & (np.log2(np.rint(halves)) % 1 != 0)))

    def rounded(self) -> "Real":
        """To the nearest whole number, ties to even. The result's error is the one before that rounding."""
        if self.is_multiple_of(1):
            return self.in_units(1)
        fine = None if self._is_average else self._with_offset_inside()
        if fine is None:
            bits = _spare_bits(self.reach)
            fine = self.in_units(2.0 ** -(min(bits, _TIE_BITS) if self._is_average else bits))
        low, high = fine.bounds
        whole = tl.rescale(fine.only.integers, *tl.fixed_point(fine.only.factor))
        return Real.of(whole, (math.floor(low), math.ceil(high)), 1, fine.error + fine.reach * 2**-31)

    def _with_offset_inside(self) -> "Real | None":
        """One term with factors below 1 and no offset, by one multiply-add, if an int32 has the room."""
        if len(self.terms) != 1 or not self.only.factor.all():
            return None
        integers, ends, factor = self.only
        if not self.offset.any() and _largest(factor) < 1:
            return self
        inside = self.offset / factor
        size = magnitude(ends) + _largest(inside) + 1
        if (count := _spare_bits(size, 31)) < 0 or _largest(factor) >= 2**count:
            return None
        if _largest(factor) / 2**count > max(self.reach * 2**-27, 2**-14):
            return None  # a channel with a tiny factor has left the others too few bits
        moved = _multiply_add(integers, np.asarray(2.0**count), _integers(inside * 2**count))
        most = int(size * 2**count)
        term = Term(moved, (-most, most), factor / 2**count)
        return Real((term,), np.zeros(()), self.error + _largest(term.factor) / 2)


def in_one_unit(reals: Sequence[Real], bits: int = BITS) -> list[Real]:
    """Each as one term, in the coarsest unit that is exact, or else the finest that keeps them within `bits`.

    The unit is the largest factor over a power of two, so that halves and quarters of it stay exact.
    """
    reach = max(x.reach for x in reals)
    largest = max((_largest(term.factor) for x in reals for term in x.terms), default=0) or reach or 1
    most = _spare_bits(reach / largest, bits)
    exact = (count for count in range(most) if all(x.is_multiple_of(largest / 2**count) for x in reals))
    unit = largest / 2.0 ** next(exact, most)
    return [x.in_units(unit) for x in reals]
