"""Constant arrays in IR. Small ones are written out; large ones go by a key into a store of constants."""

import hashlib
import math
import mmap
from typing import Any, Protocol, Self, runtime_checkable
from weakref import WeakValueDictionary

import numpy as np
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.hints import isa

from twc.dialects.core.elements import BOOL, FLOAT64, SHORT_NAMES, Array, DType, is_float
from twc.dialects.core.literals import format_number, parse_literal, print_literal, record
from twc.dialects.core.memo import cached_property

MOST_WRITTEN_OUT = 64

# Keys are digests of the contents, so text printed by this process parses again while its IR is alive.
_PRINTED: "WeakValueDictionary[str, Values]" = WeakValueDictionary()


@runtime_checkable
class ConstantStore(Protocol):
    """What a parser's context offers if it knows the file of constants beside the text."""

    def stored_constant(self, key: str) -> Array | None:
        """The bytes kept under `key`, as an array of any type and shape."""
        ...


def _mapped(pages: type[mmap.mmap], shape: tuple[int, ...], dtype: DType, protection: int) -> Array:
    size = max(math.prod(shape) * dtype.itemsize, 1)
    return np.ndarray(shape, dtype, pages(-1, size, mmap.MAP_PRIVATE, protection))


class _Untouched(mmap.mmap):
    """Pages of zeros that nothing can write, so that they take no memory."""


def blank(shape: tuple[int, ...], dtype: DType) -> Array:
    """Zeros that stand for weights which are not there. What lays weights out anew keeps them blank."""
    return _mapped(_Untouched, shape, dtype, mmap.PROT_READ)


def is_blank(array: Any) -> bool:
    while array is not None and not isinstance(array, _Untouched):
        array = getattr(array, "base", None)
    return array is not None


class _Passing(mmap.mmap):
    """Unlike the heap's, these pages go back to the system as soon as nothing refers to them."""


def passing(shape: tuple[int, ...], dtype: DType) -> Array:
    """Room for weights that are laid out anew, and are needed only until a program has its copy of them."""
    return _mapped(_Passing, shape, dtype, mmap.PROT_READ | mmap.PROT_WRITE)


@record
class Values:
    """An array that nobody modifies: `Values(f32, [2], [1.0, -inf])` or `Values(f32, [99, 99], "key")`."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @property
    def is_stored(self) -> bool:
        return self.array.size > MOST_WRITTEN_OUT

    @property
    def bytes(self) -> Array:
        """The elements in row-major order, as a flat array of uint8."""
        return np.ascontiguousarray(self.array).reshape(-1).view(np.uint8)

    def copy_to(self, place: Array) -> None:
        """A `passing` array then gives way to its copy, so that a model's weights are not held twice."""
        place[...] = self.array
        if isinstance(self.array.base, _Passing):
            self.array = place

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.bytes.data).hexdigest()[:24]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Values):
            return False
        if self.is_stored:  # comparing weights would cost more than sharing them saves
            return self.array is other.array
        if is_blank(self.array) or is_blank(other.array):  # they stand for weights that differ
            return self.array is other.array
        same_type = (self.array.dtype, self.array.shape) == (other.array.dtype, other.array.shape)
        return same_type and self.array.tobytes() == other.array.tobytes()

    def __hash__(self) -> int:
        return id(self.array) if self.is_stored else hash(self.array.tobytes())

    def __repr__(self) -> str:
        return f"Values({SHORT_NAMES[self.array.dtype]}, {list(self.array.shape)})"

    def print_literal(self, printer: Printer) -> None:
        printer.print_string(f"({SHORT_NAMES[self.array.dtype]}, {list(self.array.shape)}, ")
        if self.is_stored:
            _PRINTED[self.key] = self
            print_literal(printer, self.key)
        else:
            printer.print_string(f"[{', '.join(format_element(x) for x in self.array.reshape(-1))}]")
        printer.print_string(")")

    @classmethod
    def parse_literal(cls, parser: AttrParser) -> Self:
        start = parser.pos
        fields = tuple(
            parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_literal(parser))
        )
        try:
            if not isa(fields, tuple[np.dtype, tuple[int, ...], str | tuple[int | float, ...]]):
                raise ValueError("Values takes an element type, a shape, and numbers or a key")
            dtype, shape, contents = fields
            flat = (
                _fetch(parser, contents).view(dtype)
                if isinstance(contents, str)
                else as_array(contents, dtype)
            )
            if any(size < 0 for size in shape) or flat.size != math.prod(shape):
                raise ValueError(f"{flat.size} values do not fill the shape {list(shape)}")
            return cls(flat.reshape(shape))
        except (ValueError, OverflowError) as error:
            parser.raise_error(str(error), start, parser.pos)


def format_element(element: np.generic) -> str:
    """The shortest text that gives the element back."""
    return format_number(float(str(element)) if is_float(element.dtype) else element.item())


def as_array(numbers: tuple[int | float, ...], dtype: DType) -> Array:
    """Parsed numbers as an array; raises ValueError or OverflowError for one that the type cannot hold."""
    if is_float(dtype):
        with np.errstate(over="ignore"):
            return np.array(numbers, FLOAT64).astype(dtype)
    for number in numbers:
        if isinstance(number, float) or (dtype == BOOL and number not in (0, 1)):
            raise ValueError(f"{format_number(number)} is not a value of type {SHORT_NAMES[dtype]}")
    return np.array(numbers, dtype)


def _fetch(parser: AttrParser, key: str) -> Array:
    stored = parser.ctx.stored_constant(key) if isinstance(parser.ctx, ConstantStore) else None
    if stored is not None:
        return Values(stored).bytes
    if (printed := _PRINTED.get(key)) is not None:
        return printed.bytes
    raise ValueError(f'the constant "{key}" is missing: keep the .safetensors file beside the IR')
