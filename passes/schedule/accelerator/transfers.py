"""The buffers of a plan, and the copies that fill and empty them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from twc.dialects.core.access import ceil_divide, row_major
from twc.dialects.core.view import dot
from twc.dialects.tile import lang as tl
from twc.dialects.tile.lang import Int
from twc.passes.schedule.accelerator.boxes import Box
from twc.passes.schedule.accelerator.plan import Plan
from twc.passes.schedule.accelerator.positions import Position, remainder
from twc.passes.schedule.accelerator.streams import Stream
from twc.passes.schedule.accelerator.workload import LaidOut


def box_views(box: Box, on_chip: tl.View, main: tl.View) -> tuple[tl.View, tl.View]:
    """The two sides of the copy of a box, for the tile `main`, which may be smaller than the box."""
    main = main.with_lookups_as_dimensions()
    sizes = main.shape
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
        on_chip.strided(lengths[::-1], row_major([axis.length for axis in axes]), chip_offset),
        main.strided(lengths[::-1], [axis.unit for axis in axes], main_offset),
    )


class Transfers:
    """Builds a plan's copies. Construct it before the parallel loop, and call `allocate` inside."""

    def __init__(self, plan: Plan, buffers: Sequence[SSAValue]) -> None:
        self.plan, self.grid = plan, plan.grid
        self.main = {s: self._in_main_memory(s, buffers) for s in plan.streams if s.kind != "temporary"}
        self.rings: dict[Stream, tl.View] = {}

    def _in_main_memory(self, stream: Stream, buffers: Sequence[SSAValue]) -> tl.View:
        """The whole of a stream, with a stride for each of its stage's dimensions."""
        view, workload = stream.view, self.plan.workload
        key, extents = view.base, view.bounds
        root = key.build(buffers[key.weights.base]) if isinstance(key, LaidOut) else buffers[key]
        whole = tl.View.of(view.on(root))
        if stream.kind != "pack":
            return whole
        sizes = workload.tile_of(stream.stage, self.grid.tile)
        moving = [d for d, stride in enumerate(view.strides) if stride]
        # Tiles follow each other as the steps need them, and the elements of each lie as they do on chip.
        order = sorted(moving, key=lambda d: -(stream.box.strides[d] or math.inf))
        packed = tl.pack(whole.permuted(order), [sizes[d] for d in order])
        strides = dict(zip(order, packed.strides, strict=False))
        counts = list(map(ceil_divide, extents, sizes))
        return packed.strided(counts, [strides.get(d, 0) for d in range(len(extents))])

    def allocate(self) -> None:
        for stream in self.plan.streams:
            dtype = stream.view.dtype
            self.rings[stream] = tl.alloc(
                (stream.slots, stream.slot_bytes // dtype.itemsize), dtype, stream.space
            )

    def slot(self, stream: Stream, position: Position) -> tl.View:
        grid = self.grid
        loops = [d for level, d in enumerate(grid.order) if level < stream.level or d in stream.moves]
        number, count = (
            (position.counted(loops), stream.transfers) if stream.is_input else (position.tile, grid.tiles)
        )
        return self.rings[stream].window([remainder(number, stream.slots, count)], [1])

    def load_all(self, lag: int, position: Position) -> None:
        """Load what a step of the tasks with this lag needs, unless an earlier step has."""

        def repeats(stream: Stream) -> list[int]:
            inner = self.grid.order[stream.level :]
            return [d for d in inner if d not in stream.moves and self.grid.counts[d] > 1]

        streams = sorted((s for s in self.plan.streams if s.is_input and s.lag == lag), key=repeats)
        for dimensions, group in itertools.groupby(streams, repeats):
            with tl.when(tl.equal(position.counted(dimensions), 0)):
                for stream in group:
                    self._load(stream, position)

    def store(self, stream: Stream, position: Position) -> None:
        on_chip, main = self._views(stream, position)
        tl.copy(main, on_chip)

    def _tile(self, stream: Stream, position: Position) -> tl.View:
        """The part of main memory that a step takes."""
        whole, places = self.main[stream], self.plan.workload.places[stream.stage]
        starts = [position.starts[places[d]] if d in places else 0 for d in range(len(whole.extents))]
        sizes = [position.size(places[d]) if d in places else x for d, x in enumerate(whole.extents)]
        return whole.window(starts, sizes)

    def _views(self, stream: Stream, position: Position) -> tuple[tl.View, tl.View]:
        return box_views(stream.box, self.slot(stream, position), self._tile(stream, position))

    def _load(self, stream: Stream, position: Position) -> None:
        if stream.kind == "gather":
            self._gather(stream, position)
        elif stream.kind == "pack":
            tiles, places = self.main[stream], self.plan.workload.places[stream.stage]
            numbers = [
                position.tile_numbers[places[d]] if d in places else 0 for d in range(len(tiles.extents))
            ]
            sides = self.slot(stream, position), tiles.window(numbers, ())
            tl.copy(*(side.strided([stream.box.size], [1]) for side in sides))
        else:
            tl.copy(*self._views(stream, position))

    def _gather(self, stream: Stream, position: Position) -> None:
        """Fetch the indices, wait for them, and issue one transfer for each."""
        for index in stream.indices:
            tl.copy(*self._views(index, position))
        main, strides = replace(self._tile(stream, position), lookups=()), stream.box.strides
        slot = self.slot(stream, position).strided(main.extents, strides)
        picks = [any(index.view.strides[d] for index in stream.indices) for d in range(len(strides))]
        row = [
            size if stride and not picked else 1
            for size, stride, picked in zip(main.shape, strides, picks, strict=True)
        ]
        for point in tl.points(
            [size if picked else 1 for size, picked in zip(main.shape, picks, strict=True)]
        ):
            offset = dot(point, main.strides)
            for index, lookup in zip(stream.indices, stream.view.lookups, strict=True):
                element = self.rings[index].strided((), (), dot(point, index.box.strides, index.box.origin))
                offset += tl.load(element, lookup.size) * lookup.stride
            tl.copy(slot.window(point, row), main.strided(row, main.strides, offset))
