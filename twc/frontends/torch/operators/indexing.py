"""Operators that read or write at positions from data."""

from collections.abc import Sequence
from typing import Any

from twc.dialects.core.elements import BOOL, INT32, INT64, is_float
from twc.dialects.core.errors import Error
from twc.dialects.core.operations import Combiner, identity
from twc.dialects.core.sizes import most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, replaced, require, require_in_range, widened
from twc.dialects.tensor.ops import Form
from twc.frontends.layers.indexing import element_coordinates
from twc.frontends.torch.aten.registry import operator, operators
from twc.frontends.torch.operators.elementwise import scaled
from twc.frontends.torch.operators.promotion import fitted, promoted

_COMBINERS: dict[str | None, Combiner | None] = {
    None: None,
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "multiply"),
    "amax": "maximum",
    "amin": "minimum",
}


def _inside(index: Tensor, size: int, *, from_end: bool = False) -> Tensor:
    """The index, checked even where nothing needs what it picks. Few operators let it count from the end."""
    if index.size and index.dtype not in (INT32, INT64):
        raise Error(f"indices must be int32 or int64, not {index.dtype.name}")
    require_in_range(index, size, "an index", -size if from_end else 0)
    return index


def _subscript(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(
        slice(None) if index is None else _inside(index, size, from_end=True)
        for index, size in zip(indices, x.shape, strict=False)
    )


def _take(x: Tensor, axis: int, index: Tensor, *, from_end: bool = False) -> Tensor:
    return twct.take(x, _inside(index, x.shape[axis], from_end=from_end), axis)


def _select(x: Tensor, axis: int, index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise Error(f"the index must have one axis, not the shape {index.shape}")
    return _take(x, axis, index)


def _elements(x: Tensor, axis: int, index: Tensor) -> list[Tensor]:
    return element_coordinates(_inside(index, x.shape[axis]), axis)


def _check_source(x: Tensor, values: Tensor, shape: tuple[int, ...]) -> None:
    if (values.dtype, values.shape) != (x.dtype, shape):
        raise Error(f"the source must be {Form(shape, x.dtype)}, not {values.form}")


def _without_leading_ones(values: Tensor, rank: int) -> Tensor:
    return values.reshape(values.shape[max(values.ndim - rank, 0) :])


@operator("index_put", "_index_put_impl", "_unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool, *_: bool
) -> Tensor:
    index = _subscript(x, indices)
    values = _without_leading_ones(values, x[index].ndim)
    return x.at[index].add(values) if accumulate else x.at[index].set(values)


def _combine(
    x: Tensor, places: list[Tensor], axis: int, values: Any, how: str | None, include_self: bool
) -> Tensor:
    combiner = _COMBINERS[how]
    if combiner and not include_self:
        x = twct.scatter(x, places, identity(combiner, x.dtype), axis)
    y = twct.scatter(x, places, fitted(values, x.dtype), axis, combiner)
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
    return _combine(x, _elements(x, axis, index), 0, values, how, include_self)


@operator("index_reduce", "index_copy")
def index_reduce(
    x: Tensor, axis: int, index: Tensor, values: Tensor, how: str | None = None, include_self: bool = True
) -> Tensor:
    _check_source(x, values, replaced(x.shape, axis % x.ndim, index.size))
    return _combine(x, [_inside(index, x.shape[axis])], axis, values, how, include_self)


@operator("index_fill")
def index_fill(x: Tensor, axis: int, index: Tensor, value: Any) -> Tensor:
    return twct.scatter(x, [_inside(index, x.shape[axis], from_end=True)], fitted(value, x.dtype), axis)


@operator("put")
def put(x: Tensor, index: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    _check_source(x, values.flatten(), (index.size,))
    return index_put(x.flatten(), [index.flatten()], values.flatten(), accumulate)


@operator("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor, *, out: Form) -> Tensor:
    if mask.dtype != BOOL:
        raise Error(f"the mask must be bool, not {mask.dtype.name}")
    mask = twct.broadcast_to(mask, out.shape)
    counts = mask.cumsum()
    require(counts[-1] <= source.size, "the source has fewer elements than the mask chooses")
    places = twct.where(mask, counts.reshape(out.shape) - 1, 0)
    return twct.where(mask, twct.take(source, places), x) if source.size else twct.broadcast_to(x, out.shape)


def _search(boundaries: Tensor, values: Any, right: bool) -> Tensor:
    """By halving, step for step as in PyTorch, so that boundaries with NaN or out of order give the same."""
    boundaries, values = promoted(boundaries, values)
    values = values if isinstance(values, Tensor) else twct.constant(values, boundaries.dtype)
    count = boundaries.shape[-1]
    start, end = twct.zeros_like(values, INT64), twct.full_like(values, count, INT64)
    for _ in range(most_of(count).bit_length()):
        middle = (start + end) >> 1
        place = twct.minimum(middle, count - 1)
        found = boundaries[place] if boundaries.ndim == 1 else twct.take_along_axis(boundaries, place)
        is_before = (found > values if right else found >= values) | (start == end)
        start, end = twct.where(is_before, start, middle + 1), twct.where(is_before, middle, end)
    return start


@operator("bucketize")
def bucketize(values: Any, boundaries: Tensor, _: bool, right: bool) -> Tensor:
    if boundaries.ndim != 1:
        raise Error(f"the boundaries must have one axis, not the shape {boundaries.shape}")
    return _search(boundaries, values, right)


@operator("searchsorted")
def search_sorted(
    boundaries: Tensor, values: Any, _: bool, right: bool, side: str | None, order: Tensor | None
) -> Tensor:
    if order is not None:
        boundaries = twct.gather(boundaries, _elements(boundaries, -1, order))
    return _search(boundaries, values, right or side == "right")


@operator("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, _: bool, mode: int, *rest: Any, out: Any
) -> Tensor:
    _, factors, _, padding = rest
    count, rows = out.shape[0], widened(_take(weight, 0, indices))
    rising = (offsets[:1] == 0) & (offsets[:-1] <= offsets[1:]).all() & (offsets <= indices.size)
    require(rising, "the offsets must rise from 0 to at most the number of indices")
    # One more bag takes the padding, and what lies beyond the last offset.
    bags = twct.where(indices == padding, count, _search(offsets, twct.arange(indices.size), True) - 1)
    empty = twct.zeros(count + 1, weight.shape[1], dtype=rows.dtype)
    rows = rows if factors is None else rows * factors[:, None]
    return _combine(empty, [bags], 0, rows, ("sum", "mean", "amax")[mode], include_self=mode == 0)[:count]


PICKING = {
    "embedding": lambda weight, indices, *_: _take(weight, 0, indices),
    "gather": lambda x, axis, index, _: twct.gather(x, _elements(x, axis, index)),
    "index.Tensor _unsafe_index": lambda x, indices: x[_subscript(x, indices)],
    "index_select": _select,
    "take": lambda x, index: _take(x.flatten(), 0, index, from_end=True),
}

operators(PICKING)
operators(
    {
        "index_add": lambda x, axis, index, values, alpha: index_reduce(
            x, axis, index, scaled(values, fitted(alpha, x.dtype)), "add"
        ),
        "scatter_add": lambda x, axis, index, values: scatter(x, axis, index, values, "add"),
    }
)
