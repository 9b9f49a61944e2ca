"""Instructions as little-endian 64-bit words: a header, then a word for each operand that is not a default.

The header holds, from bit 0: the opcode's code (16 bits), the element type (4), the checked bit, the lanes
(15), and 2 bits for each operand that say what its word is.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import numpy as np

from twc.dialects.core.elements import FLOAT64, INT64, SHORT_NAMES, DType, Number, is_float
from twc.dialects.core.errors import Error
from twc.dialects.core.float_mode import standard_floats
from twc.dialects.opcode.instruction import Instruction, Opcode, OperandValue, Register
from twc.dialects.opcode.instruction_set import OPCODES

VERSION = 1
"""Goes up when the same words come to mean something else, and not when an opcode is added."""

WORD_BYTES = 8
CODE_BIT, TYPE_BIT, CHECKED_BIT, LANES_BIT, OPERANDS_BIT = 0, 16, 20, 21, 36
DEFAULT, SCALAR_REGISTER, VECTOR_REGISTER, IMMEDIATE = range(4)

TYPES: tuple[DType, ...] = tuple(SHORT_NAMES)
BY_CODE: Mapping[int, Opcode] = {opcode.code: opcode for opcode in OPCODES.values()}

_TYPE_CODES = {dtype: code for code, dtype in enumerate(TYPES)}
_WORD = (1 << 64) - 1
_LOW_BITS_OF_TAGS = _WORD // 3
_EXACT = frozenset((Register, int, str, type(None)))
"""Equal operands of these types have equal words, unlike 0.0 and -0.0."""


def immediate_bits(value: Number, dtype: DType) -> int:
    """The bits of a number in a type, with zeros above them. Floats round and integers wrap."""
    if not is_float(dtype):
        return int(bool(value)) if dtype.kind == "b" else int(value) & ((1 << 8 * dtype.itemsize) - 1)
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value, FLOAT64).astype(dtype).tobytes(), "little")


@lru_cache(maxsize=4096)
def _immediate_value(bits: int, dtype: DType) -> Number:
    return np.frombuffer(bits.to_bytes(WORD_BYTES, "little"), dtype)[0].item()


def words_of(instruction: Instruction) -> list[int]:
    opcode, values, dtype, lanes, checked = instruction
    header = opcode.code | _TYPE_CODES[dtype] << TYPE_BIT | checked << CHECKED_BIT | lanes << LANES_BIT
    words: list[int] = []
    for position, (operand, value) in enumerate(zip(opcode.operands, values, strict=True)):
        if value is None:
            continue
        if isinstance(value, Register):
            tag, word = SCALAR_REGISTER if value.file == "r" else VECTOR_REGISTER, value.number
        elif operand.type != "index":
            tag, word = IMMEDIATE, immediate_bits(value, instruction.type_of(operand)[0])
        elif operand.default is not ... and value == operand.default:
            continue
        else:
            tag, word = IMMEDIATE, operand.choices.index(value) if operand.choices else int(value) & _WORD
        header |= tag << OPERANDS_BIT + 2 * position
        words.append(word)
    return [header, *words]


def _bytes_of(instruction: Instruction) -> bytes:
    words = words_of(instruction)
    return struct.pack(f"<{len(words)}Q", *words)


_remembered_bytes = lru_cache(maxsize=1 << 13)(_bytes_of)


@standard_floats()
def encode(instructions: Iterable[Instruction]) -> bytes:
    return b"".join(
        [
            (_remembered_bytes if _EXACT.issuperset(map(type, x.operands)) else _bytes_of)(x)
            for x in instructions
        ]
    )


@standard_floats()
def decode(code: bytes, opcodes: Mapping[int, Opcode] = BY_CODE) -> list[Instruction]:
    try:
        encodings = list(_split(struct.unpack(f"<{len(code) // WORD_BYTES}Q", code)))
        decoded = {own: _decode_one(own[0], iter(own[1:]), opcodes) for own in dict.fromkeys(encodings)}
        return [decoded[own] for own in encodings]
    except (struct.error, StopIteration, IndexError):
        raise Error("the encoded opcodes are cut short or damaged") from None


def _split(words: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """The words of each instruction. Most instructions come several times, and are decoded once."""
    end = 0
    while (start := end) < len(words):
        tags = words[start] >> OPERANDS_BIT
        end += 1 + ((tags | tags >> 1) & _LOW_BITS_OF_TAGS).bit_count()
        yield words[start:end]


def _decode_one(header: int, words: Iterator[int], opcodes: Mapping[int, Opcode]) -> Instruction:
    opcode = opcodes.get(header & 0xFFFF)
    if opcode is None:
        raise Error(f"this twc has no opcode with the code {header & 0xFFFF:#x}: upgrade twc")
    values: list[OperandValue] = []
    typed: list[int] = []
    tags = header >> OPERANDS_BIT
    for operand in opcode.operands:
        tag, tags = tags & 3, tags >> 2
        if tag == DEFAULT:
            values.append(operand.default)
            continue
        word = next(words)
        if tag != IMMEDIATE:
            values.append(Register("r" if tag == SCALAR_REGISTER else "v", word))
        elif operand.type == "index":
            values.append(operand.choices[word] if operand.choices else _immediate_value(word, INT64))
        else:
            typed.append(len(values))
            values.append(word)
    dtype, lanes = TYPES[header >> TYPE_BIT & 0xF], header >> LANES_BIT & 0x7FFF
    instruction = Instruction(opcode, tuple(values), dtype, lanes, bool(header >> CHECKED_BIT & 1))
    if not typed:
        return instruction
    for position in typed:  # an immediate's type may depend on a setting that comes after it
        immediate_type, _ = instruction.type_of(opcode.operands[position])
        values[position] = _immediate_value(instruction.operands[position], immediate_type)
    return instruction._replace(operands=tuple(values))
