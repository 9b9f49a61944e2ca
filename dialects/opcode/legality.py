"""Whether assembled code can run on a target. The engines rely on every rule here."""

from numbers import Integral, Real

import numpy as np

from twc.dialects.core.elements import INT32, INT64, SHORT_NAMES, STORAGE_ONLY, is_float, kind
from twc.dialects.core.errors import Error, VerificationError
from twc.dialects.core.interface import COMMON_SPACES
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.assembly import Assembly
from twc.dialects.opcode.custom import CustomOpcode
from twc.dialects.opcode.instruction import (
    MOST_REGISTERS_IN_GROUP,
    Instruction,
    Operand,
    OperandValue,
    Register,
    group_size,
)
from twc.dialects.opcode.operand_rules import check_block
from twc.dialects.opcode.timing import matrix_type, weights_type
from twc.dialects.target.description import Target

_BLOCK_OPERANDS = ("run", "outer_count", "inner_count", "dst_outer_stride", "dst_inner_stride")
_MOVING_OPERATIONS = ("select", "convert", "saturate", "bitcast")


def check_assembly(assembly: Assembly, target: Target) -> None:
    instructions = assembly.instructions
    if not instructions or instructions[-1].opcode not in (isa.Halt, isa.Return, isa.Jump):
        raise VerificationError("a program must end in Halt, Return or Jump")
    for space in ("scratchpad", "shared_memory"):
        if (used := getattr(assembly.memory, space)) > (available := target.on_chip_bytes[space]):
            raise VerificationError(f"the program uses {used} bytes of {space}; the target has {available}")
    legal: set[Instruction] = set()
    for position, instruction in enumerate(instructions):
        if instruction in legal:
            continue
        try:
            check_instruction(instruction, target)
            _check_references(instruction, assembly)
        except Error as error:
            place = f"{assembly.locations[position]}: " if position in assembly.locations else ""
            raise VerificationError(f"{place}opcode {position}, {instruction.mnemonic}: {error}") from None
        legal.add(instruction)


def check_fixed(operand: Operand, value: OperandValue) -> None:
    """Check an operand that is fixed in the encoding: a setting, or a label's position."""
    if operand.choices:
        if value is None or value not in operand.choices:
            raise Error(f"{operand.name} cannot be {value}")
    elif not isinstance(value, Integral):
        raise Error(f"{operand.name} must be a whole number, not {value}")


def check_instruction(instruction: Instruction, target: Target) -> None:
    _check_unit(instruction, target)
    for operand, value in zip(instruction.opcode.operands, instruction.operands, strict=True):
        if operand.role in ("setting", "label"):
            check_fixed(operand, value)
    _check_element_type(instruction)
    _check_settings(instruction, target)
    if not target.floats:
        _check_no_floats(instruction)
    for operand, value in zip(instruction.opcode.operands, instruction.operands, strict=True):
        if isinstance(value, Register):
            _check_register(instruction, operand, value, target)
        elif operand.role in ("destination", "source"):
            _check_immediate(instruction, operand, value)
    if instruction.opcode in (isa.Dma, isa.DmaFill):
        block = [instruction.get(name) for name in _BLOCK_OPERANDS]
        if Register not in map(type, block):
            check_block(*block)


def _check_unit(instruction: Instruction, target: Target) -> None:
    unit, lanes = instruction.unit, instruction.lanes
    if getattr(target, "matrix_unit" if unit == "matrix" else unit) is None:
        raise Error(f"the target has no {unit} unit")
    if isinstance(instruction.opcode, CustomOpcode) and instruction.opcode.name not in target.instructions:
        raise Error(f"the target has no [instructions.{instruction.opcode.name}]")
    if (operation := instruction.opcode.operation) and not target.has_opcode(operation.name):
        raise Error(f"the target has no vector.{operation.key}")
    if lanes < 1 or (lanes > 1) != (unit == "vector"):
        raise Error(f"it cannot have {lanes} lanes on the {unit} unit")
    if group_size(instruction.dtype, lanes, target.lanes) > MOST_REGISTERS_IN_GROUP:
        raise Error(f"its lanes need more than {MOST_REGISTERS_IN_GROUP} registers")
    if unit == "matrix" and (matrix := target.matrix_unit):
        dtype, is_weights = instruction.dtype, instruction.opcode is isa.LoadWeights
        name = weights_type(matrix, dtype) if is_weights else matrix_type(dtype)
        if name not in matrix.cycles_per_row:
            raise Error(f"the matrix unit does not take {SHORT_NAMES[dtype]}")


def _check_element_type(instruction: Instruction) -> None:
    opcode, dtype = instruction.opcode, instruction.dtype
    operation = opcode.operation
    if opcode is isa.Reduce:
        operation = OPERATIONS[instruction.get("combiner")]
    computes = opcode in (isa.Maths, isa.Iota, isa.JumpIf, isa.JumpCompare) or (
        operation is not None and operation.name not in _MOVING_OPERATIONS
    )
    is_taken = kind(dtype) in opcode.kinds if opcode.kinds else dtype == INT64
    if not (operation.takes(dtype) if operation else is_taken) or (computes and dtype in STORAGE_ONLY):
        raise Error(f"it is not defined on {SHORT_NAMES[dtype]}")
    if operation and operation.result == "given":
        operation.result_type([dtype], instruction.get("to"))


def _check_no_floats(instruction: Instruction) -> None:
    types = [instruction.type_of(operand)[0] for operand in instruction.opcode.operands]
    if isinstance(instruction.opcode, CustomOpcode):
        types += [step.dtype for step in instruction.opcode.definition.steps]
    for dtype in filter(is_float, [instruction.dtype, *types]):
        raise Error(f"it needs {SHORT_NAMES[dtype]}, and the target has floats = false")


def _check_settings(instruction: Instruction, target: Target) -> None:
    opcode, get = instruction.opcode, instruction.get
    spaces = [get(name) for name in ("space", "dst_space", "src_space") if name in opcode.positions]
    if "scratchpad" in spaces and not target.scratchpad:
        raise Error("the target has no scratchpad")
    if "accumulator" in spaces and not target.matrix:
        raise Error("the target has no accumulators")
    if "shared_memory" in spaces and not target.shared_memory:
        raise Error("the target has no shared memory")
    has_common = any(space in COMMON_SPACES for space in spaces)
    if has_common and target.timed and instruction.unit == "vector":
        raise Error("the vector unit reaches only the scratchpad and the accumulators")
    if opcode is isa.Dma and (not has_common or spaces[0] == spaces[1]):
        raise Error("one side must be main or shared memory, and the other a different space")
    if opcode is isa.Slice and not 0 <= get("start") < get("start") + get("length") <= instruction.lanes:
        raise Error(f"{get('length')} lanes from lane {get('start')} are not among its {instruction.lanes}")
    if opcode is isa.Gather and get("offset_type") not in (INT32, INT64):
        raise Error("its offsets must be i32 or i64")
    if opcode is isa.Maths and OPERATIONS[get("function")].arity != 1 + (get("rhs") is not None):
        raise Error(f"{get('function')} takes {OPERATIONS[get('function')].arity} operands")
    if opcode is isa.Call and not 0 <= get("arguments") <= target.scalar.registers:
        raise Error(f"{get('arguments')} arguments do not fit in {target.scalar.registers} registers")


def _check_register(instruction: Instruction, operand: Operand, register: Register, target: Target) -> None:
    dtype, lanes = instruction.type_of(operand)
    if register.file == "r":
        if lanes > 1 and operand.role == "destination":
            raise Error(f"{operand.name} must be a vector register, not {register}")
        count, available = 1, target.scalar.registers
    else:
        if lanes == 1 or target.vector is None:
            raise Error(f"{operand.name} must be a scalar, not {register}")
        count, available = group_size(dtype, lanes, target.lanes), target.vector.registers
    if count > MOST_REGISTERS_IN_GROUP:
        raise Error(
            f"{operand.name} covers {count} registers, and a group has at most {MOST_REGISTERS_IN_GROUP}"
        )
    if not 0 <= register.number <= available - count:
        last = Register(register.file, register.number + count - 1)
        raise Error(f"{operand.name} needs {last}, and the target has {available} such registers")


def _check_immediate(instruction: Instruction, operand: Operand, value: OperandValue) -> None:
    if operand.role == "destination":
        raise Error(f"{operand.name} must be a register, not {value}")
    dtype, _ = instruction.type_of(operand)
    left_out = value is None and operand.default is None
    if not left_out and not isinstance(value, (Real if is_float(dtype) else Integral, np.bool_)):
        raise Error(f"{operand.name} must be a register or a value of type {SHORT_NAMES[dtype]}, not {value}")


def _check_references(instruction: Instruction, assembly: Assembly) -> None:
    """Labels, inputs, outputs and arguments must exist."""
    opcode, get = instruction.opcode, instruction.get
    if "target_program_counter" in opcode.positions:
        what, index, count = "opcode", get("target_program_counter"), len(assembly.instructions)
    elif opcode is isa.Argument:
        what, index, count = "argument", get("index"), assembly.argument_count
    elif opcode is isa.Address and get("segment") in ("input", "output"):
        what, index = get("segment"), get("index")
        count = len(getattr(assembly.signature, "inputs" if what == "input" else "written", ()))
    else:
        return
    if not 0 <= index < count:
        raise Error(f"there is no {what} {index}; the program has {count}")
