"""Moves a core's clock on by each opcode that it runs, and tracks when registers and memory are ready."""

import operator
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import INT64, Array
from twc.dialects.core.interface import COMMON_SPACES, Space
from twc.dialects.opcode.instruction import UNITS, Instruction
from twc.dialects.opcode.instruction_set import Gather
from twc.dialects.opcode.timing import (
    BLOCK_SHIFT,
    LINE_OPCODES,
    Channel,
    channel_of,
    fetch_cycles,
    ignored_unit,
    matrix_type,
    timing_of,
)
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MAC_TYPES
from twc.engines.clock import STATE, Clock, Side, settings_of
from twc.engines.protocol import (
    BYTES_READ,
    BYTES_WRITTEN,
    DMA,
    FLASH,
    KERNEL_TRACK,
    MAIN,
    MATRIX_MACS,
    MEMORIES,
    SCALAR,
)

BLOCK_BYTES = 1 << BLOCK_SHIFT


class Access(NamedTuple):
    """Runs of equal length that an opcode has read or written."""

    space: Space
    is_write: bool
    starts: Array
    run: int
    in_flash: bool = False
    segment_start: int = 0

    @property
    def memory(self) -> int:
        return FLASH if self.in_flash else MEMORIES.index(self.space)

    def blocks(self) -> Array:
        """The blocks that it touches, perhaps more than once."""
        if self.run == 0:
            return np.zeros(0, INT64)
        steps = np.append(np.arange(0, self.run, BLOCK_BYTES), self.run - 1)
        return ((self.starts[:, None] + steps) // BLOCK_BYTES).reshape(-1)

    def spanned_blocks(self) -> Array:
        """Those from the lowest that it touches to the highest."""
        blocks = self.blocks()
        return np.arange(blocks.min(), blocks.max() + 1) if blocks.size else blocks


class _Side(Side):
    def __init__(self, target: Target, instruction: Instruction, access: Access) -> None:
        self._instruction, self._access, self.is_write = instruction, access, int(access.is_write)
        is_common = access.space in COMMON_SPACES
        self._is_aligned = is_common and target.pipeline.aligned_bursts
        self.memory = access.memory if is_common or target.pipeline.local_fills else MAIN

    def bursts(self, channel: Channel) -> int:
        access = self._access
        if self._instruction.opcode.cost != "transfer":
            return channel.bursts(self._instruction.dtype.itemsize)
        if self._is_aligned:
            return int(channel.aligned_bursts(access.starts - access.segment_start, access.run).sum())
        return len(access.starts) * channel.bursts(access.run)

    def workspace_span(self) -> tuple[int, int]:
        access = self._access
        if access.space != "main" or access.segment_start or not len(access.starts) * access.run:
            return 0, 0
        return int(access.starts.min()), int(access.starts.max()) + access.run


class Interval(NamedTuple):
    """The cycles in which an opcode started and was done."""

    start: int
    done: int


class ReferenceClock(Clock):
    def __init__(
        self,
        target: Target,
        instructions: Sequence[Instruction],
        counters: list[int],
        row: int,
        events: Array | None,
        resolution: int,
        channels_free: list[int],
    ) -> None:
        self.target, self.counters, self.events, self.channels_free = target, counters, events, channels_free
        self.channels = [channel_of(target, memory) for memory in MEMORIES]
        self.max, self.min, self.differs, self.each = max, min, operator.ne, range
        self.greatest = lambda count, function: max(0, *map(function, range(count)))
        self.select = lambda condition, a, b: a if condition else b
        self.when = lambda condition: (None,) if condition else ()
        self.timing_of = cache(partial(timing_of, target=target))

        self.fetch_cycles = fetch_cycles(instructions, target) if target.fetch else []
        self.state = dict.fromkeys(STATE, 0) | settings_of(target)
        self.state |= {"row": row, "resolution": resolution, "line_count": len(self.fetch_cycles)}
        self.span_starts, self.span_ends, self.spans_done = ([0, 0] for _ in range(3))
        self.cached, self.cached_at = ([0] * self.state["cache_lines"] for _ in range(2))
        self.idle_before, self.busy_after = ([0] * (target.queue_depth + 1) for _ in range(2))
        self.free, self.accounted, self.queue_heads = ([0] * len(UNITS) for _ in range(3))
        self.queues, self.event_counts = [0] * len(UNITS) * target.queue_depth, [0] * (KERNEL_TRACK + 1)
        self.ready = [0] * (target.scalar.registers + (target.vector.registers if target.vector else 0))
        sizes = {space: size for space, size in target.on_chip_bytes.items() if space not in COMMON_SPACES}
        self.written = {space: np.zeros(size // BLOCK_BYTES + 1, INT64) for space, size in sizes.items()}
        self.touched = {space: np.zeros_like(blocks) for space, blocks in self.written.items()}

    def fetch(self, position: int) -> None:
        """Wait for the opcode that is timed next."""
        if self.target.fetch and position // LINE_OPCODES + 1 != self.state["line"]:
            self.enter_line(position // LINE_OPCODES)

    def asks_at(self, instruction: Instruction, accesses: Sequence[Access]) -> int | None:
        """The cycle in which `step` would ask for a memory that the cores share, if it would."""
        if not accesses or self.timing_of(instruction).unit != "dma":
            return None
        return self.transfer_start(*self._waits(DMA, instruction, self._own_blocks(instruction, accesses)))

    def _own_blocks(self, instruction: Instruction, accesses: Sequence[Access]) -> list[tuple[Access, Array]]:
        own = [access for access in accesses if access.space not in COMMON_SPACES]
        if not self.target.pipeline.span_hazards:
            return [(access, access.blocks()) for access in own]
        if instruction.opcode is Gather and instruction.lanes > 1:
            size = self.target.on_chip_bytes[own[0].space]
            return [(own[0], np.arange(-(-size // BLOCK_BYTES)))]
        return [(access, access.spanned_blocks()) for access in own]

    def _waits(
        self, unit: int, instruction: Instruction, blocks: list[tuple[Access, Array]]
    ) -> tuple[int, int]:
        """When an opcode's scalar operands let it issue, and when its other data is there."""
        timing = self.timing_of(instruction)
        issue = max([self.state["next_issue"], *(self.ready[x] for x in timing.scalar_sources)])
        hazards = (self._hazard(unit, *each) for each in blocks)
        return issue, max([0, *hazards, *(self.ready[x] for x in timing.vector_sources)])

    def step(self, instruction: Instruction, accesses: Sequence[Access]) -> Interval:
        """Time an opcode that has just made these accesses."""
        state, ready, cost = self.state, self.ready, instruction.opcode.cost
        name, cycles, latency, _, _, results = self.timing_of(instruction)
        unit, on_chip = UNITS.index(name), self._own_blocks(instruction, accesses)
        if cost in ("transfer", "stream") and not accesses:  # an empty one takes only the cycle of its issue
            unit, cycles, latency = SCALAR, 1, 0
        elif cost == "stream":
            cycles *= self._count_rows(instruction, accesses)

        issue, data = self._waits(unit, instruction, on_chip)
        if unit == SCALAR:
            issue = max(issue, data)
            self.issue(issue, cycles)
            start, done = issue >> 3, state["next_issue"] + latency * 8
        elif unit == DMA:
            start, done = self._transfer(instruction, accesses, issue, data)
        else:
            start, done = self.enqueue(unit, issue, data, cycles, latency, cost == "stream")

        state["finish"] = max(state["finish"], state["next_issue"], done)
        for register in results:
            ready[register] = done
        for access, blocks in on_chip:
            touched = self.touched[access.space]
            touched[blocks] = np.maximum(touched[blocks], done)
            if access.is_write:
                self.written[access.space][blocks] = done
        for access in accesses:
            column = (BYTES_WRITTEN if access.is_write else BYTES_READ) + access.memory
            self.counters[column] += len(access.starts) * access.run
        if cost == "drain":
            self.wait_until(done := state["finish"])
        return Interval(start, done >> 3)

    def _transfer(
        self, instruction: Instruction, accesses: Sequence[Access], issue: int, ready: int
    ) -> tuple[int, int]:
        """A block, or the one element of a scalar access. The sides that are not the core's own need a channel."""
        common = [access for access in accesses if access.space in COMMON_SPACES]
        first, second = (_Side(self.target, instruction, (common or accesses)[which]) for which in (0, -1))
        return self.transfer(issue, ready, first, second)

    def _count_rows(self, instruction: Instruction, accesses: Sequence[Access]) -> int:
        """Count a multiply's multiply-adds, and give its rows."""
        rows, dtype = len(accesses[0].starts), instruction.dtype
        depth, columns = accesses[0].run // dtype.itemsize, accesses[-1].run // 4
        self.counters[MATRIX_MACS + MAC_TYPES.index(matrix_type(dtype))] += rows * depth * columns
        return rows

    def _hazard(self, unit: int, access: Access, blocks: Array) -> int:
        times = (self.touched if access.is_write else self.written)[access.space][blocks]
        if ignored_unit(UNITS[unit], self.target):
            times = times[times & 7 != unit]
        return int(times.max(initial=0))

    def channel(self, memory: int) -> Channel:
        return self.channels[memory]

    def latest_event(self, track: int) -> Array:
        assert self.events is not None
        return self.events[track, self.event_counts[track] - 1]

    def record(self, track: int, start: int, end: int) -> None:
        if self.events is not None and end != start:
            self.add_event(track, start, end)
