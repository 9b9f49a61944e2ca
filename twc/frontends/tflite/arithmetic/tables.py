"""Functions as tables that are made when compiling."""

from collections.abc import Callable

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT8, INT16, INT32, UINT8, UINT16, Array
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, TensorLike
from twc.frontends.tflite.arithmetic.scaling import round_away

_STEPS = 512


def every_int8() -> Tensor:
    """In the order in which `looked_up` wants their results."""
    return twct.constant(np.arange(256).astype(INT8))


def looked_up(table: TensorLike, x: Tensor) -> Tensor:
    """The entries of a constant table at x's low 8 bits."""
    return twct.take(twct.constant(np.asarray(table)), x.astype(UINT8))


def interpolated(function: Callable[[Array], Array], low: float, high: float, x: Tensor) -> Tensor:
    """A function from `low` to `high` with results from -1 to 1. Both ranges stand for all of int16.

    Each of 512 straight pieces starts half of its error at the middle away from the curve. The steps are in
    float32, as Micro's are.
    """
    step = np.float32(high - low) / _STEPS
    starts = np.float32(low) + np.arange(_STEPS + 1, dtype=FLOAT32) * step
    exact, middles = (function(each).astype(FLOAT32) * 2**15 for each in (starts, starts[:-1] + step / 2))
    points = round_away(exact)
    on_line = round_away((exact[1:] + points[:-1].astype(FLOAT32)) / 2)
    points[:-1] -= round_away((on_line - round_away(middles)) / 2)
    table = twct.constant(points.clip(-(2**15), 2**15 - 1).astype(INT16))
    x = twct.clip(x, -(2**15), 2**15 - 1)
    piece = (x >> 7) + _STEPS // 2
    start, end = (twct.take(each, piece).astype(INT32) for each in (table[:-1], table[1:]))
    return start + ((end - start) * (x & 127) + 64 >> 7)


def upper_logistic(x: Tensor, bits: int, beyond: int) -> Tensor:
    """The logistic function of x / 2 ** bits / 24, for x from 0 up, in steps of 2 ** -(16 + bits).

    Its 255 straight pieces start away from the curve as in `interpolated`.
    """
    starts, middles, ends = (2**16 / (1 + np.exp(-(np.arange(255) + n) / 24)) for n in (0, 0.5, 1))
    table = twct.constant([*round_away(starts + (middles - (starts + ends) / 2) / 2), 2**16 - 1], UINT16)
    piece = x >> bits
    start, end = (twct.take(each, twct.clip(piece, 0, 254)).astype(INT32) for each in (table[:-1], table[1:]))
    return twct.where(piece < 255, (start << bits) + (end - start) * (x & 2**bits - 1), beyond)
