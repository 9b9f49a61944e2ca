"""Flat code as the passes hold it: lines of instructions whose registers and positions may still be names."""

from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn, TypeAlias

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute

from twc.dialects.core.elements import DType, Number
from twc.dialects.core.interface import KernelInfo
from twc.dialects.opcode.instruction import Instruction, Opcode, Operand
from twc.dialects.opcode.instruction_set import Halt, Jump, JumpCompare, JumpIf, Return


class Temporary(NamedTuple):
    """Stands for a register or a group until allocation. It has one type, and may be written many times."""

    number: int

    def __str__(self) -> str:
        return f"t{self.number}"


Source: TypeAlias = Temporary | Number
"""Where a value is. A SIMD value whose lanes are all alike is a scalar temporary or an immediate."""


class Line(NamedTuple):
    instruction: Instruction
    """Its label operand, if it has one, is the name of a label or of a function."""
    location: LocationAttr = UNKNOWN_LOC
    spill: bool = False
    """It saves or restores a value because registers ran out."""
    kernel: KernelInfo | None = None
    attributes: tuple[tuple[str, Attribute], ...] = ()
    """The attributes of the op that it was read from, which must survive register allocation."""


def _never_runs(*_: Any) -> NoReturn:
    raise TypeError("the assembler leaves no pseudo-opcode to run")


def _pseudo(name: str, operand: Operand, summary: str) -> Opcode:
    return Opcode(name, 0, (operand,), _never_runs, summary, unit="scalar", kinds="", has_effects=True)


Label = _pseudo("Label", Operand("name", "label"), "Name the position of the next opcode.")
Parameter = _pseudo(
    "Parameter", Operand("dst", "destination"), "Before allocation: the next argument of this function."
)
Invoke = _pseudo(
    "Invoke", Operand("callee", "label"), "Before allocation: call a function with any number of arguments."
)
Custom = _pseudo(
    "Custom",
    Operand("name", "label"),
    "The instruction that `opcode.define` gives this name: dst, then sources.",
)
PSEUDO_OPCODES = (Label, Parameter, Invoke, Custom)

JUMPS = frozenset({Jump, JumpIf, JumpCompare})
"""Their last operand is the label."""

DEAD_ENDS = frozenset({Jump, Halt, Return})
"""The next line does not run after these."""


def label(name: str) -> Line:
    return Line(Instruction(Label, (name,)))


def jump(name: str, location: LocationAttr = UNKNOWN_LOC) -> Line:
    return Line(Instruction(Jump, (name,)), location)


def with_operands(line: Line, operands: Iterable[Any], opcode: Opcode | None = None) -> Line:
    old, _, dtype, lanes, checked = line.instruction
    return Line(Instruction(opcode or old, tuple(operands), dtype, lanes, checked), *line[1:])


def retargeted(line: Line, name: str) -> Line:
    return with_operands(line, (*line.instruction.operands[:-1], name))


def written(instruction: Instruction) -> Temporary | None:
    return instruction.operands[0] if instruction.opcode.has_destination else None


def read(instruction: Instruction) -> list[Temporary]:
    sources = instruction.operands[instruction.opcode.has_destination :]
    return [source for source in sources if type(source) is Temporary]


def result_type(instruction: Instruction) -> tuple[DType, int]:
    return instruction.type_of(instruction.opcode.operands[0])
