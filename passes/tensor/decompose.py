"""Needs named ops. Leaves only constants, reshapes, structured ops and control flow.

Each pattern replaces a named op by a view of structured ops' results, so a transpose, slice, broadcast or
reshape only changes the strides that its consumers read with. A view is copied only where strides cannot
express a reshape, and where a value leaves a function or a region.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import Rewriter

from twc.dialects.core.module import functions
from twc.dialects.core.rewriting import apply_patterns, ops_in
from twc.dialects.tensor.ops import ConstantOp, NamedOp, ReshapeOp
from twc.passes.tensor import decompose_arithmetic, decompose_movement  # noqa: F401 (they define the patterns)
from twc.passes.tensor.emitter import Decomposition, Emitter, PendingViewOp, view_of


@dataclass
class MaterializeOperands(RewritePattern):
    """Gives real tensors to any other op: a return, control flow, or one that is structured already."""

    emit: Emitter

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        self.emit.op, self.emit.rewriter = op, rewriter
        views = {x: view_of(x) for x in op.operands}
        values = {view: self.emit.materialize(view) for view in dict.fromkeys(views.values())}
        op.operands = [values[views[x]] for x in op.operands]


@dataclass(frozen=True)
class Decompose(ModulePass):
    """Turn named tensor ops into structured ones, and views into the strides of their readers."""

    name = "decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            named = (each for each in function.walk() if isinstance(each, NamedOp))
            if not all(isinstance(each, ConstantOp | ReshapeOp) for each in named):
                emit = Emitter()
                patterns = [kind(emit) for kind in (*Decomposition.__subclasses__(), MaterializeOperands)]
                apply_patterns(function, patterns, remove_dead=False, apply_recursively=False)
                for each in ops_in(function.body):
                    if isinstance(each, PendingViewOp):
                        Rewriter.erase_op(each)
