"""Reading a tensor between its elements: at positions known when compiling, or at positions from data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import twc.tensor as twct
from twc.dialects.elements import FLOAT64, INT32, INT64, Array
from twc.dialects.errors import Error
from twc.dialects.tensor.builder.arguments import along, as_shape
from twc.dialects.tensor.builder.promotion import floating
from twc.dialects.tensor.builder.reductions import widened
from twc.tensor import Tensor

USUAL_CUBIC = -0.75


def _weights(distance: Tensor, cubic: float | None) -> Tensor:
    """The triangle, or Keys' cubic with the coefficient `cubic`."""
    d = abs(distance)
    if cubic is None:
        return twct.maximum(1 - d, 0)
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
    return twct.where(d <= 1, near, twct.where(d >= 2, 0, far))


def pick(x: Tensor, axis: int, positions: Array) -> Tensor:
    """The elements at whole positions along an axis. One outside it stands for the nearer end."""
    size = x.shape[axis]
    indices = positions.clip(0, size - 1).astype(INT64)
    if size and np.array_equal(indices, np.arange(size).repeat(len(indices) // size)):
        return twct.repeat(x, len(indices) // size, axis)
    return twct.take(x, indices, axis)


def interpolate(
    x: Tensor,
    axis: int,
    positions: Array,
    *,
    cubic: float | None = None,
    stretch: float = 1,
    exclude_outside: bool = False,
) -> Tensor:
    """Linear or cubic interpolation along an axis, in floats. `stretch` widens the filter, against aliasing.

    Beyond the axis its ends repeat, unless `exclude_outside` leaves those taps out.
    """
    x, size = widened(floating(x)), x.shape[axis]
    reach = math.ceil((1 if cubic is None else 2) * stretch)
    as_shape((len(positions), 2 * reach))
    centres = twct.constant(positions, FLOAT64)[:, None]
    taps = twct.floor(centres) + twct.arange(1 - reach, 1 + reach)
    weights = _weights((taps - centres) / stretch, cubic)
    if exclude_outside:
        weights = twct.where((taps >= 0) & (taps < size), weights, 0)
    weights = (weights / weights.sum(1, keepdims=True)).astype(x.dtype)
    gathered = twct.take(x, twct.clip(taps, 0, size - 1).astype(INT32), axis)
    return twct.sum(gathered * weights.reshape(weights.shape + (1,) * (x.ndim - 1 - axis)), axis + 1)


def _reflected(position: Tensor, low: float, high: float) -> Tensor:
    span = high - low
    return high - abs(abs(position - low) % (2 * span) - span) if span else twct.zeros_like(position)


def sample(
    x: Tensor,
    positions: Sequence[Tensor],
    mode: str,
    padding: str,
    *,
    margin: float = 0.5,
    images: Tensor | None = None,
) -> Tensor:
    """Read (batch, channel, *space) at one position of the shape (batch, *points) for each spatial axis.

    The mode is nearest, linear or cubic. Outside, `padding` gives zeros, the border, or a reflection about
    `margin` beyond the outer elements. `images` says which entry of x each entry of the batch reads.
    """
    rank, points = len(positions), positions[0].ndim - 1
    tap_count = {"nearest": 1, "linear": 2, "cubic": 4}[mode]
    entries = twct.arange(len(x)) if images is None else images
    indices: list[Tensor] = [entries.reshape(along(0, 1 + points + rank, len(entries)))]
    weight: Any = 1
    inside: Any = True
    for axis, (position, size) in enumerate(zip(positions, x.shape[2:], strict=True)):
        position = position.reshape(position.shape + (1,) * rank)
        if padding == "reflection" and mode != "cubic":
            position = _reflected(position, -margin, size - 1 + margin)
        if padding != "zeros" and mode != "cubic":
            position = twct.clip(position, 0, size - 1)
        if mode == "nearest":
            taps = twct.round(position)
        else:
            offsets = twct.arange(1 - tap_count // 2, 1 + tap_count // 2, dtype=position.dtype)
            taps = twct.floor(position) + offsets.reshape(along(axis, rank))
            weight = weight * _weights(taps - position, USUAL_CUBIC if mode == "cubic" else None)
        if padding == "zeros":
            inside = inside & (taps >= 0) & (taps < size)
        elif padding == "reflection" and mode == "cubic":
            taps = _reflected(taps, -margin, size - 1 + margin)
        indices.append(twct.clip(taps.astype(INT32), 0, size - 1))
    gathered = twct.gather(twct.moveaxis(x, 1, 0), indices, 1)
    weighted = twct.where(inside, gathered if mode == "nearest" else gathered * weight, 0)
    return twct.moveaxis(weighted.sum(range(-rank, 0)), 0, 1)


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, *, align_corners: bool) -> Tensor:
    """`sample` at a grid (batch, *points, axis) that runs from -1 to 1 and lists the last axis first."""
    if x.ndim < 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise Error(f"a grid of shape {grid.shape} does not suit the shape {x.shape}")
    margin = 0.0 if align_corners else 0.5
    positions = [
        (widened(grid[..., -1 - axis]) + 1) * ((size - 1) / 2 + margin) - margin
        for axis, size in enumerate(x.shape[2:])
    ]
    return sample(widened(x), positions, mode, padding, margin=margin).astype(x.dtype)
