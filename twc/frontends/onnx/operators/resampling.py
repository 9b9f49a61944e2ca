"""Operators that read a tensor between its elements."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from twc.dialects.core.elements import FLOAT32, FLOAT64, is_integer
from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import Size, may_equal, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, along, as_axes, per_channel, widened
from twc.frontends.layers.formulas import require_shape
from twc.frontends.layers.positions import (
    ONNX_COORDINATES,
    ONNX_ROUNDINGS,
    Resized,
    onnx_positions,
    onnx_scale,
)
from twc.frontends.layers.regions import Side, pool_regions
from twc.frontends.layers.resampling import LINEAR, Filter, cubic_kernel, grid_sample, pick, sample
from twc.frontends.onnx.conversion.registry import Floats, Ints, operator
from twc.frontends.onnx.conversion.static import is_surely, known_floats
from twc.frontends.onnx.operators.attributes import choose, one_of
from twc.frontends.onnx.operators.windows import conv_settings


def _scaled(size: int, scale: float) -> int:
    """The product is taken in float32, as the scales were meant: 0.6 times 5 is 3."""
    numerator, denominator = scale.as_integer_ratio()
    if isinstance(size, Size) and size.most * numerator <= 2**24:  # so nothing is rounded
        return size * numerator // denominator
    return int(np.float32(size * scale))


def _resized_axes(olds: list[int], scales: Floats | None, sizes: Ints | None, policy: str) -> list[Resized]:
    given: list[Any] = sizes or scales or []
    if (
        bool(scales) == bool(sizes)
        or len(given) != len(olds)
        or not all(0 < most_of(n) < math.inf for n in given)
    ):
        raise Error(f"needs either {len(olds)} positive scales or as many sizes")
    if not sizes:
        return [Resized(old, _scaled(old, s), s) for old, s in zip(olds, given, strict=True)]
    if 0 in olds:
        raise Error("an empty axis cannot be resized to a size")
    axes = [Resized(old, new) for old, new in zip(olds, sizes, strict=True)]
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if (common := choose("keep_aspect_ratio_policy", policy, policies)) is None:
        return axes
    scale = common(float(np.float32(axis.new / axis.old)) for axis in axes)
    return [Resized(old, int(float(np.float32(old * scale)) + 0.5), scale) for old in olds]


def _is_power_of_two(scale: Tensor) -> bool:
    return scale.is_constant and float(scale) > 1 and math.frexp(float(scale))[0] == 0.5


def _fixed(scale: Tensor, axis: Resized) -> float:
    """For sizes with a range that give no fixed scale, the division raises the error that names them."""
    return float(scale) if scale.is_constant else axis.new / axis.old


def _resize(
    x: Tensor,
    axes: dict[int, Resized],
    mode: str,
    coordinates: str,
    rounding: Callable[[Resized], str],
    *,
    antialias: int = 0,
    extrapolation_value: float = 0.0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
) -> Tensor:
    crops = coordinates == "tf_crop_and_resize"
    if not crops and all(axis.new == axis.old for axis in axes.values()):
        return x  # whatever the scales are, as in ONNX Runtime
    shape = [axes[number].new if number in axes else size for number, size in enumerate(x.shape)]
    if 0 in shape:
        return twct.zeros(shape, dtype=x.dtype)
    picks = one_of("mode", mode, "nearest", "linear", "cubic") == "nearest"
    precision = FLOAT64 if x.dtype == FLOAT64 and not picks else FLOAT32
    holds_x = FLOAT64 if x.dtype.itemsize > 2 and x.dtype != FLOAT32 else FLOAT32
    y, outside = x if picks else x.astype(holds_x), twct.constant(False)
    is_unchanged = (twct.as_tensor(sum(abs(a.new - a.old) for a in axes.values())) == 0) & (not crops)
    for number, axis in axes.items():
        scale = onnx_scale(axis, precision)
        stays = twct.as_tensor(axis.new - axis.old) == 0 if antialias else scale == 1
        stays &= (axis.start, axis.end) == (0, 1)
        if is_surely(stays):
            continue
        if picks and (coordinates, rounding(axis)) == ("asymmetric", "floor") and _is_power_of_two(scale):
            y = twct.repeat(y, int(scale), number)
            continue
        positions = onnx_positions(axis, coordinates, precision)
        if may_equal(axis.new, axis.old) and not (skips := stays | is_unchanged).is_constant:
            positions = twct.where(skips, twct.arange(axis.new), positions)
        if crops:
            outside |= ((positions < 0) | (positions > axis.old - 1)).reshape(along(number, x.ndim, axis.new))
        if picks:
            y = pick(y, number, choose("nearest_mode", rounding(axis), ONNX_ROUNDINGS)(positions))
        else:
            kernel = cubic_kernel(cubic_coeff_a) if mode == "cubic" else LINEAR
            stretch = max(1 / _fixed(scale, axis), 1) if antialias else 1
            y = Filter.at(positions, axis.old, kernel, stretch, bool(exclude_outside)).apply(y, number)
    if y.dtype != x.dtype and is_integer(x.dtype):
        y = twct.elementwise("saturate", y, dtype=x.dtype)
    y = y.astype(x.dtype)
    return twct.where(outside, twct.astype(extrapolation_value, x.dtype), y) if crops else y


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    **options: Any,
) -> Tensor:
    numbers = as_axes(x, axes)
    resized = _resized_axes([x.shape[i] for i in numbers], scales, sizes, keep_aspect_ratio_policy)
    coordinates = one_of("coordinate_transformation_mode", coordinate_transformation_mode, *ONNX_COORDINATES)
    if coordinates == "tf_crop_and_resize" and roi is not None and roi.size:
        corners = np.reshape(known_floats(roi, "roi"), (2, len(numbers)))
        if not np.isfinite(corners).all():
            raise Error("'roi' must be finite")
        resized = [a._replace(start=start, end=end) for a, start, end in zip(resized, *corners, strict=True)]
    by_number = dict(zip(numbers, resized, strict=True))
    return _resize(x, by_number, mode, coordinates, lambda _: nearest_mode, **options)


@operator("Resize", since=10)
@operator("Upsample")
def upsample(x: Tensor, scales: Floats, *, mode: str) -> Tensor:
    axes = dict(enumerate(_resized_axes(list(x.shape), scales, None, "stretch")))
    mode = one_of("mode", mode, "nearest", "linear")
    return _resize(x, axes, mode, "asymmetric", lambda axis: "ceil" if (axis.scale or 1) < 1 else "floor")


@operator("GridSample")
def grid_sample_(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    mode = one_of("mode", mode.removeprefix("bi"), "nearest", "linear", "cubic")
    padding = one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    return grid_sample(x, grid, mode, padding, align_corners=bool(align_corners), round_first=True)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    offset_group: int,
    **attributes: Any,
) -> Tensor:
    settings = conv_settings(x, weights, **attributes)
    (batch, channels, *space), window, counts = x.shape, weights.shape[2:], offsets.shape[2:]
    planes, rank, taps, points = batch * offset_group, len(space), math.prod(window), math.prod(counts)
    offsets = widened(offsets).reshape(planes, taps, rank, points)
    tap, point = np.indices(window).reshape(rank, taps, 1), np.indices(counts).reshape(rank, 1, points)
    layout = zip(settings["stride"], settings["dilation"], settings["padding"], strict=True)
    positions = [
        offsets[:, :, i] + (point[i] * stride + tap[i] * dilation - before)
        for i, (stride, dilation, (before, _)) in enumerate(layout)
    ]
    columns = sample(
        widened(x).reshape(planes, channels // offset_group, *space), positions, "linear", "zeros"
    )
    if mask is not None:
        columns *= mask.reshape(planes, 1, taps, points)
    groups, depth = settings["groups"], math.prod(weights.shape[1:])
    y = weights.reshape(groups, -1, depth) @ columns.reshape(batch, groups, depth, points)
    y = y.reshape(batch, len(weights), *counts)
    return (y if bias is None else y + per_channel(bias, y)).astype(x.dtype)


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    message = f"boxes of shape {rois.shape} and indices of shape {images.shape} do not suit {x.shape}"
    if x.ndim != 4 or images.ndim != 1:
        raise Error(message)
    require_shape(rois.shape, [(images.size, 4)], message)
    if min(output_height, output_width) < 1 or sampling_ratio < 0:
        raise Error(
            "output_height and output_width must be positive, and sampling_ratio must not be negative"
        )
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    left, top, right, bottom = (widened(rois) * spatial_scale - shift).T
    sides = [
        Side(start, end - start if shift else twct.maximum(end - start, 1), bins)
        for start, end, bins in ((top, bottom, output_height), (left, right, output_width))
    ]
    takes_maximum = one_of("mode", mode, "avg", "max") == "max"
    return pool_regions(widened(x), images, sides, sampling_ratio, takes_maximum).astype(x.dtype)
