"""Where in its input each element of a resized axis lies, as ONNX Runtime and PyTorch compute it.

The order and the precision of each step are part of the definition: a position that is off in its last bit
picks another element once it is rounded. In float32, 1 divided by the float32 nearest to 1/3 is 3; in float64
it is just below.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import FLOAT32, FLOAT64, Array, DType
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.sizes import exact_quotient, is_static
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor


class Resized(NamedTuple):
    """One axis of a resize."""

    old: int
    new: int
    scale: float | None = None
    """The factor, where the model gives one. It need not be `new / old`, since `new` is rounded."""
    start: float = 0.0
    end: float = 1.0
    """The part of the input that ONNX's `tf_crop_and_resize` reads."""


def _counting(axis: Resized, dtype: DType) -> Array:
    return twct.arange(axis.new).numpy().astype(dtype)


class _Numbers(NamedTuple):
    """The fields of a `Resized` in the precision of the positions."""

    old: Tensor
    new: Tensor
    scale: Tensor
    start: Tensor
    end: Tensor


def _half_pixel(i: Tensor, a: _Numbers) -> Tensor:
    return (i + 0.5) / a.scale - 0.5


def _symmetric(i: Tensor, a: _Numbers) -> Tensor:
    offset = a.old / 2 * (1 - a.new / (a.scale * a.old))
    return offset + (i.astype(FLOAT64) + 0.5) / a.scale - 0.5


def _cropped(i: Tensor, a: _Numbers) -> Tensor:
    spread = a.start * (a.old - 1) + i * (a.end - a.start) * (a.old - 1) / (a.new - 1)
    return twct.where(a.new > 1, spread, i + (a.start + a.end) / 2 * (a.old - 1))


ONNX_COORDINATES: dict[str, Callable[[Tensor, _Numbers], Tensor]] = {
    "align_corners": lambda i, a: twct.where(a.new > 1, i * (a.old - 1) / (a.new - 1), i),
    "asymmetric": lambda i, a: i / a.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, a: twct.where(a.new > 1, _half_pixel(i, a), i),
    "tf_crop_and_resize": _cropped,
    "tf_half_pixel_for_nn": lambda i, a: (i + 0.5) / a.scale,
}

_TIE = np.float32(1e-6)
"""A position this near to the middle between two elements counts as the middle."""

ONNX_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "ceil": twct.ceil,
    "floor": twct.floor,
    "round_prefer_ceil": lambda x: twct.floor(x) + (x - twct.floor(x) - 0.5 >= -_TIE),
    "round_prefer_floor": lambda x: twct.floor(x) + (x - twct.floor(x) - 0.5 > _TIE),
}


def onnx_scale(axis: Resized, dtype: DType) -> Tensor:
    if axis.scale or is_static((axis.old, axis.new)):
        return twct.constant(axis.scale or axis.new / axis.old, dtype)
    if type(factor := exact_quotient(axis.new, axis.old)) is int:
        return twct.constant(factor, dtype)
    return twct.astype(axis.new, dtype) / axis.old


def onnx_positions(axis: Resized, coordinates: str, dtype: DType) -> Tensor:
    """A constant, unless the axis has a range."""
    old, new, start, end = (twct.full((), x, dtype) for x in (axis.old, axis.new, axis.start, axis.end))
    numbers = _Numbers(old, new, onnx_scale(axis, dtype), start, end)
    return ONNX_COORDINATES[coordinates](twct.arange(axis.new, dtype=dtype), numbers).astype(dtype)


def pytorch_step(axis: Resized, align_corners: bool, dtype: DType) -> Array:
    """How far apart in the input two neighbours of the output lie."""
    if align_corners:
        return np.asarray((axis.old - 1) / (axis.new - 1) if axis.new > 1 else 0, dtype)
    return np.asarray(1 / axis.scale if axis.scale and axis.scale > 0 else axis.old / axis.new, dtype)


def pytorch_positions(axis: Resized, align_corners: bool, antialias: bool, dtype: DType) -> Array:
    i, step = _counting(axis, dtype), pytorch_step(axis, align_corners, dtype)
    if antialias:
        return ((i + 0.5) * step).astype(FLOAT64) - 0.5
    if align_corners:
        return i * step
    return OPERATIONS["fma"].evaluate([i + 0.5, step, np.asarray(-0.5, dtype)], dtype)


def pytorch_nearest(axis: Resized, exact: bool, by_pixel: bool, dtype: DType) -> Array:
    """The elements that `nearest` or `nearest-exact` picks.

    PyTorch has two kernels. The one that copies all channels of a pixel at once always computes in float32,
    and for `nearest` ignores the scale of an axis whose size stays or doubles.
    """
    if by_pixel and not exact and axis.new in (axis.old, 2 * axis.old):
        axis = axis._replace(scale=None)
    dtype = FLOAT32 if by_pixel else dtype
    if exact and not by_pixel:
        positions = pytorch_positions(axis, False, False, dtype) + 0.5
    else:
        positions = (_counting(axis, dtype) + (0.5 if exact else 0)) * pytorch_step(axis, False, dtype)
    return np.floor(positions.astype(FLOAT32))


def adaptive_windows(axis: Resized) -> tuple[Array, Array]:
    """The positions in each window of an adaptive pool, and which of them count.

    A window that is shorter than the longest repeats its last position.
    """
    i = twct.arange(axis.new).numpy()
    starts, ends = i * axis.old // axis.new, -(-(i + 1) * axis.old // axis.new)
    places = starts[:, None] + np.arange((ends - starts).max())
    return np.minimum(places, ends[:, None] - 1), places < ends[:, None]
