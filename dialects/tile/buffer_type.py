"""The type of a buffer: `!tile.buffer<30x?xf32, [40, 1], scratchpad>`.

Strides count elements and default to row-major; the space defaults to main. A `?` is given at run time.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, cast, get_args

from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from twc.dialects.core.access import row_major
from twc.dialects.core.elements import SHORT_NAMES, DType
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Space
from twc.dialects.core.types import dtype_of
from twc.dialects.core.view import View


class Layout(View[None, Any]):
    """A view of no memory in particular, with None for each `?`."""

    @property
    def shape(self) -> tuple[int | None, ...]:
        return cast(tuple[int | None, ...], self.extents)

    @property
    def size(self) -> int:
        return math.prod(self.static_shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        if None in self.shape:
            raise Error("needs a buffer whose sizes are all static")
        return cast(tuple[int, ...], self.shape)

    @property
    def is_static(self) -> bool:
        return None not in self.shape and None not in self.strides

    @property
    def is_row_major(self) -> bool:
        return None not in self.shape and self.strides == row_major(self.static_shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def filled(self, numbers: Iterator[Any]) -> tuple[list[Any], list[Any]]:
        """Its sizes and strides, with the next number for each `?`. A negative size counts as 0."""
        sizes, strides = (
            [next(numbers) if x is None else x for x in row] for row in (self.shape, self.strides)
        )
        return [max(x, 0) if isinstance(x, int) else x for x in sizes], strides


@irdl_attr_definition
class BufferType(Data[Layout], TypeAttribute):
    name = "tile.buffer"

    def print_parameter(self, printer: Printer) -> None:
        layout = self.data
        parts = [
            "".join(f"{'?' if size is None else size}x" for size in layout.shape) + SHORT_NAMES[layout.dtype]
        ]
        if not layout.is_row_major:
            parts.append(str(list(layout.strides)).replace("None", "?"))
        if layout.space != "main":
            parts.append(layout.space)
        printer.print_string(f"<{', '.join(parts)}>")

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Layout:
        start = parser.pos
        with parser.in_angle_brackets():
            sizes, element = parser.parse_ranked_shape()
            strides, space = None, "main"
            while parser.parse_optional_punctuation(","):
                listed = parser.parse_optional_comma_separated_list(
                    parser.Delimiter.SQUARE,
                    lambda: None if parser.parse_optional_punctuation("?") else parser.parse_integer(),
                )
                if listed is None:
                    space = parser.parse_keyword_in(get_args(Space))
                else:
                    strides = tuple(listed)
        try:
            shape = tuple(None if size < 0 else size for size in sizes)
            if strides is None and None in shape:
                raise Error("a buffer with a '?' size needs strides")
            if strides is not None and len(strides) != len(shape):
                raise Error("a buffer needs one stride per size")
            return buffer_type(shape, dtype_of(element), strides, cast(Space, space)).data
        except Error as error:
            parser.raise_error(str(error), start, parser.pos)


@lru_cache(maxsize=4096)
def buffer_type(
    shape: tuple[int | None, ...], dtype: DType, strides: tuple[Any, ...] | None = None, space: Space = "main"
) -> BufferType:
    if strides is None:
        strides = row_major(cast(tuple[int, ...], shape))
    return BufferType(Layout(None, dtype, shape, strides, space=space))


def is_buffer(value: SSAValue) -> bool:
    return isinstance(value.type, BufferType)


def layout_of(value: SSAValue) -> Layout:
    if not isinstance(value.type, BufferType):
        raise Error(f"expected a buffer, not {value.type}")
    return value.type.data
