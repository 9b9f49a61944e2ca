"""Elementwise operators of two or more inputs."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from twc.dialects.core.elements import BOOL, FLOAT32, INT8, INT32, INT64
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require
from twc.frontends.tflite.arithmetic.fixed_point import normalized, reciprocal, times
from twc.frontends.tflite.arithmetic.scaling import (
    NUMBERS,
    REAL,
    activated,
    centred,
    clamped,
    in_units,
    multiplier_of,
    requantized,
    requantized_total,
    scaled,
)
from twc.frontends.tflite.conversion.registry import elementwise_operator
from twc.frontends.tflite.model.operand import Operand, require_same_type
from twc.frontends.tflite.model.records import Declared


def _sum_or_difference(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def convert(a: Operand, b: Operand, *, out: Declared, fused_activation_function: int = 0) -> Tensor:
        require_same_type(a, b, out)
        if not a.is_quantized:
            return activated(combine(a, b), fused_activation_function)
        unit, bits = 2 * max(a.scale, b.scale), 20 if a.dtype == INT8 else 15
        total = combine(in_units(a, unit, bits), in_units(b, unit, bits))
        return requantized(total, unit / (2**bits * out.scale), out, fused_activation_function)

    return convert


elementwise_operator("ADD", on=NUMBERS)(_sum_or_difference(twct.add))
elementwise_operator("SUB", on=NUMBERS)(_sum_or_difference(twct.subtract))


@elementwise_operator("ADD_N", on=[FLOAT32, INT8, INT32])
def add_n(first: Operand, *others: Operand, out: Declared) -> Tensor:
    require_same_type(first, *others, out)
    if not first.is_quantized:
        return reduce(twct.add, others, first)
    total = reduce(twct.add, (x.astype(INT32) for x in (first, *others)))
    return requantized_total(total - (len(others) + 1) * first.zero_point, first, out)


@elementwise_operator("MUL", on=NUMBERS)
def multiply(a: Operand, b: Operand, *, out: Declared, fused_activation_function: int = 0) -> Tensor:
    require_same_type(a, b, out)
    if not a.is_quantized:
        return activated(a * b, fused_activation_function)
    return requantized(centred(a) * centred(b), a.scale * b.scale / out.scale, out, fused_activation_function)


@elementwise_operator("DIV", on=NUMBERS)
def divide(a: Operand, b: Operand, *, out: Declared, fused_activation_function: int = 0) -> Tensor:
    require_same_type(a, b, out)
    if not a.is_quantized:
        return activated(twct.elementwise("divide", a, b), fused_activation_function)
    multiplier, shift = multiplier_of(np.float32(a.scale) / np.float32(b.scale * out.scale))
    top, bottom = centred(a), centred(b)
    require(bottom != 0, "integer division by zero")
    top = twct.where(bottom < 0, -top, top)
    share, bottom_moved = reciprocal(abs(bottom))
    _, top_moved = normalized(twct.maximum(top ^ (top >> 31), 1))
    halvings = 30 - int(shift) - bottom_moved + top_moved
    quotient = times(times(top << top_moved, share), multiplier, twct.clip(halvings, 0, 31))
    quotient = twct.where(halvings > 31, 0, twct.where(halvings > 0, quotient, twct.sign(top) << 20))
    return clamped(quotient + out.zero_point, out, fused_activation_function)


@elementwise_operator("SQUARED_DIFFERENCE", on=NUMBERS)
def squared_difference(a: Operand, b: Operand, *, out: Declared) -> Tensor:
    require_same_type(a, b, out)
    if not a.is_quantized:
        return twct.square(a - b)
    unit, bits = 2 * max(a.scale, b.scale), 7 if a.dtype == INT8 else 0
    squares = twct.square(in_units(a, unit, bits) - in_units(b, unit, bits))
    return requantized(squares, unit * unit / (4**bits * out.scale), out)


@elementwise_operator("PRELU", on=REAL)
def prelu(x: Operand, slope: Operand, *, out: Declared) -> Tensor:
    require_same_type(x, out)
    if not x.is_quantized:
        require_same_type(x, slope)
        return twct.where(x >= 0, x, x * slope)
    values = centred(x)
    below = scaled(values * centred(slope), x.scale * slope.scale / out.scale)
    return clamped(twct.where(values >= 0, scaled(values, x.scale / out.scale), below) + out.zero_point, out)


def _on_stored_values(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def convert(a: Operand, b: Operand) -> Tensor:
        require_same_type(a, b)
        return function(a, b)

    return convert


elementwise_operator("MAXIMUM")(_on_stored_values(twct.maximum))
elementwise_operator("MINIMUM")(_on_stored_values(twct.minimum))
elementwise_operator("FLOOR_DIV", on=[FLOAT32, INT32, INT64])(_on_stored_values(twct.floor_divide))
elementwise_operator("FLOOR_MOD", on=[FLOAT32, INT32, INT64])(_on_stored_values(twct.mod))
elementwise_operator("LOGICAL_AND", on=[BOOL])(_on_stored_values(twct.logical_and))
elementwise_operator("LOGICAL_OR", on=[BOOL])(_on_stored_values(twct.logical_or))


def _comparison(holds: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def convert(a: Operand, b: Operand) -> Tensor:
        require_same_type(a, b)
        if a.is_quantized and a.quantization:  # Micro compares in steps of 1/256, whatever the scales
            return holds(in_units(a, 1, 8), in_units(b, 1, 8))
        return holds(a, b)

    return convert


for _name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"):
    elementwise_operator(_name.upper(), on=[*NUMBERS, BOOL])(_comparison(getattr(twct, _name)))


@elementwise_operator("SELECT_V2")
def select(condition: Operand, a: Operand, b: Operand) -> Tensor:
    require_same_type(a, b)
    return twct.where(condition, a, b)
