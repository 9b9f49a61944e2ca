"""Sets up the Meters for one measured run."""

import ctypes
import time
from collections.abc import Sequence

import numpy as np

from twc.dialects.core.elements import INT64, Array
from twc.dialects.opcode.instruction import UNITS
from twc.dialects.opcode.timing import BLOCK_SHIFT, channel_of
from twc.dialects.target.description import Target
from twc.engines.clock import settings_of
from twc.engines.native.arbiter import log_words
from twc.engines.native.meter import Meter
from twc.engines.native.translate import Translation
from twc.engines.protocol import MEMORIES, Timeline


class Tables:
    """What a measuring translation says of its code."""

    def __init__(self, translation: Translation) -> None:
        self.block_starts = np.array(translation.block_starts, INT64)
        self.columns = np.array(translation.columns, INT64)
        tape = translation.tape
        lists = (tape.steps, tape.accesses, tape.registers) if tape else ((), (), ())
        self.steps, self.accesses, self.registers = (np.array(each, INT64) for each in lists)
        self.fetch_cycles = np.array(tape.fetch_cycles(translation.code) if tape else (), INT64)


class Measurement:
    """It owns all that the Meters point to, so it must outlive the run."""

    def __init__(self, target: Target, tables: Tables, counters: Array, timeline: Timeline | None) -> None:
        self._arrays: list[Array] = []
        self._channels_free = self._zeros(len(MEMORIES))
        meters = self._meters = (Meter * len(counters))()
        self.addresses = [ctypes.addressof(meter) for meter in meters]
        for number, meter in enumerate(meters):
            meter.row, meter.row_length = counters.shape[1] - 1, counters.shape[2]
            meter.counters, meter.columns = self._hold(counters[number]), self._hold(tables.columns)
            meter.block_count, meter.block_starts = (
                len(tables.block_starts) - 1,
                self._hold(tables.block_starts),
            )
            meter.visits = self._zeros(meter.block_count)
            if target.timed:
                meter.core_number = number
                self._set_clock(meter, target, tables, len(counters))
            if timeline is not None:
                meter.events, meter.resolution = self._hold(timeline.events[number]), timeline.resolution
                meter.event_capacity = timeline.events.shape[2]
            meter.charged_nanoseconds = time.clock_gettime_ns(time.CLOCK_MONOTONIC)

    def place_flash(self, start: int, size: int) -> None:
        """Say which addresses of main memory are in the flash."""
        for meter in self._meters:
            meter.flash_start, meter.flash_bytes = start, size

    def place_segments(self, starts: Sequence[int]) -> None:
        """Say at which addresses of main memory the segments start."""
        table = self._hold(np.array(starts, INT64))
        for meter in self._meters:
            meter.segment_starts, meter.segment_count = table, len(starts)

    def _set_clock(self, meter: Meter, target: Target, tables: Tables, cores: int) -> None:
        vector, matrix, scratchpad = target.vector, target.matrix, target.scratchpad
        assert scratchpad is not None
        meter.steps, meter.registers = self._hold(tables.steps), self._hold(tables.registers)
        meter.accesses = self._hold(tables.accesses.copy())
        for name, value in settings_of(target).items():
            setattr(meter, name, value)
        meter.running_cores = cores
        meter.fetch_cycles, meter.line_count = self._hold(tables.fetch_cycles), len(tables.fetch_cycles)
        meter.cached, meter.cached_at = (self._zeros(meter.cache_lines) for _ in range(2))
        meter.idle_before, meter.busy_after = (self._zeros(target.queue_depth + 1) for _ in range(2))
        meter.channels = self._hold(np.array([channel_of(target, memory) for memory in MEMORIES], INT64))
        meter.channels_free, meter.last_turn = self._channels_free, np.iinfo(INT64).max
        if cores > 1:
            meter.log_capacity = log_words(len(tables.accesses))
            meter.log = self._zeros(meter.log_capacity)
        if matrix:
            meter.accumulator_blocks = (matrix.accumulator_bytes >> BLOCK_SHIFT) + 1
        blocks = meter.accumulator_blocks + (scratchpad.bytes >> BLOCK_SHIFT) + 1
        meter.written, meter.touched = self._zeros(blocks), self._zeros(blocks)
        meter.ready = self._zeros(target.scalar.registers + (vector.registers if vector else 0))
        meter.queues = self._zeros(len(UNITS) * target.queue_depth)

    def _zeros(self, count: int) -> int:
        return self._hold(np.zeros(count, INT64))

    def _hold(self, array: Array) -> int:
        self._arrays.append(array)
        return array.ctypes.data
