"""Interpolation and grid sampling."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from twc.dialects.core.elements import FLOAT32, FLOAT64, INT32, UINT8, is_float
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, widened
from twc.dialects.tensor.ops import Form
from twc.frontends.layers.positions import Resized, pytorch_nearest, pytorch_positions, pytorch_step
from twc.frontends.layers.resampling import (
    CUBIC,
    LANCZOS,
    LINEAR,
    Filter,
    Kernel,
    cubic_kernel,
    grid_sample,
    pick,
)
from twc.frontends.torch.aten.registry import operator, operators

_SMALL_IMAGE = 128
"""Up to this sum of a result's height and width, PyTorch's nearest interpolation goes pixel by pixel."""


@operator("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    if x.ndim == 5:  # PyTorch reads a volume at its far end or beyond where a position is not a number
        is_number = grid == grid if paddings[padding] == "border" else twct.isfinite(grid)
        grid = twct.where(is_number, grid, 2**15 if paddings[padding] == "zeros" else 1)
    return grid_sample(x, grid, modes[mode], paddings[padding], align_corners=align_corners)


def _resized_axes(x: Tensor, out: Form, scales: Sequence[Any]) -> list[tuple[int, Resized]]:
    factors = scales[0] if isinstance(scales[0], list) else [*scales, None, None]
    sizes = zip(x.shape[2:], out.shape[2:], factors, strict=False)
    return [(number, Resized(*fields)) for number, fields in enumerate(sizes, 2)]


def _goes_by_pixel(fake: torch.Tensor, out: Form) -> bool:
    """Whether PyTorch would choose the kernel that copies all channels of a pixel at once."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(fake.ndim)
    if layout and fake.is_contiguous(memory_format=layout) and fake.shape[1] > 3:
        return True
    return fake.ndim == 4 and sum(out.shape[2:]) <= _SMALL_IMAGE


def _nearest(exact: bool, x: Tensor, _: Any, *scales: Any, out: Form, fakes: list[Any]) -> Tensor:
    by_pixel, precision = _goes_by_pixel(fakes[0], out), FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    for number, axis in _resized_axes(x, out, scales):
        x = pick(x, number, pytorch_nearest(axis, exact, by_pixel, precision))
    return x


def _filtered_bytes(x: Tensor, number: int, exact: Filter) -> Tensor:
    """PyTorch rounds the weights to as many bits as int16 holds of the largest, and the sums half up."""
    bits = next((n for n in range(22) if exact.weights.max() * 2 ** (n + 1) + 0.5 >= 2**15), 22)
    weights = np.trunc(exact.weights * 2**bits + np.copysign(0.5, exact.weights)).astype(INT32)
    sums = Filter(exact.taps, weights).apply(x.astype(INT32), number)
    return twct.elementwise("saturate", (sums + 2 ** (bits - 1)) >> bits, dtype=UINT8)


def _interpolated(
    kernel: Kernel, antialias: bool, x: Tensor, _: Any, align_corners: bool, *scales: Any, out: Form
) -> Tensor:
    if not is_float(x.dtype) and (x.dtype != UINT8 or x.ndim != 4):
        raise Error(f"cannot interpolate {x.dtype} in {x.ndim - 2} dimension(s)")
    x, in_bytes = widened(x), x.dtype == UINT8
    precision = FLOAT64 if in_bytes else x.dtype
    for number, axis in reversed(_resized_axes(x, out, scales)):
        step = float(pytorch_step(axis, align_corners, precision))
        # Only the plain cubic kernel for floats heeds the scale of an axis whose size stays.
        if axis.old == axis.new and (step == 1 or kernel is LINEAR or antialias or in_bytes):
            continue
        positions = pytorch_positions(axis, align_corners, antialias, precision)
        if kernel is LINEAR and not antialias:
            positions = positions.clip(0)
        stretch = max(step, 1) if antialias else 1
        weights = Filter.at(positions, axis.old, kernel, stretch, exclude_outside=antialias)
        x = _filtered_bytes(x, number, weights.merged()) if in_bytes else weights.apply(x, number)
    return x


operators(
    {
        "upsample_nearest1d upsample_nearest2d upsample_nearest3d": partial(_nearest, False),
        "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d": partial(
            _nearest, True
        ),
        "upsample_linear1d upsample_bilinear2d upsample_trilinear3d": partial(_interpolated, LINEAR, False),
        "upsample_bicubic2d": partial(_interpolated, CUBIC, False),
        "_upsample_bilinear2d_aa": partial(_interpolated, LINEAR, True),
        "_upsample_bicubic2d_aa": partial(_interpolated, cubic_kernel(-0.5), True),
        "_upsample_lanczos2d_aa": partial(_interpolated, LANCZOS, True),
    }
)
