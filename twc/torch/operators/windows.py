"""Convolution, pooling and resampling."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import twc.tensor as twct
from twc.dialects.elements import Array, is_float
from twc.dialects.tensor.builder.arguments import along, as_pads
from twc.dialects.tensor.builder.reductions import widened
from twc.dialects.tensor.builder.windows import Windows
from twc.dialects.tensor.ops import Form
from twc.layers.resampling import USUAL_CUBIC, grid_sample, interpolate, pick
from twc.layers.windows import fold, max_pool_positions
from twc.tensor import Tensor
from twc.torch.registry import operator, operators

Sizes = Sequence[int]


def _each_axis(rank: int, *settings: Sizes) -> list[tuple[int, ...]]:
    """A list of one number stands for every axis."""
    return [tuple(sizes) * (rank if len(sizes) == 1 else 1) for sizes in settings]


def _batched(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank + 2 else x[None]


@operator("convolution", "_convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    transposed, extra, groups = settings[3:6]
    stride, padding, dilation, extra = _each_axis(x.ndim - 2, *settings[:3], extra)
    if transposed:
        return twct.conv_transpose(
            widened(x), widened(weight), bias, stride, padding, extra, groups, dilation
        )
    return twct.conv(widened(x), widened(weight), bias, stride, padding, dilation, groups)


def _max_pool(
    rank: int, with_positions: bool, x: Tensor, size: Sizes, stride: Sizes, *rest: Any
) -> list[Tensor]:
    padding, dilation, ceil_mode = rest
    settings: Any = (_batched(x, rank), *_each_axis(rank, size, stride or size, padding, dilation), ceil_mode)
    return [twct.max_pool(*settings), *([max_pool_positions(*settings)] if with_positions else [])]


def _average_pool(rank: int, x: Tensor, size: Sizes, stride: Sizes, padding: Sizes, *rest: Any) -> Tensor:
    ceil_mode, count_include_pad, divisor = rest
    x, (size, stride, padding) = _batched(x, rank), _each_axis(rank, size, stride or size, padding)
    if divisor is None:
        return twct.avg_pool(x, size, stride, padding, ceil_mode, count_include_pad)
    return _pool_sums(x, size, stride, padding, ceil_mode) / divisor


def _pool_sums(x: Tensor, size: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool) -> Tensor:
    windows = Windows.over(x, size, stride, padding, 1)
    pads = (windows.rounded_up(x.shape[2:]) if ceil_mode else windows).pads
    return twct.avg_pool(widened(x), size, stride, pads) * math.prod(size)


def _adaptive_windows(size: int, count: int) -> tuple[Array, Array]:
    """The positions in each window, its last repeated to fill the row, and which are not such repeats."""
    starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    places = starts[:, None] + np.arange((ends - starts).max())
    return np.minimum(places, ends[:, None] - 1), places < ends[:, None]


@operator("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(x: Tensor, counts: Sizes) -> Tensor:
    x = widened(_batched(x, len(counts)))
    if not any(size % count for size, count in zip(x.shape[2:], counts, strict=True)):
        return twct.avg_pool(x, [size // count for size, count in zip(x.shape[2:], counts, strict=True)])
    for axis, count in enumerate(counts, 2):
        places, inside = _adaptive_windows(x.shape[axis], count)
        taps = twct.where(
            inside.reshape(inside.shape + (1,) * (x.ndim - 1 - axis)), twct.take(x, places, axis), 0
        )
        x = taps.sum(axis + 1) / inside.sum(1).reshape(along(axis, x.ndim))
    return x


@operator("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Tensor, counts: Sizes) -> list[Tensor]:
    rank, flat = len(counts), np.zeros((), np.int64)
    for axis, (size, count) in enumerate(zip(x.shape[-rank:], counts, strict=True)):
        places, _ = _adaptive_windows(size, count)
        flat = flat * size + places.reshape(along(axis, rank, count) + along(axis, rank))
    flat = flat.reshape(math.prod(counts), -1)
    taps = twct.take(x.reshape(*x.shape[:-rank], -1), flat, -1)
    return [taps.max(-1), twct.constant(flat)[twct.arange(len(flat)), taps.argmax(-1)]]


@operator("col2im")
def columns_to_image(
    x: Tensor, space: Sizes, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Tensor:
    return fold(
        _batched(x, 1), space, Windows(tuple(size), tuple(stride), tuple(dilation), as_pads(padding, 2))
    )


@operator("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return grid_sample(x, grid, modes[mode], paddings[padding], align_corners=align_corners)


def _resized_axes(x: Tensor, out: Form, scales: Sequence[Any]) -> list[tuple[int, Array, float]]:
    """For each spatial axis: its number, the output's positions, and how far apart they lie in the input."""
    factors = scales[0] if isinstance(scales[0], list) else [*scales, None, None]
    return [
        (axis, np.arange(count), 1 / factor if factor else x.shape[axis] / count)
        for axis, (count, factor) in enumerate(zip(out.shape[2:], factors, strict=False), 2)
    ]


def _nearest(centre: float, x: Tensor, _: Any, *scales: Any, out: Form) -> Tensor:
    for axis, positions, step in _resized_axes(x, out, scales):
        # In float32, as PyTorch rounds them.
        x = pick(x, axis, np.floor((positions + centre).astype(np.float32) * np.float32(step)))
    return x


def _interpolated(
    cubic: float | None, antialias: bool, x: Tensor, _: Any, align_corners: bool, *scales: Any, out: Form
) -> Tensor:
    for axis, positions, step in reversed(_resized_axes(x, out, scales)):
        size, count = x.shape[axis], len(positions)
        if size == count and (step == 1 or cubic is None):
            continue
        if align_corners:
            step = (size - 1) / (count - 1) if count > 1 else 0
        centres = positions * step if align_corners and not antialias else (positions + 0.5) * step - 0.5
        stretch = max(step, 1) if antialias else 1
        x = interpolate(x, axis, centres, cubic=cubic, stretch=stretch, exclude_outside=antialias)
        x = x if is_float(out.dtype) else twct.elementwise("saturate", x, dtype=out.dtype)
    return x


def _ranks(
    name: str, function: Callable[[int], Callable[..., Any]], *ranks: int
) -> dict[str, Callable[..., Any]]:
    return {name.format(rank): function(rank) for rank in ranks}


operators(
    {
        **_ranks("avg_pool{}d", lambda rank: partial(_average_pool, rank), 2, 3),
        **_ranks("max_pool{}d", lambda rank: partial(_max_pool, rank, False), 1, 2, 3),
        **_ranks("max_pool{}d_with_indices", lambda rank: partial(_max_pool, rank, True), 2, 3),
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d": partial(_nearest, 0),
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": partial(
            _nearest, 0.5
        ),
        "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": partial(_interpolated, None, False),
        "upsample_bicubic2d": partial(_interpolated, USUAL_CUBIC, False),
        "_upsample_bilinear2d_aa": partial(_interpolated, None, True),
        "_upsample_bicubic2d_aa": partial(_interpolated, -0.5, True),
    }
)
