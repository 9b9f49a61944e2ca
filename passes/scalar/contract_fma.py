"""Needs scalar IR without dead ops. Leaves no product whose only use is an addition in its own block.

A subtraction is left alone: in `x * s - max(x * s)` an unrounded product could exceed the maximum.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.elements import STORAGE_ONLY
from twc.dialects.core.rewriting import OneWalkPass
from twc.dialects.core.types import dtype_of
from twc.dialects.scalar.ops import AddOp, FmaOp, MultiplyOp


class ContractAdd(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AddOp, rewriter: PatternRewriter) -> None:
        a, b = op.operands
        type = op.result.type
        for product, addend in ((b, a), (a, b)):
            multiply = product.owner
            feeds_only_this = (
                isinstance(multiply, MultiplyOp) and multiply.parent is op.parent and product.has_one_use()
            )
            # A scalar product is cheaper once than in every lane.
            if feeds_only_this and product.type == type and dtype_of(type) not in STORAGE_ONLY:
                rewriter.replace(op, FmaOp.build((*multiply.operands, addend), (type,)))
                rewriter.erase(multiply)
                return


class ContractFma(OneWalkPass):
    """Fuse each product that only feeds an addition into a multiply-add."""

    name = "contract-fma"

    def patterns(self, module: ModuleOp) -> list[RewritePattern]:
        return [ContractAdd()]
