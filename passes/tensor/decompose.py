"""Needs named ops. Leaves only constants, reshapes, structured ops and control flow.

Each pattern replaces a named op by a view of structured ops' results, so a transpose, slice, broadcast or
reshape only changes the strides that its consumers read with. A view is copied only where strides cannot
express a reshape, and where a value leaves a function or a region.
"""

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from twc.dialects.core.module import functions
from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.core.values import Values
from twc.dialects.tensor.ops import ConstantOp, NamedOp, ReshapeOp
from twc.passes.tensor import decompose_arithmetic, decompose_movement
from twc.passes.tensor.emitter import Decomposition, Emitter, erase_unused_views, view_of


class MaterializeOperands(Decomposition):
    """Gives real tensors to any other op: a return, control flow, or one that is structured already."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        emit, views = Emitter(op, rewriter, self.constants), {x: view_of(x) for x in op.operands}
        values = {view: emit.materialize(view) for view in dict.fromkeys(views.values())}
        op.operands = [values[views[x]] for x in op.operands]
        erase_unused_views(views, rewriter)


PATTERNS = (*decompose_movement.PATTERNS, *decompose_arithmetic.PATTERNS, MaterializeOperands)


@dataclass(frozen=True)
class Decompose(ModulePass):
    """Turn named tensor ops into structured ones, and views into the strides of their readers."""

    name = "decompose"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            if any(
                isinstance(x, NamedOp) and not isinstance(x, ConstantOp | ReshapeOp) for x in function.walk()
            ):
                constants: dict[Values, Any] = {}
                patterns = [pattern(constants) for pattern in PATTERNS]
                tagged = [x for x in function.walk() if x.attributes and isinstance(x, ConstantOp)]
                apply_patterns(function, patterns, remove_dead=False, apply_recursively=False)
                for old in (x for x in tagged if x.values in constants):  # they were built anew
                    constants[old.values].owner.attributes.update(old.attributes)
