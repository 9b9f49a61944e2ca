"""The lowest and highest integer that a tensor can hold, from the named ops that compute it."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from xdsl.ir import SSAValue

from twc.dialects.core.elements import INT64, value_range
from twc.dialects.core.sizes import least_of, most_of
from twc.dialects.tensor import ops
from twc.dialects.tensor.ops import constant_of, form_of
from twc.passes.tensor.views import compacted

Range = tuple[int, int]
_AlongAxes = ops.ReduceOp | ops.SoftmaxOp | ops.LayerNormOp

_DEPTH = 10
_MONOTONE: dict[str, Callable[..., int]] = {
    "convert": lambda a: a,
    "saturate": lambda a: a,
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
    "minimum": min,
    "maximum": max,
}
"""These have their extremes where their operands do."""
MOVEMENTS = (ops.ReshapeOp, ops.TransposeOp, ops.BroadcastOp, ops.SliceOp)


def corners(function: Callable[..., int], *ranges: Range) -> Range:
    values = list(itertools.starmap(function, itertools.product(*ranges)))
    return min(values), max(values)


def magnitude(ends: Range) -> int:
    return max(-ends[0], ends[1])


def type_range(value: SSAValue) -> Range:
    low, high = value_range(form_of(value).dtype)
    return int(low), int(high)


def summed_axes(op: ops.MatmulOp | ops.ConvOp) -> tuple[int, ...]:
    """Those of its second operand."""
    rank = form_of(op.operands[1]).rank
    return (rank - 2,) if isinstance(op, ops.MatmulOp) else tuple(range(1, rank))


def summed_count(op: _AlongAxes | ops.PoolOp | ops.MatmulOp | ops.ConvOp) -> int:
    """The most terms that a result has."""
    return most_of(summed_size(op))


def summed_size(op: _AlongAxes | ops.PoolOp | ops.MatmulOp | ops.ConvOp) -> int:
    if isinstance(op, ops.PoolOp):
        return math.prod(op.window)
    if isinstance(op, _AlongAxes):
        return math.prod(form_of(op.source).shape[axis] for axis in op.axes)
    return math.prod(form_of(op.operands[1]).shape[axis] for axis in summed_axes(op))


def _of_product(op: ops.MatmulOp | ops.ConvOp) -> Range:
    weights = constant_of(op.operands[1])
    if weights is not None and weights.itemsize < 4:
        weight = int(np.abs(weights, dtype=np.int32).sum(summed_axes(op), INT64).max(initial=0))
    else:
        weight = summed_count(op) * magnitude(type_range(op.operands[1]))
    most = weight * magnitude(type_range(op.operands[0]))
    return -most, most


def unwrapped_range(value: SSAValue, depth: int = _DEPTH) -> Range:
    """The range that the value's own op would give if it did not wrap, for the ops that have a rule here."""
    op = value.owner
    if (array := constant_of(value)) is not None:
        return (int(compacted(array).min()), int(compacted(array).max())) if array.size else (0, 0)
    if isinstance(op, ops.SizeOp):
        return least_of(op.size), most_of(op.size)
    if not depth or not isinstance(op, ops.NamedOp) or form_of(op.operands[0]).dtype.kind not in "biu":
        return type_range(value)
    if isinstance(op, ops.MatmulOp | ops.ConvOp):
        return _of_product(op)
    if isinstance(op, ops.ElementwiseOp) and (function := _MONOTONE.get(op.operation.name)):
        return corners(function, *(range_of(operand, depth - 1) for operand in op.operands))
    if isinstance(op, ops.RescaleOp | ops.RescaleTwiceOp):
        x, multiplier, (least, most) = (range_of(operand, depth - 1) for operand in op.operands)
        size = (magnitude(x) * magnitude(multiplier) >> 31 + (least if 0 <= least <= most < 32 else 0)) + 1
        return -size, size
    if isinstance(op, ops.ReduceOp | ops.PoolOp) and op.combiner == "add":
        return corners(_MONOTONE["multiply"], range_of(op.source, depth - 1), (0, summed_count(op)))
    return range_of(op.operands[0], depth - 1) if isinstance(op, MOVEMENTS) else type_range(value)


def fits(ends: Range, value: SSAValue) -> bool:
    low, high = type_range(value)
    return low <= ends[0] and ends[1] <= high


def range_of(value: SSAValue, depth: int = _DEPTH) -> Range:
    ends = unwrapped_range(value, depth)
    return ends if fits(ends, value) else type_range(value)
