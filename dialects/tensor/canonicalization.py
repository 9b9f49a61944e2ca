"""Each tensor op's own simplifications, which `canonicalize` applies.

None changes a result: they keep NaN, infinities and signed zeros, so `x * 0` and a float's `x + 0` stay.
"""

from itertools import permutations
from typing import Any

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from twc.dialects.core.elements import Array, is_float
from twc.dialects.core.values import MOST_WRITTEN_OUT
from twc.dialects.tensor import ops
from twc.dialects.tensor.ops import constant_of, form_of
from twc.dialects.tensor.structured import GenericOp

_NEUTRAL = {"add": -0.0, "multiply": 1, "divide": 1}
_NEUTRAL |= dict.fromkeys(("subtract", "or", "xor", "shift_left", "shift_right"), 0)


def only_value(value: SSAValue) -> Array | None:
    """The one value of a small constant, or a broadcast of one, whose elements all have the same bits."""
    array = constant_of(value.owner.source if isinstance(value.owner, ops.BroadcastOp) else value)
    if array is None or not 0 < array.size <= MOST_WRITTEN_OUT:
        return None
    first = array.reshape(-1)[0, ...]
    return first if array.tobytes() == first.tobytes() * array.size else None


def _replace_by(op: ops.NamedOp, value: SSAValue, rewriter: PatternRewriter) -> None:
    """Replace an op by a value, which is broadcast if it is smaller than the result."""
    if value.type == op.result.type:
        rewriter.replace(op, (), [value])
    else:
        rewriter.replace(op, ops.BroadcastOp.build([value], op.result_types, location=op.location))


def _skip_producer(op: ops.NamedOp, rewriter: PatternRewriter, **literals: Any) -> None:
    """Replace an op of one operand by one that reads its producer's operand."""
    producer = op.operands[0].owner
    assert isinstance(producer, ops.NamedOp)
    new = op.build(producer.operands, op.result_types, location=op.location, **literals)
    new.attributes.update(op.attributes)
    rewriter.replace(op, new)


class RemoveIdentity(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(
        self,
        op: ops.ReshapeOp | ops.BroadcastOp | ops.PadOp | ops.ConcatOp | ops.ConvertOp | ops.BitcastOp,
        rewriter: PatternRewriter,
    ) -> None:
        if op.operands[0].type == op.result.type:
            rewriter.replace(op, (), [op.operands[0]])


class RemoveWholeSlice(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.SliceOp, rewriter: PatternRewriter) -> None:
        if not any(op.starts) and op.source.type == op.result.type:
            rewriter.replace(op, (), [op.source])


def _checks_nothing(op: Any) -> bool:
    source, result = form_of(op.source), form_of(op.result)
    if isinstance(op, ops.ReshapeOp):
        return source.size == result.size
    return all(
        size in (1, wanted) for size, wanted in zip(source.shape[::-1], result.shape[::-1], strict=False)
    )


class MergeReshapesOrBroadcasts(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ReshapeOp | ops.BroadcastOp, rewriter: PatternRewriter) -> None:
        # Where a size varies, the inner op may check it, or take a prefix.
        if type(inner := op.source.owner) is type(op) and _checks_nothing(inner):
            _skip_producer(op, rewriter, **op.literals)


class MergeTransposes(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.TransposeOp, rewriter: PatternRewriter) -> None:
        if list(op.permutation) == sorted(op.permutation):
            rewriter.replace(op, (), [op.source])
        elif isinstance(inner := op.source.owner, ops.TransposeOp):
            _skip_producer(op, rewriter, permutation=tuple(inner.permutation[a] for a in op.permutation))


class MergeConversions(RewritePattern):
    """Skip a widening that changes no value, where the second conversion does the same without it."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ConvertOp, rewriter: PatternRewriter) -> None:
        if isinstance(inner := op.source.owner, ops.ConvertOp):
            first, middle = form_of(inner.source).dtype, form_of(op.source).dtype
            if np.can_cast(first, middle) and is_float(first) == is_float(middle):
                _skip_producer(op, rewriter)


class RemoveDoubleNegation(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.NegateOp | ops.NotOp, rewriter: PatternRewriter) -> None:
        if type(inner := op.source.owner) is type(op):
            rewriter.replace(op, (), [inner.source])


class RemoveNeutralOperand(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if (neutral := _NEUTRAL.get(op.operation.name)) is None:
            return
        for kept, other in permutations(op.operands) if op.operation.commutative else [op.operands]:
            value = only_value(other)
            if value is not None and value.tobytes() == np.array(neutral, value.dtype).tobytes():
                _replace_by(op, kept, rewriter)
                return


class DecideSelect(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.SelectOp, rewriter: PatternRewriter) -> None:
        if (condition := only_value(op.condition)) is not None or op.lhs is op.rhs:
            _replace_by(op, op.lhs if condition else op.rhs, rewriter)


class ReadThroughReshapes(RewritePattern):
    """A generic addresses its inputs by flat position, so their shapes do not matter."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: GenericOp, rewriter: PatternRewriter) -> None:
        for position in range(len(op.operands)):
            while isinstance(reshape := op.operands[position].owner, ops.ReshapeOp):
                op.operands[position] = reshape.source
                rewriter.notify_op_modified(op)


class InlineKnownBranch(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.IfOp, rewriter: PatternRewriter) -> None:
        if (condition := constant_of(op.condition)) is None:
            return
        branch = (op.then_region if condition.item() else op.else_region).block
        *_, end = branch.ops
        rewriter.inline_block(branch, InsertPoint.before(op))
        rewriter.replace(op, (), end.operands)
        rewriter.erase(end)


class RemoveLoopWithoutTrips(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ForOp, rewriter: PatternRewriter) -> None:
        if (count := constant_of(op.count)) is not None and count.item() <= 0:
            rewriter.replace(op, (), op.initial)


class RemovePassingCheck(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.CheckOp, rewriter: PatternRewriter) -> None:
        if (condition := constant_of(op.condition)) is not None and condition.item():
            rewriter.erase(op)


CONTROL_PATTERNS = (InlineKnownBranch(), RemoveLoopWithoutTrips(), RemovePassingCheck())
CANONICALIZATION_PATTERNS = (
    RemoveIdentity(),
    RemoveWholeSlice(),
    MergeReshapesOrBroadcasts(),
    MergeTransposes(),
    MergeConversions(),
    RemoveDoubleNegation(),
    RemoveNeutralOperand(),
    DecideSelect(),
    ReadThroughReshapes(),
    *CONTROL_PATTERNS,
)
