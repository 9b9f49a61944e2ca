"""What the timing model needs to know of each opcode, as tables that timing.py's code walks.

The timing is not translated with the opcodes, which keeps a timed program about as small as an untimed one.
A block only writes the addresses and sizes that vary into the table of accesses, and then makes one call.
"""

import ctypes
from collections.abc import Sequence
from enum import IntEnum

from twc.dialects.core.interface import COMMON_SPACES, Space
from twc.dialects.opcode.instruction import UNITS, Instruction
from twc.dialects.opcode.timing import LINE_OPCODES, fetch_cycles, ignored_unit, matrix_type, timing_of
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MAC_TYPES
from twc.engines.native.ir import I64, VOID, Operand, Value
from twc.engines.native.pieces import LaneRange, first_lanes
from twc.engines.native.state import Record, fields
from twc.engines.protocol import SCALAR, SPACES


class Rule(IntEnum):
    """How long an opcode takes."""

    FIXED = 0
    DRAIN = 1
    TRANSFER = 2
    STREAM = 3


_RULES = {"drain": Rule.DRAIN, "transfer": Rule.TRANSFER, "stream": Rule.STREAM}


class Step(ctypes.Structure):
    """An opcode. Three ranges of the register list follow each other: scalar sources, vector sources, result.

    `cycles` is for the whole opcode, or for a row of a multiply. From this one on, `plain_steps` opcodes
    of the block and line need only the scalar unit and its registers, for `plain_cycles` in all. `line` counts
    from 1, and is 0 where fetch is free. `ignored` is the unit whose accesses it does not wait for, or -1.
    """

    _fields_ = (
        *fields(numbers="unit rule cycles latency element_bytes mac_type gives_scalar ignored"),
        *fields(numbers="scalars vectors results end line first_access last_access plain_steps plain_cycles"),
    )


class Access(ctypes.Structure):
    """`outer` by `inner` runs of `run` bytes. Only a tracked one holds back, or waits for, other opcodes."""

    _fields_ = fields(numbers="space is_write is_tracked address run outer outer_stride inner inner_stride")


class Tape:
    def __init__(self, target: Target) -> None:
        self._target, self.spans = target, target.pipeline.span_hazards
        self.steps: list[tuple[int, ...]] = []
        self.accesses: list[tuple[int, ...]] = []
        self.registers: list[int] = []
        """Indices into the times at which registers are ready, where the scalar ones come first."""
        self._described: dict[Instruction, tuple[int, ...]] = {}
        self._block: list[tuple[int, ...]] = []
        self._first_access = 0

    def start_routine(self, first_access: Record) -> None:
        """Its code reaches its accesses from where the first one is."""
        self._own, self._earlier = first_access, len(self.accesses)

    def note(
        self,
        space: Space,
        is_write: bool,
        address: Value,
        run: Operand,
        dimensions: Sequence[tuple[Operand, Operand]],
        *,
        is_tracked: bool,
    ) -> None:
        """Add an access to the opcode that is being translated."""
        f, entry = address.function, self._next_access()
        (outer, outer_stride), (inner, inner_stride) = [(1, 0), (1, 0), *dimensions][-2:]
        facts = [f.coerce(fact) for fact in (address, run, outer, outer_stride, inner, inner_stride)]
        for (name, *_), fact in zip(Access._fields_[3:], facts, strict=True):
            if fact.number is None:
                entry[name] = fact
        self.accesses.append(
            (SPACES.index(space), is_write, is_tracked, *(int(fact.number or 0) for fact in facts))
        )

    def note_lanes(self, space: Space, addresses: Value, span: LaneRange, size: int) -> None:
        """Add a read for each lane of a piece of a Gather."""
        f, first = addresses.function, self._next_access().address("address")
        if span.width == 1:
            f.store(addresses, first)
        else:
            places = f.offset(
                first, f.constants("i32", [n * ctypes.sizeof(Access) for n in range(span.width)])
            )
            name = f"llvm.masked.scatter.{addresses.type.suffix}.{places.type.suffix}"
            f.call(name, VOID, addresses, places, first_lanes(f, span.used, span.width))
        self.accesses += [
            (SPACES.index(space), False, space not in COMMON_SPACES, 0, size, 1, 0, 1, 0)
        ] * span.used

    def note_whole(self, space: Space, lanes: int, size: int) -> None:
        """Add the reads of a Gather as if two of its lanes were at the two ends of the memory."""
        start, last = self._own.pointer.function.constant(I64, 0), self._target.on_chip_bytes[space] - size
        self.note(space, False, start, size, [(2, last)], is_tracked=True)
        self.note(space, False, start, size, [(lanes - 2, 0)], is_tracked=False)

    def fetch_cycles(self, instructions: Sequence[Instruction]) -> list[int]:
        return fetch_cycles(instructions, self._target) if self._target.fetch else []

    def _next_access(self) -> Record:
        return self._own.at(len(self.accesses) - self._earlier)

    def add(self, position: int, instruction: Instruction) -> None:
        """Add an opcode, whose accesses have been noted."""
        if instruction not in self._described:
            self._described[instruction] = self._describe(instruction)
        line = position // LINE_OPCODES + 1 if self._target.fetch else 0
        self._block.append((*self._described[instruction], line, self._first_access, len(self.accesses)))
        self._first_access = len(self.accesses)

    def end_block(self) -> None:
        backwards, count, total, next_line = list[tuple[int, ...]](), 0, 0, 0
        for step in reversed(self._block):
            unit, rule, cycles, latency, *_, line, first_access, last_access = step
            if line != next_line:
                count, total, next_line = 0, 0, line
            is_plain = (unit, rule, latency, first_access) == (SCALAR, Rule.FIXED, 0, last_access)
            count, total = (count + 1, total + cycles) if is_plain else (0, 0)
            backwards.append((*step, count, total))
        self.steps += reversed(backwards)
        self._block.clear()

    def _describe(self, instruction: Instruction) -> tuple[int, ...]:
        """The fields of its Step up to `end`."""
        timing, opcode = timing_of(instruction, self._target), instruction.opcode
        bounds = [len(self.registers)]
        for part in (timing.scalar_sources, timing.vector_sources, timing.results):
            self.registers += part
            bounds.append(len(self.registers))
        unit, rule = UNITS.index(timing.unit), _RULES.get(opcode.cost, Rule.FIXED)
        gives_scalar = opcode.has_destination and instruction.operands[0].file == "r"
        mac_type = MAC_TYPES.index(matrix_type(instruction.dtype)) if rule is Rule.STREAM else 0
        return (
            unit,
            rule,
            timing.cycles,
            timing.latency,
            instruction.dtype.itemsize,
            mac_type,
            gives_scalar,
            unit if ignored_unit(timing.unit, self._target) else -1,
            *bounds,
        )
