"""Softmax and the other operators that divide by something of a whole row."""

import numpy as np

from twc.dialects.core.elements import FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, value_range
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.arithmetic.fixed_point import (
    ALMOST_ONE,
    exp,
    fixed,
    halved,
    inverse_root,
    log,
    normalized,
    reciprocal,
    times,
)
from twc.frontends.tflite.arithmetic.scaling import REAL, centred, clamped, scaled
from twc.frontends.tflite.arithmetic.tables import interpolated, looked_up
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand, require_same_type
from twc.frontends.tflite.model.records import Declared

_EXPONENT_BITS = 5
_SUM_BITS = 12


def _require_quantization(out: Declared, scale: float, zero_point: int) -> None:
    if abs(out.scale / scale - 1) > 0.001 or out.zero_point != zero_point:
        raise Error(f"the output needs the scale 1/{1 / scale:g} and the zero point {zero_point}")


def _below_highest(x: Tensor) -> Tensor:
    return x.max(-1, keepdims=True).astype(INT32) - x.astype(INT32)


def _exponents(step: float) -> tuple[Tensor, Tensor]:
    """For 0 to 255 steps below a row's highest, the exponent as Q5, and whether Q5 is sure to hold it."""
    if not step > 0:
        raise Error(f"beta times the input's scale must be above 0, not {step:g}")
    factor = min(step * fixed(1, _EXPONENT_BITS), ALMOST_ONE)
    below = twct.arange(256, dtype=INT32)
    counts = below <= min(fixed(31, _EXPONENT_BITS) >> max(int(twct.fixed_point(factor)[1]), 0), 255)
    return scaled(twct.where(counts, -below, 0), factor), counts


def _row_sums(powers: Tensor) -> Tensor:
    """Of Q0, as Q12. A row that could overflow that, which Micro does not allow for, is summed in 64 bits."""
    terms = ((powers >> _SUM_BITS - 1) + 1) >> 1
    return terms.astype(INT32 if powers.shape[-1] < 2**_SUM_BITS else INT64).sum(-1, keepdims=True)


@operator("SOFTMAX", on=REAL)
def softmax(x: Operand, *, out: Declared, beta: float) -> Tensor:
    if x.dtype != INT8 or out.dtype != INT16:
        require_same_type(x, out)
    if not x.is_quantized:
        return twct.Softmax(x * beta)
    if x.dtype == INT16:
        return _softmax_int16(x, out, beta)
    bits, lowest = 8 * out.dtype.itemsize, int(value_range(out.dtype)[0])
    _require_quantization(out, 2**-bits, lowest)
    exponents, counts = _exponents(beta * x.scale)
    powers = looked_up(twct.where(counts, exp(exponents, _EXPONENT_BITS), 0), _below_highest(x))
    share, moved = reciprocal(_row_sums(powers), fixed(1, _SUM_BITS))
    halvings = (_SUM_BITS + 30 - bits) - moved
    if x.shape[-1] >= 2 ** (bits + 1):  # a share may be less than half a step, where Micro aborts
        share, halvings = twct.where(halvings > 31, 0, share), twct.minimum(halvings, 31)
    return clamped(times(powers, share, halvings) + lowest, out)


def _softmax_int16(x: Operand, out: Declared, beta: float) -> Tensor:
    _require_quantization(out, 2**-15, 0)
    exponents = scaled(-_below_highest(x), x.scale * beta / (10 / 65535)) + (2**15 - 1)
    powers = interpolated(lambda t: np.exp(t.astype(FLOAT64)), -10, 0, exponents)
    total, moved = normalized(powers.astype(INT32 if x.shape[-1] <= 2**16 else INT64).sum(-1, keepdims=True))
    share = interpolated(lambda t: 1 / (1 + t), 0, 1, halved(total, 14) - 3 * 2**15)
    return clamped(((powers * share >> 29 - moved) + 1) >> 1, out)


@operator("LOG_SOFTMAX", on=[FLOAT32, INT8])
def log_softmax(x: Operand, *, out: Declared) -> Tensor:
    require_same_type(x, out)
    if not x.is_quantized:
        return twct.log_softmax(x)
    _require_quantization(out, 1 / 16, 127)
    (exponents, counts), below = _exponents(x.scale), _below_highest(x)
    sums = _row_sums(looked_up(twct.where(counts, exp(exponents, _EXPONENT_BITS), 0), below))
    whole = log(twct.elementwise("saturate", sums, dtype=INT32), _SUM_BITS)
    # From -16 down every result is the lowest, so a stop there also keeps the difference in range.
    floor = fixed(-17, _EXPONENT_BITS)
    own = looked_up(twct.where(counts, twct.maximum(exponents, floor), floor), below)
    return clamped(halved(own - whole, 31 - _EXPONENT_BITS - 4) + 127, out)


@operator("L2_NORMALIZATION", on=[FLOAT32, INT8])
def l2_normalization(x: Operand, *, out: Declared, fused_activation_function: int = 0) -> Tensor:
    require_same_type(x, out)
    if fused_activation_function:
        raise UnsupportedError("a fused activation is not supported")
    if not x.is_quantized:
        return x / twct.maximum(twct.sqrt((x * x).sum(-1, keepdims=True)), 1e-6)
    _require_quantization(out, 1 / 128, 0)
    values = centred(x)
    root, halvings = inverse_root((values * values).sum(-1, keepdims=True))
    return clamped(twct.rescale(values, root, 7 - halvings, "twice"), out)
