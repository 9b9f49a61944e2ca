"""Finds the tensors that can be computed straight into the place where they are wanted."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import Block, Operation, OpResult, SSAValue

from twc.dialects.core.access import Access
from twc.dialects.tensor.structured import AssembleOp, FusedOp, GenericOp, IterationOp, OverwriteOp, Place
from twc.passes.kernel.digits import relocate
from twc.passes.kernel.generics import unshaped, users


class Inside(NamedTuple):
    """A tensor lies at `place` in the tensor `whole`."""

    whole: SSAValue
    place: Place


def inner_result(tensor: SSAValue) -> SSAValue:
    """For a result of `tensor.fused`, the result of the generic inside that it stands for."""
    if isinstance(tensor, OpResult) and isinstance(tensor.op, FusedOp) and tensor.op.block.last_op:
        return tensor.op.block.last_op.operands[tensor.index]
    return tensor


def _accesses(tensor: SSAValue, readers: list[Operation]) -> Iterator[tuple[tuple[int, ...], Access]]:
    inner = inner_result(tensor)
    if isinstance(producer := inner.owner, AssembleOp):
        yield from producer.places
    elif isinstance(producer, GenericOp):
        yield producer.extents, producer.write
    for reader in readers + (users(inner) if inner is not tensor else []):
        if isinstance(reader, IterationOp):
            reads = zip(reader.inputs, reader.reads, strict=True)
            yield from ((reader.extents, read) for x, read in reads if unshaped(x) in (tensor, inner))


def _can_lie_at(piece: SSAValue, place: Place, assembly: AssembleOp) -> bool:
    producer, readers = piece.owner, users(piece)
    if not isinstance(producer, GenericOp | FusedOp | AssembleOp) or producer.parent is not assembly.parent:
        return False
    readers.remove(assembly)
    if not all(isinstance(op, IterationOp) and not isinstance(op, OverwriteOp) for op in readers):
        return False
    return all(relocate(extents, access, place) is not None for extents, access in _accesses(piece, readers))


def placed_pieces(block: Block) -> dict[SSAValue, Inside]:
    """The pieces of the block's assemblies whose producer and readers can all use their final place."""
    placed: dict[SSAValue, Inside] = {}
    for op in reversed(block.ops):
        if not isinstance(op, AssembleOp):
            continue
        outer = placed.get(op.result)
        for piece, place in zip(map(unshaped, op.pieces), op.places, strict=True):
            if outer and (access := relocate(*place, outer.place)):
                place = Place(place.extents, access)
            if _can_lie_at(piece, place, op):
                placed[piece] = Inside(outer.whole if outer else op.result, place)
    return placed
