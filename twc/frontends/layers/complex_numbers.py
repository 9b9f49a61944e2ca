"""Arithmetic on complex numbers, as pairs of real tensors.

A result that its type can hold is not lost to an intermediate that overflows or vanishes. To that end, whatever
squares a part computes in float64, and first scales float64 parts by a power of two.
"""

import math
from typing import Any, NamedTuple

from twc.dialects.core.elements import FLOAT64
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor


class Pair(NamedTuple):
    real: Any
    imag: Any


def as_pair(x: Any) -> Pair:
    """Of a Pair, a real tensor or a Python number."""
    return Pair(x, twct.zeros_like(x)) if isinstance(x, Tensor) else Pair(x.real, x.imag)


def _wide(z: Any) -> Pair:
    return Pair(
        *(x.astype(FLOAT64) if isinstance(x, Tensor) else twct.constant(x, FLOAT64) for x in as_pair(z))
    )


def _chosen(condition: Tensor, a: Pair, b: Pair) -> Pair:
    return Pair(twct.where(condition, a.real, b.real), twct.where(condition, a.imag, b.imag))


def _is_infinite(z: Pair) -> Tensor:
    return twct.isinf(z.real) | twct.isinf(z.imag)


def _is_zero(z: Pair) -> Tensor:
    return (z.real == 0) & (z.imag == 0)


def _moderated(z: Any) -> tuple[Pair, Tensor]:
    """z times a factor that lets float64 hold the squares of its parts, and that factor."""
    wide = _wide(z)
    if all(isinstance(x, Tensor) and x.dtype != FLOAT64 for x in as_pair(z)):
        return wide, twct.constant(1, FLOAT64)
    size = twct.maximum(abs(wide.real), abs(wide.imag))
    factor = twct.where(
        size > 2.0**500, 2.0**-600, twct.where(size < 2.0**-500, 2.0**600, twct.ones_like(size))
    )
    return multiply(wide, factor), factor


def _squared_length(z: Pair) -> Tensor:
    return twct.where(_is_infinite(z), math.inf, z.real * z.real + z.imag * z.imag)


def _with_sign_of(magnitude: Tensor, x: Tensor) -> Tensor:
    return twct.where((x < 0) | (1 / x < 0), -magnitude, magnitude)


def add(x: Any, y: Any) -> Pair:
    x, y = as_pair(x), as_pair(y)
    return Pair(x.real + y.real, x.imag + y.imag)


def multiply(x: Any, y: Any) -> Pair:
    x, y = (x, y) if isinstance(x, Pair | complex) else (y, x)
    if not isinstance(y, Pair | complex):
        return Pair(x.real * y, x.imag * y)
    return Pair(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def divide(x: Any, y: Any) -> Pair:
    """A division by zero divides each part by 0, and a finite number over an infinite one is 0."""
    if not isinstance(y, Pair | complex):
        return Pair(x.real / y, x.imag / y)
    (top, top_factor), (bottom, bottom_factor) = _moderated(x), _moderated(y)
    length = _squared_length(bottom)
    # An infinite divisor counts only by its direction.
    direction = Pair(*(twct.where(twct.isinf(part), twct.sign(part), 0) for part in bottom))
    bottom = _chosen(_is_infinite(bottom), direction, bottom)
    quotient = [part / length for part in multiply(top, Pair(bottom.real, -bottom.imag))]
    rescaled = Pair(
        *(twct.where(top_factor == bottom_factor, q, q * bottom_factor / top_factor) for q in quotient)
    )
    return _chosen(length == 0, Pair(top.real / length, top.imag / length), rescaled)


def sign(z: Pair) -> Pair:
    z, _ = _moderated(z)
    length = twct.where(_is_zero(z), 1, twct.sqrt(_squared_length(z)))
    return Pair(z.real / length, z.imag / length)


def sqrt(z: Pair) -> Pair:
    """The root with a real part that is not negative. The imaginary part keeps its sign, even that of a zero."""
    z, (scaled, factor) = _wide(z), _moderated(z)
    larger = twct.sqrt((twct.sqrt(_squared_length(scaled)) + abs(scaled.real)) / 2) / twct.sqrt(factor)
    smaller = twct.where(_is_zero(z), 0, abs(z.imag) / (2 * larger))
    root = _chosen(z.real < 0, Pair(smaller, larger), Pair(larger, smaller))
    real, imag = (twct.where(twct.isinf(z.imag), math.inf, part) for part in root)
    return Pair(real, _with_sign_of(imag, z.imag))


def log(z: Pair) -> Pair:
    wide, (z, factor) = _wide(z), _moderated(z)
    high, low = twct.maximum(abs(z.real), abs(z.imag)), twct.minimum(abs(z.real), abs(z.imag))
    # Near the unit circle, what the squared length exceeds 1 by must not be rounded away.
    near_one = twct.log1p((high - 1) * (high + 1) + low * low)
    twice = twct.where((high > 0.5) & (high < 2), near_one, twct.log(_squared_length(z)))
    return Pair(twice / 2 - twct.log(factor), twct.arctan2(wide.imag, wide.real))


def log1p(z: Pair) -> Pair:
    x, y = _wide(z)
    usual = log(Pair(x + 1, y))
    is_small = (abs(x) < 0.5) & (abs(y) < 0.5)
    return Pair(twct.where(is_small, twct.log1p(x * (2 + x) + y * y) / 2, usual.real), usual.imag)


def polar(length: Tensor, angle: Tensor) -> Pair:
    return Pair(length * twct.cos(angle), length * twct.sin(angle))


def exp(z: Pair) -> Pair:
    """The length is applied as two halves, since a part can be finite where the length is not."""
    half = twct.exp(z.real / 2)
    real, imag = multiply(polar(half, z.imag), half)
    return _chosen(z.real == -math.inf, as_pair(half), Pair(real, twct.where(z.imag == 0, z.imag, imag)))


def power(base: Any, exponent: Any) -> Pair:
    """Any number to the power 0 is 1. Small whole powers and roots are exact where they can be."""
    if isinstance(exponent, int | float) and abs(exponent) in (0.5, 1, 2, 3):
        result = wide = _wide(base)
        for _ in range(int(abs(exponent)) - 1):
            result = multiply(result, wide)
        result = sqrt(base) if abs(exponent) == 0.5 else result
        return result if exponent > 0 else divide(1, result)
    base, exponent = _wide(base), _wide(exponent)
    return _chosen(_is_zero(exponent), _wide(1), exp(multiply(log(base), exponent)))
