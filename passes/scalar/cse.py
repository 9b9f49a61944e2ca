"""Needs scalar IR. Leaves no op that repeats one before it, in its own block or one around it.

Loads count too, since each names the version of memory that it reads.
"""

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.scalar import ops
from twc.passes.scalar.rewriting import blocks_of, erase


def _merge_repeats(block: Block, known: dict[Any, SSAValue]) -> None:
    outer = len(known)
    for op in list(block.ops):
        if op.regions:
            for inner in blocks_of(op):
                _merge_repeats(inner, known)
        elif isinstance(op, ops.ScalarOp) and op.results and not ops.is_memory(result := op.result):
            key = (type(op), *op.operands, *op.properties.items(), result.type)
            if (earlier := known.setdefault(key, result)) is not result:
                erase(op, [earlier])
    while len(known) > outer:
        known.popitem()


@dataclass(frozen=True)
class ScalarCse(ModulePass):
    """Compute and load each value once."""

    name = "scalar-cse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _merge_repeats(op.body.block, {})
