"""Convolution and pooling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from twc.dialects.core.elements import is_float
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, Windows, along, as_pads, make, widened
from twc.dialects.tensor.ops import PoolOp
from twc.frontends.layers.positions import Resized, adaptive_windows
from twc.frontends.layers.windows import fold, max_pool_positions
from twc.frontends.torch.aten.registry import operator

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
    if divisor is None and is_float(x.dtype):
        return twct.avg_pool(x, size, stride, padding, ceil_mode, count_include_pad)
    windows = Windows.over(x, size, stride, padding, 1)
    rounded = windows.rounded_up(x.shape[2:]) if ceil_mode else windows
    if divisor is None:
        ones = twct.ones(1, 1, *x.shape[2:], dtype=x.dtype)
        counted = twct.pad(ones, [0, 0, *windows.pads], "constant", int(count_include_pad))
        beyond = tuple((0, more[1] - pad[1]) for more, pad in zip(rounded.pads, windows.pads, strict=True))
        divisor = _window_sums(counted, windows._replace(pads=beyond))
    return twct.elementwise("divide", _window_sums(widened(x), rounded), divisor)


def _window_sums(x: Tensor, windows: Windows) -> Tensor:
    return make(PoolOp, x, combiner="add", window=windows.sizes, **windows.properties)


@operator("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(x: Tensor, counts: Sizes) -> Tensor:
    x = widened(_batched(x, len(counts)))
    if not any(size % count for size, count in zip(x.shape[2:], counts, strict=True)):
        return twct.avg_pool(x, [size // count for size, count in zip(x.shape[2:], counts, strict=True)])
    for axis, count in enumerate(counts, 2):
        places, inside = adaptive_windows(Resized(x.shape[axis], count))
        taps = twct.where(
            inside.reshape(inside.shape + (1,) * (x.ndim - 1 - axis)), twct.take(x, places, axis), 0
        )
        x = taps.sum(axis + 1) / inside.sum(1).reshape(along(axis, x.ndim))
    return x


@operator("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Tensor, counts: Sizes) -> list[Tensor]:
    rank, flat = len(counts), np.zeros((), np.int64)
    for axis, (size, count) in enumerate(zip(x.shape[-rank:], counts, strict=True)):
        places, _ = adaptive_windows(Resized(size, count))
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


for _rank in (1, 2, 3):
    operator(f"max_pool{_rank}d")(partial(_max_pool, _rank, False))
for _rank in (2, 3):
    operator(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank, True))
    operator(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
