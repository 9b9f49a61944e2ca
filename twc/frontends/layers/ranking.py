"""The highest or lowest elements along an axis, in order."""

from twc.dialects.core.elements import BOOL, INT32, INT64, is_float, value_range
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.loops import accumulate

MOST_COMPARED = 256
"""Up to this length, comparing every pair at once is cheaper than a pass for each result."""


def top_k(x: Tensor, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The values and their int64 positions. Of equal elements the earlier comes first; NaN is the highest."""
    rows = twct.moveaxis(x, axis, -1)
    if not 0 <= k <= rows.shape[-1]:
        raise Error(f"cannot take {k} elements from axis {axis} of {x.shape}")
    find = _by_counting if rows.shape[-1] <= MOST_COMPARED else _by_selecting
    positions = twct.moveaxis(find(_keys(rows) if largest else ~_keys(rows), k), -1, axis).astype(INT64)
    return twct.take_along_axis(x, positions, axis), positions


def _keys(x: Tensor) -> Tensor:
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
    return twct.sum(twct.where(ranks[..., None, :] == places[:k, None], places, 0), -1)


def _by_selecting(keys: Tensor, k: int) -> Tensor:
    places, (lowest, _) = twct.arange(keys.shape[-1], dtype=INT32), value_range(keys.dtype)

    def take_best(_: Tensor, left: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        best = twct.max(twct.where(left, keys, lowest), -1, keepdims=True)
        place = twct.min(twct.where(left & (keys == best), places, len(places)), -1)
        return [left & (places != place[..., None])], [place]

    _, (chosen,) = accumulate(k, [twct.ones_like(keys, BOOL)], take_best)
    return twct.moveaxis(chosen, 0, -1)
