"""The rules of flat code that take more than one op to check.

- An instruction is one that the target can run, and its immediates are values of their types.
- A label is defined once in its function, and a callee is a private function that takes that many arguments.
- A function uses temporaries or registers, not both. A temporary has one type.
- Data do not overlap.
"""

from collections.abc import Mapping
from itertools import pairwise

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from twc.dialects.core.elements import INT64, SHORT_NAMES, DType, is_float, value_range
from twc.dialects.core.errors import Error
from twc.dialects.core.locations import broken_rule
from twc.dialects.core.module import functions, is_private
from twc.dialects.core.op import require
from twc.dialects.opcode.instruction import Instruction, Operand, Register
from twc.dialects.opcode.instruction_set import Call, Return
from twc.dialects.opcode.legality import check_instruction
from twc.dialects.opcode.lines import JUMPS, Invoke, Label, Line, Parameter, Temporary, result_type, written
from twc.dialects.opcode.ops import (
    DataOp,
    InstructionOp,
    has_registers,
    needs_registers,
    read_lines,
)
from twc.dialects.opcode.syntax import format_type
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target

_ARGUMENT = Operand("an argument", "source")


def check_flat_code(module: ModuleOp) -> None:
    """Check what a module has of the opcode dialect. Each op's own rules hold already."""
    data = sorted((op for op in module.ops if isinstance(op, DataOp)), key=lambda op: (op.offset, op.end))
    for before, op in pairwise(data):
        if op.offset < before.end:
            raise broken_rule(op, f"overlaps the data at offset {before.offset}")
    code = {function.sym_name.data: read_lines(function) for function in functions(module)}
    if not any(code.values()):
        return
    callees = {
        function.sym_name.data: code[function.sym_name.data]
        for function in filter(is_private, functions(module))
    }
    target = get_target(module)
    for function in functions(module):
        if lines := code[function.sym_name.data]:
            _FunctionRules(function, lines, callees, target).check()


class _FunctionRules:
    def __init__(
        self, function: FuncOp, lines: list[Line], callees: Mapping[str, list[Line]], target: Target
    ) -> None:
        self.function, self.lines, self.callees, self.target = function, lines, callees, target
        self.is_unallocated = any(needs_registers(line[0]) for line in lines)
        self.labels = {line[0].operands[0] for line in lines if line[0].opcode is Label}
        self.labels_seen: set[str] = set()
        self.types: dict[Temporary, tuple[DType, int]] = {}
        for line in reversed(lines):
            if type(dst := written(line[0])) is Temporary:
                self.types[dst] = result_type(line[0])

    def check(self) -> None:
        block, type = self.function.body.block, self.function.function_type
        if type.inputs.data or type.outputs.data:
            raise broken_rule(self.function, "a function of opcodes has no arguments or results")
        lines = iter(self.lines)
        for op in block.ops:
            try:
                if isinstance(op, InstructionOp):
                    self._check_op(op, next(lines).instruction)
                else:
                    require(op is block.last_op, "cannot stand among opcodes")
            except Error as error:
                raise broken_rule(op, error) from None

    def _check_op(self, op: InstructionOp, instruction: Instruction) -> None:
        opcode, operands = instruction[:2]
        require(
            not (self.is_unallocated and has_registers(instruction)),
            "a function cannot mix registers and temporaries",
        )
        if opcode is Label:
            require(operands[0] not in self.labels_seen, f"^{operands[0]} is defined twice")
            self.labels_seen.add(operands[0])
        elif opcode in JUMPS:
            require(operands[-1] in self.labels, f"there is no label ^{operands[-1]} in this function")
        elif opcode in (Call, Invoke):
            self._check_call(instruction)
        elif opcode is Parameter:
            leads = op.prev_op is None or type(op.prev_op) is type(op)
            require(leads and is_private(self.function), "belongs at the start of a private function")
            require(type(operands[0]) is Temporary, "its dst must be a temporary")
        require(opcode is not Return or is_private(self.function), "the entry function has no caller")
        stand_ins = tuple(
            self._stand_in(instruction, operand, value)
            for operand, value in zip(opcode.operands, operands, strict=False)
        )
        check_instruction(instruction._replace(operands=stand_ins), self.target)

    def _check_call(self, instruction: Instruction) -> None:
        name, *arguments = instruction.operands
        require(name in self.callees, f"there is no private function @{name}")
        if instruction.opcode is Invoke:
            count = sum(line[0].opcode is Parameter for line in self.callees[name])
            require(count == len(arguments), f"@{name} takes {count} arguments, not {len(arguments)}")
            for argument in arguments:
                require(type(argument) in (int, Temporary), f"an argument cannot be {argument}")
                self._stand_in(instruction, _ARGUMENT, argument)

    def _stand_in(self, instruction: Instruction, operand: Operand, value: object) -> object:
        """Check a name or an immediate, and give what the machine's own rules take in its place."""
        if operand.role == "label":
            return 0
        if type(value) is int and not operand.choices:
            dtype = INT64 if operand.role == "setting" else instruction.type_of(operand)[0]
            low, high = value_range(dtype)
            require(
                is_float(dtype) or low <= value <= high,
                f"{value} is not a value of type {SHORT_NAMES[dtype]}",
            )
        if type(value) is not Temporary or operand.role == "setting":
            return value
        require(value in self.types, f"nothing writes {value}")
        actual, expected = self.types[value], instruction.type_of(operand)
        fits = actual == expected or (operand.role == "source" and actual == (expected[0], 1))
        require(fits, f"{value} is {format_type(*actual)}, and {operand.name} is {format_type(*expected)}")
        return Register("r" if actual[1] == 1 else "v", 0)
