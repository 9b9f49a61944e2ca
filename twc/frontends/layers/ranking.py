"""The highest or lowest elements along an axis, in order."""

from collections.abc import Callable, Sequence
from functools import partial

from twc.dialects.core.elements import BOOL, INT32, INT64, is_float, value_range
from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import is_nonnegative, least, most_of, one_if_positive
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Positions, Tensor, select_ranges
from twc.frontends.layers.loops import accumulate

MOST_COMPARED = 256
"""Up to this length, comparing every pair at once is cheaper than a pass for each result."""
MOST_SELECTED = 512
"""For more results, sorting is cheaper than a pass for each."""


def top_k(x: Tensor, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The values and their int64 positions. Of equal elements the earlier comes first; NaN is the highest."""
    rows = twct.moveaxis(x, axis, -1)
    length, message = rows.shape[-1], f"cannot take {k} elements from axis {axis} of {x.shape}"
    if most_of(margin := least(k, length - k)) < 0:
        raise Error(message)
    keys = ordering_keys(rows) if largest else ~ordering_keys(rows)
    if not is_nonnegative(margin):
        keys = twct.check(keys, twct.as_tensor(margin) >= 0, message)
    is_short = most_of(length) <= MOST_COMPARED
    find = _by_counting if is_short else _by_selecting if most_of(k) <= MOST_SELECTED else _by_sorting
    positions = twct.moveaxis(find(keys, k), -1, axis).astype(INT64)
    return twct.take_along_axis(x, positions, axis), positions


def sorted_order(shape: Sequence[int], precedes: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The int32 positions that sort along the last axis, keeping the order of equal elements.

    `precedes` compares the elements at two tensors of positions. This is a bitonic network in which every
    exchange puts the lower element first, so that one with a place beyond the end can be left out.
    """
    length = shape[-1]
    places, levels = twct.arange(length, dtype=INT32), range(max(most_of(length) - 1, 0).bit_length())
    flipped_bits = [bits for k in levels for bits in (2 ** (k + 1) - 1, *(2**j for j in range(k)[::-1]))]

    def exchange(step: Tensor, own: Tensor) -> Tensor:
        partners = places ^ twct.constant(flipped_bits, INT32)[step]
        other = twct.take(own, twct.where(partners < length, partners, places), -1)
        is_lower = twct.where(own < other, ~precedes(other, own), precedes(own, other))
        return twct.where(is_lower == (places < partners), own, other)

    order = twct.broadcast_to(places, shape)
    steps = sum((k + 1) * one_if_positive(length - 2**k) for k in levels)
    return twct.For(steps, order, exchange) if flipped_bits else order


def ordering_keys(x: Tensor) -> Tensor:
    """Integers in the same order as x."""
    if not is_float(x.dtype):
        return x
    bits = twct.elementwise("bitcast", x, dtype=f"int{8 * x.dtype.itemsize}")
    _, highest = value_range(bits.dtype)
    return twct.where(x != x, highest, twct.where(bits < 0, -(bits & highest), bits))


def _by_counting(keys: Tensor, k: int) -> Tensor:
    places = twct.arange(keys.shape[-1], dtype=INT32)
    own, other = keys[..., :, None], keys[..., None, :]
    ranks = twct.sum((other > own) | ((other == own) & (places < places[:, None])), -1)
    return twct.sum(twct.where(ranks[..., None, :] == twct.arange(k, dtype=INT32)[:, None], places, 0), -1)


def _by_sorting(keys: Tensor, k: int) -> Tensor:
    at = partial(twct.take_along_axis, keys)
    order = sorted_order(keys.shape, lambda a, b: at(a) > at(b))
    return select_ranges(order, {keys.ndim - 1: Positions(0, k)})


def _by_selecting(keys: Tensor, k: int) -> Tensor:
    places, (lowest, _) = twct.arange(keys.shape[-1], dtype=INT32), value_range(keys.dtype)

    def take_best(_: Tensor, left: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        best = twct.max(twct.where(left, keys, lowest), -1, keepdims=True)
        place = twct.min(twct.where(left & (keys == best), places, keys.shape[-1]), -1)
        return [left & (places != place[..., None])], [place]

    _, (chosen,) = accumulate(k, [twct.ones_like(keys, BOOL)], take_best)
    return twct.moveaxis(chosen, 0, -1)
