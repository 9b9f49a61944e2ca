"""Relatives of the error function that stay accurate in its tails. They take float32 or float64."""

import math

from twc.dialects.core.elements import FLOAT64
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor

_FAR = 25
"""Soon after this, erfc underflows in float64."""
_TERMS = 7
"""Of the asymptotic series, for the precision of float64 from `_FAR` on."""


def ndtr(x: Tensor) -> Tensor:
    """The normal distribution function."""
    return (twct.erfc(x.astype(FLOAT64) * -math.sqrt(0.5)) / 2).astype(x.dtype)


def erfcx(x: Tensor) -> Tensor:
    """exp(x * x) * erfc(x)."""
    wide = x.astype(FLOAT64)
    square = wide * wide
    series = twct.constant(1, FLOAT64)
    for n in range(_TERMS, 0, -1):
        series = 1 - series * (n - 0.5) / square
    far = series / math.sqrt(math.pi) / wide
    return twct.where(wide < _FAR, twct.exp(square) * twct.erfc(wide), far).astype(x.dtype)


def log_ndtr(x: Tensor) -> Tensor:
    t = x.astype(FLOAT64) * math.sqrt(0.5)
    return twct.where(t < 0, twct.log(erfcx(-t) / 2) - t * t, twct.log1p(twct.erfc(t) / -2)).astype(x.dtype)
