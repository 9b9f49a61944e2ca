"""Elementwise operators of one input. Where Micro takes many steps for an int8, twc looks the result up."""

import math
from collections.abc import Callable

import numpy as np
from tflite import ActivationFunctionType as Activation

from twc.dialects.core.elements import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, is_float
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require
from twc.frontends.tflite.arithmetic import fixed_point, tables
from twc.frontends.tflite.arithmetic.fixed_point import fixed, halved
from twc.frontends.tflite.arithmetic.scaling import (
    NUMBERS,
    REAL,
    activated,
    centred,
    clamped,
    multiplier_of,
    requantized,
    round_away,
    rounded,
    scaled,
)
from twc.frontends.tflite.conversion.registry import elementwise_operator
from twc.frontends.tflite.model.operand import Operand, require_same_type
from twc.frontends.tflite.model.records import Declared


def _plain(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


for _name in ("ceil", "cos", "exp", "floor", "log", "round", "sin", "sqrt", "square"):
    elementwise_operator(_name.upper(), on=[FLOAT32])(_plain(getattr(twct, _name)))
elementwise_operator("NEG", on=[FLOAT32, INT32, INT64])(_plain(twct.negative))
elementwise_operator("LOGICAL_NOT", on=[BOOL])(_plain(twct.logical_not))


# Types


@elementwise_operator("CAST")
def cast(x: Operand, *, out: Declared) -> Tensor:
    return x.astype(out.dtype)


@elementwise_operator("QUANTIZE", on=[*REAL, UINT8, INT32])
def quantize(x: Operand, *, out: Declared) -> Tensor:
    if is_float(x.dtype):
        return clamped(rounded(x / out.scale) + out.zero_point, out)
    return requantized(centred(x), x.scale / out.scale, out)


@elementwise_operator("DEQUANTIZE", on=[INT8, UINT8, INT16, FLOAT16])
def dequantize(x: Operand) -> Tensor:
    if is_float(x.dtype):
        return x.astype(FLOAT32)
    scale, zero_point, axis = x.quantization or (x.scale, x.zero_point, None)
    return twct.dequantize(x, scale, zero_point, axis=axis)


# Straight pieces


@elementwise_operator("ABS", on=NUMBERS)
def absolute(x: Operand, *, out: Declared) -> Tensor:
    require_same_type(x, out)
    if x.is_quantized and x.quantization:
        return requantized(abs(centred(x)), x.scale / out.scale, out)
    return abs(x)


@elementwise_operator("RELU", on=REAL)
def relu(x: Operand, *, out: Declared) -> Tensor:
    require_same_type(x, out)
    return (
        requantized(centred(x), x.scale / out.scale, out, Activation.RELU) if x.is_quantized else twct.Relu(x)
    )


@elementwise_operator("RELU6", on=REAL)
def relu6(x: Operand) -> Tensor:
    """Micro goes by the input's scale alone."""
    return clamped(x, x, Activation.RELU6) if x.is_quantized else activated(x, Activation.RELU6)


@elementwise_operator("LEAKY_RELU", on=REAL)
def leaky_relu(x: Operand, *, out: Declared, alpha: float = 0) -> Tensor:
    require_same_type(x, out)
    if not x.is_quantized:
        return twct.leaky_relu(x, alpha)
    values = centred(x)
    y = twct.where(
        values >= 0, scaled(values, x.scale / out.scale), scaled(values, x.scale * alpha / out.scale)
    )
    return clamped(y + out.zero_point, out)


# Curves


def _by_table(function: Callable[[Tensor], Tensor], x: Operand, out: Declared) -> Tensor:
    """`function` takes x less its zero point to the output's integers, which need not be in range."""
    require_same_type(x, out)
    if x.dtype != INT8:
        return clamped(function(centred(x)), out)
    return tables.looked_up(clamped(function(centred(Operand(tables.every_int8(), x))), out), x)


@elementwise_operator("ELU", on=[FLOAT32, INT8])
def elu(x: Operand, *, out: Declared) -> Tensor:
    def from_floats(values: Tensor) -> Tensor:
        real = values.numpy().astype(FLOAT32) * np.float32(x.scale)
        curve = np.where(real < 0, np.exp(real.astype(np.float64)).astype(FLOAT32) - 1, real)
        return twct.constant(round_away(curve * (1 / np.float32(out.scale))) + out.zero_point)

    return _by_table(from_floats, x, out) if x.is_quantized else twct.elu(x)


def _short_multiplier(factor: np.float32) -> tuple[int, int]:
    multiplier, shift = map(int, multiplier_of(factor))
    return min(multiplier + 2**15 >> 16, 2**15 - 1), shift


def _short_halved(x: Tensor, count: int) -> Tensor:
    """Micro's rounding shift of an int16 never gives 0 once it shifts all the bits out."""
    return halved(x, count) if count < 16 else twct.where(x < 0, -1, 1)


@elementwise_operator("HARD_SWISH", on=[FLOAT32, INT8])
def hard_swish(x: Operand, *, out: Declared) -> Tensor:
    def in_16_bits(values: Tensor) -> Tensor:
        """The input on the output's scale, times a gate that goes from 0 to 1 as the input goes from -3 to 3."""
        fine, step = values.astype(INT64) << 7, np.float32(x.scale / 128)
        multiplier, shift = _short_multiplier(step / np.float32(out.scale))
        gate_multiplier, gate_shift = _short_multiplier(step / np.float32(3 / 2**15))
        if shift > 0:
            raise Error("the output's scale must be more than 1/128 of the input's")
        gate = twct.clip(fine << max(gate_shift - 1, 0), -(2**15), 2**15 - 1) * gate_multiplier + 2**14 >> 15
        gate = (
            twct.clip(2 * gate, -(2**15), 2**15 - 1) if gate_shift > 0 else _short_halved(gate, -gate_shift)
        )
        product = (gate + 2**15 >> 1) * (fine * multiplier + 2**14 >> 15)
        return _short_halved(twct.elementwise("divide", product, 2**15), -shift) + out.zero_point

    return _by_table(in_16_bits, x, out) if x.is_quantized else twct.hardswish(x)


@elementwise_operator("RSQRT", on=REAL)
def rsqrt(x: Operand, *, out: Declared) -> Tensor:
    def in_fixed_point(values: Tensor) -> Tensor:
        root, halvings = fixed_point.inverse_root(values)
        multiplier, shift = multiplier_of(1 / (math.sqrt(x.scale) * out.scale))
        wide = twct.rescale(1, root, 20 - halvings, "twice")
        y = twct.rescale(wide, multiplier, max(int(shift) - 20, -31), "twice")
        return twct.where(values == 0, 2**15, y + out.zero_point)

    if not x.is_quantized:
        return twct.rsqrt(x)
    require(x >= x.zero_point, "an input is negative")
    return _by_table(in_fixed_point, x, out)


def _flat_at_both_ends(curve: Callable[[Tensor], Tensor], x: Operand, out: Declared) -> Tensor:
    """`curve` takes Q4 to an int8. Where Q4 might overflow, the result is the lowest or the highest."""
    factor = min(x.scale * fixed(1, 4), 2.0**30)
    reach = fixed(15, 4) >> max(math.frexp(factor)[1], 0)
    return _by_table(
        lambda values: twct.where(
            values <= -reach, -128, twct.where(values >= reach, 127, curve(scaled(values, factor)))
        ),
        x,
        out,
    )


def _in_table_steps(x: Operand, out: Declared, round_exponents: tuple[int, ...]) -> Tensor:
    """An int16 in steps of 1 / (3 * 4096). A scale very near to one of some powers of two counts as that."""
    require_same_type(x, out)
    exponent = math.log2(x.scale)
    factor = 3 * 4096 * next((2.0**n for n in round_exponents if abs(exponent - n) < 1e-3), x.scale)
    shift = next((n for n in range(31) if factor * 2**n > 32767 / 2), 31)
    return x.astype(INT32) * min(int(factor * 2**shift), 2**31 - 1) + (2**shift >> 1) >> shift


@elementwise_operator("LOGISTIC", on=REAL)
def logistic(x: Operand, *, out: Declared) -> Tensor:
    if not x.is_quantized:
        return twct.sigmoid(x)
    if x.dtype == INT8:
        return _flat_at_both_ends(lambda q: halved(fixed_point.logistic(q), 23) - 128, x, out)
    steps = _in_table_steps(x, out, (-12,))
    upper = tables.upper_logistic(abs(steps), 9, beyond=0x7FFF << 10)
    return (twct.where(steps >= 0, upper, 2**25 - 1 - upper) + 2**9 >> 10).astype(INT16)


@elementwise_operator("TANH", on=REAL)
def tanh(x: Operand, *, out: Declared) -> Tensor:
    if not x.is_quantized:
        return twct.tanh(x)
    if x.dtype == INT8:
        return _flat_at_both_ends(lambda q: halved(fixed_point.tanh(q), 24), x, out)
    steps = _in_table_steps(x, out, (-12, -11))
    size = tables.upper_logistic(abs(steps), 8, beyond=0xFFFF << 8) - 2**23
    return (twct.where(steps >= 0, size, ~size) + 2**7 >> 8).astype(INT16)
