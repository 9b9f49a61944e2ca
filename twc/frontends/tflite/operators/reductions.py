"""Sums, means and extremes along axes."""

import math
from collections.abc import Callable

from twc.dialects.core.elements import BOOL, FLOAT32, INT8, INT32
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axis
from twc.frontends.tflite.arithmetic.scaling import (
    NUMBERS,
    REAL,
    centred,
    clamped,
    multiplier_of,
    requantized_total,
)
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand, require_same_type
from twc.frontends.tflite.model.records import Declared


def _axes(x: Operand, axes: Operand) -> list[int]:
    """The format allows an axis to repeat, and a tensor without axes to name any."""
    return sorted({as_axis(x, axis) for axis in axes.ints()}) if x.ndim else []


def _quantized_sum(x: Operand, axes: list[int], out: Declared, keep_dims: bool, averages: bool) -> Tensor:
    require_same_type(x, out)
    count = math.prod(x.shape[axis] for axis in axes)
    multiplier, shift = map(int, multiplier_of(x.scale / out.scale))
    if averages and count:  # Micro divides the multiplier, and rounds that down
        bits = min(count.bit_length() - 1, 31 + shift)
        multiplier, shift = (multiplier << bits) // count, shift - bits
    sums = x.sum(axes, keepdims=keep_dims) - x.zero_point * count
    return clamped(twct.rescale(sums, multiplier, shift, "twice") + out.zero_point, out)


@operator("SUM", on=NUMBERS)
def total(x: Operand, axes: Operand, *, out: Declared, keep_dims: bool = False) -> Tensor:
    if x.is_quantized:
        return _quantized_sum(x, _axes(x, axes), out, keep_dims, averages=False)
    return x.sum(_axes(x, axes), keepdims=keep_dims)


@operator("MEAN", on=REAL)
def mean(x: Operand, axes: Operand, *, out: Declared, keep_dims: bool = False) -> Tensor:
    if x.is_quantized:
        return _quantized_sum(x, _axes(x, axes), out, keep_dims, averages=True)
    return x.mean(_axes(x, axes), keepdims=keep_dims)


def _on_stored_values(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes, *, keep_dims=False: function(x, _axes(x, axes), keepdims=keep_dims)


operator("REDUCE_MAX", on=NUMBERS)(_on_stored_values(twct.max))
operator("REDUCE_MIN", on=NUMBERS)(_on_stored_values(twct.min))
operator("REDUCE_ALL", on=[BOOL])(_on_stored_values(twct.all))


@operator("ARG_MAX")
def arg_max(x: Operand, axis: Operand, *, out: Declared) -> Tensor:
    return x.argmax(axis.one_int()).astype(out.dtype)


@operator("ARG_MIN")
def arg_min(x: Operand, axis: Operand, *, out: Declared) -> Tensor:
    return x.argmin(axis.one_int()).astype(out.dtype)


@operator("CUMSUM", on=[FLOAT32, INT8, INT32])
def cumsum(
    x: Operand, axis: Operand, *, out: Declared, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    require_same_type(x, out)
    along, terms = as_axis(x, axis.one_int()), centred(x) if x.is_quantized else x
    terms = twct.flip(terms, along) if reverse else terms
    sums = twct.cumsum(twct.pad(terms, {along: (1, -1)}) if exclusive else terms, along)
    sums = twct.flip(sums, along) if reverse else sums
    return requantized_total(sums, x, out) if x.is_quantized else sums
