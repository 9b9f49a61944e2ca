"""Needs tensor ops. Leaves no op that repeats one which has certainly run before it."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from twc.dialects.core.module import functions
from twc.dialects.tensor.ops import NamedOp, form_of


def _merge(block: Block, earlier: dict[Hashable, NamedOp]) -> None:
    added: list[Hashable] = []
    for op in list(block.ops):
        for region in op.regions:
            _merge(region.block, earlier)
        if not isinstance(op, NamedOp):
            continue
        key = (type(op), tuple(op.operands), frozenset(op.properties.items()), form_of(op.result))
        if (first := earlier.setdefault(key, op)) is op:
            added.append(key)
        else:
            op.result.replace_all_uses_with(first.result)
            block.erase_op(op)
    for key in added:
        del earlier[key]


@dataclass(frozen=True)
class MergeDuplicates(ModulePass):
    """Compute equal named tensor ops once."""

    name = "merge-duplicates"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            _merge(function.body.block, {})
