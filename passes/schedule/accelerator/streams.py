"""The tiles of a view on their way through the chip, and the cheapest way to bring an input there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from twc.dialects.core.interface import ALIGNMENT, Space, align
from twc.dialects.core.view import View
from twc.dialects.opcode.timing import Channel
from twc.passes.kernel.stages import Operand, Stage
from twc.passes.schedule.accelerator.boxes import Box, Transfer, box_of, transfer_of
from twc.passes.schedule.accelerator.products import Roles
from twc.passes.schedule.accelerator.workload import Workload

_ISSUE_ROW = 10
"""Cycles to check an index and issue the transfer of its row."""

Kind = Literal["load", "pack", "gather", "index", "store", "temporary"]
"""A "pack" loads a constant that is laid out in tiles, and a "gather" a row for each of its indices."""


class Staging(NamedTuple):
    """How one tile gets to or from the chip."""

    kind: Kind
    box: Box
    transfer: Transfer = Transfer(0, 0)


@dataclass(eq=False)
class Stream:
    """The tiles of one view on chip. They take turns in a ring buffer of `slots` tiles."""

    view: Operand
    stage: int
    lag: int
    kind: Kind
    box: Box
    transfer: Transfer
    space: Space = "scratchpad"
    slots: int = 1
    moves: frozenset[int] = frozenset()
    """The grid's dimensions along which an input changes."""
    level: int = 0
    """An input keeps its tiles for the grid's loops from this one inwards, and so loads each of them once."""
    transfers: int = 0
    """How many tiles a core moves."""
    indices: tuple["Stream", ...] = ()

    def __post_init__(self) -> None:
        self.is_input = self.kind in ("load", "pack", "gather")
        self.slot_bytes = align(self.box.size * self.view.dtype.itemsize)

    def on_chip(self, extents: tuple[int, ...]) -> Operand:
        tile = View(self, self.view.dtype, extents, self.box.strides, self.box.origin, self.view.lookups)
        return tile.placed(self, tile.strides, tile.offset) if tile.lookups else tile


def box_transfer(box: Box, view: Operand, channel: Channel, cores: int) -> Transfer:
    return transfer_of([axis[:2] for axis in box.axes], view.dtype.itemsize, channel, cores)


def _order_like(model: Operand, dimensions: Sequence[int]) -> tuple[int, ...]:
    """The dimensions by rising stride in `model`, with those of stride 0 last."""
    return tuple(sorted(dimensions, key=lambda d: (abs(model.strides[d]) or math.inf, -d)))


def _best_order(stage: Stage, roles: Roles | None, position: int) -> tuple[int, ...]:
    """The layout, innermost first, in which a unit would like an input."""
    strides = stage.inputs[position].strides
    if roles is None:
        moving = [d for d, stride in enumerate(strides) if stride]
        if stage.contraction and any(stage.output.strides[d] == 1 for d in moving):
            return _order_like(stage.output, moving)
        others = (stage.output, *stage.inputs[:position], *stage.inputs[position + 1 :])
        return _order_like(max(others, key=lambda view: view.footprint()), moving)
    inner = (*roles.sums, *roles.rows) if position == roles.streamed else (*roles.column, *roles.sums)
    return tuple(d for d in (*inner, *roles.batch) if strides[d])


class Input:
    """An input that a stage reads from main memory. `unfolded` is as in `Choice`."""

    def __init__(self, workload: Workload, index: int, position: int, unfolded: bool) -> None:
        self.unfolded = unfolded
        self.stage, roles = workload.nest.stages[index], workload.roles[index]
        self.view = view = self.stage.inputs[position]
        self.channel = workload.channel(view)
        indices = [self.stage.inputs[lookup.operand] for lookup in view.lookups]
        is_gathered = unfolded and not any(x.base in workload.nest.writers for x in indices)
        self.indices = indices if is_gathered else []
        """The inputs that hold its indices, if DMA gathers its rows."""
        self.moving = [
            d for d in range(len(view.strides)) if any(x.strides[d] for x in (view, *self.indices))
        ]
        self.moves = frozenset(place for d, place in workload.places[index].items() if d in self.moving)

        points = math.prod(self.stage.extents[d] for d in self.moving)
        reaches_once = not view.lookups and view.footprint() == points
        self.may_pack = view.base in workload.nest.constants and reaches_once
        self.inner: tuple[int, ...] = ()
        if self.may_pack or (unfolded and self.stage.contraction and not roles):
            self.inner = _best_order(self.stage, roles, position)
        elif self.indices:
            self.inner = _order_like(self.stage.output, self.moving)
        elif roles and position == roles.streamed:
            self.inner = tuple(d for d in roles.sums[: None if unfolded else 1] if view.strides[d])
        self.key = (view, self.inner, self.moves)
        """Inputs with equal keys can share their tiles."""
        self._stagings: dict[tuple[int, ...], Staging] = {}

    def staging(self, extents: tuple[int, ...], cores: int) -> Staging:
        key = (cores, *[extents[d] for d in self.moving])
        if key not in self._stagings:
            self._stagings[key] = (self._gather if self.indices else self._copy)(extents, cores)
        return self._stagings[key]

    def _copy(self, extents: tuple[int, ...], cores: int) -> Staging:
        view, channel = self.view, self.channel
        reach = view.with_lookups_as_dimensions()
        gap = None if self.unfolded or self.may_pack else (channel.burst_bytes - 1) // view.dtype.itemsize
        box = box_of(reach.strides, extents + reach.bounds[len(extents) :], self.inner, gap)
        as_it_is = box_transfer(box, view, channel, cores)
        if (
            self.may_pack
            and (packed := transfer_of([(box.size, 1)], view.dtype.itemsize, channel, cores)) < as_it_is
        ):
            return Staging("pack", box, packed)
        return Staging("load", box, as_it_is)

    def _gather(self, extents: tuple[int, ...], cores: int) -> Staging:
        view = self.view
        picks = {d for index in self.indices for d, stride in enumerate(index.strides) if stride}
        # A picked dimension has no length in a row, but still separates the dimensions around it.
        row = [(1, 0) if d in picks else (extents[d], view.strides[d]) for d in self.inner if extents[d] > 1]
        cycles, opcodes, latency = transfer_of(row, view.dtype.itemsize, self.channel, cores)
        rows = math.prod(extents[d] for d in picks)
        if rows > 1 and math.prod(length for length, _ in row) * view.dtype.itemsize % ALIGNMENT:
            cycles += (
                latency  # a row waits for the one before, with which it shares a block of the scratchpad
            )
        transfer = Transfer(rows * max(cycles, _ISSUE_ROW), rows * opcodes, latency)
        return Staging("gather", box_of(view.strides, extents, self.inner), transfer)


Source = Input | int | None
"""Where a stage gets an input: main memory, the earlier stage with this number, or nowhere if it is unused."""


def sources_of(workload: Workload, unfolded: bool) -> list[list[Source]]:
    """The source of each input of each stage."""
    writers: dict[object, int] = {}
    found: list[list[Source]] = []
    for index, stage in enumerate(workload.nest.stages):
        sources = [
            writers[view.base] if view.base in writers else Input(workload, index, position, unfolded)
            for position, view in enumerate(stage.inputs)
        ]
        needed = stage.body.used_inputs
        for position in stage.body.used_inputs:
            if not (isinstance(source := sources[position], Input) and source.indices):
                needed = needed | {lookup.operand for lookup in stage.inputs[position].lookups}
        found.append([source if position in needed else None for position, source in enumerate(sources)])
        writers[stage.output.base] = index
    return found
