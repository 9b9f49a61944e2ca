"""Needs scalar IR. Leaves no op that has no effect and whose results are unused.

An unused load or division goes even though it might trap, as in Scalar Lang, where it would not run.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.transforms.dead_code_elimination import would_be_trivially_dead

from twc.dialects.scalar import ops
from twc.passes.scalar.rewriting import blocks_of, erase


def remove_dead_ops(block: Block) -> None:
    for op in reversed(list(block.ops)):
        is_unused = all(result.first_use is None for result in op.results)
        if is_unused and (isinstance(op, ops.ConstantOp | ops.ElementwiseOp) or would_be_trivially_dead(op)):
            erase(op)
        elif op.regions:
            for inner in blocks_of(op):
                remove_dead_ops(inner)


@dataclass(frozen=True)
class ScalarDce(ModulePass):
    """Remove what no result or effect needs, in one backward walk."""

    name = "scalar-dce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        remove_dead_ops(op.body.block)
