"""From wide integers to an output's type: the multiplier, the zero point and the fused activation."""

from typing import Any

import numpy as np
from tflite import ActivationFunctionType as Activation

from twc.dialects.core.elements import FLOAT32, INT8, INT16, INT32, INT64, Array, is_float, value_range
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.model.operand import Operand
from twc.frontends.tflite.model.records import Declared

QUANTIZED = (INT8, INT16)
REAL = (FLOAT32, *QUANTIZED)
NUMBERS = (*REAL, INT32, INT64)

_BOUNDS: dict[int, tuple[int | None, int | None]] = {
    Activation.NONE: (None, None),
    Activation.RELU: (0, None),
    Activation.RELU_N1_TO_1: (-1, 1),
    Activation.RELU6: (0, 6),
}


def round_away(x: Any) -> Array:
    """C's `round`, for numbers that are known when compiling. The result is a float64."""
    x = np.asarray(x, np.float64)
    return np.trunc(x + np.copysign(0.5, x))


def rounded(x: Tensor) -> Tensor:
    """C's `round` for a float32. Adding a whole half would carry the float just below it up."""
    almost_half = float(np.nextafter(np.float32(0.5), np.float32(0)))
    return twct.trunc(x + twct.where(x < 0, -almost_half, almost_half))


def multiplier_of(factor: Any) -> tuple[Array, Array]:
    if not np.all(np.abs(factor) < 2**31):
        raise Error(f"its scales multiply by {np.max(np.abs(factor)):.3g}, which 32 bits cannot hold")
    return twct.fixed_point(factor)


def scaled(x: Tensor, factor: Any) -> Tensor:
    """x * factor as int32. Micro rounds twice, but for an int64 it rounds once and keeps 15 bits of the factor."""
    multiplier, shift = multiplier_of(factor)
    if x.dtype != INT64:
        return twct.rescale(x, multiplier, shift, "twice")
    if np.max(shift) > 14:
        raise Error(f"its scales multiply by {np.max(factor):.3g}, which is too much for 64-bit sums")
    short, dropped = np.minimum((multiplier.astype(INT64) + 2**15) >> 16, 2**15 - 1), 15 - shift.astype(INT64)
    return ((x * short + (1 << (dropped - 1))) >> dropped).astype(INT32)


def centred(x: Operand) -> Tensor:
    """Its integers less its zero point, as int32."""
    return x.astype(INT32) - x.zero_point


def in_units(x: Operand, unit: float, bits: int) -> Tensor:
    """x in steps of `unit` / 2 ** bits, so that tensors with different scales can meet."""
    if bits and x.scale / unit == 0.5:  # nothing is rounded
        return x.astype(INT32) * 2 ** (bits - 1) - x.zero_point * 2 ** (bits - 1)
    return scaled(centred(x) << bits, x.scale / unit)


def requantized_total(total: Tensor, x: Operand, out: Declared) -> Tensor:
    """A sum of int8 tensors that are centred like x. Micro starts it at minus the zero point, and not at 0."""
    return requantized((total - x.zero_point) << 19, x.scale / (2**19 * out.scale), out)


def _bounds(activation: int) -> tuple[int | None, int | None]:
    if activation not in _BOUNDS:
        raise UnsupportedError(f"the fused activation {activation} is not supported")
    return _BOUNDS[activation]


def activated(x: Tensor, activation: int) -> Tensor:
    """For floats and plain integers."""
    return twct.clip(x, *_bounds(activation))


def clamped(x: Tensor, out: Declared | Operand, activation: int = Activation.NONE) -> Tensor:
    """Integers that have the output's scale and zero point already, in its type and the activation's range."""
    if is_float(out.dtype):
        raise UnsupportedError(f"the output {out.label} is {out.dtype}, and the inputs are integers")
    lowest, highest = value_range(out.dtype)
    for bound, limit, idle in zip(
        _bounds(activation), (twct.maximum, twct.minimum), (lowest, highest), strict=True
    ):
        if bound is not None:
            steps = round_away(np.float32(bound) / np.float32(out.scale))
            if (level := int(np.clip(out.zero_point + steps, lowest, highest))) != idle:
                x = limit(x, level)
    return x if x.dtype == out.dtype else twct.elementwise("saturate", x, dtype=out.dtype)


def requantized(x: Tensor, factor: Any, out: Declared | Operand, activation: int = Activation.NONE) -> Tensor:
    return clamped(scaled(x, factor) + out.zero_point, out, activation)
