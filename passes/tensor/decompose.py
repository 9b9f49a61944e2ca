"""Needs named ops. Leaves only constants, sizes, reshapes, slice updates, structured ops and control flow.

Each pattern replaces a named op by a view of structured ops' results, so a transpose, slice, broadcast or
reshape only changes the strides that its consumers read with. A view is copied only where strides cannot
express a reshape, and where a value leaves a function or a region.

A tensor with a range is dense at its real size there, and laid out by its bounds everywhere else.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, OpResult
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import Rewriter

from twc.dialects.core.module import TRUSTED, functions
from twc.dialects.core.rewriting import apply_patterns, ops_in
from twc.dialects.tensor.dims import has_ranges
from twc.dialects.tensor.ops import ConstantOp, IfOp, NamedOp, ReshapeOp, SizeOp, UpdateSliceOp, form_of
from twc.dialects.tensor.ops.packed import RoundBlocksOp, UnpackOp
from twc.dialects.tensor.structured import AssembleOp, ExtractOp, IterationOp
from twc.passes.tensor import decompose_arithmetic, decompose_movement  # noqa: F401 (they define the patterns)
from twc.passes.tensor.emitter import Decomposition, Emitter, PendingViewOp

_STRUCTURED = IterationOp | AssembleOp | ExtractOp


@dataclass
class MaterializeOperands(RewritePattern):
    """Gives real tensors to any other op: a return, control flow, or one that is structured already."""

    emit: Emitter

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        self.emit.op, self.emit.rewriter = op, rewriter
        views = {x: x.owner.view for x in op.operands if isinstance(x.owner, PendingViewOp)}
        values = {view: self.emit.materialize(view) for view in dict.fromkeys(views.values())}
        op.operands = [values[views[x]] if x in views else x for x in op.operands]


def _is_decomposed(op: NamedOp) -> bool:
    if isinstance(op, ReshapeOp):
        return op.prefix or form_of(op.source).size == form_of(op.result).size
    return isinstance(op, ConstantOp | SizeOp | UpdateSliceOp)


def _packed_uses(function: FuncOp) -> tuple[type[Decomposition], ...]:
    """Few programs have packed tensors, so the patterns for those are defined only when one does."""
    if not any(isinstance(op, UnpackOp | RoundBlocksOp) for op in ops_in(function.body)):
        return ()
    from twc.passes.tensor.decompose_packed import PACKED_USES

    return PACKED_USES


def _sink_into_branch(copy: OpResult) -> None:
    """A copy that only one branch reads is made there, so that the other needs no time or room for it."""
    block, users = copy.op.parent, [use.operation for use in copy.uses]
    while block and users and isinstance(branch := block.find_ancestor_op_in_block(users[0]), IfOp):
        block = next((x.block for x in branch.regions if all(map(x.is_ancestor, users))), None)
        if block:
            holders = set(map(block.find_ancestor_op_in_block, users))
            copy.op.detach()
            block.insert_op_before(copy.op, next(op for op in block.ops if op in holders))


class Decompose(ModulePass):
    """Turn named tensor ops into structured ones, and views into the strides of their readers."""

    name = "decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            named = (each for each in function.walk() if isinstance(each, NamedOp))
            if not all(map(_is_decomposed, named)):
                # What lies past a length is undefined, and only the ops that are built here never read it.
                if has_ranges(function) and not any(isinstance(x, _STRUCTURED) for x in function.walk()):
                    TRUSTED.set(function, True)
                emit = Emitter()
                kinds = dict.fromkeys(
                    (*_packed_uses(function), *Decomposition.__subclasses__(), MaterializeOperands)
                )
                patterns = [kind(emit) for kind in kinds]
                apply_patterns(function, patterns, remove_dead=False, apply_recursively=False)
                for each in ops_in(function.body):
                    if isinstance(each, PendingViewOp):
                        Rewriter.erase_op(each)
                if emit.stored_as or emit.origins:  # removes the decoding and the copies that nothing reads
                    apply_patterns(function, [], walk_reverse=True, apply_recursively=False)
                for copy in reversed(emit.origins):
                    assert isinstance(copy.base, OpResult)
                    _sink_into_branch(copy.base)
