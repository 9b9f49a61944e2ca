"""How an instruction is written in IR.

    opcode.fma(dst = v0, lhs = v4, rhs = r3, addend = v0) : f32x64
    opcode.load(t2, t0, offset = 8, space = scratchpad) : f32 checked
    opcode.jump_compare(less, r0, 10, ^loop0)

Operands without a name fill those that are left, in order. The type is i64 unless one is given.
"""

import re
from typing import Any

import numpy as np
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.mlir_lexer import MLIRTokenKind

from twc.dialects.core.elements import BY_SHORT_NAME, INT64, SHORT_NAMES, DType
from twc.dialects.core.errors import did_you_mean
from twc.dialects.core.literals import format_number, parse_literal
from twc.dialects.opcode.instruction import REQUIRED, Instruction, Opcode, Operand, Register
from twc.dialects.opcode.instruction_set import OPCODES, Call
from twc.dialects.opcode.lines import PSEUDO_OPCODES, Custom, Invoke, Temporary

ALL_OPCODES: dict[str, Opcode] = OPCODES | {opcode.name: opcode for opcode in PSEUDO_OPCODES}

_WITH_SYMBOL = (Call, Invoke, Custom)
_REGISTER = re.compile(r"([rvt])([0-9]{1,9})")
_TYPE = re.compile(r"([a-z]+[0-9]+)(?:x([0-9]{1,9}))?")
_WORDS: dict[str, Any] = {"none": None, "true": True, "false": False, "inf": np.inf, "nan": np.nan}


class _Label(str):
    """A name that was written with `^`."""


class _Symbol(str):
    """A name that was written with `@`."""


def format_type(dtype: DType, lanes: int) -> str:
    return SHORT_NAMES[dtype] + (f"x{lanes}" if lanes != 1 else "")


def _format_value(value: Any) -> str:
    if isinstance(value, bool | int | float):
        return format_number(value)
    return SHORT_NAMES[value] if isinstance(value, np.dtype) else str(value)


def _is_default(operand: Operand, value: Any) -> bool:
    return type(value) is type(operand.default) and value == operand.default


def print_instruction(printer: Printer, instruction: Instruction) -> None:
    """Print all but the opcode's name."""
    opcode, values, dtype, lanes, checked = instruction
    has_symbol = opcode in _WITH_SYMBOL
    parts = [
        f"^{value}" if operand.role == "label" else f"{operand.name} = {_format_value(value)}"
        for operand, value in list(zip(opcode.operands, values, strict=False))[has_symbol:]
        if not _is_default(operand, value)
    ]
    parts += map(_format_value, values[len(opcode.operands) :])
    with printer.in_parens():
        if has_symbol:
            printer.print_symbol_name(values[0])
        printer.print_string(", ".join([""] * has_symbol + parts))
    if lanes != 1 or dtype != INT64:
        printer.print_string(f" : {format_type(dtype, lanes)}")
    if checked:
        printer.print_string(" checked")


def _meaning_of(word: str) -> Any:
    if match := _REGISTER.fullmatch(word):
        number = int(match[2])
        return Temporary(number) if match[1] == "t" else Register("r" if match[1] == "r" else "v", number)
    return _WORDS.get(word, BY_SHORT_NAME.get(word, word))


def _parse_value(parser: AttrParser) -> Any:
    if token := parser._parse_optional_token(MLIRTokenKind.CARET_IDENT):
        return _Label(token.text[1:])
    if symbol := parser.parse_optional_symbol_name():
        return _Symbol(symbol.data)
    if word := parser.parse_optional_identifier():
        return _meaning_of(word)
    start = parser.pos
    if not isinstance(value := parse_literal(parser), int | float):
        parser.raise_error("expected a register, a number, a word or a label", start, parser.pos)
    return value


def _parse_operands(parser: AttrParser, opcode: Opcode) -> tuple[Any, ...]:
    start = parser.pos
    named: dict[str, Any] = {}
    unnamed: list[Any] = []

    def parse_operand() -> None:
        place, value = parser.pos, _parse_value(parser)
        if not parser.parse_optional_punctuation("="):
            unnamed.append(value)
        elif value not in opcode.positions:
            known = ", ".join(opcode.positions) or "none"
            hint = did_you_mean(str(value), opcode.positions, f"; it takes {known}")
            parser.raise_error(f"{opcode.name} has no such operand{hint}", place, parser.pos)
        elif value in named:
            parser.raise_error(f"'{value}' is set twice", place, parser.pos)
        else:
            named[value] = _parse_value(parser)

    parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_operand)
    sigil, label_type = ("@name", _Symbol) if opcode in _WITH_SYMBOL else ("^label", _Label)
    values: list[Any] = []
    for operand in opcode.operands:
        if operand.name in named:
            value = named[operand.name]
        elif (value := unnamed.pop(0) if unnamed else operand.default) is REQUIRED:
            parser.raise_error(f"{opcode.name} needs the operand '{operand.name}'", start, parser.pos)
        if (operand.role == "label") != (type(value) is label_type):
            must = "must" if operand.role == "label" else "cannot"
            parser.raise_error(f"'{operand.name}' {must} be a {sigil}", start, parser.pos)
        values.append(str(value) if isinstance(value, str) else value)
    if unnamed and opcode not in (Invoke, Custom):
        parser.raise_error(f"{opcode.name} takes {len(opcode.operands)} operands at most", start, parser.pos)
    return (*values, *unnamed)


def parse_instruction(parser: AttrParser, opcode: Opcode) -> Instruction:
    operands = _parse_operands(parser, opcode)
    dtype, lanes = INT64, 1
    if parser.parse_optional_punctuation(":"):
        start = parser.pos
        match = _TYPE.fullmatch(parser.parse_optional_identifier() or "")
        if match is None or match[1] not in BY_SHORT_NAME:
            parser.raise_error("expected a type such as i32 or f32x16", start, parser.pos)
        dtype, lanes = BY_SHORT_NAME[match[1]], int(match[2] or 1)
    return Instruction(opcode, operands, dtype, lanes, parser.parse_optional_keyword("checked") is not None)


@irdl_attr_definition
class InstructionAttr(Data[Instruction]):
    """Holds one instruction: `#opcode.instruction<Add(dst = r1, lhs = r0, rhs = 5)>`."""

    name = "opcode.instruction"

    def __post_init__(self) -> None:
        """The op that holds it verifies it."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Instruction:
        with parser.in_angle_brackets():
            if (name := parser.parse_optional_keyword_in(ALL_OPCODES)) is None:
                parser.raise_error("expected the name of an opcode")
            return parse_instruction(parser, ALL_OPCODES[name])

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_string(self.data.opcode.name)
            print_instruction(printer, self.data)

    def __eq__(self, other: object) -> bool:
        """By spelling, which tells 0.0 from -0.0 and takes NaN for itself."""
        return isinstance(other, InstructionAttr) and repr(self.data) == repr(other.data)

    def __hash__(self) -> int:
        return hash(repr(self.data))
