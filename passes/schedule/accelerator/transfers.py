"""The buffers of a plan, and the copies that fill and empty them."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from twc.dialects.core.access import Lookup, ceil_divide, row_major
from twc.dialects.core.elements import INT64
from twc.dialects.core.types import INDEX
from twc.dialects.scalar.ops import ELEMENTWISE, CheckIndexOp
from twc.dialects.tile import builder as tile
from twc.dialects.tile.builder import Buffer, Index, Int
from twc.dialects.tile.emitter import emit, emit_pure
from twc.dialects.tile.index import index_value
from twc.passes.schedule.accelerator.boxes import Box
from twc.passes.schedule.accelerator.depthwise import Diagonal
from twc.passes.schedule.accelerator.plan import Plan
from twc.passes.schedule.accelerator.positions import Position, remainder
from twc.passes.schedule.accelerator.streams import Stream


def box_views(box: Box, on_chip: Buffer, main: Buffer, sizes: Sequence[Int]) -> tuple[Buffer, Buffer]:
    """The two sides of the copy of a box, from the first points of a tile whose real sizes are `sizes`."""
    lengths: list[Int] = []
    chip_offset: Int = box.origin
    main_offset: Int = 0
    for axis in box.axes:
        lengths.append(sum((abs(step) * (sizes[d] - 1) for d, step in axis.moves), start=1))
        for d, step in axis.moves:
            if step < 0:
                chip_offset += box.strides[d] * (sizes[d] - 1)
                main_offset += step * axis.unit * (sizes[d] - 1)
    axes = box.axes[::-1]
    return (
        on_chip.view(lengths[::-1], row_major([axis.length for axis in axes]), chip_offset),
        main.view(lengths[::-1], [axis.unit for axis in axes], main_offset),
    )


def looked_up(index: Buffer, lookup: Lookup) -> Int:
    """What the first element of `index` adds to a position, once it is checked."""
    value = tile.load(index)
    if index.dtype != INT64:  # saturating keeps a huge unsigned index out of range
        value = emit_pure(ELEMENTWISE["saturate"], [value], INDEX)
    return Index.of(emit(CheckIndexOp, [value, index_value(lookup.size)], [INDEX]).result) * lookup.stride


def for_points(sizes: Sequence[Int], body: Callable[[list[Int]], object], point: Sequence[Int] = ()) -> None:
    if len(point) == len(sizes):
        body(list(point))
        return
    for index in tile.loop(0, sizes[len(point)]):
        for_points(sizes, body, [*point, index])


def dot(indices: Sequence[Int], strides: Sequence[int]) -> Int:
    return sum(index * stride for index, stride in zip(indices, strides, strict=False))


class Transfers:
    """Make it before the parallel loop, and call `allocate` inside."""

    def __init__(self, plan: Plan, buffers: Mapping[Any, Buffer]) -> None:
        self.plan, self.grid = plan, plan.grid
        self.main = {s: self._in_main_memory(s, buffers) for s in plan.streams if s.kind != "temporary"}
        self.rings: dict[Stream, Buffer] = {}

    def _in_main_memory(self, stream: Stream, buffers: Mapping[Any, Buffer]) -> Buffer:
        """The whole of a stream, with a stride for each of its stage's dimensions."""
        ref, workload = stream.ref, self.plan.workload
        key, extents = ref.buffer, workload.nest.stages[stream.stage].extents
        root = key.build(buffers[key.source]) if isinstance(key, Diagonal) else buffers[key]
        whole = root.view(extents, ref.strides, ref.offset)
        if stream.kind != "pack":
            return whole
        sizes = workload.tile_of(stream.stage, self.grid.tile)
        moving = [d for d, stride in enumerate(ref.strides) if stride]
        # Tiles follow each other as the steps need them, and the elements of each lie as they do on chip.
        order = sorted(moving, key=lambda d: -(stream.box.strides[d] or math.inf))
        packed = tile.pack(whole.pick(order), [sizes[d] for d in order])
        strides = dict(zip(order, packed.strides, strict=False))
        counts = list(map(ceil_divide, extents, sizes))
        return packed.view(counts, [strides.get(d, 0) for d in range(len(extents))])

    def allocate(self) -> None:
        for stream in self.plan.streams:
            dtype = stream.ref.dtype
            self.rings[stream] = tile.alloc(
                (stream.slots, stream.slot_bytes // dtype.itemsize), dtype, stream.space
            )

    def slot(self, stream: Stream, position: Position) -> Buffer:
        grid = self.grid
        if not stream.is_input:
            return self.rings[stream][remainder(position.tile, stream.slots, grid.tiles)]
        loops = [d for level, d in enumerate(grid.order) if level < stream.level or d in stream.moves]
        return self.rings[stream][remainder(position.counted(loops), stream.slots, stream.transfers)]

    def load_all(self, lag: int, position: Position) -> None:
        """Load what a step of the tasks with this lag needs, unless an earlier step has."""

        def repeats(stream: Stream) -> list[int]:
            inner = self.grid.order[stream.level :]
            return [d for d in inner if d not in stream.moves and self.grid.counts[d] > 1]

        streams = sorted((s for s in self.plan.streams if s.is_input and s.lag == lag), key=repeats)
        for dimensions, group in itertools.groupby(streams, repeats):
            with tile.when(tile.equal(position.counted(dimensions), 0)):
                for stream in group:
                    self._load(stream, position)

    def store(self, stream: Stream, position: Position) -> None:
        on_chip, main = self._views(stream, position)
        tile.copy(main, on_chip)

    def _corner(self, stream: Stream, numbers: Sequence[Int]) -> Buffer:
        places, whole = self.plan.workload.places[stream.stage], self.main[stream]
        return whole.view((), (), sum(numbers[place] * whole.strides[d] for d, place in places.items()))

    def _sizes(self, stream: Stream, position: Position) -> list[Int]:
        places = self.plan.workload.places[stream.stage]
        extents = self.plan.workload.nest.stages[stream.stage].extents
        sizes = (position.size(places[d]) if d in places else extent for d, extent in enumerate(extents))
        return [*sizes, *(lookup.size for lookup in stream.ref.lookups)]

    def _views(self, stream: Stream, position: Position) -> tuple[Buffer, Buffer]:
        corner = self._corner(stream, position.starts)
        return box_views(stream.box, self.slot(stream, position), corner, self._sizes(stream, position))

    def _load(self, stream: Stream, position: Position) -> None:
        if stream.kind == "gather":
            self._gather(stream, position)
        elif stream.kind == "pack":
            sides = self.slot(stream, position), self._corner(stream, position.tile_numbers)
            tile.copy(*(side.view([stream.box.size], [1]) for side in sides))
        else:
            tile.copy(*self._views(stream, position))

    def _gather(self, stream: Stream, position: Position) -> None:
        """Fetch the indices, wait for them, and issue one transfer for each."""
        for index in stream.indices:
            tile.copy(*self._views(index, position))
        ref, strides, sizes = stream.ref, stream.box.strides, self._sizes(stream, position)
        slot, corner = self.slot(stream, position), self._corner(stream, position.starts)
        picks = [any(index.ref.strides[d] for index in stream.indices) for d in range(len(strides))]
        row = [
            size if stride and not picked else 1
            for size, stride, picked in zip(sizes, strides, picks, strict=False)
        ]

        def fetch(point: list[Int]) -> None:
            offset = dot(point, ref.strides)
            for index, lookup in zip(stream.indices, ref.lookups, strict=True):
                element = self.rings[index].view((), (), index.box.origin + dot(point, index.box.strides))
                offset += looked_up(element, lookup)
            tile.copy(slot.view(row, strides, dot(point, strides)), corner.view(row, ref.strides, offset))

        for_points([size if picked else 1 for size, picked in zip(sizes, picks, strict=False)], fetch)
