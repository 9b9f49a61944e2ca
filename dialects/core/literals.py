"""Plain Python values as IR attributes.

A literal is None, a bool, number, Size, string or element type, a tuple of literals, a NamedTuple that is
registered with `record`, or an instance of a registered class that has its own syntax. Holding them as they
are spares passes the cost of building and unwrapping one attribute per number.
"""

import math
import sys
from functools import cache
from typing import Any, Protocol, Self, TypeVar, get_args, get_type_hints, runtime_checkable

import numpy as np
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.hints import isa

from twc.dialects.core.elements import BY_SHORT_NAME, SHORT_NAMES
from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import Dim, Size, as_formula, from_formula


@runtime_checkable
class HasSyntax(Protocol):
    """A literal class that prints and parses what follows its name itself."""

    def print_literal(self, printer: Printer) -> None: ...

    @classmethod
    def parse_literal(cls, parser: AttrParser) -> Self: ...


_Class = TypeVar("_Class", bound=type)
_RECORDS: dict[str, Any] = {}
_KEYWORDS: dict[str, Any] = {
    "none": None,
    "true": True,
    "false": False,
    "inf": math.inf,
    "nan": math.nan,
    **BY_SHORT_NAME,
}


def record(cls: _Class) -> _Class:
    """Let instances of a NamedTuple or a `HasSyntax` class stand in IR, under the class's name."""
    _RECORDS[cls.__name__] = cls
    return cls


def fits(value: Any, hint: Any) -> bool:
    """Whether a literal has the type. Unlike in Python, true and false are no integers."""
    return isa(value, hint) and (_admits_bool(hint) or not _holds_bool(value))


def _admits_bool(hint: Any) -> bool:
    return hint in (bool, object, Any) or any(map(_admits_bool, get_args(hint)))


def _holds_bool(value: Any) -> bool:
    return any(map(_holds_bool, value)) if type(value) is tuple else type(value) is bool


def format_number(value: bool | int | float) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    text = repr(value)
    # MLIR's float syntax needs a point before the exponent.
    return text.replace("e", ".0e") if "e" in text and "." not in text else text


def print_literal(printer: Printer, value: Any) -> None:
    if value is None:
        printer.print_string("none")
    elif isinstance(value, bool | int | float):
        printer.print_string(format_number(value))
    elif isinstance(value, str):
        printer.print_string_literal(value)
    elif isinstance(value, np.dtype):
        printer.print_string(SHORT_NAMES[value])
    elif isinstance(value, Size):
        _print_size(printer, value)
    elif type(value) is tuple:
        with printer.in_square_brackets():
            printer.print_list(value, lambda item: print_literal(printer, item))
    elif type(value).__name__ not in _RECORDS:
        raise TypeError(f"{type(value).__name__} is not a literal")
    else:
        printer.print_string(type(value).__name__)
        if isinstance(value, HasSyntax):
            value.print_literal(printer)
        else:
            _print_fields(printer, value)


def _print_size(printer: Printer, size: Size) -> None:
    """`Dim("rows", 512)`, `Dim("past", 511, 0)` or `Size("2 * d0 + 1", Dim("rows", 512))`."""
    if isinstance(size, Dim):
        fields = [size.name, size.most, size.least][: 2 if size.least == 1 else 3]
    else:
        formula, dims = as_formula(size)
        fields = [formula, *dims]
    printer.print_string(type(size).__name__)
    with printer.in_parens():
        printer.print_list(fields, lambda field: print_literal(printer, field))


def _parse_size(parser: AttrParser, word: str, start: int) -> int:
    fields = tuple(parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_literal(parser)))
    try:
        if word == "Dim" and len(fields) in (2, 3):
            return Dim(*fields)
        if word == "Size" and fields and isinstance(fields[0], str) and fits(fields[1:], tuple[Dim, ...]):
            return from_formula(fields[0], fields[1:])
        raise Error("a Dim takes a name, its most and perhaps its least; a Size takes a formula and its Dims")
    except Error as error:
        parser.raise_error(str(error), start, parser.pos)


def _print_fields(printer: Printer, value: Any) -> None:
    """Required fields go by position, the others by name and only where they differ from their default."""
    defaults = value._field_defaults

    def print_field(field: tuple[str, Any]) -> None:
        if field[0] in defaults:
            printer.print_string(f"{field[0]} = ")
        print_literal(printer, field[1])

    shown = [(k, v) for k, v in value._asdict().items() if k not in defaults or repr(v) != repr(defaults[k])]
    with printer.in_parens():
        printer.print_list(shown, print_field)


def parse_literal(parser: AttrParser) -> Any:
    if parser.parse_optional_punctuation("-"):
        magnitude = parse_literal(parser)
        if type(magnitude) not in (int, float):
            parser.raise_error("expected a number after '-'")
        return -magnitude
    if (number := parser.parse_optional_number()) is not None:
        if isinstance(number, int) and number > sys.float_info.max:
            parser.raise_error("no type holds so large a number")
        return number
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    items = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_literal(parser))
    if items is not None:
        return tuple(items)
    start = parser.pos
    word = parser.parse_optional_identifier()
    if word in _KEYWORDS:
        return _KEYWORDS[word]
    if word == "Dim" or word == "Size":
        return _parse_size(parser, word, start)
    if word not in _RECORDS:
        parser.raise_error("expected a value", start, max(parser.pos, start + 1))
    cls = _RECORDS[word]
    return cls.parse_literal(parser) if issubclass(cls, HasSyntax) else _parse_fields(parser, cls)


_field_types = cache(get_type_hints)


def _parse_fields(parser: AttrParser, cls: Any) -> Any:
    start = parser.pos
    required = iter(name for name in cls._fields if name not in cls._field_defaults)

    def parse_field() -> tuple[str, Any]:
        if name := parser.parse_optional_keyword_in(cls._field_defaults):
            parser.parse_punctuation("=")
        elif not (name := next(required, None)):
            parser.raise_error(f"{cls.__name__} has no such field")
        value = parse_literal(parser)
        if not fits(value, _field_types(cls)[name]):
            parser.raise_error(f"'{name}' of {cls.__name__} has the wrong type", start, parser.pos)
        return name, value

    fields = dict(parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_field))
    if missing := next(required, None):
        parser.raise_error(f"{cls.__name__} lacks its '{missing}'", start, parser.pos)
    return cls(**fields)


def _identical(a: Any, b: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and takes NaN for itself."""
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_identical, a, b))
    return repr(a) == repr(b) if isinstance(a, float) else a == b


@irdl_attr_definition
class LiteralAttr(Data[Any]):
    """Holds one literal: `#twc.literal<[1, 2]>`."""

    name = "twc.literal"

    def __post_init__(self) -> None:
        """The op that holds it verifies it."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parse_literal(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            print_literal(printer, self.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LiteralAttr) and _identical(self.data, other.data)

    def __hash__(self) -> int:
        return hash(self.data) if self.data == self.data else 0
