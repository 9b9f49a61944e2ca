"""Needs functions on tensors, without recursion. Leaves none that is called, so that all can fuse."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.errors import Error
from twc.dialects.core.locations import located
from twc.dialects.core.module import calls, functions, is_private
from twc.passes.tensor.rewriting import replace

MOST_INLINED_OPS = 100_000


def _on_tensors(call: CallOp) -> bool:
    return any(isinstance(result.type, TensorType) for result in call.results)


def _inline(call: CallOp, callee: FuncOp) -> list[Operation]:
    """Replace the call by a copy of the callee's ops, and give those."""
    *body, end = callee.body.block.ops
    values: dict[SSAValue, SSAValue] = dict(zip(callee.args, call.operands, strict=True))
    copies = [op.clone(values) for op in body]
    assert call.parent is not None
    replace(call, call.parent, Block(copies), [values[operand] for operand in end.operands])
    return copies


@dataclass(frozen=True)
class InlineCalls(ModulePass):
    """Replace calls of functions on tensors by their bodies."""

    name = "inline-calls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        by_name = {function.sym_name.data: function for function in functions(op)}
        pending = [call for f in by_name.values() if not is_private(f) for call in calls(f)]
        count = 0
        while pending:
            if (call := pending.pop()).parent is None or not _on_tensors(call):
                continue
            for copy in _inline(call, by_name[call.callee.string_value()]):
                pending += calls(copy)
                count += sum(1 for _ in copy.walk())
            if count > MOST_INLINED_OPS:
                raise Error(located(call.location, f"calls expand to more than {MOST_INLINED_OPS:,} ops"))
        for function in by_name.values():
            if is_private(function) and any(
                isinstance(t, TensorType) for t in function.function_type.outputs
            ):
                op.body.block.erase_op(function)
