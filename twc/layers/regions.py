"""Pooling boxes of an image, given at run time, into bins of samples: RoiAlign."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import twc.tensor as twct
from twc.dialects.elements import INT64
from twc.layers.resampling import weighted_taps
from twc.tensor import Tensor


class Side(NamedTuple):
    """Where each box lies along one axis, and into how many bins that is cut."""

    start: Tensor
    length: Tensor
    bins: int


class _Samples:
    """The evenly spaced samples of each bin along one axis. All tensors broadcast to (box, bin)."""

    def __init__(self, side: Side, size: int, per_bin: int) -> None:
        self.size, self.width = size, side.length[:, None] / side.bins
        self.edges = side.start[:, None] + twct.arange(side.bins, dtype=self.width.dtype) * self.width
        if per_bin:
            self.count = twct.full_like(self.width, per_bin)
            self.first, self.steps = twct.zeros_like(self.width), twct.constant(per_bin, INT64)
            return
        self.count = twct.maximum(twct.ceil(self.width), 0)
        # Samples lie about one element apart, so those of a huge box that meet the image are few.
        self.first = twct.maximum(twct.floor((-1 - self.edges) / self.width * self.count) - 1, 0)
        self.first = twct.where(self.count > 0, self.first, 0)
        self.steps = twct.minimum(self.count, size + 6).astype(INT64).max()

    def at(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """The positions of one sample of each bin, and whether it exists and meets the image."""
        number = self.first + step
        positions = self.edges + (number + 0.5) * self.width / self.count
        return positions, (number < self.count) & self._meets_image(positions)

    def all_meet_image(self) -> Tensor:
        half = self.width / self.count / 2
        ends = self._meets_image(self.edges + half) & self._meets_image(self.edges + self.width - half)
        return ends & (self.count > 0)

    def _meets_image(self, positions: Tensor) -> Tensor:
        return (positions >= -1) & (positions <= self.size)


def pool_regions(x: Tensor, images: Tensor, sides: Sequence[Side], per_bin: int, maximum: bool) -> Tensor:
    """The mean of each bin's bilinear samples, as (box, channel, row, column). Those outside x are 0.

    A bin has `per_bin` samples along each axis, or for 0 as many as it is wide. With `maximum` it gives the
    highest of the weighted elements that its samples are sums of, which is how ONNX defines that mode.
    """
    shape = x.shape[1], len(images), sides[0].bins, sides[1].bins
    if not x.size or not len(images):
        return twct.moveaxis(twct.zeros(shape, dtype=x.dtype), 0, 1)
    rows, columns = (_Samples(side, size, per_bin) for side, size in zip(sides, x.shape[2:], strict=True))

    def add_sample(step: Tensor, pooled: Tensor) -> Tensor:
        (ys, in_rows), (xs, in_columns) = rows.at(step // columns.steps), columns.at(step % columns.steps)
        terms = weighted_taps(x, [ys[:, :, None], xs[:, None]], "linear", "border", images=images)
        combined = twct.maximum(pooled, terms.max((-2, -1))) if maximum else pooled + terms.sum((-2, -1))
        return twct.where(in_rows[:, :, None] & in_columns[:, None], combined, pooled)

    initial = twct.zeros(shape, dtype=x.dtype)
    if maximum:
        whole = rows.all_meet_image()[:, :, None] & columns.all_meet_image()[:, None]
        initial = twct.where(whole, -math.inf, initial)
    pooled = twct.For(rows.steps * columns.steps, initial, add_sample)
    if not maximum:
        pooled /= twct.maximum(rows.count * columns.count, 1)[:, :, None]
    return twct.moveaxis(pooled, 0, 1)
