"""Turns what a core noted when it stopped into the error that the user sees."""

import ctypes

from twc.dialects.core.elements import SHORT_NAMES, UINT64
from twc.dialects.core.errors import ExecutionError
from twc.dialects.opcode.operand_rules import CHECK_FAILED, MATRIX_TYPES
from twc.engines.image import Image
from twc.engines.native.layout import Layout
from twc.engines.native.state import SEGMENT_TABLE, Core, Fault
from twc.engines.protocol import BELOW_SPILLS, ON_CHIP_NAMES, SPACES


def error_of(program: Image, core: Core, max_steps: int | None) -> ExecutionError:
    position, first, second = core.fault_position, core.fault_first, core.fault_second
    instruction, matrix = program.instructions[position], program.target.matrix_unit
    match Fault(core.fault):
        case Fault.READ | Fault.WRITE:
            message = _bad_access(program, core)
        case Fault.INDEX:
            index = first % (1 << 64) if instruction.dtype == UINT64 else first
            message = f"index {index} is out of range for a size of {second}"
        case Fault.CHECK:
            message = CHECK_FAILED
        case Fault.DIVISION:
            message = "integer division by zero"
        case Fault.STEPS:
            position += first
            message = f"the program is still running after max_steps = {max_steps}"
        case Fault.DESERTED:
            message = "a core waits for one that has halted"
        case Fault.RETURN:
            message = "there is no call to return from"
        case Fault.WEIGHTS_SIZE:
            assert matrix is not None
            message = (
                f"{first} x {second} weights do not fit the {matrix.rows} x {matrix.columns} matrix unit"
            )
        case Fault.WEIGHTS_TYPE:
            other = (
                f"{SHORT_NAMES[instruction.dtype]} rows meet {SHORT_NAMES[MATRIX_TYPES[first - 1]]} weights"
            )
            message = other if first else "no weights are loaded"
        case Fault.STREAM_LENGTH:
            assert matrix is not None
            message = f"{first} rows are more than the {matrix.max_stream_rows} that one multiply streams"
        case Fault.ROWS_OVERLAP:
            message = f"result rows of {first} bytes overlap at a stride of {second}"
        case Fault.REWRITES:
            message = f"a transfer writes {first} bytes into a span of only {second}"
    return program.failure(position, message)


def _bad_access(program: Image, core: Core) -> str:
    layout, address, size = Layout(program), core.fault_first, core.fault_second
    verb, space = "write" if core.fault == Fault.WRITE else "read", SPACES[core.fault_space]
    if space != "main":
        length = layout.checked_sizes[space]
        name = ON_CHIP_NAMES[space] if length == program.target.on_chip_bytes[space] else BELOW_SPILLS
    else:
        # The message is about the nearest segment, so that it can say by how much the access missed.
        starts = (ctypes.c_int64 * len(layout.segments)).from_address(ctypes.addressof(core) + SEGMENT_TABLE)
        start, segment = min(
            zip(starts, layout.segments, strict=True),
            key=lambda each: max(each[0] - address, address - each[0] - each[1].size + 0.5),
        )
        address, name, length = address - start, segment.name, segment.size
        if address >= 0 and address + size <= length:
            return f"a write to {name}, which is read-only"
    return f"a {verb} of bytes {address} to {address + size - 1} is outside {name}, of {length} bytes"
