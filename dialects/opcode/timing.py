"""How long each opcode takes. The engines and the compiler's cost model use these rules, and docs/timing.md
gives them in words.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from twc.dialects.core.elements import INT8, UINT8, DType
from twc.dialects.core.interface import COMMON_SPACES
from twc.dialects.opcode.custom import CustomOpcode
from twc.dialects.opcode.encoding import WORD_BYTES, words_of
from twc.dialects.opcode.instruction import Instruction, Register, Unit, group_size
from twc.dialects.opcode.instruction_set import Slice
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MatrixUnit, VectorUnit

DMA_DIMENSIONS = 2
"""How many dimensions one transfer covers besides its contiguous run."""

BLOCK_SHIFT = 6
"""Opcodes wait for each other's accesses to on-chip memory by blocks of 64 bytes."""

LINE_OPCODES = 16
"""How many opcodes the instruction cache reads at a time."""

Integer = TypeVar("Integer", bound=Any)
"""A Python int, or a value of the machine code that the native engine is writing."""


class Timing(NamedTuple):
    """What is known of an instruction before it runs.

    Registers are numbered through both files, the scalar ones first.
    """

    unit: Unit
    cycles: int
    """How long it occupies the unit. A multiply takes this for each row. For DMA it is only one burst, as the
    size and the memory of a transfer are known when it runs."""
    latency: int
    """The cycles from then until its result can be used."""
    scalar_sources: tuple[int, ...]
    vector_sources: tuple[int, ...]
    results: tuple[int, ...]


@lru_cache(maxsize=256)
def exact_rate(rate: float) -> Fraction:
    """What a target file means by a number: 0.1 is a tenth, and 0.333333333333 a third."""
    return Fraction(rate).limit_denominator(100_000)


class Channel(NamedTuple):
    """The way to a memory that DMA reaches. It moves `bytes` in `cycles`, for one transfer at a time.

    In the native engine, its fields are values of machine code.
    """

    bytes: int
    cycles: int
    burst_bytes: int
    latency: int

    @property
    def bytes_per_cycle(self) -> Fraction:
        return Fraction(self.bytes, self.cycles)

    def transfer_cycles(self, runs: Integer, run: Any) -> Integer:
        """How long `runs` runs of `run` bytes hold it. Each run moves in whole bursts."""
        return self.burst_cycles(runs * self.bursts(run))

    def bursts(self, run: Any) -> Any:
        return (run + self.burst_bytes - 1) // self.burst_bytes

    def aligned_bursts(self, start: Any, run: Any) -> Any:
        """Those that a run touches if bursts are aligned. `start` counts from its segment's start."""
        return self.bursts(start + run) - start // self.burst_bytes

    def burst_cycles(self, bursts: Integer) -> Integer:
        return (bursts * self.burst_bytes * self.cycles + self.bytes - 1) // self.bytes


def bus_bytes(target: Target) -> int:
    """The width of the bus, and of DMA's ports into the on-chip memories."""
    assert target.dma is not None
    return max(WORD_BYTES, 1 << (math.ceil(target.dma.bytes_per_cycle) - 1).bit_length())


@lru_cache(maxsize=64)
def channel_of(target: Target, memory: str = "main", is_constant: bool = False) -> Channel:
    """`memory` is a Space or "flash". Constants are in the flash if there is one.

    A core's own memory has one for fills, which is main memory's unless fills are local.
    """
    assert target.dma is not None
    if memory in ("scratchpad", "accumulator") and target.pipeline.local_fills:
        return Channel(bus_bytes(target), 1, bus_bytes(target), target.pipeline.dma_latency)
    keys, burst_bytes = target.dma, target.dma.burst_bytes
    if target.flash and (memory == "flash" or (memory == "main" and is_constant)):
        keys, burst_bytes = target.flash, target.flash.burst_bytes
    elif target.shared_memory and memory == "shared_memory":
        keys = target.shared_memory
    latency = keys.latency + target.pipeline.dma_latency
    return Channel(*exact_rate(keys.bytes_per_cycle).as_integer_ratio(), burst_bytes, latency)


def fetch_cycles(instructions: Sequence[Instruction], target: Target) -> list[int]:
    """For each line of a program, how long its entry in the index and its words hold the bus."""
    channel, cycles = channel_of(target), list[int]()
    for start in range(0, len(instructions), LINE_OPCODES):
        words = sum(len(words_of(each)) for each in instructions[start : start + LINE_OPCODES])
        bursts = channel.bursts(WORD_BYTES) + channel.bursts(words * WORD_BYTES)
        cycles.append(max(channel.burst_cycles(bursts), 1 + words))
    return cycles


def ignored_unit(unit: Unit, target: Target) -> Unit | None:
    """The unit whose earlier accesses an opcode on `unit` does not wait for, as they stay in order anyway."""
    return unit if unit == "matrix" or (unit == "vector" and target.pipeline.span_hazards) else None


def matrix_type(dtype: DType) -> str:
    """An operand type as `matrix.cycles_per_row` spells it."""
    return "int8" if dtype in (INT8, UINT8) else dtype.name


def weights_type(unit: MatrixUnit, dtype: DType) -> str:
    """The type as which weights load. An int16 array takes 8-bit weights too."""
    name = matrix_type(dtype)
    return "int16" if name == "int8" and name not in unit.cycles_per_row else name


def row_cycles(unit: MatrixUnit, dtype: DType) -> int:
    """The cycles for one row to enter the matrix unit."""
    return unit.cycles_per_row[matrix_type(dtype)]


def weights_cycles(target: Target, dtype: DType, *, by_rows: bool = True, by_columns: bool = False) -> int:
    """The cycles to load a block of weights, however small, whose rows or columns are adjacent elements."""
    unit = target.matrix
    assert unit is not None
    reads = unit.rows
    if target.pipeline.adjacent_weights and not by_rows:
        reads = unit.columns if by_columns else unit.rows * unit.columns
    streamed = reads * unit.cycles_per_row[weights_type(unit, dtype)]
    return math.ceil(streamed / exact_rate(unit.weight_rows_per_cycle))


def drain_cycles(target: Target) -> int:
    """The cycles from when a multiply's last row has entered until its results have left."""
    unit, latency = target.matrix, target.pipeline.matrix_latency
    assert unit is not None
    return unit.rows + unit.columns - 2 if latency is None else latency


def reduction_cycles(unit: VectorUnit) -> int:
    """The cycles to combine the lanes of one register."""
    return unit.lanes.bit_length() - 1


def _registers(instruction: Instruction, position: int, target: Target) -> range:
    """The numbers of the registers that an operand covers."""
    register = instruction.operands[position]
    if not isinstance(register, Register):
        return range(0)
    if register.file == "r":
        return range(register.number, register.number + 1)
    first = target.scalar.registers + register.number
    dtype, lanes = instruction.type_of(instruction.opcode.operands[position])
    return range(first, first + group_size(dtype, lanes, target.lanes))


def _vector_cycles(instruction: Instruction, registers: list[range], unit: VectorUnit) -> int:
    cost = instruction.opcode.cost
    if cost == "indexed" or (cost == "access" and instruction.get("stride") is not None):
        return instruction.lanes
    if instruction.opcode is Slice:
        return len(registers[0])
    widest = max([group_size(instruction.dtype, instruction.lanes, unit.lanes), *map(len, registers)])
    if cost == "slow":
        return widest * unit.slow_cycles
    return widest + reduction_cycles(unit) if cost == "reduction" else widest


def _is_adjacent(weights: Instruction, axis: str) -> bool:
    """Whether one row or column of weights follows the other at once. A stride in a register is taken to."""
    count, stride = weights.get(f"{axis}s"), weights.get(f"{axis}_stride")
    if isinstance(stride, Register) or stride == weights.dtype.itemsize:
        return True
    return not isinstance(count, Register) and count <= 1


def _cost(instruction: Instruction, registers: list[range], target: Target) -> tuple[Unit, int, int]:
    opcode, unit = instruction.opcode, instruction.unit
    if unit == "matrix":
        assert target.matrix is not None
        if opcode.cost == "weights":
            by_rows, by_columns = _is_adjacent(instruction, "column"), _is_adjacent(instruction, "row")
            return unit, weights_cycles(target, instruction.dtype, by_rows=by_rows, by_columns=by_columns), 0
        return unit, row_cycles(target.matrix, instruction.dtype), drain_cycles(target)
    space = instruction.get("space") if unit == "scalar" and opcode.accesses_memory else None
    if unit == "dma" or space in COMMON_SPACES:
        channel = channel_of(target, space or "main")
        return "dma", channel.transfer_cycles(1, 1), channel.latency
    if unit == "vector":
        assert target.vector is not None
        cycles, latency = _vector_cycles(instruction, registers, target.vector), target.vector.latency
    else:
        cycles, latency = target.scalar.slow_cycles if opcode.cost == "slow" else 1, 0
    if isinstance(opcode, CustomOpcode):
        each, latency = opcode.definition.cost_on(target)
        cycles *= each
    return unit, cycles, latency


def timing_of(instruction: Instruction, target: Target) -> Timing:
    registers = [_registers(instruction, position, target) for position in range(len(instruction.operands))]
    has_result, first_vector = instruction.opcode.has_destination, target.scalar.registers
    sources = {register for group in registers[has_result:] for register in group}
    return Timing(
        *_cost(instruction, registers, target),
        tuple(register for register in sources if register < first_vector),
        tuple(register for register in sources if register >= first_vector),
        tuple(registers[0] if has_result else ()),
    )
