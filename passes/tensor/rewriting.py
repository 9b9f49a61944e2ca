"""Lets a rewrite pattern give its replacement in Tensor Lang."""

from collections.abc import Callable
from typing import Any

from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from twc.dialects.core.elements import Array
from twc.dialects.core.locations import broken_rule
from twc.dialects.core.rewriting import MatchAndRewrite, matching_like
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import NamedOp, constant_of, form_of


def tensor_rewrite_pattern(
    method: Callable[[Any, Any], Tensor | tuple[Tensor, ...] | None],
) -> MatchAndRewrite:
    """Like `op_type_rewrite_pattern`, for a method that returns the op's new results, or None to leave it.

    The method builds on the IR's values with `lift`. Only the ops that its result needs are inserted.
    """

    def match_and_rewrite(self: Any, op: Operation, rewriter: PatternRewriter) -> None:
        with tl.at(op.location):
            replacement = method(self, op)
        if replacement is not None:
            tensors = replacement if isinstance(replacement, tuple) else (replacement,)
            values = tl.emit(list(map(tl.as_tensor, tensors)), block := Block())
            if tuple(value.type for value in values) != op.result_types:
                given = ", ".join(str(value.type) for value in values)
                raise broken_rule(op, f"{type(self).__name__} replaces it by another type, {given}")
            rewriter.replace(op, [block.detach_op(new) for new in list(block.ops)], values)

    return matching_like(method, match_and_rewrite)


def operands_of(op: Operation) -> list[Tensor]:
    return [tl.lift(operand) for operand in op.operands]


def rebuild(op: NamedOp, *operands: Tensor, **changes: Any) -> Tensor:
    """An op like `op`, with its location, on other operands."""
    with tl.at(op.location):
        return tl.make(type(op), *operands, given=form_of(op.result), **op.literals | changes)


def producer_operands(value: SSAValue) -> tuple[SSAValue, ...]:
    return tuple(value.op.operands) if isinstance(value, OpResult) else ()


def split_constant(op: Operation) -> tuple[SSAValue, Array] | None:
    """The operands of a binary op if one is a constant, which only a commutative one may have first."""
    lhs, rhs = op.operands
    if (array := constant_of(rhs)) is not None:
        return lhs, array
    commutes = isinstance(op, ops.AddOp | ops.MultiplyOp | ops.MinimumOp | ops.MaximumOp)
    return (rhs, array) if commutes and (array := constant_of(lhs)) is not None else None
