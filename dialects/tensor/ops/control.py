"""Branches and loops on run-time values. Their regions end in tensor.yield and may use outer values."""

from xdsl.ir import Block
from xdsl.irdl import traits_def
from xdsl.traits import RecursiveMemoryEffect

from twc.dialects.base import Op, Operand, Operands, require
from twc.dialects.elements import BOOL, INT64
from twc.dialects.tensor.ops.named import Form, form_of
from twc.dialects.tensor.structured import YieldOp

ITERATION = Form((), INT64)
"""The form of a loop's iteration number."""


def _check_yield(op: Op, block: Block) -> None:
    end = block.last_op
    require(isinstance(end, YieldOp) and end.operand_types == op.result_types, "must yield its result types")
    for result in op.results:
        form_of(result)


class IfOp(Op):
    """Runs its first region if `condition` is true, else its second."""

    name = "tensor.if"
    traits = traits_def(RecursiveMemoryEffect())
    result_count = None
    region_count = 2
    condition = Operand(0)

    def check(self) -> None:
        condition = form_of(self.condition)
        require((condition.size, condition.dtype) == (1, BOOL), f"needs one bool, not {condition}")
        for region in self.regions:
            require(not region.block.args, "a branch takes no arguments")
            _check_yield(self, region.block)


class ForOp(Op):
    """Runs its region `count` times, on the iteration number and the tensors that the last run yielded."""

    name = "tensor.for"
    traits = traits_def(RecursiveMemoryEffect())
    result_count = None
    region_count = 1
    count = Operand(0)
    initial = Operands(1)

    def check(self) -> None:
        count, carried = form_of(self.count), tuple(value.type for value in self.initial)
        require((count.size, count.dtype) == (1, INT64), f"needs one int64 as its count, not {count}")
        require(carried == self.result_types, "its results must have the types of the initial values")
        takes = self.block.arg_types == (ITERATION.type, *carried)
        require(takes, "its region takes the iteration number and the carried tensors")
        _check_yield(self, self.block)
