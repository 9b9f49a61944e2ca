"""Operators that pick or replace elements. An index that is out of range stops the run."""

from typing import Any

import numpy as np

from twc.dialects.core.elements import FLOAT32, is_float
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axis, require_in_range
from twc.frontends.layers.indexing import counting
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand, require_same_type
from twc.frontends.tflite.model.records import Declared


def _checked(indices: Tensor, size: int) -> Tensor:
    require_in_range(indices, size, "an index")
    return indices


@operator("GATHER")
def gather(x: Operand, indices: Operand, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    axis, shared = as_axis(x, axis), batch_dims + indices.ndim * (batch_dims < 0)
    if not 0 <= shared <= min(axis, indices.ndim) or x.shape[:shared] != indices.shape[:shared]:
        raise Error(
            f"the shapes {list(x.shape)} and {list(indices.shape)} do not share {batch_dims} batch axes"
        )
    if not shared:
        return twct.take(x, _checked(indices, x.shape[axis]), axis)
    shape = (*x.shape[:shared], *[1] * (axis - shared), *indices.shape[shared:])
    leading = [counting((*x.shape[:axis], *shape[axis:]), i) for i in range(axis)]
    return twct.gather(x, [*leading, _checked(indices, x.shape[axis]).reshape(shape)])


@operator("GATHER_ND")
def gather_nd(x: Operand, indices: Operand) -> Tensor:
    if not indices.ndim or not 0 < indices.shape[-1] <= x.ndim:
        raise Error(f"indices of shape {list(indices.shape)} do not suit the shape {list(x.shape)}")
    return twct.gather(x, [_checked(indices[..., i], x.shape[i]) for i in range(indices.shape[-1])])


@operator("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Operand, table: Operand, *, out: Declared) -> Tensor:
    rows = twct.take(table, _checked(indices, len(table)), 0)
    if is_float(table.dtype) or not is_float(out.dtype):
        return rows
    if table.quantization is None or table.quantization.axis != 0:
        return rows.astype(FLOAT32) * table.scale
    scales = twct.take(np.asarray(table.quantization.scale, FLOAT32), indices)
    return rows.astype(FLOAT32) * scales.reshape(indices.shape + (1,) * (table.ndim - 1))


def _run_from(x: Tensor, axis: int, start: Tensor, count: int, step: int = 1) -> Tensor:
    """`count` elements along an axis, from a position that may be known only at run time."""
    if count > x.shape[axis]:
        raise Error(f"cannot take {count} elements from an axis of {x.shape[axis]}")
    return twct.take(x, _checked(start + twct.arange(count, dtype=start.dtype) * step, x.shape[axis]), axis)


@operator("SLICE")
def slice_of(x: Operand, begin: Operand, size: Operand) -> Tensor:
    if not begin.shape == size.shape == (x.ndim,):
        raise Error(f"needs a start and a size for each of {x.ndim} axes")
    result: Tensor = x
    for axis, count in enumerate(size.ints()):
        if count == x.shape[axis] and not begin.is_constant:
            _checked(begin[axis], 1)
        elif begin.is_constant or count < 0:
            start = begin.ints()[axis]
            end = x.shape[axis] if count == -1 else start + count
            if not 0 <= start <= end <= x.shape[axis]:
                raise Error(f"cannot take {count} elements from {start} on of an axis of {x.shape[axis]}")
            result = result[(slice(None),) * axis + (slice(start, end),)]
        else:
            result = _run_from(result, axis, begin[axis], count)
    return result


@operator("STRIDED_SLICE")
def strided_slice(
    x: Operand,
    begin: Operand,
    end: Operand,
    strides: Operand,
    *,
    out: Declared,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    if not begin.shape == end.shape == strides.shape == (strides.size,):
        raise Error("its starts, ends and strides must be lists of one length")
    if not (begin.is_known and end.is_known) and not (ellipsis_mask or new_axis_mask):
        return _moving_slice(x, begin, strides.ints(), begin_mask, shrink_axis_mask, out)
    index: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin.ints(), end.ints(), strides.ints(), strict=True)):
        if ellipsis_mask >> i & 1:
            index.append(...)
        elif new_axis_mask >> i & 1:
            index.append(None)
        elif shrink_axis_mask >> i & 1:
            index.append(0 if begin_mask >> i & 1 else start)
        else:
            stop = start + stop if offset else stop
            index.append(
                slice(None if begin_mask >> i & 1 else start, None if end_mask >> i & 1 else stop, step)
            )
    return x[tuple(index)]


def _moving_slice(
    x: Tensor, begin: Tensor, steps: list[int], begin_mask: int, shrink_mask: int, out: Declared
) -> Tensor:
    """Its place is known only at run time, as in a loop, so its size is the one that the model declares."""
    dropped = [axis for axis in range(len(steps)) if shrink_mask >> axis & 1]
    if len(steps) > x.ndim or len(out.shape) + len(dropped) != x.ndim:
        raise Error(f"the output's shape {list(out.shape)} is no slice of {list(x.shape)}")
    if out.open_axes:
        raise UnsupportedError("a slice whose size is known only at run time is not supported")
    kept = iter(out.shape)
    for axis, step in enumerate(steps):
        count, length = 1 if axis in dropped else next(kept), x.shape[axis]
        if count == length and step == 1:
            continue
        start = twct.constant(0 if step > 0 else -1, begin.dtype) if begin_mask >> axis & 1 else begin[axis]
        x = _run_from(
            x,
            axis,
            twct.clip(twct.where(start < 0, start + length, start), 0, length - (step < 0)),
            count,
            step,
        )
    return twct.squeeze(x, dropped)


@operator("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Operand, update: Operand, starts: Operand) -> Tensor:
    """A start moves as far as it must for the update to fit."""
    require_same_type(x, update)
    if not starts.shape == (x.ndim,) == (update.ndim,) or np.any(np.greater(update.shape, x.shape)):
        raise Error(f"an update of shape {list(update.shape)} does not fit into {list(x.shape)}")
    if update.shape == x.shape:
        return update
    last = max(axis for axis in range(x.ndim) if update.shape[axis] < x.shape[axis])
    places = [
        twct.clip(starts[axis], 0, x.shape[axis] - update.shape[axis])
        + counting(update.shape[: last + 1], axis)
        for axis in range(last + 1)
    ]
    return twct.scatter(x, places, update)
