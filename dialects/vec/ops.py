"""The vec dialect: vectors of a fixed length and type. They are values, so none ever changes or is freed here.

A negative index counts from the end, and one out of range is an error.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.ir import Data, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect

from twc.dialects.core.elements import SHORT_NAMES, DType
from twc.dialects.core.errors import Error
from twc.dialects.core.literals import parse_literal
from twc.dialects.core.op import Op, require
from twc.dialects.core.types import INDEX, value_type

LONGEST = 2**24


class Form(NamedTuple):
    length: int
    dtype: DType


@irdl_attr_definition
class VectorType(Data[Form], TypeAttribute):
    """`!vec.vector<4, i64>`"""

    name = "vec.vector"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Form:
        with parser.in_angle_brackets():
            length = parser.parse_integer(allow_boolean=False, allow_negative=False)
            parser.parse_punctuation(",")
            if not isinstance(dtype := parse_literal(parser), np.dtype):
                parser.raise_error("expected an element type")
            if length > LONGEST:
                parser.raise_error(f"a vector has at most {LONGEST} elements")
            return Form(length, dtype)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.length}, {SHORT_NAMES[self.data.dtype]}>")


@cache
def vector_type(length: int, dtype: DType) -> VectorType:
    return VectorType(Form(length, dtype))


def is_vector(value: SSAValue) -> bool:
    return type(value.type) is VectorType


def form_of(value: SSAValue) -> Form:
    if not isinstance(value.type, VectorType):
        raise Error(f"expected a vector, not {value.type}")
    return value.type.data


def _require_elements(vector: SSAValue, elements: Sequence[SSAValue]) -> None:
    type = value_type(form_of(vector).dtype)
    require(all(element.type == type for element in elements), f"the vector's elements are {type}")


class VecOp(Op):
    """The base of the dialect's ops."""

    traits = traits_def(NoMemoryEffect())


@irdl_op_definition
class AllocateOp(VecOp):
    """A vector of the elements, or of zeros if none are given."""

    name = "vec.allocate"
    elements = var_operand_def()
    result = result_def(VectorType)

    def verify_(self) -> None:
        length = form_of(self.result).length
        require(len(self.operands) in (0, length), f"takes {length} elements or none")
        _require_elements(self.result, self.elements)


@irdl_op_definition
class CopyOp(VecOp):
    """An equal vector with storage of its own."""

    name = "vec.copy"
    vector = operand_def(VectorType)
    result = result_def(VectorType)

    def verify_(self) -> None:
        require(form_of(self.vector) == form_of(self.result), "gives the type that it takes")


@irdl_op_definition
class ModifyOp(VecOp):
    """The vector with one element replaced."""

    name = "vec.modify"
    vector = operand_def(VectorType)
    index = operand_def(INDEX)
    element = operand_def()
    result = result_def(VectorType)

    def verify_(self) -> None:
        require(form_of(self.vector) == form_of(self.result), "gives the type that it takes")
        _require_elements(self.vector, [self.element])


@irdl_op_definition
class ReadOp(VecOp):
    """One element."""

    name = "vec.read"
    vector = operand_def(VectorType)
    index = operand_def(INDEX)
    result = result_def()

    def verify_(self) -> None:
        _require_elements(self.vector, [self.result])
