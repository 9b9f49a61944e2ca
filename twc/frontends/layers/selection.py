"""Selections whose length depends on data: the distinct entries of a tensor, and boxes that do not overlap."""

import math
from typing import NamedTuple

from twc.dialects.core.elements import INT32, INT64
from twc.dialects.core.sizes import least, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, TensorLike
from twc.frontends.layers.ranking import ordering_keys, sorted_order


class Unique(NamedTuple):
    values: Tensor
    first: Tensor
    """Where each value occurs first."""
    inverse: Tensor
    """For each entry, which of the values it is."""
    counts: Tensor


def _precedes(rows: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Whether the rows at the positions a come before those at b, as words do in a dictionary."""
    if rows.shape[1] == 1:
        return rows[:, 0][a] < rows[:, 0][b]
    columns, width = twct.arange(rows.shape[1], dtype=INT32), rows.shape[1]
    lower, higher = (
        twct.where(flags, columns, width).min(1) for flags in (rows[a] < rows[b], rows[a] > rows[b])
    )
    return lower < higher


def unique(x: Tensor, axis: int = 0, *, ascending: bool = True) -> Unique:
    """The distinct entries along an axis, sorted or else in the order that they come. All NaNs are one."""
    entries = twct.moveaxis(x, axis, 0)
    if not (count := entries.shape[0]):
        return Unique(x, *[twct.zeros(0, dtype=INT64)] * 3)
    rows = ordering_keys(entries).reshape(count, math.prod(entries.shape[1:]))
    order, places = (
        sorted_order((count,), lambda a, b: _precedes(rows, a, b)),
        twct.arange(count, dtype=INT32),
    )
    is_new = (places == 0) | (rows[order] != rows[order[twct.maximum(places - 1, 0)]]).any(1)
    starts = twct.nonzero(is_new)[0]
    first = order[starts]
    inverse = twct.zeros_like(places).at[order].set(twct.cumsum(is_new) - 1)
    if not ascending:
        is_first = twct.zeros_like(is_new).at[order].set(is_new)
        inverse = (twct.cumsum(is_first) - 1)[first[inverse]]
        first = twct.nonzero(is_first)[0]
    counts = twct.zeros_like(first, INT32).at[inverse].add(1)
    return Unique(twct.take(x, first, axis), *(y.astype(INT64) for y in (first, inverse, counts)))


def overlaps(chosen: Tensor, boxes: Tensor) -> Tensor:
    """The intersection over the union of boxes that broadcast, each as (top, left, bottom, right)."""

    def area(top: Tensor, left: Tensor, bottom: Tensor, right: Tensor) -> Tensor:
        return twct.Relu(bottom - top) * twct.Relu(right - left)

    own, other = (list(twct.moveaxis(x, -1, 0)) for x in (chosen, boxes))
    shared = area(*map(twct.maximum, own[:2], other[:2]), *map(twct.minimum, own[2:], other[2:]))
    return shared / (area(*own) + area(*other) - shared)


def non_max_suppression(
    boxes: Tensor, scores: Tensor, is_candidate: Tensor, most_overlap: TensorLike, count: "Tensor | int"
) -> Tensor:
    """For each image and class, up to `count` of the best candidates that overlap no better one by more.

    Boxes are (image, box, corner) and scores (image, class, box). Gives rows of (image, class, box).
    """
    total = boxes.shape[1]
    slots = total if isinstance(count, Tensor) else least(count, total)
    if most_of(slots * scores.size) <= 0:
        return twct.zeros(0, 3, dtype=INT64)
    places = twct.arange(total, dtype=INT32)

    def take_best(step: Tensor, _going: Tensor, left: Tensor, picks: Tensor) -> list[Tensor]:
        highest = twct.where(left, scores, -math.inf).max(2, keepdims=True)
        best = twct.where(left & (scores == highest), places, total).min(2)
        chosen = twct.take_along_axis(boxes, twct.minimum(best, total - 1)[..., None], 1)
        is_out = (overlaps(chosen[:, :, None], boxes[:, None]) > most_overlap) | (places == best[..., None])
        left = left & ~is_out
        return [left.any(), left, picks.at[:, :, step].set(best)]

    left = twct.broadcast_to(is_candidate & (scores == scores), scores.shape)
    nothing = twct.full((*scores.shape[:2], slots), total, INT32)
    steps = twct.minimum(count, slots) if isinstance(count, Tensor) else slots
    picks = twct.For(steps, (left.any(), left, nothing), take_best, keep_going=0)[2]
    images, classes, ranks = twct.nonzero(picks < total)
    return twct.stack([images, classes, picks[images, classes, ranks].astype(INT64)], 1)
