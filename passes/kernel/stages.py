"""Structured computations as plain values: what fusion, bufferization and the schedulers reason about."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr

from twc.dialects.core.body import Body, BodyBuilder
from twc.dialects.core.elements import DType, product_type
from twc.dialects.core.memo import cached_property, hashed_once, value_class
from twc.dialects.core.operations import Combiner
from twc.dialects.core.sizes import Size, bounds_of, sizes_in, with_sizes
from twc.dialects.core.view import View, dimensions, merged
from twc.passes.kernel.unrolled import UnrolledProduct, unrolled_product

Operand = View[Any, int]
"""Its base is an SSA value, or whatever else tells one tensor or buffer from the others."""
LONG_SUM = 16384
"""With this many terms in one accumulator, a float32 sum can be wrong in its fourth digit."""


class Contraction(NamedTuple):
    """The dimensions of a sum of products, by which of the two inputs move along them."""

    batch: tuple[int, ...]
    first: tuple[int, ...]
    """Only input 0 moves."""
    second: tuple[int, ...]
    """Only input 1 moves."""
    summed: tuple[int, ...]


@value_class
class Stage:
    """One `tensor.generic` or `tile.compute`: a scalar body at each point of its views' common shape."""

    output: Operand
    inputs: tuple[Operand, ...]
    body: Body
    combiner: Combiner | None = None
    ordered: bool = False
    """It overwrites or accumulates into what the output holds, in the order of its points."""
    location: LocationAttr = field(default=UNKNOWN_LOC, compare=False)

    @property
    def views(self) -> tuple[Operand, ...]:
        return (self.output, *self.inputs)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        """The bounds of `lengths`, by which it is laid out and tiled."""
        return self.output.bounds

    @property
    def lengths(self) -> tuple[int, ...]:
        """Each is a Size if it is known only at run time."""
        return self.output.extents  # pyright: ignore[reportReturnType]

    @property
    def points(self) -> int:
        return math.prod(self.extents)

    @cached_property
    def varying(self) -> tuple[int, ...]:
        """The dimensions whose length is known only at run time."""
        return tuple(d for d, length in enumerate(self.lengths) if isinstance(length, Size))

    @cached_property
    def reduced(self) -> tuple[int, ...]:
        return tuple(d for d, s in enumerate(self.output.strides) if s == 0 and self.extents[d] > 1)

    @cached_property
    def contraction(self) -> Contraction | None:
        """The roles of its dimensions, if it sums products of its two inputs in a way that `tile.matmul` could."""
        if self.combiner != "add" or self.ordered or len(self.inputs) != 2 or not self.reduced:
            return None
        first, second = self.inputs
        if first.lookups or second.lookups or product_type(first.dtype, second.dtype) != self.output.dtype:
            return None
        if not _is_product(self.body):
            return None
        moves = [(bool(a), bool(b)) for a, b in zip(first.strides, second.strides, strict=True)]
        kept = [d for d in range(len(self.extents)) if d not in self.reduced]
        return Contraction(
            batch=tuple(d for d in kept if moves[d][0] == moves[d][1]),
            first=tuple(d for d in kept if moves[d] == (True, False)),
            second=tuple(d for d in kept if moves[d] == (False, True)),
            summed=self.reduced,
        )

    @cached_property
    def unrolled(self) -> UnrolledProduct | None:
        return None if self.ordered else unrolled_product(self.views, self.body, self.combiner)

    @property
    def factor_type(self) -> DType:
        """The wider input of a contraction, which sets the rate of the matrix unit."""
        return max((view.dtype for view in self.inputs), key=lambda dtype: dtype.itemsize)

    def on(self, views: Iterable[Operand]) -> Stage:
        output, *inputs = views
        return Stage(output, tuple(inputs), self.body, self.combiner, self.ordered, self.location)

    def with_views(self, change: Callable[[Operand], Operand]) -> Stage:
        return self.on(map(change, self.views))

    def permuted(self, order: Sequence[int]) -> Stage:
        """Only the dimensions `order`, in that order."""
        return self.on(view.permuted(order) for view in self.views)

    def led_by(self, first: Sequence[int]) -> Stage:
        return self.permuted([*first, *(d for d in range(len(self.extents)) if d not in first)])

    def split(self, dimension: int, inner: int) -> Stage:
        return self.on(view.split(dimension, inner) for view in self.views)

    def simplified(self, fixed: int = 0) -> Stage:
        """With as few dimensions as possible after the first `fixed`: kept ones outermost first, then reduced."""
        free = list(range(fixed, len(self.extents)))
        if not self.ordered:
            free.sort(key=lambda d: [-abs(view.strides[d]) for view in self.views])
        return self.on(merged(self.permuted([*range(fixed), *free]).views, fixed))


def product_stage(out: Operand, lhs: Operand, rhs: Operand) -> Stage:
    """What `tile.matmul` does to these operands, over its rows, its summed dimensions and its columns."""
    rank, depth, shape = len(out.shape) - 1, len(rhs.shape) - 1, (*lhs.shape, out.shape[-1])
    body = BodyBuilder([lhs.dtype, rhs.dtype])
    product = body.apply("multiply", *(body.apply("convert", i, dtype=out.dtype) for i in (0, 1)))
    sums = out.strided(shape, (*out.strides[:-1], *(0,) * depth, out.strides[-1]))
    inputs = lhs.strided(shape, (*lhs.strides, 0)), rhs.strided(shape, (0,) * rank + rhs.strides)
    return Stage(sums, inputs, body.finish(product), "add")


def _is_product(body: Body) -> bool:
    if not body.steps or body.steps[-1].operation != "multiply":
        return False
    *conversions, product = body.steps
    if any(step.operation != "convert" or step.dtype != body.dtype for step in conversions):
        return False
    factors = [i if i < 2 else conversions[i - 2].operands[0] for i in product.operands]
    return sorted(factors) == [0, 1]


@hashed_once
@value_class
class Nest:
    """Stages that share their leading dimensions `loops`, as in `tile.nest`.

    A temporary is written once, densely, by one stage or (if padded) several, and is read only inside the nest.
    Any other buffer that a stage writes may also be read by later stages, at the same point of the loops.
    """

    loops: tuple[int, ...]
    stages: tuple[Stage, ...]
    temporaries: frozenset[Any] = frozenset()
    constants: frozenset[Any] = frozenset()
    """The buffers that `tile.pack` may lay out anew."""
    tiles: tuple[int, ...] = ()
    """A size for each loop, if the user pinned them and the loops' order."""
    unaliased: frozenset[Any] = frozenset()
    """The buffers, other than temporaries, that are known to overlap no other."""
    room: tuple[int, ...] = ()
    """The bytes of scratchpad and of accumulators that it may use, if buffers are planned across kernels."""
    preloads: bool = False
    """Its caller brings its constants to the scratchpad, within that room."""
    seven_bits: frozenset[Any] = frozenset()
    """The constant factors for which `has_seven_bits` holds, if the target gains by that."""
    shared: frozenset[Any] = frozenset()
    """The constants that should keep their layout after all, since other kernels read them too."""

    @property
    def lengths(self) -> tuple[int, ...]:
        """Those of `loops`, which has their bounds."""
        return self.stages[-1].lengths[: len(self.loops)]

    @cached_property
    def sizes(self) -> list[Size]:
        """The lengths of its stages that are known only at run time."""
        return list(dict.fromkeys(sizes_in(tuple(stage.lengths for stage in self.stages))))

    def resized(self, change: Callable[[Size], int]) -> Nest:
        """With another length in the place of each of its `sizes`, and the same layout."""
        if not self.sizes:
            return self
        nest = self.with_views(lambda view: view.strided(with_sizes(view.extents, change), view.strides))
        return replace(nest, loops=bounds_of(nest.lengths))

    @property
    def buffers(self) -> list[Any]:
        return list(dict.fromkeys(view.base for stage in self.stages for view in stage.views))

    @cached_property
    def writers(self) -> dict[Any, Stage]:
        return {stage.output.base: stage for stage in self.stages}

    def room_for(self, temporary: Any, tile: Sequence[int] = ()) -> int:
        """The elements that it needs, whole or for one tile."""
        views = (view for stage in self.stages for view in stage.views if view.base == temporary)
        return max((self.within_tile(view, tile) if tile else view).span[1] + 1 for view in views)

    def with_views(self, change: Callable[[Operand], Operand]) -> Nest:
        return replace(self, stages=tuple(stage.with_views(change) for stage in self.stages))

    def renamed(self, buffers: Mapping[Any, Any]) -> Nest:
        """With its stages' views of some buffers moved to others."""
        return self.with_views(lambda view: view.on(buffers[view.base]) if view.base in buffers else view)

    def anonymous(self) -> Nest:
        """With its buffers numbered in order of first use, so that nests of one structure are equal."""
        numbers = {buffer: number for number, buffer in enumerate(self.buffers)}

        def numbered(buffers: Collection[Any]) -> frozenset[int]:
            return frozenset(number for buffer, number in numbers.items() if buffer in buffers)

        stages = self.renamed(numbers).stages
        kinds = numbered(self.temporaries), numbered(self.constants)
        seven_bits, shared = numbered(self.seven_bits), numbered(self.shared)
        return Nest(self.loops, stages, *kinds, self.tiles, seven_bits=seven_bits, shared=shared)

    def split(self, loop: int, inner: int) -> Nest:
        stages = tuple(stage.split(loop, inner) for stage in self.stages)
        return replace(self, loops=stages[0].extents[: len(self.loops) + 1], stages=stages)

    def led_by(self, loops: Sequence[int]) -> Nest:
        """With only these loops shared, in this order."""
        stages = tuple(stage.led_by(loops) for stage in self.stages)
        return replace(self, loops=tuple(self.loops[loop] for loop in loops), stages=stages)

    def simplified(self) -> Nest:
        """With as few loops and dimensions as possible."""
        loops, stages = self.loops, self.stages
        if len(loops) > 1 and not self.tiles:
            views = [view for stage in stages for view in stage.views]
            loops = bounds_of(size for size, _ in dimensions(*views, among=slice(len(loops))))
            if loops != self.loops:
                stream = iter(merged(views, 0, len(self.loops)))
                stages = [stage.on([next(stream) for _ in stage.views]) for stage in stages]
        return replace(self, loops=loops, stages=tuple(stage.simplified(len(loops)) for stage in stages))

    def within_tile(self, view: Operand, tile: Sequence[int]) -> Operand:
        """One tile of a view of a temporary, once the temporary holds a single tile, whose corner is at position 0."""
        writer = self.writers[view.base].output

        def shrunk(position: int) -> int:
            for stride, extent, size in sorted(
                zip(writer.strides, self.loops, tile, strict=False), reverse=True
            ):
                above, below = divmod(abs(position), stride * extent)
                position = (above * stride * size + below) * (1 if position > 0 else -1)
            return position

        strides = [shrunk(stride) for stride in view.with_lookups_as_dimensions().strides]
        return view.placed(view.base, strides, shrunk(view.offset)).window((), tile)


def lone_nest(stage: Stage) -> Nest:
    """A stage by itself, with every dimension that it does not reduce as a loop."""
    if stage.ordered:
        return Nest((), (stage,))
    kept = [d for d, extent in enumerate(stage.extents) if extent > 1 and d not in stage.reduced]
    kept.sort(key=lambda d: -abs(stage.output.strides[d]))
    return Nest(tuple(stage.extents[d] for d in kept), (stage.permuted([*kept, *stage.reduced]),))
