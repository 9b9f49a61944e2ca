"""Needs scalar IR without dead ops. Leaves no product whose only use is an addition in its own block.

A subtraction is left alone: in `x * s - max(x * s)` an unrounded product could exceed the maximum.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from twc.dialects.core.elements import STORAGE_ONLY
from twc.dialects.core.types import dtype_of
from twc.dialects.scalar.ops import ELEMENTWISE
from twc.passes.scalar.rewriting import erase, insert_before, walk

_Add, _Multiply, _Fma = (ELEMENTWISE[name] for name in ("add", "multiply", "fma"))


def _contract(add: Operation) -> None:
    a, b = add.operands
    type = add.results[0].type
    for product, addend in ((b, a), (a, b)):
        multiply = product.owner
        if not (isinstance(multiply, _Multiply) and multiply.parent is add.parent and product.has_one_use()):
            continue
        # A scalar product is cheaper once than in every lane.
        if product.type == type and dtype_of(type) not in STORAGE_ONLY:
            fused = _Fma.build((*multiply.operands, addend), (type,), location=add.location)
            erase(add, [insert_before(add, fused)])
            erase(multiply)
            return


@dataclass(frozen=True)
class ContractFma(ModulePass):
    """Fuse each product that only feeds an addition into a multiply-add."""

    name = "contract-fma"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in walk(op):
            if type(inner) is _Add:
                _contract(inner)
