"""Puts the update of a state after all that reads the old value, so that it can be made in place."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Block, Operation, SSAValue

from twc.dialects.core.access import Access
from twc.dialects.core.body import Body
from twc.dialects.core.sizes import is_static
from twc.dialects.core.types import tensor_type
from twc.dialects.core.view import View
from twc.dialects.tensor.structured import FusedOp, GenericOp, IterationOp, OverwriteOp, size_of
from twc.passes.kernel.generics import stage_of, unshaped, users


def _set_aside(op: IterationOp, tensor: SSAValue, block: Block) -> None:
    """Let the op read a copy of the few elements that it needs of a tensor, which is made in `block`."""
    views = stage_of(op).inputs
    for position, view in enumerate(views):
        indices = [views[lookup.operand] for lookup in view.lookups]
        if view.base is not tensor or not all(block in (x.base.owner, x.base.owner.parent) for x in indices):
            continue
        moving = [d for d in range(len(op.extents)) if any(x.strides[d] for x in (view, *indices))]
        # A branch or loop may be what keeps an index in range.
        is_guarded = indices and not isinstance(block.find_ancestor_op_in_block(op), IterationOp | FusedOp)
        if is_guarded or not is_static([op.extents[d] for d in moving] if not indices else op.extents):
            continue
        lookups = tuple(lookup._replace(operand=i) for i, lookup in enumerate(view.lookups))
        sources = [x.permuted(moving) for x in (*indices, replace(view, lookups=lookups))]
        dense = View.dense(None, view.dtype, sources[-1].shape)
        if dense.size >= size_of(tensor):
            continue
        copy = GenericOp.build(
            [x.base for x in sources],
            [tensor_type(dense.shape, view.dtype)],
            location=op.location,
            extents=dense.shape,
            reads=tuple(x.access for x in sources),
            write=dense.access,
            body=Body(tuple(x.dtype for x in sources)),
        )
        block.insert_op_before(copy, block.find_ancestor_op_in_block(op) or op)
        strides = dict(zip(moving, dense.strides, strict=True))
        read = Access(tuple(strides.get(d, 0) for d in range(len(op.extents))))
        op.operands[position + isinstance(op, OverwriteOp)] = copy.result
        op.reads = (*op.reads[:position], read, *op.reads[position + 1 :])


class _Orderer:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.positions: dict[Operation, int] = {}

    def _readers(self, tensor: SSAValue) -> dict[Operation, Operation]:
        """Each user, with the op of the block that is it or holds it."""
        return {user: self.block.find_ancestor_op_in_block(user) or user for user in users(tensor)}

    def _tied_to(self, writer: Operation, tensor: SSAValue) -> tuple[dict[Operation, None], Operation]:
        """The writer and what needs it, as far as the tensor's last reader; and that reader."""
        readers = {writer, *self._readers(tensor).values()} - {self.block.last_op}
        if not self.positions.keys() >= readers:
            self.positions = {op: position for position, op in enumerate(self.block.ops)}
        last, tied, op = max(readers, key=self.positions.__getitem__), {writer: None}, writer
        while op is not last and (op := op.next_op):
            if any(x.owner in tied for inner in op.walk() for x in inner.operands):
                tied[op] = None
        return tied, last

    def put_after_readers(self, writer: Operation, tensor: SSAValue) -> None:
        """It stays where it is if a reader needs both its result and most of the tensor."""
        if isinstance(writer, OverwriteOp):
            tied, _ = self._tied_to(writer, tensor)
            for user, holder in self._readers(tensor).items():
                if holder in tied and isinstance(user, IterationOp):
                    _set_aside(user, tensor, self.block)
        tied, last = self._tied_to(writer, tensor)
        if last is not writer and tied.keys().isdisjoint(set(self._readers(tensor).values()) - {writer}):
            self.block.insert_ops_after([self.block.detach_op(op) for op in tied], last)
            self.positions = {}


def order_updates(block: Block, old: Sequence[SSAValue], new: Sequence[SSAValue]) -> None:
    orderer = _Orderer(block)
    for state, value in zip(old, map(unshaped, new), strict=True):
        chain: list[tuple[Operation, SSAValue]] = []
        while isinstance(writer := value.owner, OverwriteOp):
            chain.append((writer, value := unshaped(writer.destination)))
        if isinstance(writer, Operation):
            chain.append((writer, state))
        for writer, overwritten in reversed(chain):
            orderer.put_after_readers(writer, overwritten)
