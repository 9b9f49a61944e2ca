"""The strided view, which every level of the compiler uses to say which elements of a tensor or buffer it means.

Its numbers are Python ints or any values with `+` and `*`, such as Tile Lang's indices or Scalar Lang's values.
An extent may also be a Size. Strides are always ints. The methods from `span` on go by the extents' bounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np

from twc.dialects.core.access import Access, Lookup, check_indices, row_major
from twc.dialects.core.elements import Array, DType
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.interface import Space
from twc.dialects.core.memo import cached_property, per_compilation, value_class
from twc.dialects.core.sizes import Size

Base = TypeVar("Base")
Int = TypeVar("Int", bound=Any)
_Size = TypeVar("_Size", covariant=True)
_View = TypeVar("_View", bound="View[Any, Any]")


@dataclass(frozen=True, eq=False)
class Extent(Generic[_Size]):
    """A length that may be known only at run time. Layout and tiling go by `bound`, trip counts by `size`."""

    size: _Size
    bound: int


_BOUNDED = (Extent, Size)


def size_of(extent: Int | Extent[Int]) -> Int:
    return extent.size if isinstance(extent, Extent) else extent  # pyright: ignore[reportUnknownMemberType]


def bound_of(extent: object) -> int | None:
    """None for a run-time length whose bound is not recorded, such as a `?` of tile IR."""
    return extent.bound if isinstance(extent, _BOUNDED) else extent if isinstance(extent, int) else None


def dot(indices: Iterable[Any], strides: Iterable[Any], start: Any = 0) -> Any:
    """The position of a point. Missing indices are 0."""
    return sum((index * stride for index, stride in zip(indices, strides, strict=False)), start)


def span_of(strides: Iterable[int], shape: Iterable[int], offset: int = 0) -> tuple[int, int]:
    """The lowest and highest positions that these dimensions reach."""
    reaches = [stride * (size - 1) for stride, size in zip(strides, shape, strict=True)]
    return offset + sum(x for x in reaches if x < 0), offset + sum(x for x in reaches if x > 0)


@value_class
class View(Generic[Base, Int]):
    """Element `point` lies at position `offset + dot(point, strides)` of `base`, moved by any `lookups`.

    `base` is whatever names the memory: an SSA value, an address, an array. Positions count elements.
    """

    base: Base
    dtype: DType
    extents: tuple[Int | Extent[Int], ...]
    strides: tuple[int, ...]
    offset: Int = cast(Any, 0)
    lookups: tuple[Lookup, ...] = ()
    space: Space = "main"

    @classmethod
    def dense(cls, base: Base, dtype: DType, shape: Sequence[int]) -> Self:
        """All of `base`, in row-major order."""
        return cls(base, dtype, tuple[Any, ...](shape), row_major(shape))

    @property
    def shape(self) -> tuple[Int, ...]:
        return tuple(map(size_of, self.extents))

    @property
    def bounds(self) -> tuple[int, ...]:
        """The most that each length can be. Every run-time length must have its bound."""
        return tuple([x.bound if isinstance(x, _BOUNDED) else x for x in self.extents])

    @property
    def access(self) -> Access:
        """The record that stands for it in a structured op, which holds the extents of all its operands."""
        return Access(self.strides, self.offset, self.lookups)

    def on(self, base: Any) -> Self:
        """The same positions of other memory."""
        return type(self)(base, self.dtype, self.extents, self.strides, self.offset, self.lookups, self.space)

    def strided(self, extents: Iterable[Any], strides: Iterable[int], offset: Int | int = 0) -> Self:
        """Other extents and strides, from `offset` elements after this view's first."""
        start = self.offset + offset
        return type(self)(
            self.base, self.dtype, tuple(extents), tuple(strides), start, self.lookups, self.space
        )

    def window(
        self, starts: Sequence[Int], extents: Sequence[Int | Extent[Int]], steps: Sequence[int] = ()
    ) -> Self:
        """A slice of the leading dimensions."""
        strides = [stride * step for stride, step in zip(self.strides, steps, strict=False)]
        return self.strided(
            (*extents, *self.extents[len(extents) :]),
            (*strides, *self.strides[len(strides) :]),
            dot(starts, self.strides),
        )

    def permuted(self, order: Sequence[int]) -> Self:
        """These dimensions in this order. Any others are held at 0."""
        return self.strided([self.extents[d] for d in order], [self.strides[d] for d in order])

    def broadcast(self, extents: Sequence[Int | Extent[Int]]) -> Self:
        """Stretched to `extents` by NumPy's rules. The caller has checked that they fit."""
        new = len(extents) - len(self.extents)
        kept = zip(self.extents, self.strides, extents[new:], strict=True)
        strides = [0 if bound_of(own) == 1 != bound_of(wanted) else stride for own, stride, wanted in kept]
        return self.strided(extents, [0] * new + strides)

    def split(self, d: int, inner: int) -> Self:
        """With dimension `d` as two, of which the second has extent `inner`."""
        assert not isinstance(size := self.extents[d], Size) or size % inner == 0
        return self.strided(
            (*self.extents[:d], self.shape[d] // inner, inner, *self.extents[d + 1 :]),
            (*self.strides[:d], self.strides[d] * inner, *self.strides[d:]),
        )

    def composed(self, write: View[Any, int], then: _View) -> _View | None:
        """This view's elements as a view of `then`'s memory, or None if strides cannot express that.

        `write` and `then` have one shape and pair up positions: the element that `write` reaches at a point
        is found where `then` reaches at that point. Think of a producer's output and one of its inputs.
        """
        # A position is a number whose digits are the indices of `write`.
        order = sorted((d for d, s in enumerate(write.strides) if s), key=lambda d: -write.strides[d])
        own = self.with_lookups_as_dimensions()
        bounds = own.bounds
        positions = [self.offset - write.offset, *own.strides]
        moved = [0] * len(positions)
        for size, (stride, step) in merged_dimensions(
            *([row[d] for d in order] for row in (write.bounds, write.strides, then.strides))
        ):
            digits = [abs(position) // stride * (1 if position > 0 else -1) for position in positions]
            low, high = span_of(digits[1:], bounds, digits[0])
            if stride < 0 or low < 0 or high >= size:
                return None
            positions = [position - digit * stride for position, digit in zip(positions, digits, strict=True)]
            moved = [total + digit * step for total, digit in zip(moved, digits, strict=True)]
        if any(position for position, size in zip(positions, (2, *bounds), strict=True) if size > 1):
            return None
        placed = self.placed(then.base, moved[1:], then.offset + moved[0])
        lookups = placed.lookups + then.lookups
        return type(then)(
            then.base, then.dtype, self.extents, placed.strides, placed.offset, lookups, then.space
        )

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        """The same elements in row-major order, or None if no strides give them this shape."""
        new = View[None, int].dense(None, self.dtype, shape)
        new = new.strided(shape, [s if size != 1 else 0 for s, size in zip(new.strides, shape, strict=True)])
        return new.composed(View.dense(None, self.dtype, self.shape), self)

    def with_lookups_as_dimensions(self) -> Self:
        """Everything that it may reach, whatever the indices in the data are."""
        if not self.lookups:
            return self
        extents: Any = (*self.extents, *(lookup.size for lookup in self.lookups))
        strides = (*self.strides, *(lookup.stride for lookup in self.lookups))
        return type(self)(self.base, self.dtype, extents, strides, self.offset, (), self.space)

    def placed(self, base: Any, strides: Sequence[int], offset: Int, space: Space = "main") -> Self:
        """The same elements in another layout. `strides` has those of the lookups after the dimensions'."""
        rank = len(self.extents)
        lookups = [x._replace(stride=s) for x, s in zip(self.lookups, strides[rank:], strict=False)]
        return type(self)(
            base, self.dtype, self.extents, tuple(strides[:rank]), offset, tuple(lookups), space
        )

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and highest positions that it can reach."""
        reach = self.with_lookups_as_dimensions()
        return span_of(reach.strides, reach.bounds, self.offset)

    def follows(self, stride: int, dimension: int) -> bool:
        """Whether it reaches only what a dense write with this stride wrote at the same index of `dimension`."""
        if self.strides[dimension] != stride:
            return False
        period, reach = stride * self.bounds[dimension], self.with_lookups_as_dimensions()
        # Whatever does not move by whole periods must not carry into this dimension's digit of the position.
        within = [0 if d == dimension or s % period == 0 else s for d, s in enumerate(reach.strides)]
        low, high = span_of(within, reach.bounds, self.offset % period)
        return low >= 0 and high < stride

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def is_dense(self) -> bool:
        """Whether the dimensions that move reach each of the positions 0, 1, 2, ... exactly once."""
        moving = sorted((s, n) for s, n in zip(self.strides, self.bounds, strict=True) if s and n != 1)[::-1]
        is_packed = tuple(s for s, _ in moving) == row_major([n for _, n in moving])
        return is_packed and not self.offset and not self.lookups

    @property
    def is_injective(self) -> bool:
        """Whether it is plain to see that no two points have one position."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.bounds, strict=True)):
            if size > 1 and stride <= reach:
                return False
            reach += stride * (size - 1)
        return not self.lookups

    def footprint(self, tile: tuple[int, ...] | None = None) -> int:
        """How many different elements it, or a tile of it, reaches; a little fewer if windows overlap unevenly."""
        return _footprint(self.strides, self.lookups, self.bounds if tile is None else tile)

    def check(self, size: int) -> None:
        """Raise an ExecutionError unless it stays within a buffer of `size` elements."""
        low, high = self.span
        if 0 not in self.shape and (low < 0 or high >= size):
            raise ExecutionError(f"reaches positions {low} to {high} of a buffer of {size} elements")

    def over(self, flat: Array) -> Array:
        """Its elements, lookups aside, as a NumPy view of the flat array that stands for `base`."""
        self.check(flat.size)
        # An axis that takes no step may have a stride that NumPy cannot hold.
        steps = [stride * flat.strides[0] if abs(stride) <= flat.size else 0 for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], self.bounds, steps)

    def positions(self, inputs: Sequence[Array] = ()) -> Array:
        """The position of each point, given the elements of the inputs that its lookups read."""
        total = np.asarray(dot(np.indices(self.shape, sparse=True), self.strides, self.offset), np.int64)
        for lookup in self.lookups:
            check_indices(indices := inputs[lookup.operand], lookup.size)
            total = total + indices.astype(np.int64) % lookup.size * lookup.stride
        return total


@per_compilation
def _footprint(strides: tuple[int, ...], lookups: tuple[Lookup, ...], extents: tuple[Any, ...]) -> int:
    steps = [(abs(s), e) for s, e in zip(strides, extents, strict=True) if s and e > 1]
    steps += [(abs(lookup.stride), lookup.size) for lookup in lookups]
    count, unit, length = 1, 1, 1  # `count` separate runs of `length` elements that lie `unit` apart
    for stride, extent in sorted(steps):
        if stride % unit == 0 and stride // unit <= length:
            length += stride // unit * (extent - 1)
        elif stride >= unit * length:
            count, unit, length = count * length, stride, extent
    return min(count * length, math.prod(extents))


class Dimension(NamedTuple):
    """One dimension of several views of one shape."""

    size: Any
    strides: tuple[int, ...]


def dimensions(*views: View[Any, Any], among: slice = slice(None)) -> list[Dimension]:
    """The views' dimensions of more than one step, with neighbours merged wherever all their strides allow."""
    return merged_dimensions(views[0].shape[among], *(view.strides[among] for view in views))


def merged_dimensions(shape: Sequence[Any], *strides: Sequence[int]) -> list[Dimension]:
    found: list[Dimension] = []
    for size, *own in zip(shape, *strides, strict=True):
        if isinstance(size, int) and size == 1:
            continue
        # A Size stays a dimension of its own, so that one formula serves every kernel that has it.
        may_merge = found and isinstance(size, int) and not isinstance(found[-1].size, Size)
        if may_merge and found[-1].strides == tuple(stride * size for stride in own):
            size = found.pop().size * size
        found.append(Dimension(size, tuple(own)))
    return found


def sorted_dimensions(shape: Sequence[Any], *strides: Sequence[int]) -> list[Dimension]:
    """Merged after sorting them, outermost first by each view's strides in turn, so that more merge."""
    order = sorted(range(len(shape)), key=lambda d: [-abs(own[d]) for own in strides])
    return merged_dimensions([shape[d] for d in order], *([own[d] for d in order] for own in strides))


def merged(views: Sequence[_View], start: int = 0, stop: int | None = None) -> list[_View]:
    """The views with as few dimensions as possible from `start` to before `stop`."""
    found = dimensions(*views, among=slice(start, stop))

    def spliced(old: tuple[Any, ...], new: Iterable[Any]) -> tuple[Any, ...]:
        return (*old[:start], *new, *(() if stop is None else old[stop:]))

    return [
        view.strided(
            spliced(view.extents, [x.size for x in found]),
            spliced(view.strides, [x.strides[i] for x in found]),
        )
        for i, view in enumerate(views)
    ]
