"""Branches, loops and checks on run-time values. Regions end in tensor.yield and may use outer values."""

from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, region_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect

from twc.dialects.core.elements import BOOL, INT64
from twc.dialects.core.op import Op, literal_def, require
from twc.dialects.core.sizes import Dim, Size
from twc.dialects.tensor.ops.named import Form, form_of

ITERATION = Form((), INT64)
"""The form of a loop's iteration number."""


def _is_flag(form: Form) -> bool:
    return (form.size, form.dtype) == (1, BOOL)


def is_flag_among(forms: Sequence[Form], position: int) -> bool:
    return 0 <= position < len(forms) and _is_flag(forms[position])


def _check_condition(condition: SSAValue) -> None:
    require(_is_flag(form := form_of(condition)), f"needs one bool, not {form}")


@irdl_op_definition
class YieldOp(Op):
    """Ends a region with the values that it gives to the op around it."""

    name = "tensor.yield"
    traits = traits_def(IsTerminator(), Pure())
    values = var_operand_def(TensorType)


def _check_yield(op: Op, block: Block) -> None:
    end = block.last_op
    require(isinstance(end, YieldOp) and end.operand_types == op.result_types, "must yield its result types")
    for result in op.results:
        form_of(result)


@irdl_op_definition
class CheckOp(Op):
    """Stops the run with `message` unless `condition` is true. It is not `Pure`, so no pass drops it as unused."""

    name = "tensor.check"
    condition = operand_def(TensorType)
    message = literal_def(str)

    def verify_(self) -> None:
        _check_condition(self.condition)


@irdl_op_definition
class RequireOp(Op):
    """Stops the run with `message` if `size` is negative."""

    name = "tensor.require"
    size = literal_def[int](int | Size)
    message = literal_def(str)


@irdl_op_definition
class DefineDimOp(Op):
    """Gives `dim` the size `count` in the rest of the block, or stops the run if that is outside its range."""

    name = "tensor.define_dim"
    count = operand_def(TensorType)
    dim = literal_def(Dim)

    @property
    def message(self) -> str:
        return f"the dimension {self.dim.name!r} is outside its range of {self.dim.least} to {self.dim.most}"

    def verify_(self) -> None:
        count = form_of(self.count)
        require((count.size, count.dtype) == (1, INT64), f"needs one int64 as its count, not {count}")


@irdl_op_definition
class IfOp(Op):
    """Runs its first region if `condition` is true, else its second."""

    name = "tensor.if"
    traits = traits_def(RecursiveMemoryEffect())
    condition = operand_def(TensorType)
    outputs = var_result_def(TensorType)
    then_region = region_def("single_block")
    else_region = region_def("single_block")

    def verify_(self) -> None:
        _check_condition(self.condition)
        for region in self.regions:
            require(not region.block.args, "a branch takes no arguments")
            _check_yield(self, region.block)


@irdl_op_definition
class ForOp(Op):
    """Runs its region `count` times, on the iteration number and the tensors that the last run yielded.

    It ends early once the carried tensor at the position `keep_going` is false.
    """

    name = "tensor.for"
    traits = traits_def(RecursiveMemoryEffect())
    count = operand_def(TensorType)
    initial = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    body = region_def("single_block")
    keep_going = literal_def[int | None](int | None, None)

    def verify_(self) -> None:
        count, carried = form_of(self.count), tuple(value.type for value in self.initial)
        require((count.size, count.dtype) == (1, INT64), f"needs one int64 as its count, not {count}")
        require(carried == self.result_types, "its results must have the types of the initial values")
        takes = self.block.arg_types == (ITERATION.type, *carried)
        require(takes, "its region takes the iteration number and the carried tensors")
        forms = [form_of(value) for value in self.initial]
        ends = self.keep_going is None or is_flag_among(forms, self.keep_going)
        require(ends, "keep_going must be the position of one carried bool")
        _check_yield(self, self.block)
