"""Gives each call its final schedule, and chooses the constants that load before their kernel starts.

DMA serves one queue in order, so a load runs ahead only across kernels that need no DMA themselves. Those
are the ones whose buffers and constants are all on chip. With several cores, the barrier that ends a kernel
waits for every transfer, and nothing runs ahead.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import Operation

from twc.dialects.opcode.timing import channel_of
from twc.dialects.tile.ops import ConstantOp, ForOp
from twc.passes.schedule.accelerator.choices import Option, decide
from twc.passes.schedule.accelerator.cost_model import Schedule
from twc.passes.schedule.accelerator.search import option_of, rivals
from twc.passes.schedule.residency.calls import Call, Calls
from twc.passes.schedule.residency.estimates import Situation, fastest
from twc.passes.schedule.residency.placement import Placement, fits

_FARTHEST = 16
"""The most calls by which a load runs ahead."""


class Preload(NamedTuple):
    """The constants of one or more calls, side by side in the scratchpad."""

    schedule: Schedule
    call: Call
    """The first that reads them."""
    before: Operation
    """Where their transfers are issued."""
    address: int


class _Slot(NamedTuple):
    before: Operation
    life: range
    address: int
    wait: float
    """How long the kernel waits for its constants."""


def _transfer_times(schedule: Schedule) -> list[float]:
    return [stream.transfer.cycles * stream.preloaded_tiles for stream in schedule.plan.preloaded]


def _preloaded_bytes(schedule: Schedule) -> int:
    return sum(stream.slot_bytes for stream in schedule.plan.preloaded)


def _own_bytes(schedule: Schedule) -> int:
    return schedule.plan.used("scratchpad") - _preloaded_bytes(schedule)


class Prefetcher:
    """Takes the calls in order, and follows the time at which each one and each transfer will start."""

    def __init__(self, program: Calls, placement: Placement) -> None:
        self.calls, self.times, self.placement = program.calls, program.times, placement
        self.target, self.estimates = placement.target, placement.estimates
        self.scratchpad, self.schedules = placement.maps["scratchpad"], list(placement.schedules)
        self.latency = channel_of(self.target, is_constant=True).latency
        self.preloads: dict[Call, Preload] = {}

        self.starts = [0.0]
        self.transfer_starts: list[float] = []
        self.dma_free = 0.0
        self.earliest = 0
        """The first call before which the next transfers can be issued."""

        self.alike: dict[object, list[Call]] = defaultdict(list)
        self.same_constants: dict[object, list[Call]] = defaultdict(list)
        for call in self.calls:
            self.alike[placement.situation(call)[:2]].append(call)
            self.same_constants[self._constants_key(call)].append(call)
        self.least_rooms: dict[object, set[tuple[int, int]]] = {
            key: {placement.room(call.time) for call in calls} for key, calls in self.alike.items()
        }
        self.built: dict[object, list[Schedule]] = defaultdict(list)

        savings = self._savings()
        for call in self.calls:
            if call.time and self.calls[call.time - 1].op.parent is not call.op.parent:
                self.earliest = call.time
            if self.schedules[call.time] and call not in self.preloads:
                self._schedule(call, savings[call.time + 1])
            self._run(call)

    def offer_for_timing(self, name: str, calls: list[Call]) -> None:
        """Let the driver replace the schedule of a function's calls by another that fits the same memory."""
        if (schedule := self.schedules[calls[0].time]) is None:
            return
        scratchpad, accumulators = map(
            min, zip(*(self.placement.room(call.time) for call in calls), strict=True)
        )
        ahead = _preloaded_bytes(schedule)
        situation = Situation(
            *self.placement.situation(calls[0])[:2], (scratchpad + ahead, accumulators), ahead > 0
        )

        def suits(other: Schedule) -> bool:
            return min(1, ahead) <= _preloaded_bytes(other) <= ahead and _own_bytes(other) <= scratchpad

        def others(limit: float) -> list[Option]:
            return [x for x in rivals(situation.nest(self.target), self.target, limit) if suits(x.value)]

        chosen = decide(name, option_of(schedule), others, [name] * len(calls))
        for call in calls:
            self.schedules[call.time] = chosen
            if call in self.preloads:
                self.preloads[call] = self.preloads[call]._replace(schedule=chosen)

    def _constants_key(self, call: Call) -> object:
        owners = (buffer and buffer.owner for buffer in call.buffers)
        constants = tuple(id(x.values.array) for x in owners if isinstance(x, ConstantOp))
        return self.placement.situation(call)[:2], call.op.parent, constants

    def _with_preloads(self, call: Call) -> Schedule | None:
        nest = call.kernel.nest
        if self.target.cores > 1 or not (self.schedules[call.time] and nest and nest.constants):
            return None
        constants = (call.buffers[number] for number in nest.constants)
        if not all(x and isinstance(x.owner, ConstantOp) for x in constants):
            return None
        situation = self.placement.situation(call)
        sizes = {x.base: x.footprint() * x.dtype.itemsize for stage in nest.stages for x in stage.inputs}
        if sum(sizes.get(constant, 0) for constant in nest.constants) > situation.room[0]:
            return None
        schedule = self.estimates.adapted(situation._replace(preloads=True))
        return schedule if schedule and schedule.plan.preloaded else None

    def _uses_dma(self, call: Call) -> bool:
        if schedule := self.schedules[call.time]:
            return schedule.plan.uses_dma
        return not call.kernel.is_fill or self.placement.situation(call).spaces != ("scratchpad",)

    def _savings(self) -> list[float]:
        """For each call, the cycles that it and those after it save if the call before leaves DMA idle."""
        savings = [0.0] * (len(self.calls) + 1)
        for call in reversed(self.calls):
            later, streamed = savings[call.time + 1], self.schedules[call.time]
            if streamed and (ahead := self._with_preloads(call)):
                gain = streamed.cycles - ahead.cycles + (0 if ahead.plan.uses_dma else later)
                savings[call.time] = min(max(gain, 0), sum(_transfer_times(ahead)) + self.latency)
            elif not self._uses_dma(call):
                savings[call.time] = later
        return savings

    def _schedule(self, call: Call, later_saving: float) -> None:
        situation, streamed = self.placement.situation(call), self.schedules[call.time]
        assert streamed is not None
        if ahead := self._with_preloads(call):
            slot, readers = self._slot(call, ahead)
            saving = 0 if ahead.plan.uses_dma else min(later_saving, ahead.cycles)
            # A load that serves several calls or every trip of a loop is paid for once.
            shares = math.inf if isinstance(slot.before, ForOp) else len(readers)
            if ahead.cycles + slot.wait / shares - saving < streamed.cycles:
                final = self._final(situation._replace(preloads=True), ahead)
                self._preload(call, final if final.plan.preloaded else ahead)
                return
        alone = self.estimates.alone(call.kernel)
        is_unchanged = alone and set(situation.spaces) == {"main"} and fits(alone, situation.room)
        self.schedules[call.time] = alone if is_unchanged else self._final(situation, streamed)

    def _final(self, situation: Situation, known: Schedule) -> Schedule:
        """Calls of one kernel share a schedule where their rooms allow, so that it is compiled once."""
        built = self.built[situation.kernel, situation.spaces, situation.preloads]
        found = fastest(*(x for x in built if fits(x, situation.room)))
        if found is None or found.cycles > 1.03 * known.cycles:
            rooms = [*self.least_rooms[situation[:2]], situation.room]
            scratchpad, accumulators = (
                min(room[i] for room in rooms if 2 * room[i] >= own) for i, own in enumerate(situation.room)
            )
            found = self.estimates.searched(situation._replace(room=(scratchpad, accumulators)))
            if found is None or found.cycles > 1.03 * known.cycles:
                found = known
            built.append(found)
        return found

    def _address(self, life: range, readers: list[Call], schedule: Schedule) -> int | None:
        """For the schedule's constants, if they leave every call in their life the room that it needs."""
        address = self.scratchpad.find(_preloaded_bytes(schedule), life)
        for call in (self.calls[time] for time in life):
            if self.placement.takes_whole_chip(call):
                return None
            own = schedule if call in readers else self.schedules[call.time]
            room = self.placement.room(call.time)
            if own and (_own_bytes(own) > min(address, room[0]) or own.plan.used("accumulator") > room[1]):
                return None
        return address if address >= 0 else None

    def _slot(self, call: Call, schedule: Schedule) -> tuple[_Slot, list[Call]]:
        """When and where the constants load, and the calls that they then serve."""
        repeats = [x for x in self.same_constants[self._constants_key(call)] if x.time >= call.time]
        repeats = [x for x in repeats if x not in self.preloads]
        for readers in (repeats, [call]):
            for before, life, wait in self._moments(call, readers[-1], _transfer_times(schedule)):
                if (address := self._address(life, readers, schedule)) is not None:
                    return _Slot(before, life, address, wait), readers
        raise AssertionError("a schedule's room includes its constants")

    def _moments(
        self, call: Call, last: Call, times: list[float]
    ) -> Iterator[tuple[Operation, range, float]]:
        """Where the transfers could be issued, the earliest first, with their life and the kernel's wait."""
        if isinstance(loop := call.op.parent_op(), ForOp):
            yield loop, self.times[loop], sum(times) + self.latency
        for time in range(max(self.earliest, call.time - _FARTHEST), call.time + 1):
            starts = self._transfer_starts(time, times)
            # Issue stops at a full queue, and with it the kernel that should run meanwhile.
            queued = (self.transfer_starts[-self.target.queue_depth :] + starts[:-1])[
                : -self.target.queue_depth
            ]
            stalls = bool(queued) and queued[-1] > self.starts[time] + self.latency + sum(times[:-1])
            if time == call.time or (starts[0] < self.starts[time + 1] and not stalls):
                wait = max(0.0, starts[-1] + self.latency - self.starts[call.time])
                yield self.calls[time].op, range(time, last.time + 1), wait

    def _transfer_starts(self, time: int, times: list[float]) -> list[float]:
        """Of transfers that are issued before this call, followed by the end of the last."""
        starts = [max(self.dma_free, self.starts[time])]
        for cycles in times:
            starts.append(starts[-1] + cycles)
        return starts

    def _preload(self, call: Call, schedule: Schedule) -> None:
        slot, readers = self._slot(call, schedule)
        self.scratchpad.take(slot.address, _preloaded_bytes(schedule), slot.life)
        preload = Preload(schedule, call, slot.before, slot.address)
        for reader in readers:
            self.preloads[reader], self.schedules[reader.time] = preload, schedule
        if not isinstance(slot.before, ForOp):
            *starts, self.dma_free = self._transfer_starts(slot.life.start, _transfer_times(schedule))
            self.transfer_starts += starts
            self.earliest = slot.life.start
            self.starts[call.time] += slot.wait

    def _run(self, call: Call) -> None:
        schedule = self.schedules[call.time]
        self.starts.append(self.starts[-1] + (schedule.cycles - schedule.plan.toll if schedule else 0))
        if self._uses_dma(call):
            self.earliest, self.dma_free = call.time + 1, max(self.dma_free, self.starts[-1])
