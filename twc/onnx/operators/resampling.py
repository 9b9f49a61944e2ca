"""Operators that read a tensor between its elements."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import twc.tensor as twct
from twc.dialects.elements import Array, is_integer
from twc.dialects.errors import Error, UnsupportedError
from twc.dialects.tensor.builder.arguments import along, as_axes
from twc.dialects.tensor.builder.reductions import widened
from twc.dialects.tensor.builder.windows import per_channel
from twc.layers.resampling import grid_sample, interpolate, pick, sample
from twc.onnx.operators.attributes import choose, one_of
from twc.onnx.operators.windows import conv_settings
from twc.onnx.registry import Floats, Ints, operator
from twc.onnx.static import known_floats
from twc.tensor import Tensor


class Axis(NamedTuple):
    """One axis of a resize."""

    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0


def _half_pixel(i: Array, axis: Axis) -> Array:
    return (i + 0.5) / axis.scale - 0.5


def _cropped(i: Array, axis: Axis) -> Array:
    if axis.new == 1:
        return i + (axis.start + axis.end) / 2 * (axis.old - 1)
    return axis.start * (axis.old - 1) + i * (axis.end - axis.start) * (axis.old - 1) / (axis.new - 1)


# Where in the input the output's positions lie.
COORDINATES: dict[str, Callable[[Array, Axis], Array]] = {
    "align_corners": lambda i, a: i * (a.old - 1) / max(a.new - 1, 1),
    "asymmetric": lambda i, a: i / a.scale,
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda i, a: _half_pixel(i, a) + (a.old - a.new / a.scale) / 2,
    "pytorch_half_pixel": lambda i, a: _half_pixel(i, a) if a.new > 1 else i,
    "tf_crop_and_resize": _cropped,
    "tf_half_pixel_for_nn": lambda i, a: (i + 0.5) / a.scale,
}

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


def _resized_axes(olds: list[int], scales: Floats | None, sizes: Ints | None, policy: str) -> list[Axis]:
    given = sizes or scales or []
    if bool(scales) == bool(sizes) or len(given) != len(olds) or min(given) <= 0:
        raise Error(f"needs either {len(olds)} positive scales or as many sizes")
    if not sizes:
        # The product is taken in float32, as the scales were meant: 0.6 times 5 is 3.
        return [
            Axis(old, int(np.float32(old * scale)), scale) for old, scale in zip(olds, given, strict=True)
        ]
    ratios = [new / old for old, new in zip(olds, sizes, strict=True)]
    common = choose(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    )
    if common is None:
        return [Axis(*fields) for fields in zip(olds, sizes, ratios, strict=True)]
    return [Axis(old, int(old * common(ratios) + 0.5), common(ratios)) for old in olds]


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
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    numbers = as_axes(x, axes)
    resized = _resized_axes([x.shape[i] for i in numbers], scales, sizes, keep_aspect_ratio_policy)
    transform = choose("coordinate_transformation_mode", coordinate_transformation_mode, COORDINATES)
    if transform is _cropped and roi is not None:
        corners = np.reshape(known_floats(roi, "roi"), (2, len(numbers)))
        resized = [a._replace(start=start, end=end) for a, start, end in zip(resized, *corners, strict=True)]
    mode = one_of("mode", mode, "nearest", "linear", "cubic")
    y, outside = x, twct.constant(False)
    for number, axis in zip(numbers, resized, strict=True):
        if axis == Axis(axis.old, axis.old, 1):
            continue
        positions = transform(twct.arange(axis.new).numpy(), axis)
        if transform is _cropped:
            outside |= ((positions < 0) | (positions > axis.old - 1)).reshape(along(number, x.ndim, axis.new))
        if mode == "nearest":
            y = pick(y, number, choose("nearest_mode", nearest_mode, ROUNDINGS)(np.round(positions, 9)))
        else:
            y = interpolate(
                y,
                number,
                positions,
                cubic=cubic_coeff_a if mode == "cubic" else None,
                stretch=max(1 / axis.scale, 1) if antialias else 1,
                exclude_outside=bool(exclude_outside),
            )
    y = (
        twct.elementwise("saturate", y, dtype=x.dtype)
        if y.dtype != x.dtype and is_integer(x.dtype)
        else y.astype(x.dtype)
    )
    if transform is _cropped:
        y = twct.where(outside, twct.astype(extrapolation_value, x.dtype), y)
    return y


@operator("Resize", since=10)
@operator("Upsample")
def upsample(x: Tensor, scales: Floats, *, mode: str) -> Tensor:
    for axis, scale in enumerate(scales):
        rounding = "floor" if scale >= 1 else "ceil"
        x = resize(
            x,
            None,
            [scale],
            axes=[axis],
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )
    return x


@operator("GridSample")
def grid_sample_(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    mode = one_of("mode", mode.removeprefix("bi"), "nearest", "linear", "cubic")
    padding = one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    return grid_sample(x, grid, mode, padding, align_corners=bool(align_corners))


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
    if one_of("mode", mode, "avg", "max") == "max":
        raise UnsupportedError("the mode 'max' is not supported")
    if sampling_ratio <= 0:
        raise UnsupportedError("without a sampling_ratio its number of samples depends on data")
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    left, top, right, bottom = (widened(rois) * spatial_scale - shift).T

    def spread(start: Tensor, end: Tensor, bins: int) -> Tensor:
        length = end - start if shift else twct.maximum(end - start, 1)
        fractions = (twct.arange(bins * sampling_ratio, dtype=start.dtype) + 0.5) / (bins * sampling_ratio)
        return start[:, None] + length[:, None] * fractions

    rows, columns = spread(top, bottom, output_height)[:, :, None], spread(left, right, output_width)[:, None]
    inside = (rows >= -1) & (rows <= x.shape[2]) & (columns >= -1) & (columns <= x.shape[3])
    samples = twct.where(
        inside[:, None], sample(widened(x), [rows, columns], "linear", "border", images=images), 0
    )
    bins = samples.reshape(len(rois), x.shape[1], output_height, sampling_ratio, output_width, sampling_ratio)
    return bins.mean((3, 5)).astype(x.dtype)
