"""The opcode dialect: flat code, with an op for each instruction of the machine.

Its ops have no SSA operands or results. They name registers, or temporaries until registers are allocated.
A function takes nothing and ends in `func.return`, which in the entry function halts with status 0.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, prop_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from twc.dialects.core.elements import SHORT_NAMES, DType
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import ALIGNMENT
from twc.dialects.core.literals import record
from twc.dialects.core.locations import broken_rule
from twc.dialects.core.module import KERNEL_INFO, functions
from twc.dialects.core.op import Op, define_op, literal_def, require
from twc.dialects.core.rewriting import ops_in
from twc.dialects.core.values import Values
from twc.dialects.opcode.custom import CustomOpcode, Definition, Step, opcode_of
from twc.dialects.opcode.instruction import Instruction, Opcode, Register
from twc.dialects.opcode.instruction_set import Call
from twc.dialects.opcode.legality import check_fixed
from twc.dialects.opcode.lines import Custom, Invoke, Line, Temporary
from twc.dialects.opcode.syntax import ALL_OPCODES, InstructionAttr, parse_instruction, print_instruction

record(Definition)
record(Step)


@irdl_op_definition
class DataOp(Op):
    """Values that lie at `offset` in the "constants" segment, row-major."""

    name = "opcode.data"
    offset = literal_def(int)
    values = literal_def(Values)

    @property
    def end(self) -> int:
        return self.offset + self.values.array.nbytes

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "belongs directly in the module")
        require(
            self.offset >= 0 and self.offset % ALIGNMENT == 0, f"its offset must be a multiple of {ALIGNMENT}"
        )


@irdl_op_definition
class DefineOp(Op):
    """What a user's instruction means, for the `opcode.custom` ops with its name and its first operand's type."""

    name = "opcode.define"
    definition = literal_def(Definition)

    def verify_(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "belongs directly in the module")
        self.definition.check()


class InstructionOp(Op):
    """One instruction. `spill` after it says that it saves or restores a value because registers ran out."""

    OPCODE: ClassVar[Opcode]
    instruction_attr = prop_def(InstructionAttr, prop_name="instruction")
    spill = literal_def(bool, False)

    @property
    def opcode(self) -> Opcode:
        return self.OPCODE

    @property
    def instruction(self) -> Instruction:
        return cast(InstructionAttr, self.properties["instruction"]).data

    @instruction.setter
    def instruction(self, instruction: Instruction) -> None:
        self.properties["instruction"] = InstructionAttr(instruction)

    @property
    def callee(self) -> str | None:
        return self.instruction.operands[0] if self.opcode in (Call, Invoke) else None

    @classmethod
    def from_line(cls, line: Line) -> Self:
        instruction = line.instruction
        if type(instruction.opcode) is CustomOpcode:
            instruction = instruction._replace(
                opcode=Custom, operands=(instruction.opcode.name, *instruction.operands)
            )
        op = cls.create(properties={"instruction": InstructionAttr(instruction)}, location=line.location)
        op.attributes.update(line.attributes)
        if line.spill:
            op.spill = True
        if line.kernel is not None:
            KERNEL_INFO.set(op, line.kernel)
        return op

    def verify_(self) -> None:
        require(op_class(self.instruction.opcode) is type(self), "holds another op's instruction")
        require(isinstance(self.parent_op(), FuncOp), "belongs directly in a function")
        # Settings decide the types of temporaries, so they are checked ahead of the function's rules.
        for operand, value in zip(self.opcode.operands, self.instruction.operands, strict=False):
            if operand.role == "setting":
                check_fixed(operand, value)

    def print(self, printer: Printer) -> None:
        print_instruction(printer, self.instruction)
        printer.print_string(" spill" if self.spill else "")
        self.print_attributes(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        instruction = parse_instruction(parser, cls.OPCODE)
        op = cls.from_line(Line(instruction, spill=parser.parse_optional_keyword("spill") is not None))
        op.attributes.update(cls.parse_attributes(parser))
        return op


def _define(opcode: Opcode) -> type[InstructionOp]:
    name = re.sub(r"(?<=.)(?=[A-Z])", "_", opcode.name).lower()
    return define_op(InstructionOp, opcode.name, f"opcode.{name}", opcode.summary, OPCODE=opcode)


_defined: dict[Opcode, type[InstructionOp]] = {}
"""A program uses few of the opcodes, so each op is defined when it is first asked for."""


def __getattr__(name: str) -> Any:
    """The ops of instructions by the names of their classes: `JumpOp`, `LoadImmediateOp` and so on."""
    if name.endswith("Op") and name[:-2] in ALL_OPCODES:
        return op_class(ALL_OPCODES[name[:-2]])
    raise AttributeError(f"the opcode dialect has no {name}")


def op_class(opcode: Opcode) -> type[InstructionOp]:
    opcode = Custom if type(opcode) is CustomOpcode else opcode
    return _defined.get(opcode) or _defined.setdefault(opcode, _define(opcode))


def declared_instructions(module: Operation) -> dict[tuple[str, DType], Definition]:
    """The definitions of the module's own instructions, by name and first operand type."""
    definitions = (op.definition for op in module.regions[0].ops if isinstance(op, DefineOp))
    return {(each.name, each.inputs[0]): each for each in definitions}


def declare_instruction(module: Operation, definition: Definition) -> None:
    declared = declared_instructions(module).get((definition.name, definition.inputs[0]))
    if declared is None:
        module.regions[0].block.add_op(DefineOp.build(definition=definition))
    elif declared != definition:
        raise Error(f"the program uses two different definitions of the instruction {definition.name}")


def _resolved(op: InstructionOp, declared: Mapping[tuple[str, DType], Definition]) -> Instruction:
    instruction = op.instruction
    name, *operands = instruction.operands
    if (definition := declared.get((name, instruction.dtype))) is None:
        problem = f"no opcode.define gives @{name} for {SHORT_NAMES[instruction.dtype]}"
    elif len(operands) != 1 + len(definition.inputs):
        problem = f"@{name} takes a destination and {len(definition.inputs)} sources"
    else:
        return instruction._replace(opcode=opcode_of(definition), operands=tuple(operands))
    raise broken_rule(op, problem)


def read_lines(function: FuncOp) -> list[Line]:
    """A line for each InstructionOp, in which a user's instruction is an opcode like any other."""
    lines: list[Line] = []
    declared: dict[tuple[str, DType], Definition] = {}
    for op in ops_in(function.body):
        if isinstance(op, InstructionOp):
            instruction = op.instruction
            if instruction.opcode is Custom:
                declared = declared or declared_instructions(function.parent_op() or function)
                instruction = _resolved(op, declared)
            annotations = (KERNEL_INFO.get(op), tuple(op.attributes.items())) if op.attributes else (None, ())
            lines.append(Line(instruction, op.location, op.spill, *annotations))
    return lines


def op_of(line: Line) -> InstructionOp:
    return op_class(line.instruction.opcode).from_line(line)


def write_lines(function: FuncOp, lines: Sequence[Line]) -> None:
    """Replace the function's code. Ops are slow to make, so those of unchanged lines are kept."""
    block = function.body.block
    *ops, end = map(block.detach_op, list(block.ops))
    old = {id(op.instruction): op for op in ops if isinstance(op, InstructionOp)}
    block.add_ops([*(old.pop(id(line.instruction), None) or op_of(line) for line in lines), end])


def is_flat(function: FuncOp) -> bool:
    """Whether the function is made of opcodes. An empty one without arguments counts too."""
    block = function.body.block
    return isinstance(block.first_op, InstructionOp | ReturnOp) and not block.args


def needs_registers(instruction: Instruction) -> bool:
    return instruction.opcode is Invoke or Temporary in map(type, instruction.operands)


def has_registers(instruction: Instruction) -> bool:
    return instruction.opcode is Call or Register in map(type, instruction.operands)


def _is_unallocated(function: FuncOp) -> bool:
    ops = function.body.block.ops
    return any(isinstance(op, InstructionOp) and needs_registers(op.instruction) for op in ops)


def unallocated_functions(module: ModuleOp) -> list[FuncOp]:
    return list(filter(_is_unallocated, functions(module)))


def is_allocated(module: ModuleOp) -> bool:
    """Whether the module is ready to be assembled."""
    return all(is_flat(function) and not _is_unallocated(function) for function in functions(module))
