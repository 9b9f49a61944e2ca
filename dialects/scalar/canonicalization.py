"""What `canonicalize` does to scalar ops. The identities are Scalar Lang's own, in `lang/folding.py`."""

from functools import partial
from typing import Any

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from twc.dialects.core.types import INDEX, dtype_of, lanes_of
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.lifting import Lifter, replace_with
from twc.dialects.scalar.lang.values import CheckIndex, Slice, apply

_ARITHMETIC = {ops.AddOp, ops.MultiplyOp, ops.FmaOp}


def _has_no_identity(op: Operation) -> bool:
    """A quick test of a sum or product: it has no 0, 1 or broadcast, and no constant to move or combine."""
    for position, operand in enumerate(op.operands):
        owner: Any = operand.owner
        if type(owner) is ops.BroadcastOp:
            return False
        if type(owner) is ops.ConstantOp and (position == 0 or owner.value in (0, 1)):
            return False
        if type(owner) in (ops.AddOp, type(op)) and type(owner.operands[1].owner) is ops.ConstantOp:
            return False
    return True


class FoldElementwise(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ElementwiseOp, rewriter: PatternRewriter) -> None:
        # Most ops are sums and products with nothing to fold.
        if not (type(op) in _ARITHMETIC and _has_no_identity(op)):
            same = partial(apply, op.operation.name, dtype=dtype_of(op.result.type))
            replace_with(rewriter, op, same)


class FoldSlice(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.SliceOp, rewriter: PatternRewriter) -> None:
        replace_with(rewriter, op, lambda source: Slice(source, op.start, lanes_of(op.result.type)))


class FoldCheckIndex(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.CheckIndexOp, rewriter: PatternRewriter) -> None:
        if op.result.type == INDEX:  # no other type has known ranges
            replace_with(rewriter, op, CheckIndex)


class InlineDecidedBranch(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.IfOp, rewriter: PatternRewriter) -> None:
        if (condition := ops.constant_of(op.condition)) is not None:
            block = (op.then_region if condition else op.else_region).block
            *_, terminator = block.ops
            rewriter.inline_block(block, InsertPoint.before(op))
            rewriter.replace(op, [], terminator.operands)
            rewriter.erase(terminator)


class RemoveLoopWithoutTrips(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ForOp, rewriter: PatternRewriter) -> None:
        (start, _), (stop, _) = map(Lifter().facts, (op.start, op.stop))
        if start[0] >= stop[1]:
            rewriter.replace(op, [], op.initial)


CANONICALIZATION_PATTERNS = (
    FoldElementwise(),
    FoldSlice(),
    FoldCheckIndex(),
    InlineDecidedBranch(),
    RemoveLoopWithoutTrips(),
)
