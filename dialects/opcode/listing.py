"""Assembled code as text: `3 Add(dst=r1, lhs=r0, rhs=5)`."""

import json
from collections.abc import Iterator

import numpy as np

from twc.dialects.core.elements import SHORT_NAMES
from twc.dialects.opcode.assembly import Assembly
from twc.dialects.opcode.instruction import Instruction, Operand, OperandValue


def format_instruction(instruction: Instruction) -> str:
    """Operands that have their default value are left out."""
    fields = [
        f"{operand.name}={_format_operand(instruction, operand, value)}"
        for operand, value in zip(instruction.opcode.operands, instruction.operands, strict=True)
        if operand.default is ... or operand.type == "scalar" or value != operand.default
    ]
    if instruction.checked:
        fields.append("checked=True")
    return f"{instruction.mnemonic}({', '.join(fields)})"


def _format_operand(instruction: Instruction, operand: Operand, value: OperandValue) -> str:
    if isinstance(value, np.dtype):
        return SHORT_NAMES[value]
    if isinstance(value, float):  # the shortest digits for its own type
        return str(instruction.type_of(operand)[0].type(value))
    return str(value)


def listing(assembly: Assembly, positions: range | None = None) -> str:
    """A line for each instruction. Where there are several functions, a comment names each."""
    return "\n".join(_lines(assembly, range(len(assembly.instructions)) if positions is None else positions))


def _lines(assembly: Assembly, positions: range) -> Iterator[str]:
    for position in positions:
        if len(assembly.functions) > 1 and position in assembly.functions:
            yield f"# {_on_one_line(assembly.functions[position])}"
        line = f"{position} {format_instruction(assembly.instructions[position])}"
        kernel = assembly.kernels.get(position)
        yield f"{line}  # {_on_one_line(', '.join(kernel.nodes))}" if kernel and kernel.nodes else line


def _on_one_line(text: str) -> str:
    return text if text.isprintable() else json.dumps(text)
