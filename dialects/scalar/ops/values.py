"""The ops that compute a scalar or a SIMD value without touching memory."""

from typing import Any, ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import ConditionallySpeculatable, NoMemoryEffect, Pure

from twc.dialects.core.elements import BOOL, Number, is_float, is_integer, value_range
from twc.dialects.core.interface import Segment
from twc.dialects.core.op import Op, define_op, literal_def, require
from twc.dialects.core.operations import OPERATIONS, Combiner, Operation
from twc.dialects.core.types import INDEX, dtype_of, lanes_of, value_type
from twc.dialects.core.values import Values


class ScalarOp(Op):
    """The base of the dialect's ops."""


@irdl_op_definition
class ConstantOp(ScalarOp):
    """A scalar constant."""

    name = "scalar.constant"
    traits = traits_def(Pure())
    result = result_def()
    value = literal_def[Number](bool | int | float)

    def verify_(self) -> None:
        require(lanes_of(self.result.type) == 1, "is a scalar; broadcast it for a SIMD value")
        dtype = dtype_of(self.result.type)
        if not is_float(dtype):
            low, high = value_range(dtype)
            fits = isinstance(self.value, int) and low <= self.value <= high
            require(fits, f"{self.value} is not a value of type {self.result.type}")


def constant_of(value: SSAValue) -> Number | None:
    owner = value.owner
    return owner.value if isinstance(owner, ConstantOp) else None


class ElementwiseOp(ScalarOp):
    """An entry of OPERATIONS, lane by lane. A scalar operand counts for every lane."""

    result = result_def()

    OPERATION: ClassVar[Operation]

    @property
    def operation(self) -> Operation:
        return self.OPERATION

    def verify_(self) -> None:
        dtypes = [dtype_of(operand.type) for operand in self.operands]
        dtype = self.operation.result_type(dtypes, dtype_of(self.result.type))
        widths = {lanes_of(operand.type) for operand in self.operands} - {1}
        require(len(widths) < 2, "its SIMD operands must have the same number of lanes")
        expected = value_type(dtype, max(widths, default=1))
        require(self.result.type == expected, f"gives {expected}, not {self.result.type}")


class MayDivideByZero(ConditionallySpeculatable):
    """A division may run where it was not asked for only if it cannot trap."""

    @classmethod
    def is_speculatable(cls, op: Any) -> bool:
        return is_float(dtype_of(op.result.type)) or bool(constant_of(op.rhs))


def _define(entry: Operation) -> type[ElementwiseOp]:
    traits = (
        traits_def(NoMemoryEffect(), MayDivideByZero()) if entry.traps_on_integers else traits_def(Pure())
    )
    members = {name: operand_def() for name in entry.operand_names} | {"OPERATION": entry, "traits": traits}
    return define_op(ElementwiseOp, entry.class_name, f"scalar.{entry.name}", entry.summary, **members)


ELEMENTWISE: dict[str, type[ElementwiseOp]] = {name: _define(entry) for name, entry in OPERATIONS.items()}


@irdl_op_definition
class BroadcastOp(ScalarOp):
    """A scalar in every lane."""

    name = "scalar.broadcast"
    traits = traits_def(Pure())
    source = operand_def()
    result = result_def()

    def verify_(self) -> None:
        is_widened = self.source.type == value_type(dtype_of(self.result.type))
        require(is_widened and lanes_of(self.result.type) > 1, "makes a SIMD value of a scalar of its type")


@irdl_op_definition
class IotaOp(ScalarOp):
    """The lane numbers 0, 1, 2, ..."""

    name = "scalar.iota"
    traits = traits_def(Pure())
    result = result_def()

    def verify_(self) -> None:
        type = self.result.type
        require(lanes_of(type) > 1 and dtype_of(type) != BOOL, "gives a SIMD value of numbers")


@irdl_op_definition
class ReduceOp(ScalarOp):
    """All the lanes combined into a scalar, in any order."""

    name = "scalar.reduce"
    traits = traits_def(Pure())
    source = operand_def()
    result = result_def()
    combiner = literal_def[Combiner](Combiner)

    def verify_(self) -> None:
        dtype = dtype_of(self.source.type)
        is_narrowed = lanes_of(self.source.type) > 1 and self.result.type == value_type(dtype)
        require(is_narrowed, "makes a scalar of a SIMD value of its type")
        OPERATIONS[self.combiner].result_type([dtype, dtype])


@irdl_op_definition
class SliceOp(ScalarOp):
    """The lanes from `start` on, as many as the result has."""

    name = "scalar.slice"
    traits = traits_def(Pure())
    source = operand_def()
    result = result_def()
    start = literal_def(int, 0)

    def verify_(self) -> None:
        require(dtype_of(self.source.type) == dtype_of(self.result.type), "keeps the element type")
        lanes = lanes_of(self.source.type)
        is_inside = lanes > 1 and 0 <= self.start <= lanes - lanes_of(self.result.type)
        require(is_inside, f"takes lanes that {self.source.type} does not have")


@irdl_op_definition
class CheckIndexOp(ScalarOp):
    """The index, plus `size` if it is negative. It is an error outside [-size, size)."""

    name = "scalar.check_index"
    traits = traits_def(NoMemoryEffect())
    index = operand_def()
    size = operand_def()
    result = result_def()

    def verify_(self) -> None:
        dtype = dtype_of(self.index.type)
        require(is_integer(dtype) and self.result.type == self.index.type, "takes and gives one integer type")
        require(self.size.type == value_type(dtype), "its size is a scalar of the index's type")


@irdl_op_definition
class AddressOp(ScalarOp):
    """Where a segment of main memory starts; `index` is the number of an input or output."""

    name = "scalar.address"
    traits = traits_def(Pure())
    result = result_def(INDEX)
    segment = literal_def[Segment](Segment)
    index = literal_def(int, 0)

    def verify_(self) -> None:
        require(self.index >= 0, "its index cannot be negative")


@irdl_op_definition
class ConstantAddressOp(ScalarOp):
    """Where `values` lie in main memory, row-major and aligned."""

    name = "scalar.constant_address"
    traits = traits_def(Pure())
    result = result_def(INDEX)
    values = literal_def(Values)


@irdl_op_definition
class ArgumentOp(ScalarOp):
    """One of the numbers that a run of the program is given."""

    name = "scalar.argument"
    traits = traits_def(Pure())
    result = result_def()
    index = literal_def(int)

    def verify_(self) -> None:
        require(self.result.type == value_type(dtype_of(self.result.type)), "is a scalar")
        require(self.index >= 0, "its index cannot be negative")
