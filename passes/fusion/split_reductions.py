"""Needs structured tensor ops. Leaves no large reduction that only one core could run."""

import math
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)
from xdsl.rewriter import Rewriter

from twc.dialects.core.access import Access
from twc.dialects.core.body import Body
from twc.dialects.core.types import tensor_type
from twc.dialects.core.view import View
from twc.dialects.tensor.structured import FusedOp, GenericOp, size_of
from twc.passes.kernel.generics import generic_of, stage_of

_FEWEST_POINTS = 16384
_SHORTEST_PART = 256
_MOST_PARTS = 256


class SplitReduction(RewritePattern):
    """Reduce to one partial result per part, which can share loops with the producer, and then reduce those."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: GenericOp, rewriter: PatternRewriter) -> None:
        if (
            size_of(op.result) > 1
            or math.prod(op.extents) < _FEWEST_POINTS
            or isinstance(op.parent_op(), FusedOp)
        ):
            return
        stage = stage_of(op)
        if not stage.inputs:
            return
        stage = stage.permuted(sorted(stage.reduced, key=lambda d: -abs(stage.inputs[0].strides[d])))
        most = min(_MOST_PARTS, stage.points // _SHORTEST_PART)
        parts = max(count for count in range(1, most + 1) if stage.extents[0] % count == 0)
        if parts == 1:
            return
        if parts < stage.extents[0]:
            stage = stage.split(0, stage.extents[0] // parts)
        dtype, partial = stage.output.dtype, generic_of(stage)
        partial.write = Access((1, *stage.output.strides[1:]))
        Rewriter.replace_value_with_new_type(partial.result, tensor_type((parts,), dtype))
        read = View.dense(partial.result, dtype, [parts])
        total = replace(stage, output=stage.output.strided([parts], [0]), inputs=(read,), body=Body((dtype,)))
        rewriter.replace(op, [partial, generic_of(total)])


@dataclass(frozen=True)
class SplitReductions(ModulePass):
    """Split a large reduction to one value into parallel parts and a small final step."""

    name = "split-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PatternRewriteWalker(SplitReduction(), apply_recursively=False).rewrite_module(op)
