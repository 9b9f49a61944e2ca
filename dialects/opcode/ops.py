"""The opcode dialect: flat code, with an op for each instruction of the machine.

Its ops have no SSA operands or results. They name registers, or temporaries until registers are allocated.
A function takes nothing and ends in `func.return`, which in the entry function halts with status 0.
"""

import graphlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block
from xdsl.parser import Parser
from xdsl.printer import Printer

from twc.dialects.base import Op, Setting, _current_location, require
from twc.dialects.errors import VerificationError
from twc.dialects.interface import ALIGNMENT
from twc.dialects.locations import located
from twc.dialects.module import KERNEL_INFO, functions
from twc.dialects.opcode.instruction import Instruction, Opcode, Register
from twc.dialects.opcode.instruction_set import Call
from twc.dialects.opcode.lines import Invoke, Line, Temporary
from twc.dialects.opcode.syntax import ALL_OPCODES, InstructionAttr, parse_instruction, print_instruction
from twc.dialects.values import Values


class DataOp(Op):
    """Values that lie at `offset` in the "constants" segment, row-major."""

    name = "opcode.data"
    result_count = 0
    offset = Setting(int)
    values = Setting(Values)

    @property
    def end(self) -> int:
        return self.offset + self.values.array.nbytes

    def check(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "belongs directly in the module")
        require(
            self.offset >= 0 and self.offset % ALIGNMENT == 0, f"its offset must be a multiple of {ALIGNMENT}"
        )


class InstructionOp(Op):
    """One instruction. `spill` after it says that it saves or restores a value for want of registers."""

    result_count = 0
    opcode: ClassVar[Opcode]
    spill = Setting(bool, False)

    @property
    def instruction(self) -> Instruction:
        return self.properties["instruction"].data  # pyright: ignore[reportAttributeAccessIssue]

    @property
    def line(self) -> Line:
        kernel = KERNEL_INFO.get(self) if self.attributes else None
        return Line(self.instruction, self.location, self.spill, kernel)

    @classmethod
    def from_line(cls, line: Line) -> Self:
        op = cls.create(properties={"instruction": InstructionAttr(line.instruction)}, location=line.location)
        if line.spill:
            op.spill = True
        if line.kernel is not None:
            KERNEL_INFO.set(op, line.kernel)
        return op

    def _check_form(self) -> None:
        attribute = self.properties.get("instruction")
        holds_own = isinstance(attribute, InstructionAttr) and op_class(attribute.data.opcode) is type(self)
        require(
            holds_own and not (self.operands or self.results or self.regions), "holds only its instruction"
        )
        require(isinstance(self.parent_op(), FuncOp), "belongs directly in a function")

    def print(self, printer: Printer) -> None:
        print_instruction(printer, self.instruction)
        printer.print_string(" spill" if self.spill else "")
        printer.print_op_attributes(self.attributes, print_keyword=True)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        location = _current_location(parser)
        instruction = parse_instruction(parser, cls.opcode)
        op = cls.from_line(Line(instruction, location, parser.parse_optional_keyword("spill") is not None))
        if attributes := parser.parse_optional_attr_dict_with_keyword():
            op.attributes.update(attributes.data)
        return op


def _define(opcode: Opcode) -> type[InstructionOp]:
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", opcode.name).lower()
    members = {"__doc__": opcode.summary, "name": f"opcode.{name}", "opcode": opcode}
    return type(f"{opcode.name}Op", (InstructionOp,), members)


INSTRUCTION_OPS: dict[Opcode, type[InstructionOp]] = {
    opcode: _define(opcode) for opcode in ALL_OPCODES.values()
}


def op_class(opcode: Opcode) -> type[InstructionOp]:
    return INSTRUCTION_OPS[opcode]


def read_lines(function: FuncOp) -> list[Line]:
    return [op.line for op in function.body.block.ops if isinstance(op, InstructionOp)]


def block_of(lines: Sequence[Line]) -> Block:
    return Block([*(op_class(line[0].opcode).from_line(line) for line in lines), ReturnOp.create()])


def write_lines(function: FuncOp, lines: Sequence[Line]) -> None:
    function.body.detach_block(function.body.block)
    function.body.add_block(block_of(lines))


def is_flat(function: FuncOp) -> bool:
    """Whether it is at this level. One that does nothing, and takes nothing, is."""
    block = function.body.block
    return isinstance(block.first_op, InstructionOp | ReturnOp) and not block.args


def needs_registers(instruction: Instruction) -> bool:
    return instruction.opcode is Invoke or Temporary in map(type, instruction.operands)


def has_registers(instruction: Instruction) -> bool:
    return instruction.opcode is Call or Register in map(type, instruction.operands)


def _is_unallocated(function: FuncOp) -> bool:
    ops = function.body.block.ops
    return any(isinstance(op, InstructionOp) and needs_registers(op.instruction) for op in ops)


def unallocated_functions(module: ModuleOp) -> Iterator[tuple[FuncOp, list[Line]]]:
    return ((function, read_lines(function)) for function in functions(module) if _is_unallocated(function))


def is_allocated(module: ModuleOp) -> bool:
    """Whether the module is ready to be assembled."""
    return all(is_flat(function) and not _is_unallocated(function) for function in functions(module))


def callees_first(code: Mapping[str, Sequence[Line]]) -> list[str]:
    """The names of the functions, each after all that it calls."""
    calls = {
        name: {line[0].operands[0]: line for line in lines if line[0].opcode in (Call, Invoke)}
        for name, lines in code.items()
    }
    try:
        return [name for name in graphlib.TopologicalSorter(calls).static_order() if name in code]
    except graphlib.CycleError as error:
        callee, caller = error.args[1][:2]
        message = f"@{callee} calls itself, and twc has no recursion"
        raise VerificationError(located(calls[caller][callee].location, message)) from None
