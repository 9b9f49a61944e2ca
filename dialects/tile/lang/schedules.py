"""Loops over tiles: their size and order, which are parallel, what depends on what, and the ragged edges."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, get_args

from xdsl.ir import Operation

from twc.dialects.core.access import ceil_divide
from twc.dialects.core.callbacks import call_back
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import Size, bounds_of, is_static
from twc.dialects.core.view import bound_of, dot, size_of, span_of
from twc.dialects.tile.lang.control import branch, loop, points, tiles, when
from twc.dialects.tile.lang.emitter import FusedPart, scope
from twc.dialects.tile.lang.index import Int, as_int, as_ints, divided, maximum, minimum
from twc.dialects.tile.lang.views import Axis, Span, as_axis

Edges = Literal["peel", "mask", "pad"]
_WEIGHTS = (0, 1, -1, 2, -2, 3, -3, 4, -4)


@dataclass(frozen=True)
class Schedule:
    """Runs its bodies on each tile of `shape`. It builds nothing until `run` is called."""

    shape: tuple[int, ...]
    tile: tuple[int, ...]
    order: tuple[int, ...]
    parallel: tuple[int, ...]
    edges: Edges
    after: tuple[tuple[int, ...], ...]
    bodies: tuple[Callable[..., object], ...] = ()
    units: tuple[int, ...] = ()
    """Where an axis is a Size, its tiles shrink to about equal multiples of this, so that cores get like shares."""

    def __call__(self, body: Callable[..., object]) -> Schedule:
        """As a decorator: `body` gets a span for each axis."""
        return replace(self, bodies=(body,))

    def __repr__(self) -> str:
        return f"<schedule of {self.shape} in tiles of {self.tile}>"

    def fuse(self, later: Schedule) -> Schedule:
        """One set of loops that runs this schedule's body and then `later`'s on each tile."""
        if replace(self, bodies=()) != replace(later, bodies=()):
            raise refusal(f"only schedules with the same loops fuse, unlike {self} and {later}")
        return replace(self, bodies=self.bodies + later.bodies)

    @property
    def counts(self) -> list[int]:
        return [
            math.ceil(extent / size) for extent, size in zip(bounds_of(self.shape), self.tile, strict=True)
        ]

    def run(self) -> None:
        if not self.bodies:
            raise refusal("this schedule has no body; use it as a decorator")
        block = scope().block
        parts: list[tuple[int, Operation]] = []
        before = block.last_op
        for numbers in self._waves() if self.after else self._loops():
            self._with_spans(numbers, (), parts)
        if len(self.bodies) > 1 and (start := before.next_op if before else block.first_op):
            scope().kernel.fused_parts.update((op, FusedPart(start, number)) for number, op in parts)

    def _loops(self) -> Iterator[dict[int, Int]]:
        before = list(itertools.takewhile(lambda axis: axis not in self.parallel, self.order))
        rest, count = self.order[len(before) :], len(self.parallel)
        for outer in self._tile_numbers(before):
            for shared in self._tile_numbers(rest[:count], parallel=count > 0):
                yield from (outer | shared | inner for inner in self._tile_numbers(rest[count:]))

    def _tile_numbers(self, axes: Sequence[int], *, parallel: bool = False) -> Iterator[dict[int, Int]]:
        counts = [ceil_divide(self.shape[axis], self.tile[axis]) for axis in axes]
        for numbers in points(
            [Span(as_int(x), x.most) if isinstance(x, Size) else x for x in counts], parallel=parallel
        ):
            yield dict(zip(axes, numbers, strict=True))

    def _waves(self) -> Iterator[dict[int, Int]]:
        """Tiles by rising `weights . numbers`, which puts each after all that it depends on."""
        counts = self.counts
        legal = [
            weights
            for weights in itertools.product(_WEIGHTS, repeat=len(counts))
            if 1 in map(abs, weights) and all(dot(weights, offset) < 0 for offset in self.after)
        ]
        if not legal:
            raise refusal(f"no order of waves runs each tile after those at {list(self.after)} from it")
        weights = min(legal, key=lambda weights: dot([abs(w) for w in weights], counts))
        solved = [abs(weight) for weight in weights].index(1)
        first, last = span_of(weights, counts)
        others = [axis for axis in self.order if axis != solved]
        for wave in loop(first, last + 1):
            for numbers in self._tile_numbers(others, parallel=bool(self.parallel)):
                number = (wave - sum(weights[axis] * numbers[axis] for axis in others)) * weights[solved]
                with when(number >= 0), when(number < counts[solved]):
                    yield numbers | {solved: maximum(number, 0)}

    def _with_spans(
        self, numbers: dict[int, Int], spans: tuple[Span, ...], parts: list[tuple[int, Operation]]
    ) -> None:
        if (axis := len(spans)) == len(self.shape):
            for position, body in enumerate(self.bodies):
                block = scope().block
                before = block.last_op
                call_back("a schedule's body", body, *spans)
                op = before.next_op if before else block.first_op
                while op is not None:
                    parts.append((position, op))
                    op = op.next_op
            return
        number, extent, size = numbers[axis], self.shape[axis], self.tile[axis]
        if isinstance(extent, Size):
            unit = self.units[axis] if self.units and extent.bound > size else size
            span = (
                _even(extent, size, unit, number) if unit < size else _masked(as_axis(extent), size, number)
            )
            self._with_spans(numbers, (*spans, span), parts)
            return
        whole, ragged = divmod(extent, size)
        full = Span(size, size, number * size, number=number)
        if not ragged or self.edges != "peel":
            inside = minimum(extent - full.start, size) if ragged else size
            bound = inside if isinstance(inside, int) and self.edges == "mask" else size
            self._with_spans(
                numbers, (*spans, replace(full, size=inside, bound=bound, padded=self.edges == "pad")), parts
            )
            return
        last = Span(ragged, ragged, whole * size, number=whole)
        branch(
            number < whole, *(partial(self._with_spans, numbers, (*spans, x), parts) for x in (full, last))
        )


def _masked(axis: Any, size: int, number: Int) -> Span:
    if axis.bound <= size:
        return Span(axis.size, axis.bound)
    return Span(minimum(axis.size - number * size, size), size, number * size, number=number)


def _even(length: Size, size: int, unit: int, number: Int) -> Span:
    count = as_int(ceil_divide(length, size))
    step = divided(as_int(ceil_divide(length, unit)) + maximum(count - 1, 0), count)[0] * unit
    start = minimum(number * step, (length.bound - 1) // unit * unit)
    return Span(minimum(minimum(as_int(length) - start, step), size), size, start, number=number)


def cuts(axis: Axis, size: int, *, even_if_empty: bool = False) -> Iterator[Span]:
    """The tiles of an axis: as in `tiles` if its length is known when compiling, and else masked."""
    if isinstance(length := size_of(axis), int):
        yield from (Span(own, own, start, number=start // size) for start, own in tiles(length, size))
        return
    count = (maximum(length, int(even_if_empty)) + (size - 1)) // size
    for number in loop(1 if (bound_of(axis) or 0) <= size else count):
        yield _masked(axis, size, number)


def schedule(
    shape: Sequence[int],
    tile: Sequence[int],
    *,
    order: Sequence[int] | None = None,
    parallel: bool | Sequence[int] = False,
    edges: Edges = "peel",
    after: Sequence[Sequence[int]] = (),
) -> Schedule:
    """Loops over the tiles of `shape`.

    order: the axes from the outermost loop in.
    parallel: whether the cores share the tiles, or along which axes.
    edges: a ragged tile gets code of its own ("peel"), a run-time size ("mask"), or is staged whole ("pad").
    after: offsets, in tiles, of the tiles that must run before each one. They then run in waves.
    """
    is_sized = isinstance(shape, Sequence) and not is_static(shape)
    shape, tile = tuple(shape) if is_sized else as_ints("shape", shape), as_ints("tile", tile)
    axes = tuple(range(len(shape)))
    if len(tile) != len(shape) or min(tile, default=1) < 1:
        raise refusal(f"tile={tile} must give a positive size for each axis of {shape}")
    order = axes if order is None else as_ints("order", order)
    if tuple(sorted(order)) != axes:
        raise refusal(f"order={order} must name each of the {len(axes)} axes once")
    shared = axes * parallel if isinstance(parallel, bool) else tuple(sorted(as_ints("parallel", parallel)))
    places = sorted(order.index(axis) for axis in set(shared) if axis in axes)
    if len(places) != len(shared) or (places and places[-1] - places[0] >= len(places)):
        raise refusal(f"parallel={parallel} must name axes that are neighbours in the order {order}")
    if edges not in get_args(Edges):
        raise refusal(f"edges is one of {', '.join(get_args(Edges))}, not {edges!r}")
    offsets = tuple(
        as_ints("after", offset) for offset in (after if isinstance(after, Sequence) else [after])
    )
    if any(len(offset) != len(shape) for offset in offsets):
        raise refusal(f"each offset in after= needs {len(shape)} numbers")
    return Schedule(shape, tile, order, shared, edges, offsets)
