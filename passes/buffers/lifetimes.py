"""Where an allocation is used."""

from xdsl.ir import Operation, SSAValue

from twc.dialects.tile.ops import AllocOp, ViewOp


class Lifetimes:
    """Numbers each block's ops once, so ops that are inserted later must not use the buffers asked about."""

    def __init__(self) -> None:
        self._positions: dict[Operation, int] = {}

    def of(self, allocation: AllocOp) -> tuple[Operation, Operation]:
        """The first and last ops of its block that use it or a view of it, or that hold such an op."""
        block = allocation.parent
        assert block is not None
        if allocation not in self._positions:
            self._positions.update((op, position) for position, op in enumerate(block.ops))
        using: list[Operation] = []
        pending: list[SSAValue] = [allocation.result]
        while pending:
            for user in (use.operation for use in pending.pop().uses):
                using.append(block.find_ancestor_op_in_block(user) or user)
                if isinstance(user, ViewOp):
                    pending.append(user.result)
        using = sorted(using, key=self._positions.__getitem__) or [allocation]
        return using[0], using[-1]
