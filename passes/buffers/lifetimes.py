"""Where a block's allocations are used."""

from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from twc.dialects.tile.ops import AllocOp, ViewOp


class Lifetime(NamedTuple):
    """The first and last ops of the allocation's block that use it or a view of it, or that hold such an op."""

    first: Operation
    last: Operation


def lifetimes(block: Block) -> dict[SSAValue, Lifetime]:
    allocations = [op for op in block.ops if isinstance(op, AllocOp)]
    positions = {op: position for position, op in enumerate(block.ops)} if allocations else {}
    found: dict[SSAValue, Lifetime] = {}
    for allocation in allocations:
        using: list[Operation] = []
        pending = [allocation.result]
        while pending:
            for user in (use.operation for use in pending.pop().uses):
                using.append(block.find_ancestor_op_in_block(user) or user)
                if isinstance(user, ViewOp):
                    pending.append(user.result)
        using = sorted(using, key=positions.__getitem__) or [allocation]
        found[allocation.result] = Lifetime(using[0], using[-1])
    return found
