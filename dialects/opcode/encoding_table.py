"""The encoding as data: what a decoder of test vectors needs, generated from the definitions."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from twc.dialects.core.elements import SHORT_NAMES
from twc.dialects.opcode import encoding
from twc.dialects.opcode.custom import CustomOpcode
from twc.dialects.opcode.instruction import REQUIRED, Opcode, Operand

HEADER_FIELDS = {
    "code": (encoding.CODE_BIT, encoding.TYPE_BIT),
    "type": (encoding.TYPE_BIT, encoding.CHECKED_BIT),
    "checked": (encoding.CHECKED_BIT, encoding.LANES_BIT),
    "lanes": (encoding.LANES_BIT, encoding.OPERANDS_BIT),
    "tags": (encoding.OPERANDS_BIT, 8 * encoding.WORD_BYTES),
}


def plain(value: Any) -> Any:
    return SHORT_NAMES[value] if isinstance(value, np.dtype) else value


def encoding_table(opcodes: Iterable[Opcode]) -> dict[str, Any]:
    """All that a decoder needs, ready for JSON."""
    return {
        "version": encoding.VERSION,
        "word_bits": 8 * encoding.WORD_BYTES,
        "header": {name: {"bit": low, "bits": high - low} for name, (low, high) in HEADER_FIELDS.items()},
        "tags": ["default", "scalar_register", "vector_register", "immediate"],
        "types": [SHORT_NAMES[dtype] for dtype in encoding.TYPES],
        "opcodes": [
            {
                "name": opcode.name,
                "code": opcode.code,
                "unit": opcode.unit or "by_lanes",
                "cost": opcode.cost,
                "operands": [_operand_entry(operand) for operand in opcode.operands],
                "meaning": opcode.summary,
                **({"definition": opcode.definition.to_json()} if isinstance(opcode, CustomOpcode) else {}),
            }
            for opcode in opcodes
        ],
    }


def _operand_entry(operand: Operand) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": operand.name, "role": operand.role, "type": operand.type}
    if operand.type == "own":
        entry["element_type"] = plain(operand.dtype)
    if operand.default is not REQUIRED:
        entry["default"] = plain(operand.default)
    if operand.choices:
        entry["choices"] = [plain(choice) for choice in operand.choices]
    return entry
