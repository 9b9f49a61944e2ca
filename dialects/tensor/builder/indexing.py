"""NumPy's indexing, for reading elements and for replacing them.

An index that is an arithmetic progression known at compile time becomes a stride, so these functions spell
out the untouched axes with `arange` at no cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from twc.dialects.core.elements import BOOL, INT32, INT64
from twc.dialects.core.locations import refusal
from twc.dialects.core.operations import Combiner
from twc.dialects.core.sizes import Size, bounds_of, least_of, most_of, one_if_positive
from twc.dialects.tensor.builder.arguments import Axis, along, as_axis, as_size
from twc.dialects.tensor.builder.arithmetic import where
from twc.dialects.tensor.builder.checks import bounded, check
from twc.dialects.tensor.builder.creation import arange, as_tensor, constant, make, zeros
from twc.dialects.tensor.builder.promotion import as_indices
from twc.dialects.tensor.builder.reductions import cumsum
from twc.dialects.tensor.builder.shapes import (
    Positions,
    broadcast_to,
    common_shape,
    letters_of,
    reshape,
    select_ranges,
)
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops import GatherOp, ScatterOp
from twc.dialects.tensor.ops.named import may_match, with_rank

_Entry: TypeAlias = "int | Size | Positions | Tensor | None"
"""What an index says of one axis; None adds an axis."""

_COMBINERS = (None, "add", "multiply", "minimum", "maximum")


def gather(x: TensorLike, indices: Sequence[TensorLike], axis: Axis = 0) -> Tensor:
    """x[:, ..., i, j, ...]: the indices broadcast together and stand for the axes from `axis` on."""
    x = as_tensor(x)
    listed = indices if isinstance(indices, list | tuple) else [indices]
    return make(GatherOp, x, *map(as_indices, listed), axis=as_axis(x, axis))


def scatter(
    x: TensorLike,
    indices: Sequence[TensorLike],
    updates: TensorLike,
    axis: Axis = 0,
    combiner: Combiner | None = None,
) -> Tensor:
    """A copy of x with `updates` where `gather` would read. Of two for one place the later stays.

    With a `combiner` (add, multiply, minimum or maximum), each is merged with what is there.
    """
    x = as_tensor(x)
    if not isinstance(combiner, str | None) or combiner not in _COMBINERS:
        raise refusal(f"the combiner is one of {_COMBINERS}, not {combiner!r}")
    if x.dtype == BOOL and combiner in ("add", "multiply"):
        combiner = "maximum" if combiner == "add" else "minimum"
    values = (
        as_tensor(updates).astype(x.dtype)
        if isinstance(updates, Tensor | Size)
        else constant(updates, x.dtype)
    )
    listed = indices if isinstance(indices, list | tuple) else [indices]
    return make(
        ScatterOp,
        x,
        values,
        *map(as_indices, listed),
        letters=x.axes,
        axis=as_axis(x, axis),
        combiner=combiner,
    )


def take(x: TensorLike, indices: TensorLike, axis: Axis | None = None) -> Tensor:
    """The entries at `indices` along one axis, or of the flattened tensor."""
    return gather(reshape(x, -1), [indices]) if axis is None else gather(x, [indices], axis)


def _coordinates_along(x: Tensor, indices: Tensor, axis: Axis) -> list[Tensor]:
    if indices.ndim != x.ndim:
        raise refusal(f"indices of shape {indices.shape} need as many axes as {x.shape}")
    axis = as_axis(x, axis)
    return [indices if i == axis else arange(n).reshape(along(i, x.ndim, n)) for i, n in enumerate(x.shape)]


def take_along_axis(x: TensorLike, indices: TensorLike, axis: Axis = -1) -> Tensor:
    x = as_tensor(x)
    return gather(x, _coordinates_along(x, as_indices(indices), axis)).named(x.axes)


def put_along_axis(
    x: TensorLike, indices: TensorLike, values: TensorLike, axis: Axis = -1, combiner: Combiner | None = None
) -> Tensor:
    """A copy of x with `values` where `take_along_axis` would read."""
    x = as_tensor(x)
    return scatter(x, _coordinates_along(x, as_indices(indices), axis), values, combiner=combiner)


def one_hot(indices: TensorLike, classes: int, dtype: Any = "float32") -> Tensor:
    """A new last axis with a one at each index. An index outside 0 to `classes` - 1 gives only zeros."""
    return (as_indices(indices)[..., None] == arange(as_size(classes))).astype(dtype)


def nonzero(x: TensorLike) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not 0. Their number is a size with a range."""
    if not (x := as_tensor(x)).ndim:
        raise refusal("nonzero needs a tensor with axes")
    if x.is_constant or not x.size:
        return tuple(map(constant, (x.numpy() if x.size else np.zeros(bounds_of(x.shape))).nonzero()))
    flags = x.astype(BOOL).flatten()
    # Those that are 0 all go to one more place at the end.
    places = where(flags, cumsum(flags) - 1, x.size)
    packed = scatter(zeros(x.size + 1, dtype=INT32), [places], arange(x.size, dtype=INT32))
    flat = select_ranges(packed, {0: Positions(0, bounded(flags.sum(), x.size))})
    positions: list[Tensor] = []
    for size in x.shape[:0:-1]:
        positions.append(flat % size)
        flat = flat // size
    return tuple(each.astype(INT64) for each in (flat, *reversed(positions)))


class _Index(NamedTuple):
    entries: list[_Entry]
    is_split: bool
    """A slice separates its integers and tensors, so by NumPy's rule their axes go first in the result."""

    @property
    def is_basic(self) -> bool:
        return not any(isinstance(entry, Tensor) for entry in self.entries)


def _as_item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice | Size):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    tensor = as_tensor(item)
    if tensor.dtype != BOOL:
        return as_indices(tensor)
    if not tensor.ndim:
        raise refusal("a mask must have axes; use where or If instead")
    return tensor


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype == BOOL:
        return item.ndim
    return int(item is not None and item is not ...)


def _as_entries(item: Any, sizes: Sequence[int]) -> list[_Entry]:
    """What an item says of the axes that it takes, which have these sizes."""
    if item is None:
        return [None]
    if item is ...:
        return [Positions(0, size) for size in sizes]
    if isinstance(item, slice):
        return [Positions.of(sizes[0], item)]
    if isinstance(item, int | Size):
        if most_of(item + sizes[0]) < 0 or least_of(item - sizes[0]) >= 0:
            raise refusal(f"index {item} is outside an axis of size {sizes[0]}")
        return [item + sizes[0] * one_if_positive(-item)]
    if item.dtype != BOOL:
        return [item]
    if not may_match(item.shape, tuple(sizes)):
        raise refusal(f"a mask of shape {item.shape} does not match the axes {tuple(sizes)}")
    if item.shape != tuple(sizes):
        misfit = sum(abs(a - b) for a, b in zip(item.shape, sizes, strict=True))
        item = check(item, as_tensor(misfit) == 0, f"a mask of shape {item.shape} does not match its axes")
    return list(nonzero(item))


def _parse(x: Tensor, index: Any) -> _Index:
    items = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = x.ndim - sum(map(_axes_taken, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0 or ellipses > 1:
        raise refusal(f"too many indices for the shape {x.shape}")
    entries: list[_Entry] = []
    axis = 0
    for item in items if ellipses else [*items, ...]:
        count = spare if item is ... else _axes_taken(item)
        entries += _as_entries(item, x.shape[axis : axis + count])
        axis += count
    picking = [i for i, item in enumerate(items) if isinstance(item, int | Size | Tensor)]
    return _Index(entries, bool(picking) and picking[-1] - picking[0] >= len(picking))


def _coordinates(x: Tensor, index: _Index) -> list[Tensor]:
    """A tensor for each of the first axes of x, which together pick what the index does."""
    entries, sizes = list(index.entries), list(x.shape)
    while sum(entry is not None for entry in entries) > 1 and _is_whole(entries[-1], sizes[-1]):
        del entries[-1], sizes[-1]
    picked = common_shape(*(entry for entry in entries if isinstance(entry, Tensor)))
    first = next((i for i, entry in enumerate(entries) if isinstance(entry, int | Size | Tensor)), 0)
    start = 0 if index.is_split else first
    rank = len(picked) + sum(not isinstance(entry, int | Size | Tensor) for entry in entries)
    free = (axis for axis in range(rank) if not start <= axis < start + len(picked))
    coordinates: list[Tensor] = []
    for entry in entries:
        if isinstance(entry, int | Size | Tensor):
            tensor = as_tensor(entry)
            coordinates.append(reshape(tensor, tensor.shape + (1,) * (rank - start - len(picked))))
        elif entry is None:
            next(free)
        else:
            positions = arange(entry.start, entry.start + entry.length * entry.step, entry.step)
            coordinates.append(reshape(positions, along(next(free), rank, entry.length)))
    return [reshape(coordinate, with_rank(coordinate.shape, rank)) for coordinate in coordinates]


def _is_whole(entry: _Entry, size: int) -> bool:
    return isinstance(entry, Positions) and entry == (0, size, 1)


def subscript(x: Tensor, index: Any) -> Tensor:
    """x[index]."""
    parsed = _parse(x, index)
    if not parsed.is_basic:
        return gather(x, _coordinates(x, parsed))
    taken = [entry for entry in parsed.entries if isinstance(entry, int | Size | Positions)]
    ranges = {axis: e if isinstance(e, Positions) else Positions(e, 1) for axis, e in enumerate(taken)}
    shape = [e.length if e else 1 for e in parsed.entries if isinstance(e, Positions | None)]
    kept = [axis for axis, entry in enumerate(taken) if isinstance(entry, Positions)]
    return reshape(select_ranges(x, ranges), shape).named(
        letters_of(x, kept) if len(kept) == len(shape) else None
    )


@dataclass(frozen=True, eq=False)
class Updater:
    """What `x.at` and `x.at[index]` give. Each method returns a changed copy of x."""

    x: Tensor
    index: Any = ...

    def __getitem__(self, index: Any) -> "Updater":
        return Updater(self.x, index)

    def _update(self, values: TensorLike, combiner: Combiner | None) -> Tensor:
        if not self.x.ndim:
            shape = subscript(self.x, self.index).shape
            values = values if isinstance(values, int | float) else reshape(broadcast_to(values, shape), ())
            return scatter(self.x[None], [0], values, combiner=combiner)[0]
        return scatter(self.x, _coordinates(self.x, _parse(self.x, self.index)), values, combiner=combiner)

    set = partialmethod(_update, combiner=None)
    add = partialmethod(_update, combiner="add")
    multiply = partialmethod(_update, combiner="multiply")
    min = partialmethod(_update, combiner="minimum")
    max = partialmethod(_update, combiner="maximum")
