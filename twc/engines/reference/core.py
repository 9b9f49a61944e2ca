"""One core: its registers, memories and place in the program. It is the `Core` that meanings are given."""

from typing import Any, Literal, NamedTuple

import numpy as np

from twc.dialects.core.elements import SHORT_NAMES, UINT8, Array, DType, Number
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.interface import MemoryPlan, Segment, Space
from twc.dialects.opcode.instruction import Instruction, Register
from twc.dialects.opcode.operand_rules import MOST_NESTED_CALLS, weights_suit
from twc.dialects.target.description import Target
from twc.engines.protocol import BELOW_SPILLS, ON_CHIP_NAMES
from twc.engines.reference.collisions import SHARED_MEMORY_START, Block, Touched
from twc.engines.reference.memory import MainMemory, Region, run_starts
from twc.engines.reference.registers import Registers
from twc.engines.reference.timing import Access


class Prepared(NamedTuple):
    """An instruction with all that can be worked out before it runs."""

    instruction: Instruction
    values: list[Any]
    """What its meaning takes, with gaps for the registers."""
    reads: list[tuple[int, Register, DType, int, bool]]
    """For each gap: its place, the register, its type and lanes, and whether the meaning takes an int."""
    result: tuple[Register, DType, int] | None

    @staticmethod
    def of(instruction: Instruction) -> "Prepared":
        values: list[Any] = []
        reads: list[tuple[int, Register, DType, int, bool]] = []
        result = None
        for operand, value in zip(instruction.opcode.operands, instruction.operands, strict=True):
            dtype, lanes = instruction.type_of(operand)
            if operand.role == "destination":
                result = value, dtype, lanes
                continue
            if isinstance(value, Register):
                reads.append((len(values), value, dtype, lanes, operand.type == "index"))
            elif operand.type != "index" and value is not None:
                value = dtype.type(value)
            values.append(value)
        return Prepared(instruction, values, reads, result)


class ReferenceCore:
    def __init__(
        self,
        target: Target,
        number: int,
        core_count: int,
        main: MainMemory,
        arguments: tuple[int, ...],
        fill: int,
        plan: MemoryPlan | None = None,
        shared_memory: Array | None = None,
    ) -> None:
        """Cores that run together are given one `shared_memory`."""
        self.target, self.number, self.core_count = target, number, core_count
        self.main, self.arguments, self.matrix_spaces = main, arguments, target.matrix_spaces
        self.registers = Registers(target)
        self.on_chip: dict[str, Region] = {}
        for space, size in target.on_chip_bytes.items():
            given = shared_memory if space == "shared_memory" else None
            data = np.full(size, fill, UINT8) if given is None else given
            self.on_chip[space] = Region(ON_CHIP_NAMES[space], 0, data)
        self.checked_on_chip = dict(self.on_chip)
        if plan and plan.reserved:
            below = self.on_chip["scratchpad"].data[
                : plan.checked_scratchpad(target.on_chip_bytes["scratchpad"])
            ]
            self.checked_on_chip["scratchpad"] = Region(BELOW_SPILLS, 0, below)
        self.reachable = self.on_chip
        self.weights: Array | None = None
        self.position = 0
        self.return_stack: list[int] = []
        self.state: Literal["running", "waiting", "halted"] = "running"
        self.status: Number = 0
        self.steps = 0
        self.accesses: list[Access] | None = None
        """Set to a list to have the accesses noted there."""
        self.touched: Touched = {}

    def execute(self, prepared: Prepared) -> Any:
        """Run the instruction at `position`, and return what it wrote to a register."""
        instruction, values, reads, result = prepared
        registers, values = self.registers, values.copy()
        for place, (file, number), dtype, lanes, as_int in reads:
            if file == "v":
                values[place] = registers.read_vector(number, dtype, lanes)
            else:
                value = registers.read_scalar(number, dtype)
                values[place] = int(value) if as_int else value
        self.position += 1
        self.reachable = self.checked_on_chip if instruction.checked else self.on_chip
        value = instruction.opcode.meaning(self, instruction, *values)
        if result is None:
            return None
        (file, number), dtype, lanes = result
        if file == "v":
            return registers.write_vector(number, dtype, lanes, value)
        return registers.write_scalar(number, dtype, value)

    # Memory

    def region_at(self, space: Space, address: int) -> Region:
        return self.main.region_at(address) if space == "main" else self.reachable[space]

    def read(
        self, space: Space, address: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Array:
        empty = 0 in shape
        values = (
            np.zeros(shape, dtype)
            if empty
            else self.region_at(space, address).read(address, dtype, shape, strides)
        )
        self._note(space, False, address, values, strides)
        return values

    def write(self, space: Space, address: int, values: Array, strides: tuple[int, ...]) -> None:
        if values.size:
            self.region_at(space, address).write(address, values, strides)
        self._note(space, True, address, values, strides)

    def gather(self, space: Space, addresses: Array, dtype: DType) -> Array:
        lanes = [self.region_at(space, each).read(each, dtype, (1,), (0,)) for each in addresses.tolist()]
        for address in addresses.tolist() if self.core_count > 1 else ():
            self._touch(space, Block(False, address, (1,), (0,), dtype.itemsize))
        if self.accesses is not None:
            self.accesses.append(
                Access(space, False, addresses, dtype.itemsize, self._in_flash(space, int(addresses[0])))
            )
        return np.concatenate(lanes)

    def _in_flash(self, space: Space, address: int) -> bool:
        return self.target.flash is not None and self.region_at(space, address).holds_constants

    def _touch(self, space: Space, block: Block) -> None:
        if space == "shared_memory":
            block = block._replace(address=SHARED_MEMORY_START + block.address)
            self.touched.setdefault(block, self.position - 1)
        elif space == "main" and self.main.region_at(block.address).is_shared:
            self.touched.setdefault(block, self.position - 1)

    def _note(
        self, space: Space, is_write: bool, address: int, block: Array, strides: tuple[int, ...]
    ) -> None:
        if block.size and self.core_count > 1:
            digest = hash(block.tobytes()) if is_write else 0
            self._touch(space, Block(is_write, address, block.shape, strides, block.itemsize, digest))
        if self.accesses is None:
            return
        shape, run = block.shape, block.itemsize
        if strides[-1] == run:
            shape, strides, run = shape[:-1], strides[:-1], run * shape[-1]
        starts = run_starts(address if block.size else 0, shape, strides)
        in_flash, region = block.size > 0 and self._in_flash(space, address), self.region_at(space, address)
        self.accesses.append(Access(space, is_write, starts, run, in_flash, region.base))

    def address_of(self, segment: Segment, index: int) -> int:
        index = {"input": index, "output": index, "private": self.number}.get(segment, 0)
        return self.main.bases[segment, index]

    def argument(self, index: int) -> int:
        return self.arguments[index]

    # The matrix unit

    def load_weights(self, weights: Array) -> None:
        matrix, (rows, columns) = self.target.matrix_unit, weights.shape
        assert matrix is not None
        if rows > matrix.rows or columns > matrix.columns:
            raise ExecutionError(
                f"{rows} x {columns} weights do not fit the {matrix.rows} x {matrix.columns} matrix unit"
            )
        self.weights = weights

    def weights_for(self, dtype: DType, count: int) -> Array:
        matrix = self.target.matrix_unit
        assert matrix is not None
        if count > matrix.max_stream_rows:
            raise ExecutionError(
                f"{count} rows are more than the {matrix.max_stream_rows} that one multiply streams"
            )
        if self.weights is None:
            raise ExecutionError("no weights are loaded")
        if not weights_suit(self.weights.dtype, dtype):
            raise ExecutionError(f"{SHORT_NAMES[dtype]} rows meet {SHORT_NAMES[self.weights.dtype]} weights")
        return self.weights

    # Control

    def jump(self, position: int) -> None:
        self.position = position

    def call(self, position: int, arguments: int) -> None:
        if len(self.return_stack) == MOST_NESTED_CALLS:
            raise ExecutionError(f"calls are nested more than {MOST_NESTED_CALLS} deep")
        self.registers.forget(arguments)
        self.return_stack.append(self.position)
        self.position = position

    def return_to_caller(self) -> None:
        if not self.return_stack:
            raise ExecutionError("there is no call to return from")
        self.registers.forget()
        self.position = self.return_stack.pop()

    def wait_at_barrier(self) -> None:
        self.state = "waiting"

    def halt(self, status: Number) -> None:
        self.state, self.status = "halted", status
