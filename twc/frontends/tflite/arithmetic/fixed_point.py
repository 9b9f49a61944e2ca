"""Functions of fixed-point numbers. Each rounds where Micro does, since a last bit can decide an output.

Qm is an int32 with m bits before the point, so Q0 holds -1 to 1. A product of Qm and Qn is Q(m + n).
"""

import math

from twc.dialects.core.elements import INT32
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, TensorLike

ALMOST_ONE = 2**31 - 1


def fixed(number: float, whole_bits: int = 0) -> int:
    return round(number * 2 ** (31 - whole_bits))


def times(a: Tensor, b: TensorLike, halvings: TensorLike = 0) -> Tensor:
    """The rounded product, and then that over 2 ** `halvings`, rounded again."""
    return twct.elementwise("rescale_twice", a, b, halvings)


def halved(x: Tensor, count: int) -> Tensor:
    """x / 2 ** count, with ties away from zero."""
    return ((x - (x < 0).astype(INT32) >> count - 1) + 1) >> 1 if count else x


def doubled(x: Tensor, count: int) -> Tensor:
    """x * 2 ** count, saturated."""
    most = ALMOST_ONE >> count
    return twct.where(x > most, ALMOST_ONE, twct.maximum(x, -most - 1) << count)


def normalized(x: Tensor, least: int = 1) -> tuple[Tensor, Tensor]:
    """Integers from `least` up as Q0 from 1/2 to 1, and by how many bits each moved to the left for that."""
    top = 8 * x.dtype.itemsize - 1
    moved = twct.constant(31 - top, x.dtype)
    for bit in reversed(range((top - least.bit_length()).bit_length())):
        step = (x < 1 << (top - 2**bit)).astype(x.dtype) << bit
        x, moved = x << step, moved + step
    return (x >> top - 31).astype(INT32), moved.astype(INT32)


def inverse(half: Tensor) -> Tensor:
    """1 / `half` as Q2, for Q0 from 1/2 to 1: a straight line, and three of Newton's steps."""
    estimate = times(half, fixed(-32 / 17, 2)) + fixed(48 / 17, 2)
    for _ in range(3):
        estimate += times(estimate, fixed(1, 2) - times(half, estimate)) << 2
    return estimate


def half_of_one_plus(x: Tensor) -> Tensor:
    return (x >> 1) + fixed(1 / 2)


def reciprocal(x: Tensor, least: int = 1) -> tuple[Tensor, Tensor]:
    """For integers from `least` up, a Q0 `r` and a count `n` such that 1 / x = r * 2 ** (n - 30)."""
    half, moved = normalized(x, least)
    return doubled(inverse(half), 1), moved


def exp(x: Tensor, whole_bits: int) -> Tensor:
    """As Q0, for x up to 0 with at most 5 whole bits.

    x splits into a part from -1/4 to 0, which a polynomial about -1/8 takes, and whole quarters, each of
    whose bits is a factor.
    """
    quarter = fixed(1 / 4, whole_bits)
    part = (x & quarter - 1) - quarter
    t = (part << whole_bits) + fixed(1 / 8)
    square = times(t, t)
    higher_terms = halved(times(times(square, square, 2) + times(square, t), fixed(1 / 3)) + square, 1)
    result = times(t + higher_terms, fixed(math.exp(-1 / 8))) + fixed(math.exp(-1 / 8))
    for bit in range(whole_bits + 2):
        has_bit = (part - x) & (quarter << bit) != 0
        result = twct.where(has_bit, times(result, fixed(math.exp(-(2**bit) / 4))), result)
    return twct.where(x == 0, ALMOST_ONE, result)


def logistic(x: Tensor) -> Tensor:
    """From Q4 to Q0."""
    upper = doubled(inverse(half_of_one_plus(exp(-abs(x), 4))), 1)
    return twct.where(x == 0, fixed(1 / 2), twct.where(x > 0, upper, ALMOST_ONE - upper))


def tanh(x: Tensor) -> Tensor:
    """From Q4 to Q0. The same bits as Q5 are twice x."""
    size = doubled(inverse(half_of_one_plus(exp(-abs(x), 5))) - fixed(1, 2), 2)
    return size * twct.sign(x)


def log(x: Tensor, whole_bits: int) -> Tensor:
    """As Q5, for x from 1 up: a count of half octaves, and a ratio of polynomials about 2 ** -1/4."""
    root, centre = fixed(0.5**0.5), fixed(0.5**0.25)
    top, moved = normalized(x, fixed(1, whole_bits))
    _, moved_lower = normalized(times(x, root), fixed(1 / 2, whole_bits))
    lower = twct.where(moved_lower > moved, ALMOST_ONE, top)
    r = twct.minimum(doubled(times(top, root), 1), lower)
    quarters = twct.maximum(4 * (whole_bits - moved) - 3, 4 * (whole_bits - moved_lower) - 1)
    mean, offset = (r >> 1) + (centre >> 1) + ((r | centre) & 1), 2 * (r - centre)
    square, fourth_root = times(offset, offset), 2**0.25
    above = times(offset, r) + times(times(offset, square), fixed(11 / 240 * fourth_root))
    below = times(
        mean, fixed(2 / fourth_root - fourth_root) + offset + times(square, fixed(fourth_root / 20))
    )
    below += times(offset, fixed(fourth_root / 4))
    ratio = times(halved(above, 6), doubled(inverse(half_of_one_plus(below)), 1))
    return doubled(times(quarters * fixed(1 / 4, 6), fixed(math.log(2))) + ratio, 1)


def inverse_root(x: Tensor) -> tuple[Tensor, Tensor]:
    """For integers, a Q0 `r` and a count `n` such that 1 / sqrt(x) = r / 2 ** n. 0 counts as 1."""
    top, moved = normalized(twct.maximum(x, 1))
    half = halved(top >> 3 + (moved & 1), 1)
    estimate = twct.constant(fixed(1, 3), INT32)
    for _ in range(5):  # Newton's steps, in Q3
        cube = doubled(times(times(estimate, estimate), estimate), 6)
        estimate = doubled(times(estimate, fixed(3 / 2, 3)) - times(half, cube), 3)
    halvings = 12 - (moved >> 1)
    root = times(estimate, fixed(0.5**0.5)) << twct.maximum(-halvings, 0)
    return twct.where(x > 1, root, ALMOST_ONE), twct.maximum(halvings, 0)
