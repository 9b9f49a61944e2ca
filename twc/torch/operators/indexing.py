"""Operators that read or write at positions from data."""

from collections.abc import Sequence
from typing import Any

import twc.tensor as twct
from twc.dialects.elements import INT32, is_float
from twc.dialects.operations import Combiner, identity
from twc.dialects.tensor.builder import as_tensor, promote
from twc.layers.indexing import element_coordinates
from twc.tensor import Tensor
from twc.torch.operators.elementwise import cast, scaled
from twc.torch.registry import operator, operators

_COMBINERS: dict[str | None, Combiner | None] = {
    None: None,
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "multiply"),
    "amax": "maximum",
    "amin": "minimum",
}


def _subscript(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _without_leading_ones(values: Tensor, rank: int) -> Tensor:
    return values.reshape(values.shape[max(values.ndim - rank, 0) :])


@operator("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool, *_: bool
) -> Tensor:
    index = _subscript(indices)
    values = _without_leading_ones(values, x[index].ndim)
    return x.at[index].add(values) if accumulate else x.at[index].set(values)


def _combine(
    x: Tensor, places: list[Tensor], axis: int, values: Any, how: str | None, include_self: bool
) -> Tensor:
    combiner = _COMBINERS[how]
    if combiner and not include_self:
        x = twct.scatter(x, places, identity(combiner, x.dtype), axis)
    y = twct.scatter(x, places, cast(values, x.dtype), axis, combiner)
    if how != "mean":
        return y
    counts = twct.maximum(twct.scatter(twct.full_like(x, include_self, INT32), places, 1, axis, "add"), 1)
    return y / counts if is_float(y.dtype) else y // counts


@operator("scatter", "scatter_reduce")
def scatter(
    x: Tensor, axis: int, index: Tensor, values: Any, how: str | None = None, include_self: bool = True
) -> Tensor:
    if not index.size:
        return x
    if isinstance(values, Tensor):
        values = values[tuple(map(slice, index.shape))]
    return _combine(x, element_coordinates(index, axis), 0, values, how, include_self)


@operator("index_reduce", "index_copy", "index_fill")
def index_reduce(
    x: Tensor, axis: int, index: Tensor, values: Any, how: str | None = None, include_self: bool = True
) -> Tensor:
    return _combine(x, [index], axis, values, how, include_self)


@operator("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor, *, out: Any) -> Tensor:
    mask = twct.broadcast_to(mask, out.shape)
    places = twct.where(mask, mask.cumsum().reshape(out.shape) - 1, 0)
    return twct.where(mask, twct.take(source, places), x) if source.size else twct.broadcast_to(x, out.shape)


def _search(boundaries: Tensor, values: Any, right: bool) -> Tensor:
    boundaries, values = (
        promote(boundaries, values) if isinstance(values, float) else (boundaries, as_tensor(values))
    )
    boundaries, values = boundaries[..., None, :] if boundaries.ndim > 1 else boundaries, values[..., None]
    return twct.sum(~(boundaries > values if right else boundaries >= values), -1)


@operator("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, _: bool, mode: int, *rest: Any, out: Any
) -> Tensor:
    _, factors, _, padding = rest
    count, rows = out.shape[0], twct.take(weight, indices, 0)
    # One more bag takes the padding, and what lies beyond the last offset.
    bags = twct.where(indices == padding, count, _search(offsets, twct.arange(len(indices)), True) - 1)
    empty = twct.zeros(count + 1, weight.shape[1], dtype=weight.dtype)
    rows = rows if factors is None else rows * factors[:, None]
    return _combine(empty, [bags], 0, rows, ("sum", "mean", "amax")[mode], include_self=mode == 0)[:count]


PICKING = {
    "embedding": lambda weight, indices, *_: twct.take(weight, indices, 0),
    "gather": lambda x, axis, index, _: twct.gather(x, element_coordinates(index, axis)),
    "index.Tensor _unsafe_index": lambda x, indices: x[_subscript(indices)],
    "index_select": lambda x, axis, index: twct.take(x, index, axis),
    "take": twct.take,
}

operators(PICKING)
operators(
    {
        "bucketize": lambda values, boundaries, _, right: _search(boundaries, values, right),
        "index_add": lambda x, axis, index, values, alpha: index_reduce(
            x, axis, index, scaled(values, cast(alpha, x.dtype)), "add"
        ),
        "scatter_add": lambda x, axis, index, values: scatter(x, axis, index, values, "add"),
        "searchsorted": lambda boundaries, values, _, right, side, __: _search(
            boundaries, values, right or side == "right"
        ),
    }
)
