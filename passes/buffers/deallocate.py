"""Needs tile IR. Leaves a `tile.dealloc` for every allocation."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint
from xdsl.traits import IsTerminator

from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.tile.ops import AllocOp, DeallocOp, NestOp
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


@dataclass(frozen=True)
class Deallocate(ModulePass):
    """Free each buffer right after its last use."""

    name = "deallocate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, [FreeAfterLastUse()], remove_dead=False, apply_recursively=False)
