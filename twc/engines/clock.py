"""The clock of one core, for both engines: when opcodes issue and start, and where the time went.

The reference engine runs these methods on Python ints. The native engine runs them once, on the values of the
machine code that it is writing. So a decision is `select`, or `for _ in self.when(...)`, and never `if`.

A time is a stamp, `8 * cycle + cause`, where the cause is the unit that the time is due to. The latest of
several stamps therefore also says what is being waited for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from twc.dialects.opcode.instruction import UNITS
from twc.dialects.opcode.timing import LINE_OPCODES, Channel, bus_bytes, channel_of
from twc.dialects.target.description import Target
from twc.engines.protocol import (
    ACCUMULATOR,
    BARRIER,
    BUSY,
    CYCLES,
    DMA,
    EVENT_BUSY,
    EVENT_END,
    EVENT_ROW,
    EVENT_START,
    KERNEL_TRACK,
    MATRIX,
    SCALAR,
    SCRATCHPAD,
    SPENT,
    STATES,
    WORKING,
)

Integer: TypeAlias = Any
"""An int or a value of machine code."""

STATE = (
    "next_issue",  # stamps: the earliest that the next opcode can issue,
    "last_stall",  # the end of the latest wait to issue,
    "finish",  # and when everything issued so far is done
    "charged",  # cycles: up to which kernels have been charged,
    "matrix_started",  # when the latest matrix opcode started,
    "weights_loaded",  # when the latest weights were in place,
    "streamed",  # when the latest multiply's last row entered,
    "arrived",  # when the latest transfer's data was there,
    "read",  # that of the latest one from main memory,
    "taken",  # when the latest one left the queue,
    "last_start",  # when it started,
    "start_before",  # when the one before it did,
    "held",  # and until when the latest one waited for those in the other direction
    "line",  # for fetch: the line that the core is in, counted from 1,
    "frontier",  # how many lines have been asked for, or passed over,
    "fetched",  # the idle cycle at which the latest of those has been read,
    "transferred",  # how many cycles transfers have held the bus,
    "next_transfer",  # and the next place in their ring
)


_PIPELINE_SETTINGS = ("queue_latency", "span_hazards", "aligned_bursts", "local_fills")
SETTINGS = (*_PIPELINE_SETTINGS, "queue_depth", "overlap", "cache_lines", "fetch_latency", "lookahead")


def settings_of(target: Target) -> dict[str, int]:
    """What a Clock reads of its target."""
    return {name: getattr(target.pipeline, name) for name in _PIPELINE_SETTINGS} | {
        "queue_depth": target.queue_depth,
        "overlap": bool(target.matrix and target.matrix.overlap),
        "cache_lines": target.fetch.cache_opcodes // LINE_OPCODES if target.fetch else 0,
        "fetch_latency": channel_of(target).latency,
        "lookahead": channel_of(target).transfer_cycles(1, target.pipeline.dma_lookahead * bus_bytes(target)),
    }


class Side(ABC):
    """The end of a transfer that needs a channel. Its methods are called only where a rule needs them."""

    memory: Integer
    is_write: Integer

    @abstractmethod
    def bursts(self, channel: Channel) -> Integer: ...

    @abstractmethod
    def workspace_span(self) -> tuple[Integer, Integer]:
        """Its lowest address and the one after its highest, if it is in the shared segment; else 0 and 0."""


class Clock(ABC):
    """An engine supplies the attributes."""

    state: Any
    """By name: STATE, SETTINGS, the program's `line_count`, and the timeline's `row` and `resolution`."""
    counters: Any
    free: Any
    """For each unit, the cycle at which its latest work ends."""
    accounted: Any
    """For each unit, the cycle up to which its time has been counted."""
    queues: Any
    """For each unit, a ring of when its last `queue_depth` opcodes left the queue."""
    queue_heads: Any
    event_counts: Any
    channels_free: Any
    """For each memory, the cycle at which its latest transfer ends. All the cores share these."""
    span_starts: Any
    span_ends: Any
    spans_done: Any
    """For the reads (0) and the writes (1) of the workspace that are under way: where, and until when."""
    fetch_cycles: Any
    """For each line of the program."""
    cached: Any
    """For each slot of the instruction cache, its line, counted from 1."""
    cached_at: Any
    """For each slot, the idle cycle at which its line has been read, or 0 once the core has used it."""
    idle_before: Any
    """A ring of the last `queue_depth + 1` transfers, for fetch: the idle cycle at which each starts,"""
    busy_after: Any
    """and `transferred` when it ends."""

    max: Callable[..., Integer]
    min: Callable[..., Integer]
    select: Callable[[Any, Integer, Integer], Integer]
    differs: Callable[[Integer, Integer], Any]
    when: Callable[[Any], Iterable[None]]
    """A loop over it runs once if the condition holds, and otherwise not at all."""
    each: Callable[[Integer, Integer], Iterable[Integer]]
    """As `range`."""
    greatest: Callable[[Integer, Callable[[Integer], Integer]], Integer]
    """The greatest of 0 and a function's values below a count."""

    @abstractmethod
    def channel(self, memory: Integer) -> Channel: ...

    @abstractmethod
    def latest_event(self, track: Integer) -> Any:
        """Its columns in the timeline."""

    @abstractmethod
    def record(self, track: int, start: Integer, end: Integer) -> None:
        """Call `add_event` if there is a timeline and the span is not empty."""

    def enter_line(self, line: Integer) -> None:
        """Ask for the line if it is absent, and for those ahead that never were, and wait until it is there.

        Fetch has the bus only while DMA leaves it idle, so its times are counted in those idle cycles.
        """
        state, now, slots = self.state, self.state["next_issue"] >> 3, self.state["cache_lines"]
        state["line"], slot = line + 1, line & (slots - 1)
        for _ in self.when(self.differs(self.cached[slot], line + 1)):
            self._request(line, now)
        for ahead in self.each(state["frontier"], self.min(line + (slots >> 1) + 1, state["line_count"])):
            self._request(ahead, now)
        for _ in self.when(self.cached_at[slot] > 0):
            arrival = self.max(self._cycle_of(self.cached_at[slot]) + state["fetch_latency"], now)
            self._stall(arrival * 8 + DMA)
            state["next_issue"], self.cached_at[slot] = arrival * 8 + SCALAR, 0

    def _request(self, line: Integer, now: Integer) -> None:
        """Its words are asked for once its entry in the index has come."""
        state, slot = self.state, line & (self.state["cache_lines"] - 1)
        looked_up = self._cycle_of(self._idle_cycles(now) + 1) + state["fetch_latency"]
        state["fetched"] = self.max(state["fetched"], self._idle_cycles(looked_up)) + self.fetch_cycles[line]
        state["frontier"] = self.max(state["frontier"], line + 1)
        self.cached[slot], self.cached_at[slot] = line + 1, state["fetched"]

    def _idle_cycles(self, cycle: Integer) -> Integer:
        """How long DMA has left the bus idle before a cycle that is not in the past."""
        count = self.state["queue_depth"] + 1
        return cycle - self.greatest(
            count, lambda k: self.min(self.busy_after[k], cycle - self.idle_before[k])
        )

    def _cycle_of(self, idle: Integer) -> Integer:
        """When so many idle cycles will have passed. For a time that is long past it may give an earlier one."""
        count = self.state["queue_depth"] + 1
        return idle + self.greatest(
            count, lambda k: self.select(self.idle_before[k] < idle, self.busy_after[k], 0)
        )

    def _stall(self, time: Integer) -> None:
        for _ in self.when(time >> 3 > self.state["next_issue"] >> 3):
            self.state["last_stall"] = time
            self.wait(SCALAR, time)

    def issue(self, time: Integer, cycles: Integer) -> None:
        """Occupy the scalar unit, from a time that is no earlier than `next_issue`."""
        start = time >> 3
        self._stall(time)
        self._work(SCALAR, start, start + cycles)
        self.state["next_issue"] = (start + cycles) * 8 + SCALAR

    def enqueue(
        self, unit: int, issue: Integer, ready: Integer, cycles: Integer, latency: Integer, streams: Any
    ) -> tuple[Integer, Integer]:
        """Hand a unit an opcode that could issue at `issue` and whose data is there at `ready`.

        `streams` says whether it is a multiply. Gives the cycle of its start, and the time when it is done.
        """
        head, depth = self.queue_heads[unit], self.state["queue_depth"]
        oldest = depth * unit + head
        issue = self.max(issue, self.queues[oldest])
        self.issue(issue, 1)
        ready = self.max((issue & -8) + self.state["queue_latency"] * 8 + SCALAR, ready)
        if unit == MATRIX:
            start, end, latency = self._start_matrix(ready >> 3, cycles, latency, streams)
        else:
            start = self.max(ready >> 3, self.free[unit])
            end = start + cycles
        self.queues[oldest] = start * 8 + unit
        self.queue_heads[unit] = self.select(head + 1 < depth, head + 1, 0)
        self.wait(unit, self.state["last_stall"])
        self.wait(unit, ready)
        self._work(unit, start, end)
        return start, (end + latency) * 8 + unit

    def transfer_start(self, issue: Integer, ready: Integer) -> Integer:
        """The cycle in which `transfer` would ask for its memories. It changes nothing."""
        oldest = self.queues[self.state["queue_depth"] * DMA + self.queue_heads[DMA]]
        earliest = (self.max(issue, oldest) >> 3) + self.state["queue_latency"]
        return self.max(earliest, ready >> 3, self.free[DMA])

    def transfer(self, issue: Integer, ready: Integer, first: Side, second: Side) -> tuple[Integer, Integer]:
        """`enqueue` for DMA that needs the channels of two memories, or twice the same.

        A memory serves the cores in the order in which they ask. So an engine must make these calls, over all
        of its cores, in the order of `transfer_start`, and with equal starts the lowest core first.
        """
        state, select, free = self.state, self.select, self.channels_free
        start, has_two = self.transfer_start(issue, ready), self.differs(first.memory, second.memory)
        is_local = (first.memory >= SCRATCHPAD) & (first.memory <= ACCUMULATOR)
        for _ in self.when(state["span_hazards"] > 0):
            self._wait_for_other_direction(first)
            self._wait_for_other_direction(second)
        # A local fill shares its port with the data that is still arriving.
        granted = self.max(start, state["held"], select(is_local, state["read"], 0))
        granted = self.max(granted, free[first.memory], free[second.memory])
        channel, other = self.channel(first.memory), self.channel(second.memory)
        free[first.memory] = granted + channel.burst_cycles(first.bursts(channel))
        for _ in self.when(has_two):
            free[second.memory] = granted + other.burst_cycles(second.bursts(other))
        end = self.max(free[first.memory], free[second.memory])
        free[SCRATCHPAD] = free[ACCUMULATOR] = 0  # no other core needs these
        # One from a near memory does not overtake an earlier one, whose data it may be reading.
        arrival = end + channel.latency + select(has_two, other.latency, 0)
        state["arrived"] = arrived = self.max(arrival, state["arrived"])
        state["read"] = select(first.is_write > 0, state["read"], arrival)
        for _ in self.when(state["span_hazards"] > 0):
            self._note_direction(first, granted)
            self._note_direction(second, granted)
        for _ in self.when(select(is_local, 0, state["cache_lines"]) > 0):
            self._keep_from_fetch(start, end)
        place = state["queue_depth"] * DMA + self.queue_heads[DMA]
        times = self.enqueue(DMA, issue, ready, end - start, arrived - end, False)
        for _ in self.when(state["lookahead"] > 0):
            self._take_early(place, ready >> 3, start, select(first.is_write > 0, 0, state["lookahead"]))
        return times

    def _take_early(self, place: Integer, ready: Integer, start: Integer, lookahead: Integer) -> None:
        """DMA asks for a read's first bursts while the bus still has earlier ones, which frees its place."""
        state = self.state
        issued = (state["next_issue"] >> 3) - 1 + state["queue_latency"]
        state["taken"] = self.max(ready, issued, start - lookahead, state["start_before"], state["taken"])
        state["start_before"], state["last_start"] = state["last_start"], start
        self.queues[place] = state["taken"] * 8 + DMA

    def _wait_for_other_direction(self, side: Side) -> None:
        """A bus keeps no order between reads and writes, so DMA holds back those that could meet."""
        (low, high), other = side.workspace_span(), side.is_write ^ 1
        for _ in self.when((low < self.span_ends[other]) & (high > self.span_starts[other])):
            self.state["held"] = self.max(self.state["held"], self.spans_done[other])

    def _note_direction(self, side: Side, granted: Integer) -> None:
        (low, high), way = side.workspace_span(), side.is_write
        for _ in self.when(high > 0):
            is_alone = granted >= self.spans_done[way]
            self.span_starts[way] = self.select(is_alone, low, self.min(low, self.span_starts[way]))
            self.span_ends[way] = self.select(is_alone, high, self.max(high, self.span_ends[way]))
            self.spans_done[way] = self.state["arrived"]

    def _keep_from_fetch(self, start: Integer, end: Integer) -> None:
        state, place = self.state, self.state["next_transfer"]
        self.idle_before[place] = start - state["transferred"]
        self.busy_after[place] = state["transferred"] = state["transferred"] + end - start
        state["next_transfer"] = self.select(place < state["queue_depth"], place + 1, 0)

    def _start_matrix(
        self, ready: Integer, cycles: Integer, drain: Integer, streams: Any
    ) -> tuple[Integer, Integer, Integer]:
        """Its start, its end and the latency that follows. With overlap, weights load during a multiply."""
        state, select, overlap = self.state, self.select, self.state["overlap"] > 0
        unit_ready = select(overlap, state["weights_loaded"], self.free[MATRIX])
        start = self.max(ready, state["matrix_started"], unit_ready, select(streams, state["streamed"], 0))
        end = start + cycles
        state["matrix_started"] = start
        state["streamed"] = select(streams, end, state["streamed"])
        state["weights_loaded"] = select(streams, state["weights_loaded"], end)
        return start, end + select(overlap, 0, drain), select(overlap, drain, 0)

    def wait_until(self, time: Integer) -> None:
        """Leave every unit idle until a time that is no earlier than `finish`."""
        for unit in range(len(UNITS)):
            self.wait(unit, time)
        self.state["next_issue"] = self.state["finish"] = (time & -8) + SCALAR

    def leave_barrier(self, latest_finish: Integer) -> None:
        self.wait_until((latest_finish & -8) + BARRIER)

    def charge(self) -> None:
        """End a kernel: it takes the cycles up to when everything issued so far is done."""
        for unit in range(len(UNITS)):
            self.wait(unit, self.state["finish"])
        completion = self.state["finish"] >> 3
        self.counters[CYCLES] += completion - self.state["charged"]
        self.record(KERNEL_TRACK, self.state["charged"], completion)
        self.state["charged"] = completion

    def wait(self, unit: int, time: Integer) -> None:
        self._spend(unit, time & 7, time >> 3)

    def _work(self, unit: int, start: Integer, end: Integer) -> None:
        self._spend(unit, WORKING, end)
        start = self.max(start, self.free[unit])  # weights that load during a multiply add no busy time
        for _ in self.when(end > start):
            self.counters[BUSY + unit] += end - start
            self.free[unit] = end
            self.record(unit, start, end)

    def _spend(self, unit: int, state: Integer, until: Integer) -> None:
        accounted = self.accounted[unit]
        for _ in self.when(until > accounted):
            self.counters[state + (SPENT + unit * len(STATES))] += until - accounted
            self.accounted[unit] = until

    def add_event(self, track: Integer, start: Integer, end: Integer) -> None:
        """Add busy cycles to the timeline: to the latest event, if that is recent or runs on into them."""
        event, row = self.latest_event(track), self.state["row"]
        is_old = start >= event[EVENT_START] + self.state["resolution"]
        is_apart = self.differs(start, event[EVENT_END]) | self.differs(row, event[EVENT_ROW])
        for _ in self.when((self.event_counts[track] < 1) | (is_old & is_apart)):
            self.event_counts[track] += 1
            event = self.latest_event(track)
            event[EVENT_START], event[EVENT_ROW] = start, row
        event = self.latest_event(track)
        event[EVENT_END] = end
        event[EVENT_BUSY] += end - start
