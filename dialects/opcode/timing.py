"""How long each opcode takes. The engines and the compiler's cost model use these rules, and docs/timing.md
gives them in words.
"""

from typing import Any, NamedTuple, TypeVar

from twc.dialects.core.elements import INT8, UINT8, DType
from twc.dialects.opcode.custom import CustomOpcode
from twc.dialects.opcode.instruction import Instruction, Register, Unit, group_size
from twc.dialects.opcode.instruction_set import Slice
from twc.dialects.target.description import MatrixUnit, Target, VectorUnit

DMA_DIMENSIONS = 2
"""How many dimensions one transfer covers besides its contiguous run."""

Integer = TypeVar("Integer", bound=Any)
"""A Python int, or a value of the machine code that the native engine is writing."""


class Timing(NamedTuple):
    """What is known of an instruction before it runs.

    Registers are numbered through both files, the scalar ones first.
    """

    unit: Unit
    cycles: int
    """How long it occupies the unit. A multiply takes this for each row; for DMA, see `transfer_cycles`."""
    latency: int
    """The cycles from then until its result can be used."""
    scalar_sources: tuple[int, ...]
    vector_sources: tuple[int, ...]
    results: tuple[int, ...]


def transfer_cycles(runs: Integer, run: Any, burst_bytes: Any, cores: Any, bytes_per_cycle: Any) -> Integer:
    """For `runs` runs of `run` bytes. Each moves in whole bursts, and the cores share the bandwidth evenly."""
    moved = runs * ((run + burst_bytes - 1) // burst_bytes) * burst_bytes
    return (moved * cores + bytes_per_cycle - 1) // bytes_per_cycle


def matrix_type(dtype: DType) -> str:
    """An operand type as `matrix.cycles_per_row` spells it."""
    return "int8" if dtype in (INT8, UINT8) else dtype.name


def row_cycles(unit: MatrixUnit, dtype: DType) -> int:
    """The cycles for one row to enter the matrix unit."""
    return unit.cycles_per_row[matrix_type(dtype)]


def weights_cycles(unit: MatrixUnit, dtype: DType) -> int:
    """The cycles to load a block of weights, however small."""
    return unit.rows * row_cycles(unit, dtype)


def drain_cycles(unit: MatrixUnit) -> int:
    """The cycles from when a multiply's last row has entered until its results have left."""
    return unit.rows + unit.columns - 2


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


def _cost(instruction: Instruction, registers: list[range], target: Target) -> tuple[Unit, int, int]:
    opcode, unit = instruction.opcode, instruction.unit
    if unit == "matrix":
        assert target.matrix is not None
        if opcode.cost == "weights":
            return unit, weights_cycles(target.matrix, instruction.dtype), 0
        return unit, row_cycles(target.matrix, instruction.dtype), drain_cycles(target.matrix)
    if unit == "dma" or (unit == "scalar" and opcode.accesses_memory and instruction.get("space") == "main"):
        dma = target.dma
        assert dma is not None
        return "dma", transfer_cycles(1, 1, dma.burst_bytes, target.cores, dma.bytes_per_cycle), dma.latency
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
