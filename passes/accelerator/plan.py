"""What a choice of tile sizes implies: the buffers on chip, the phases of the pipeline and the memory needed.

A core walks its share of the grid one step at a time. The stages of the nest form phases, each on one unit.
Where they overlap, a phase works on the tile that the phase before it has just finished.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from twc.dialects.access import Access
from twc.dialects.interface import Space, align
from twc.dialects.target import Target
from twc.passes.accelerator.boxes import Box, Transfer, box_of, read_on_chip, transfer_of
from twc.passes.accelerator.grid import Grid
from twc.passes.accelerator.products import Product, Roles
from twc.passes.accelerator.workload import Workload
from twc.passes.tile.stages import Ref, Stage

_MOST_SPILL_BYTES = 8192
_ISSUE_ROW = 10
"""Cycles to check an index and issue the transfer of its row."""


def capacity(target: Target, space: Space) -> int:
    """The bytes that tiles may take. The rest of the scratchpad is left for spilled registers."""
    if space == "accumulator":
        return target.matrix.accumulator_bytes if target.matrix else 0
    assert target.scratchpad is not None
    return target.scratchpad.bytes - min(target.scratchpad.bytes // 8, _MOST_SPILL_BYTES)


class Choice(NamedTuple):
    """What the search varies."""

    tile: tuple[int, ...]
    order: tuple[int, ...]
    """The nest's loops, outermost first."""
    unfolded: bool
    """DMA gives every point of a tile its own place: it unfolds windows and resolves lookups. Otherwise
    windows share a halo, and a table is on chip whole."""
    overlapped: bool


@dataclass(eq=False)
class Stream:
    """The tiles of one ref as they pass through the chip, in a ring of slots."""

    kind: Literal["load", "pack", "gather", "index", "store", "temporary"]
    """A "pack" loads a constant laid out in tiles, and a "gather" a row for each element of its `indices`."""
    ref: Ref
    stage: int
    box: Box
    lag: int
    transfer: Transfer = Transfer(0, 0)
    space: Space = "scratchpad"
    moves: frozenset[int] = frozenset()
    """The grid's dimensions along which it changes."""
    level: int = 0
    """It keeps all its tiles for the grid's loops from this one inwards, and so loads each of them once."""
    slots: int = 1
    indices: list["Stream"] = field(default_factory=list)

    @property
    def is_input(self) -> bool:
        return self.kind in ("load", "pack", "gather")

    @property
    def slot_bytes(self) -> int:
        return align(self.box.size * self.ref.dtype.itemsize)

    def on_chip(self, access: Access | None = None) -> Ref:
        return Ref(self, self.ref.dtype, *(access or (self.box.strides, self.box.origin)))


class Task(NamedTuple):
    index: int
    stage: Stage
    """One tile of it, whose buffers are Streams; None for an input that nothing reads."""


@dataclass(eq=False)
class Phase:
    tasks: list[Task]
    lag: int
    """How many tiles it runs behind the first phase."""
    product: Product | None = None


class Plan:
    """Check `fits` first: it is false if the stages cannot pass their results on chip or lack the memory."""

    def __init__(self, workload: Workload, choice: Choice) -> None:
        self.workload, self.choice, self.target = workload, choice, workload.target
        self.grid = Grid.of(workload.extents, choice.tile, choice.order, self.target.cores)
        self.streams: list[Stream] = []
        self.phases: list[Phase] = []
        self._written: dict[Any, Stream] = {}
        self._loaded: dict[Any, Stream] = {}
        self.is_connected = all(map(self._add_stage, range(len(workload.nest.stages))))
        self.fits = self.is_connected and not any(self.overflows())
        if self.fits:
            self._keep_resident()

    def needs(self, space: Space) -> int:
        return sum(stream.slots * stream.slot_bytes for stream in self.streams if stream.space == space)

    def overflows(self) -> Iterator[Space]:
        return (
            space
            for space in ("scratchpad", "accumulator")
            if self.needs(space) > capacity(self.target, space)
        )

    def takes_steps(self, phase: Phase) -> bool:
        """Whether each step brings it a new part of a reduction."""
        return self.grid.steps_per_tile > 1 and phase.tasks[0].index == self.workload.split

    # Stages

    def _add_stage(self, index: int) -> bool:
        stage, roles = self.workload.nest.stages[index], self.workload.roles[index]
        extents, phase = self.workload.tile_of(index, self.choice.tile), self._phase_for(index)
        inputs: list[Ref] = []
        for position, ref in enumerate(stage.inputs):
            if position not in self._needed_inputs(stage):
                inputs.append(Ref(None, ref.dtype, (0,) * len(extents)))
            elif ref.buffer not in self._written:
                inputs.append(self._load(index, position, extents, phase.lag))
            elif (passed := self._pass_on(index, position, phase.lag)) is not None:
                inputs.append(passed)
            else:
                return False
        output = self._write(index, extents, phase.lag)
        phase.tasks.append(Task(index, replace(stage, extents=extents, output=output, inputs=tuple(inputs))))
        if roles:
            places = self.workload.places[index]
            ragged = [d for d in roles.sums if d in places and stage.extents[d] % extents[d]]
            phase.product = Product.of(phase.tasks[0].stage, roles, ragged)
        return True

    def _phase_for(self, index: int) -> Phase:
        """Stages on the vector unit share a phase, unless one takes several steps a tile."""
        takes_steps = index == self.workload.split and self.grid.steps_per_tile > 1
        if self.phases and not (self.workload.roles[index] or takes_steps):
            last = self.phases[-1]
            if last.product is None and not self.takes_steps(last):
                return last
        lag = len(self.phases) if self.choice.overlapped else 0
        self.phases.append(Phase([], lag))
        return self.phases[-1]

    def _is_gathered(self, stage: Stage, ref: Ref) -> bool:
        if not (ref.lookups and self.choice.unfolded):
            return False
        buffers = [ref.buffer, *(stage.inputs[lookup.operand].buffer for lookup in ref.lookups)]
        return not any(buffer in self._written for buffer in buffers)

    def _needed_inputs(self, stage: Stage) -> set[int]:
        used = stage.body.used_inputs
        looked_up = (stage.inputs[i] for i in used if not self._is_gathered(stage, stage.inputs[i]))
        return used | {lookup.operand for ref in looked_up for lookup in ref.lookups}

    # Results

    def _write(self, index: int, extents: tuple[int, ...], lag: int) -> Ref:
        ref, roles = self.workload.nest.stages[index].output, self.workload.roles[index]
        box = box_of(ref.strides, extents, roles.column if roles else ())
        stream = Stream("temporary", ref, index, box, lag, space="accumulator" if roles else "scratchpad")
        if ref.buffer not in self.workload.nest.temporaries:
            stream.kind, stream.transfer = "store", self._transfer(box, ref)
            stream.slots = 1 if roles and not self.choice.overlapped else min(2, self.grid.tiles)
        self._written[ref.buffer] = stream
        self.streams.append(stream)
        return stream.on_chip()

    def _pass_on(self, index: int, position: int, lag: int) -> Ref | None:
        nest, roles = self.workload.nest, self.workload.roles[index]
        stage = nest.stages[index]
        stream = self._written[stage.inputs[position].buffer]
        access = read_on_chip(
            stage.inputs[position], stage.extents, nest.stages[stream.stage], stream.box, len(nest.loops)
        )
        if access is None or (roles and stream.space != "scratchpad"):
            return None
        stream.slots = max(stream.slots, min(lag - stream.lag + 1, self.grid.tiles))
        return stream.on_chip(access)

    # Inputs

    def _load(self, index: int, position: int, extents: tuple[int, ...], lag: int) -> Ref:
        stage, roles = self.workload.nest.stages[index], self.workload.roles[index]
        ref, places = stage.inputs[position], self.workload.places[index]
        if self._is_gathered(stage, ref):
            return self._add_input(self._gather(index, ref, extents, lag)).on_chip()
        key = (ref, extents, lag, len(places), roles and (index, position))
        if key not in self._loaded:
            self._loaded[key] = self._add_input(self._copy(index, position, extents, lag))
        stream, rank = self._loaded[key], len(extents)
        steps = stream.box.strides[rank:]
        lookups = tuple(x._replace(stride=step) for x, step in zip(ref.lookups, steps, strict=True))
        return stream.on_chip(Access(stream.box.strides[:rank], stream.box.origin, lookups))

    def _add_input(self, stream: Stream) -> Stream:
        refs = [stream.ref, *(index.ref for index in stream.indices)]
        places = self.workload.places[stream.stage]
        stream.moves = frozenset(place for d, place in places.items() if any(ref.strides[d] for ref in refs))
        stream.level = self.grid.levels(stream.moves)[0]
        stream.slots = self.grid.slots(stream.moves, stream.level)
        self.streams += [stream, *stream.indices]
        return stream

    def _transfer(self, box: Box, ref: Ref) -> Transfer:
        return transfer_of([axis[:2] for axis in box.axes], ref.dtype.itemsize, self.target)

    def _copy(self, index: int, position: int, extents: tuple[int, ...], lag: int) -> Stream:
        stage, roles = self.workload.nest.stages[index], self.workload.roles[index]
        ref = stage.inputs[position]
        assert self.target.dma is not None
        if ref.buffer in self.workload.nest.constants and _reaches_once(ref, stage):
            box = box_of(ref.strides, extents, _best_order(stage, roles, position))
            as_it_is = self._transfer(box, ref)
            packed = transfer_of([(box.size, 1)], ref.dtype.itemsize, self.target)
            return Stream(
                "pack" if packed < as_it_is else "load", ref, index, box, lag, min(packed, as_it_is)
            )
        inner = ()
        if roles and position == roles.streamed:
            inner = roles.sums if self.choice.unfolded else roles.sums[:1]
        strides = (*ref.strides, *(lookup.stride for lookup in ref.lookups))
        extents += tuple(lookup.size for lookup in ref.lookups)
        gap = None if self.choice.unfolded else (self.target.dma.burst_bytes - 1) // ref.dtype.itemsize
        box = box_of(strides, extents, tuple(d for d in inner if strides[d]), gap)
        return Stream("load", ref, index, box, lag, self._transfer(box, ref))

    def _gather(self, index: int, ref: Ref, extents: tuple[int, ...], lag: int) -> Stream:
        stage = self.workload.nest.stages[index]
        indices = [stage.inputs[lookup.operand] for lookup in ref.lookups]
        picks = {d for x in indices for d, stride in enumerate(x.strides) if stride}
        order = _output_order(stage, [d for d, stride in enumerate(ref.strides) if stride or d in picks])
        box = box_of(ref.strides, extents, order)
        # A picked dimension has no length in a row, but still separates the dimensions around it.
        row = [(1, 0) if d in picks else (extents[d], ref.strides[d]) for d in order if extents[d] > 1]
        cycles, opcodes = transfer_of(row, ref.dtype.itemsize, self.target)
        rows = math.prod(extents[d] for d in picks)
        stream = Stream(
            "gather", ref, index, box, lag, Transfer(rows * max(cycles, _ISSUE_ROW), rows * opcodes)
        )
        stream.indices = [Stream("index", x, index, box_of(x.strides, extents), lag) for x in indices]
        return stream

    def _keep_resident(self) -> None:
        """Spend the scratchpad that is left on the inputs whose reloading it saves most."""
        grid, free = self.grid, capacity(self.target, "scratchpad") - self.needs("scratchpad")
        offers = [
            (
                stream.transfer.cycles
                * (grid.loads(stream.moves, stream.level) - grid.loads(stream.moves, level)),
                level,
                stream,
            )
            for stream in self.streams
            if stream.is_input
            for level in grid.levels(stream.moves)[1:]
        ]
        for _, level, stream in sorted(offers, key=lambda offer: -offer[0]):
            slots = grid.slots(stream.moves, level)
            if level < stream.level and (more := (slots - stream.slots) * stream.slot_bytes) <= free:
                stream.level, stream.slots, free = level, slots, free - more


def _reaches_once(ref: Ref, stage: Stage) -> bool:
    """Whether packing the ref would store no element twice."""
    points = math.prod(extent for extent, stride in zip(stage.extents, ref.strides, strict=True) if stride)
    return not ref.lookups and ref.footprint(stage.extents) == points


def _output_order(stage: Stage, dimensions: list[int]) -> tuple[int, ...]:
    """Innermost first as the output lies; the reduced ones come last."""
    return tuple(sorted(dimensions, key=lambda d: (abs(stage.output.strides[d]) or math.inf, -d)))


def _best_order(stage: Stage, roles: Roles | None, position: int) -> tuple[int, ...]:
    """The layout, innermost first, in which a unit would like an input."""
    strides = stage.inputs[position].strides
    if roles is None:
        moving = [d for d, stride in enumerate(strides) if stride]
        follows_output = any(stage.output.strides[d] == 1 for d in moving)
        return _output_order(stage, moving) if follows_output else tuple(reversed(moving))
    inner = (*roles.sums, *roles.rows) if position == roles.streamed else (*roles.column, *roles.sums)
    return tuple(d for d in (*inner, *roles.batch) if strides[d])
