"""How the ops that only move elements decompose. Most just give another view."""

from collections.abc import Sequence

import numpy as np

from twc.dialects.core.access import Access, positions
from twc.dialects.core.elements import INT64
from twc.dialects.core.values import Values
from twc.dialects.tensor import ops
from twc.dialects.tensor.ops import form_of
from twc.dialects.tensor.ops.movement import padded_shape
from twc.dialects.tensor.ops.named import Pads, Shape, broadcast_shapes, working_type
from twc.passes.tensor.emitter import Emitter, Index
from twc.passes.tensor.views import View, compacted, main_operand, strides_in_order


def reshape(emit: Emitter, op: ops.ReshapeOp, source: View) -> View:
    shape = form_of(op.result).shape
    result = source.reshaped(shape) or emit.copy(source, range(len(source.shape))).reshaped(shape)
    assert result is not None
    return result


def transpose(emit: Emitter, op: ops.TransposeOp, source: View) -> View:
    return source.transposed(op.permutation)


def broadcast(emit: Emitter, op: ops.BroadcastOp, source: View) -> View:
    return source.broadcast(form_of(op.result).shape)


def slice_(emit: Emitter, op: ops.SliceOp, source: View) -> View:
    return source.sliced(op.starts, op.steps, form_of(op.result).shape)


def concat(emit: Emitter, op: ops.ConcatOp, *pieces: View) -> View:
    pieces = tuple(piece for piece in pieces if piece.size)
    if len(pieces) == 1:
        return pieces[0]
    shape, order = form_of(op.result).shape, main_operand(pieces).order
    strides, start = strides_in_order(shape, order), 0
    placed: list[tuple[View, Access]] = []
    for piece in pieces:
        placed.append((piece, Access(strides, start * strides[op.axis])))
        start += piece.shape[op.axis]
    return emit.assemble(shape, order, placed)


def padded(emit: Emitter, source: View, fill: View, pads: Pads, order: Sequence[int]) -> View:
    """The source with borders around it, laid out in `order`."""
    shape = padded_shape(source.shape, pads)
    if not source.size:
        return fill.broadcast(shape)
    if shape == source.shape:
        return source
    strides = strides_in_order(shape, order)
    borders: list[tuple[View, Access]] = []
    # The borders along an axis span the inside of the outer axes, and all of the inner ones.
    extents, offset = list(shape), 0
    for axis in order:
        (before, after), size, stride = pads[axis], source.shape[axis], strides[axis]
        apart = (before + size) * stride
        for count, width, start in (
            [(2, before, 0)] if before == after else [(1, before, 0), (1, after, apart)]
        ):
            if width:
                extents[axis] = width
                borders.append((fill.broadcast((count, *extents)), Access((apart, *strides), offset + start)))
        extents[axis], offset = size, offset + before * stride
    return emit.assemble(shape, order, [(source, Access(strides, offset)), *borders])


def pad(emit: Emitter, op: ops.PadOp, source: View, fill: View) -> View:
    return padded(emit, source, fill, op.pads, source.order)


def _progression(index: View, size: int) -> Access | None:
    """The strides and start that give a constant index's values, if there are such, and all are in range."""
    if (array := index.array) is None:
        return None
    values = compacted(array)
    if values.min() < -size or values.max() >= size:
        return None
    values = values.astype(INT64) % size
    first = values.item(0)
    corners = (
        tuple(int(i == axis and n > 1) for i, n in enumerate(values.shape)) for axis in range(values.ndim)
    )
    steps = tuple(values.item(corner) - first for corner in corners)
    return Access(steps, first) if np.array_equal(values, positions(values.shape, steps, first)) else None


def _indexed(source: View, indices: Sequence[View], axis: int) -> tuple[View, list[Index]]:
    """A view of the picked elements' shape, and the indices that must be read from data and added to it."""
    picked, end = broadcast_shapes(*(index.shape for index in indices)), axis + len(indices)
    shape = (*source.shape[:axis], *picked, *source.shape[end:])
    strides, offset = [0] * len(picked), source.offset
    from_data: list[Index] = []
    for index, size, stride in zip(indices, source.shape[axis:], source.strides[axis:], strict=False):
        index = index.broadcast(picked)
        if known := _progression(index, size):
            strides = [total + step * stride for total, step in zip(strides, known.strides, strict=True)]
            offset += known.offset * stride
        else:
            spread: Shape = (*(0,) * axis, *index.strides, *(0,) * (len(source.shape) - end))
            from_data.append((index._replace(shape=shape, strides=spread), stride, size))
    all_strides = (*source.strides[:axis], *strides, *source.strides[end:])
    return source._replace(shape=shape, strides=all_strides, offset=offset), from_data


def gather(emit: Emitter, op: ops.GatherOp, source: View, *indices: View) -> View:
    view, from_data = _indexed(source, indices, op.axis)
    if not from_data:
        return view
    order = range(len(view.shape))
    if not isinstance(source.base, Values):  # keep a layout such as channels-last; a table's means nothing
        reach = [
            max([abs(own), *(abs(stride) for index, stride, _ in from_data if index.strides[axis])])
            for axis, own in enumerate(view.strides)
        ]
        order = view._replace(strides=tuple(reach)).order
    return emit.gather(view, from_data, order)


def scatter(emit: Emitter, op: ops.ScatterOp, destination: View, updates: View, *indices: View) -> View:
    if not all(index.size for index in indices):
        return destination
    dtype = destination.dtype
    if op.combiner:
        destination, updates = (emit.convert(x, working_type(dtype)) for x in (destination, updates))
    if not destination.is_whole:
        destination = emit.copy(destination, destination.order)
    places, from_data = _indexed(destination, indices, op.axis)
    result = emit.overwrite(places, from_data, updates.broadcast(places.shape), op.combiner)
    return emit.convert(destination._replace(base=result), dtype)
