"""Needs tile IR. Leaves a `tile.dealloc` for every allocation."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.traits import IsTerminator

from twc.dialects.tile.ops import DeallocOp, NestOp
from twc.passes.buffers.lifetimes import lifetimes


@dataclass(frozen=True)
class Deallocate(ModulePass):
    """Free each buffer right after its last use."""

    name = "deallocate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in [block for block in op.walk_blocks() if not isinstance(block.parent_op(), NestOp)]:
            for buffer, (_, last) in lifetimes(block).items():
                if not isinstance(last, DeallocOp) and not last.has_trait(IsTerminator):
                    block.insert_op_after(DeallocOp.build([buffer], location=last.location), last)
