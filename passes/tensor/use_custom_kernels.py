"""Needs named tensor ops. Leaves a `tensor.custom` for each one that a user's kernel replaces."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.rewriting import OneWalkPass
from twc.dialects.core.sizes import dims_in
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tensor.custom import CustomOp
from twc.dialects.tensor.ops import NamedOp, form_of
from twc.dialects.tile.lang.registry import KERNELS, find_kernel


@dataclass
class ReplaceBuiltIn(RewritePattern):
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: NamedOp, rewriter: PatternRewriter) -> None:
        forms, options = [form_of(x) for x in op.operands], tuple(op.literals.items())
        is_fixed = op.name in KERNELS and not dims_in((*forms, form_of(op.result), options))
        if is_fixed and find_kernel(op.name, forms, op.literals, self.target):
            rewriter.replace(op, CustomOp.build(op.operands, op.result_types, op=op.name, options=options))


class UseCustomKernels(OneWalkPass):
    """Hand built-in ops over to the kernels that users registered for them."""

    name = "use-custom-kernels"

    def patterns(self, module: ModuleOp) -> list[RewritePattern]:
        return [ReplaceBuiltIn(get_target(module))] if KERNELS else []
