"""Runs a program's cores in turn, each as far as its next Barrier or, if it is timed, its next transfer."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from twc.dialects.core.elements import UINT8, Array, Number
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.float_mode import standard_floats
from twc.engines.image import Image
from twc.engines.protocol import MEMORIES, CounterLayout, SegmentKey, Timeline
from twc.engines.reference.collisions import SHARED_MEMORY_START, find_collision
from twc.engines.reference.core import Prepared, ReferenceCore
from twc.engines.reference.memory import MainMemory
from twc.engines.reference.meter import Meter, Observer

# To the compiler's own code, unwritten memory reads as NaN or -1, so that depending on it is soon found out.
_UNDEFINED = 0xFF


def load(program: Image, threads: int, max_steps: int | None) -> "ReferenceExecutable":
    return ReferenceExecutable(program, program.core_count(threads), max_steps)


class ReferenceExecutable:
    @standard_floats()
    def __init__(self, program: Image, cores: int, max_steps: int | None) -> None:
        self.program, self.cores, self.max_steps = program, cores, max_steps
        self.constants = program.constants
        self.prepared = [Prepared.of(instruction) for instruction in program.instructions]

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        arguments: Sequence[int] = (),
        memory: Array | None = None,
    ) -> Number:
        return self.run_cores(self._start(inputs, outputs, arguments, memory))

    def measure(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        arguments: Sequence[int],
        memory: Array | None,
        counters: Array,
        timeline: Timeline | None,
        observer: Observer | None = None,
    ) -> Number:
        cores = self._start(inputs, outputs, arguments, memory)
        layout = CounterLayout.of(self.program.assembly)
        channels_free = [0] * len(MEMORIES)
        meters = [
            Meter(core, self.program.instructions, layout, counters, timeline, observer, channels_free)
            for core in cores
        ]
        return self.run_cores(cores, meters)

    def _start(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        arguments: Sequence[int],
        memory: Array | None,
    ) -> list[ReferenceCore]:
        plan, fill = self.program.assembly.memory, _UNDEFINED
        if memory is not None or not self.program.assembly.is_trusted:
            fill = 0
            for output in outputs[: len(self.program.outputs)]:
                output.fill(0)
        segments: dict[SegmentKey, Array] = {
            ("shared", 0): _filled(plan.shared, fill) if memory is None else memory,
            ("constants", 0): self.constants,
        }
        segments |= {("private", core): _filled(plan.private, fill) for core in range(self.cores)}
        segments |= {("input", index): _bytes(array) for index, array in enumerate(inputs)}
        segments |= {("output", index): _bytes(array) for index, array in enumerate(outputs)}
        main, target = MainMemory(segments), self.program.target
        shared_memory = _filled(target.on_chip_bytes["shared_memory"], fill)
        return [
            ReferenceCore(target, core, self.cores, main, tuple(arguments), fill, plan, shared_memory)
            for core in range(self.cores)
        ]

    def run_cores(self, cores: Sequence[ReferenceCore], meters: Sequence[Meter] = ()) -> Number:
        clocks = [meter.clock for meter in meters if meter.clock]
        while True:
            with np.errstate(all="ignore"), standard_floats():
                runs = [self._run_to_barrier(x, meters[x.number] if meters else None) for x in cores]
                for _ in heapq.merge(*runs):  # it resumes the core that asked first
                    pass
            self._check_collisions(cores)
            waiting = [core for core in cores if core.state == "waiting"]
            if not waiting:
                return cores[0].status
            if len(waiting) < len(cores):
                raise self.program.failure(waiting[0].position - 1, "a core waits for one that has halted")
            latest = max((clock.state["finish"] for clock in clocks), default=0)
            for clock in clocks:
                clock.leave_barrier(latest)

    def _check_collisions(self, cores: Sequence[ReferenceCore]) -> None:
        if found := find_collision([core.touched for core in cores]):
            region, verb = cores[0].main.region_at(found.address), "writes" if found.other_writes else "reads"
            if found.address < 0:
                region = cores[0].on_chip["shared_memory"]._replace(base=SHARED_MEMORY_START)
            place = self.program.assembly.locations.get(found.other_position)
            raise self.program.failure(
                found.writer_position,
                f"parallel trips collide: core {found.writer} writes byte {found.address - region.base} of "
                f"{region.name}, and with no barrier in between, core {found.other} {verb} it "
                f"({f'{place}, ' if place else ''}opcode {found.other_position})",
            )
        for core in cores:
            core.touched.clear()

    def _run_to_barrier(self, core: ReferenceCore, meter: Meter | None) -> Iterator[tuple[int, int]]:
        """Before it times a transfer that may meet another core's, it yields the cycle and the core."""
        core.state, clock = "running", meter.clock if meter and self.cores > 1 else None
        while core.state == "running":
            position = core.position
            try:
                if core.steps == self.max_steps:
                    raise ExecutionError(f"the program is still running after max_steps = {self.max_steps}")
                core.steps += 1
                result = core.execute(self.prepared[position])
            except ExecutionError as error:
                raise self.program.failure(position, str(error)) from None
            except MemoryError:
                raise self.program.failure(position, "a block is too large for any memory") from None
            if meter:
                instruction = self.prepared[position].instruction
                if meter.clock:
                    meter.clock.fetch(position)
                if clock and (cycle := clock.asks_at(instruction, meter.accesses)) is not None:
                    yield cycle, core.number
                meter.count(position, instruction, result)


def _filled(size: int, fill: int) -> Array:
    try:
        return np.full(size, fill, UINT8)
    except MemoryError:
        raise ExecutionError(f"there is not enough memory for a workspace of {size} bytes") from None


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(UINT8)
