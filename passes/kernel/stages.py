"""Structured computations as plain values: what fusion, bufferization and the schedulers reason about."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr

from twc.dialects.core.access import Access, Lookup
from twc.dialects.core.body import Body
from twc.dialects.core.elements import DType
from twc.dialects.core.memo import cached_property, per_compilation
from twc.dialects.core.operations import Combiner
from twc.dialects.tile.ops import product_type


class Ref(NamedTuple):
    """How a stage addresses one tensor or buffer, in elements."""

    buffer: Any
    """An SSA value, or whatever else tells this buffer from the others."""
    dtype: DType
    strides: tuple[int, ...]
    offset: int = 0
    lookups: tuple[Lookup, ...] = ()

    @property
    def access(self) -> Access:
        return Access(self.strides, self.offset, self.lookups)

    def footprint(self, extents: Sequence[int]) -> int:
        """How many different elements it reaches, or a little fewer where windows overlap irregularly."""
        return _footprint(self.strides, self.lookups, tuple(extents))


@per_compilation
def _footprint(strides: tuple[int, ...], lookups: tuple[Lookup, ...], extents: tuple[int, ...]) -> int:
    steps = [(abs(s), e) for s, e in zip(strides, extents, strict=True) if s and e > 1]
    steps += [(abs(lookup.stride), lookup.size) for lookup in lookups]
    count, unit, length = 1, 1, 1  # `count` separate runs of `length` elements that lie `unit` apart
    for stride, extent in sorted(steps):
        if stride % unit == 0 and stride // unit <= length:
            length += stride // unit * (extent - 1)
        elif stride >= unit * length:
            count, unit, length = count * length, stride, extent
    return min(count * length, math.prod(extents))


class Contraction(NamedTuple):
    """The dimensions of a sum of products, by which of the two inputs move along them."""

    batch: tuple[int, ...]
    first: tuple[int, ...]
    """Only input 0 moves."""
    second: tuple[int, ...]
    """Only input 1 moves."""
    summed: tuple[int, ...]


@dataclass(frozen=True)
class Stage:
    """One `tensor.generic` or `tile.compute`."""

    extents: tuple[int, ...]
    output: Ref
    inputs: tuple[Ref, ...]
    body: Body
    combiner: Combiner | None = None
    ordered: bool = False
    """It overwrites or accumulates into what the output holds, in the order of its points."""
    location: LocationAttr = field(default=UNKNOWN_LOC, compare=False)

    @property
    def refs(self) -> tuple[Ref, ...]:
        return (self.output, *self.inputs)

    @property
    def points(self) -> int:
        return math.prod(self.extents)

    @cached_property
    def reduced(self) -> tuple[int, ...]:
        return tuple(d for d, s in enumerate(self.output.strides) if s == 0 and self.extents[d] > 1)

    @cached_property
    def contraction(self) -> Contraction | None:
        """Its roles, if it sums products of its two inputs in a way that `tile.matmul` could."""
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

    def with_refs(self, change: Callable[[Ref], Ref], extents: Iterable[int] | None = None) -> Stage:
        return replace(
            self,
            extents=self.extents if extents is None else tuple(extents),
            output=change(self.output),
            inputs=tuple(map(change, self.inputs)),
        )

    def permuted(self, order: Sequence[int]) -> Stage:
        """Only the dimensions `order`, in that order."""
        return self.with_refs(
            lambda ref: ref._replace(strides=tuple(ref.strides[d] for d in order)),
            (self.extents[d] for d in order),
        )

    def led_by(self, first: Sequence[int]) -> Stage:
        return self.permuted([*first, *(d for d in range(len(self.extents)) if d not in first)])

    def split(self, dimension: int, inner: int) -> Stage:
        """With one dimension as two, of which the second has extent `inner`."""

        def spliced(values: tuple[int, ...], outer: int, last: int) -> tuple[int, ...]:
            return (*values[:dimension], outer, last, *values[dimension + 1 :])

        def change(ref: Ref) -> Ref:
            stride = ref.strides[dimension]
            return ref._replace(strides=spliced(ref.strides, stride * inner, stride))

        return self.with_refs(change, spliced(self.extents, self.extents[dimension] // inner, inner))

    def can_merge(self, outer: int, inner: int) -> bool:
        return all(ref.strides[outer] == ref.strides[inner] * self.extents[inner] for ref in self.refs)

    def merged(self, outer: int, inner: int) -> Stage:
        """With two dimensions as one, in the place of `inner`."""
        extents = list(self.extents)
        extents[inner] *= extents[outer]
        return replace(self, extents=tuple(extents)).permuted([d for d in range(len(extents)) if d != outer])

    def simplified(self, fixed: int = 0) -> Stage:
        """With as few dimensions as possible after the first `fixed`: kept ones outermost first, then reduced."""
        free = [d for d in range(fixed, len(self.extents)) if self.extents[d] > 1]
        if not self.ordered:
            free.sort(key=lambda d: [-abs(ref.strides[d]) for ref in self.refs])
        stage = self.permuted([*range(fixed), *free])
        for outer in reversed(range(fixed, len(stage.extents) - 1)):
            if stage.can_merge(outer, outer + 1):
                stage = stage.merged(outer, outer + 1)
        return stage


def _is_product(body: Body) -> bool:
    if not body.steps or body.steps[-1].operation != "multiply":
        return False
    *conversions, product = body.steps
    if any(step.operation != "convert" or step.dtype != body.dtype for step in conversions):
        return False
    factors = [i if i < 2 else conversions[i - 2].operands[0] for i in product.operands]
    return sorted(factors) == [0, 1]


@dataclass(frozen=True)
class Nest:
    """Stages that share their leading dimensions `loops`, as in `tile.nest`.

    A temporary is written once, densely, by one stage, and is read only inside the nest. Any other buffer that
    a stage writes may also be read by later stages, at the same point of the loops.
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

    @property
    def buffers(self) -> list[Any]:
        return list(dict.fromkeys(ref.buffer for stage in self.stages for ref in stage.refs))

    @cached_property
    def writers(self) -> dict[Any, Stage]:
        return {stage.output.buffer: stage for stage in self.stages}

    def anonymous(self) -> Nest:
        """With its buffers numbered in order of first use, so that nests of one structure are equal."""
        numbers = {buffer: number for number, buffer in enumerate(self.buffers)}

        def numbered(buffers: Collection[Any]) -> frozenset[int]:
            return frozenset(number for buffer, number in numbers.items() if buffer in buffers)

        stages = (
            stage.with_refs(lambda ref: ref._replace(buffer=numbers[ref.buffer])) for stage in self.stages
        )
        return Nest(
            self.loops, tuple(stages), numbered(self.temporaries), numbered(self.constants), self.tiles
        )

    def split(self, loop: int, inner: int) -> Nest:
        stages = tuple(stage.split(loop, inner) for stage in self.stages)
        return replace(self, loops=stages[0].extents[: len(self.loops) + 1], stages=stages)

    def led_by(self, loops: Sequence[int]) -> Nest:
        """With only these loops shared, in this order."""
        stages = tuple(stage.led_by(loops) for stage in self.stages)
        return replace(self, loops=tuple(self.loops[loop] for loop in loops), stages=stages)

    def simplified(self) -> Nest:
        """With as few loops and dimensions as possible."""
        loops, stages = list(self.loops), self.stages
        for outer in reversed(range(0 if self.tiles else len(loops) - 1)):
            if all(stage.can_merge(outer, outer + 1) for stage in stages):
                stages = tuple(stage.merged(outer, outer + 1) for stage in stages)
                loops[outer : outer + 2] = [loops[outer] * loops[outer + 1]]
        return replace(
            self, loops=tuple(loops), stages=tuple(stage.simplified(len(loops)) for stage in stages)
        )

    def tile_size(self, buffer: Any, tile: Sequence[int]) -> int:
        """The elements that one tile of the loops writes of `buffer`."""
        writer = self.writers[buffer]
        return writer.output.footprint((*tile, *writer.extents[len(tile) :]))

    def within_tile(self, ref: Ref, tile: Sequence[int]) -> Ref:
        """A temporary's ref once the temporary holds a single tile, whose corner is at position 0."""
        writer = self.writers[ref.buffer].output

        def shrunk(position: int) -> int:
            for stride, extent, size in sorted(
                zip(writer.strides, self.loops, tile, strict=False), reverse=True
            ):
                above, below = divmod(abs(position), stride * extent)
                position = (above * stride * size + below) * (1 if position > 0 else -1)
            return position

        lookups = tuple(lookup._replace(stride=shrunk(lookup.stride)) for lookup in ref.lookups)
        return ref._replace(
            strides=tuple(map(shrunk, ref.strides)), offset=shrunk(ref.offset), lookups=lookups
        )


def lone_nest(stage: Stage) -> Nest:
    """A stage by itself, with every dimension that it does not reduce as a loop."""
    if stage.ordered:
        return Nest((), (stage,))
    kept = [d for d, extent in enumerate(stage.extents) if extent > 1 and d not in stage.reduced]
    kept.sort(key=lambda d: -abs(stage.output.strides[d]))
    return Nest(tuple(stage.extents[d] for d in kept), (stage.permuted([*kept, *stage.reduced]),))
