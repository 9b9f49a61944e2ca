"""Needs scalar IR. Leaves it with Scalar Lang's identities applied, and without branches or loops that are
decided already. The ops that this leaves unused stay.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

import twc.dialects.scalar.builder as sl
from twc.dialects.core.elements import is_float
from twc.dialects.core.module import functions
from twc.dialects.core.types import dtype_of, lanes_of
from twc.dialects.scalar import ops
from twc.passes.scalar.rewriting import Lifter, Rule, erase, inline_before, rebuild

_RULES: dict[type[Operation], Rule] = {
    **dict.fromkeys(ops.ELEMENTWISE.values(), rebuild),
    ops.BroadcastOp: lambda op, operands: sl.Broadcast(operands[0], lanes_of(op.result.type)),
    ops.SliceOp: lambda op, operands: sl.Slice(operands[0], op.start, lanes_of(op.result.type)),
    ops.CheckIndexOp: lambda op, operands: sl.CheckIndex(*operands),
}
_ARITHMETIC = {ops.ELEMENTWISE[name] for name in ("add", "subtract", "multiply", "fma")}


def _rule_for(op: Operation) -> Rule | None:
    # Most ops are float arithmetic, which has identities only with a constant.
    is_plain = type(op) in _ARITHMETIC and is_float(dtype_of(op.results[0].type))
    if is_plain and not any(isinstance(x.owner, ops.ConstantOp | ops.BroadcastOp) for x in op.operands):
        return None
    return _RULES.get(type(op))


class _Folder(Lifter):
    def visit(self, op: Operation) -> None:
        if isinstance(op, ops.IfOp) and (condition := ops.constant_of(op.condition)) is not None:
            self._inline(op, op.then_block if condition else op.else_block)
        elif isinstance(op, ops.ForOp) and self.lift(op.start).bounds[0] >= self.lift(op.stop).bounds[1]:
            erase(op, op.initial)
        else:
            super().visit(op)

    def _inline(self, branch: ops.IfOp, block: Block) -> None:
        *inner, terminator = block.ops
        inline_before(branch, block)
        erase(branch, terminator.operands)
        erase(terminator)
        for op in inner:
            self.visit(op)


@dataclass(frozen=True)
class ScalarFold(ModulePass):
    """Fold constants, identities, and comparisons that the ranges of loop counters decide."""

    name = "scalar-fold"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            _Folder(_rule_for).run(function)
