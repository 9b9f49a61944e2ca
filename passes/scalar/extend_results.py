"""Gives a branch or loop more operands and results, which xDSL cannot do in place."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Attribute, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from twc.dialects.scalar.ops import ControlOp


def extend_results(
    rewriter: PatternRewriter,
    op: ControlOp,
    operands: Sequence[SSAValue],
    added: Sequence[Attribute],
    **changed: Any,
) -> None:
    """Replace the op by one with the same blocks, these operands, and the `added` results after its own."""
    blocks = [region.detach_block(0) for region in op.regions]
    new = type(op).build(operands, [*op.result_types, *added], blocks=blocks, **(op.literals | changed))
    new.attributes.update(op.attributes)
    rewriter.replace(op, new, new.results[: len(op.results)])
