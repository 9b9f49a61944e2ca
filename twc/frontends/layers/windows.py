"""Sliding windows whose elements are needed one by one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from twc.dialects.core.elements import INT64, Array
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Ints, Tensor, Windows, along
from twc.dialects.tensor.ops import window_counts


def _places(space: Sequence[int], windows: Windows) -> list[Array]:
    """For each axis, where each tap of each window lies, counted from the first real element."""
    counts = window_counts((1, 1, *space), *windows)
    return [
        twct.arange(count).numpy()[:, None] * step + twct.arange(taps).numpy() * gap - before
        for count, taps, step, gap, (before, _) in zip(counts, *windows, strict=True)
    ]


def _spread(places: Array, axis: int, rank: int) -> Tensor:
    """One axis's places, shaped to broadcast over (*window, *tap)."""
    return twct.constant(places).reshape(
        along(axis, rank, places.shape[0]) + along(axis, rank, places.shape[1])
    )


def max_pool_positions(
    x: Tensor, kernel_size: Ints, stride: Ints, padding: Any, dilation: Ints, ceil_mode: bool
) -> Tensor:
    """Where in its channel, flattened, the first highest element of each window lies."""
    space, rank = x.shape[2:], x.ndim - 2
    windows = Windows.over(x, kernel_size, stride, padding, dilation)
    windows = windows.rounded_up(space) if ceil_mode else windows
    flat = twct.constant(0, INT64)
    for axis, places in enumerate(_places(space, windows)):
        inside = (places >= 0) & (places < space[axis])
        # A tap in the padding reads the window's first real element instead, which changes no maximum.
        first = np.take_along_axis(places, inside.argmax(1)[:, None], 1).clip(0, space[axis] - 1)
        flat = flat * space[axis] + _spread(np.where(inside, places, first), axis, rank)
    counts, taps = flat.shape[:rank], math.prod(windows.sizes)
    flat = flat.reshape(math.prod(counts), taps)
    best = twct.argmax(x.reshape(*x.shape[:2], math.prod(space))[:, :, flat], -1)
    return flat[twct.arange(len(flat)), best].reshape(*x.shape[:2], *counts)


def fold(columns: Tensor, space: Sequence[int], windows: Windows) -> Tensor:
    """Add columns of the shape (batch, channel and tap, window) into the image that they were cut from."""
    places, rank = _places(space, windows), len(space)
    counts, taps = [len(each) for each in places], math.prod(windows.sizes)
    if columns.ndim != 3 or columns.shape[1] % taps or columns.shape[2] != math.prod(counts):
        raise Error(f"columns of shape {columns.shape} do not make {counts} windows of {list(windows.sizes)}")
    planes = columns.shape[0], columns.shape[1] // taps
    blocks = columns.reshape(*planes, taps, columns.shape[2]).mT.reshape(*planes, *counts, *windows.sizes)
    padded = twct.pad(twct.zeros(*planes, *space, dtype=columns.dtype), [0, 0, *windows.pads])
    indices = [_spread(places[axis] + before, axis, rank) for axis, (before, _) in enumerate(windows.pads)]
    image = twct.scatter(padded, indices, blocks, 2, "add")
    return twct.pad(image, [0, 0, *((-before, -after) for before, after in windows.pads)])
