"""Resizing of (batch, height, width, channel). The positions are found when compiling, in Micro's types."""

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT8, INT32, INT64, Array
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.resampling import pick
from twc.frontends.tflite.arithmetic.fixed_point import halved
from twc.frontends.tflite.arithmetic.scaling import REAL, round_away
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand, require_rank
from twc.frontends.tflite.model.records import Declared

_FRACTION_BITS = 10


def _new_sizes(x: Operand, size: Operand, out: Declared) -> dict[int, int]:
    require_rank(x, 4)
    if size.size != 2 or min(*size.ints(), *x.shape[1:3]) < 1:
        raise Error(f"cannot resize the shape {list(x.shape)} to {size.ints()}")
    sizes = dict(enumerate(size.ints(), 1))
    for axis, length in sizes.items():
        out.require_size(axis, length)
    return sizes


def _spans(old: int, new: int, align_corners: bool) -> tuple[int, int]:
    """The lengths that are mapped onto one another."""
    return (old - 1, new - 1) if align_corners and new > 1 else (old, new)


def _float_places(old: int, new: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    step = np.divide(*_spans(old, new, align_corners), dtype=FLOAT32)
    return (twct.arange(new, dtype=FLOAT32).numpy() + np.float32(half_pixel_centers / 2)) * step


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    x: Operand, size: Operand, *, out: Declared, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    result: Tensor = x
    for axis, length in _new_sizes(x, size, out).items():
        places = _float_places(x.shape[axis], length, align_corners, half_pixel_centers)
        result = pick(result, axis, round_away(places) if align_corners else np.floor(places))
    return result


@operator("RESIZE_BILINEAR", on=REAL)
def resize_bilinear(
    x: Operand, size: Operand, *, out: Declared, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    if align_corners and half_pixel_centers:
        raise Error("align_corners and half_pixel_centers exclude each other")
    one = 2**_FRACTION_BITS if x.is_quantized else 1
    result = x.astype(INT32) if x.is_quantized else x
    for axis, length in _new_sizes(x, size, out).items():
        if x.is_quantized:
            old, new = _spans(x.shape[axis], length, align_corners)
            step = (old * one + new // 2) // new
            places = twct.arange(length).numpy() * step + half_pixel_centers * (step // 2 - one // 2)
        else:
            places = _float_places(x.shape[axis], length, align_corners, half_pixel_centers)
            places -= half_pixel_centers / 2
        before, fraction = np.divmod(np.maximum(places, 0), one)
        result = result.astype(INT64) if axis == 2 and x.is_quantized and x.dtype != INT8 else result
        first, second = pick(result, axis, before), pick(result, axis, before + (fraction > 0))
        weight = twct.constant(fraction.reshape(-1, *[1] * (3 - axis)), result.dtype)
        result = first * (one - weight) + second * weight
    return halved(result, 2 * _FRACTION_BITS).astype(x.dtype) if x.is_quantized else result
