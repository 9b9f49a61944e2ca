"""Needs tile IR. Leaves a `tile.dealloc` for every allocation."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint
from xdsl.traits import IsTerminator

from twc.dialects.core.rewriting import OneWalkPass
from twc.dialects.tile.nest import NestOp
from twc.dialects.tile.ops import AllocOp, DeallocOp
from twc.passes.buffers.lifetimes import Lifetimes


class FreeAfterLastUse(RewritePattern):
    def __init__(self) -> None:
        self.lifetimes = Lifetimes()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AllocOp, rewriter: PatternRewriter) -> None:
        _, last = self.lifetimes.of(op)
        if not (
            isinstance(last, DeallocOp) or last.has_trait(IsTerminator) or isinstance(op.parent_op(), NestOp)
        ):
            rewriter.insert(DeallocOp.build([op.result], location=last.location), InsertPoint.after(last))


class Deallocate(OneWalkPass):
    """Free each buffer right after its last use."""

    name = "deallocate"

    def patterns(self, module: ModuleOp) -> list[RewritePattern]:
        return [FreeAfterLastUse()]
