"""Chooses the loops of a `tile.compute`: which dimension fills the lanes, and how many lanes go at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import twc.dialects.scalar.builder as sl
from twc.dialects.core.access import Lookup
from twc.dialects.core.body import Body
from twc.dialects.core.operations import OPERATIONS, Combiner
from twc.dialects.target.description import Target
from twc.passes.to_scalar.descriptor import Descriptor, Dimension, dimensions, sorted_dimensions

_TYPICAL_SIZE = 64
"""Stands in for a size that is known only at run time."""
_LARGEST_GROUP = 8
_LARGEST_CPU_GROUP = 4
"""An out-of-order core overlaps iterations by itself, so more would only lengthen the code."""
_EXPANSION_REGISTERS = 3
"""What the polynomial of a function such as exp keeps alive."""


class Computation(NamedTuple):
    """A `tile.compute` on descriptors."""

    destination: Descriptor
    inputs: tuple[Descriptor | sl.Value, ...]
    body: Body
    combiner: Combiner | None = None
    accumulate: bool = False
    ordered: bool = False
    lookups: tuple[tuple[Lookup, ...], ...] = ()

    @property
    def operands(self) -> tuple[Descriptor | sl.Value, ...]:
        return (self.destination, *self.inputs)

    def lookups_of(self, operand: int) -> tuple[Lookup, ...]:
        return self.lookups[operand] if self.lookups else ()


class VectorPlan(NamedTuple):
    kept: list[Dimension]
    reduced: list[Dimension]
    vector: Dimension
    """In neither list. Its destination stride is 0 if it is reduced."""
    lanes: int


def _size(dimension: Dimension) -> int:
    return dimension.size if isinstance(dimension.size, int) else _TYPICAL_SIZE


def _registers_per_lane_group(body: Body) -> int:
    """The most values alive at once, with every input read just before its first use."""
    count = len(body.inputs)
    first = {i: at for at, step in reversed(list(enumerate(body.steps))) for i in step.operands if i < count}
    first |= {count + at: at + 1 for at, step in enumerate(body.steps) if step.operands}
    last = {i: at for at, step in enumerate(body.steps) for i in step.operands}
    peak = 1
    for at, step in enumerate(body.steps):
        if step.operands:
            operation = OPERATIONS[step.operation]
            extra = _EXPANSION_REGISTERS if operation.library or not operation.primitive else 0
            peak = max(peak, extra + sum(start <= at <= last.get(i, at) for i, start in first.items()))
    return peak


def _is_indexed(computation: Computation, operand: int, along: Dimension) -> bool:
    return any(along.strides[lookup.operand + 1] for lookup in computation.lookups_of(operand))


def _cost_per_point(computation: Computation, along: Dimension, lanes: int) -> float:
    size = _size(along)
    vectors = math.ceil(size / lanes)
    cost = 2.0 + vectors * sum(bool(step.operands) for step in computation.body.steps)
    for position, (operand, stride) in enumerate(zip(computation.operands, along.strides, strict=True)):
        if isinstance(operand, Descriptor):
            scattered = stride not in (0, operand.dtype.itemsize) or _is_indexed(computation, position, along)
            cost += size * (1.5 if position == 0 else 1) if scattered else vectors * bool(stride)
    return (cost + (3 * math.log2(lanes) if along.strides[0] == 0 else 0)) / size


def _lane_count(computation: Computation, along: Dimension, target: Target) -> int:
    assert target.vector is not None
    body = computation.body
    is_indexed = any(_is_indexed(computation, position, along) for position in range(len(along.strides)))
    moving = [dtype for dtype, stride in zip(body.inputs, along.strides[1:], strict=True) if stride]
    types = [*moving, body.dtype, *(step.dtype for step in body.steps)]
    widest = 8 if is_indexed else max(dtype.itemsize for dtype in types)
    per_register = target.vector.register_bytes // widest
    alive = _registers_per_lane_group(body) + 2 * bool(computation.combiner) + 2 * is_indexed
    room = (target.vector.registers - (0 if target.timed else 4)) // alive
    most = max(min(room, _LARGEST_GROUP if target.timed else _LARGEST_CPU_GROUP), 1)
    if isinstance(along.size, int) and along.size <= most * per_register:
        return along.size
    # A group that divides the size spares the copy of the loop body for the rest.
    dividing = (group for group in range(most, most // 2, -1) if _size(along) % (group * per_register) == 0)
    return next(dividing, most) * per_register


def _can_vectorize(computation: Computation, along: Dimension, last: Dimension) -> bool:
    if computation.ordered:
        return along is last and along.strides[0] != 0 and not _is_indexed(computation, 0, along)
    return isinstance(along.size, int) or not computation.body.can_trap


def _ordered_dimensions(computation: Computation) -> list[Dimension]:
    shape = computation.destination.shape
    strides: list[Sequence[int]] = [
        operand.byte_strides if isinstance(operand, Descriptor) else (0,) * len(shape)
        for operand in computation.operands
    ]
    return (dimensions if computation.ordered else sorted_dimensions)(shape, *strides)


def plan_vectors(computation: Computation, target: Target) -> VectorPlan:
    remaining = _ordered_dimensions(computation)
    buffers = [operand for operand in computation.operands if isinstance(operand, Descriptor)]
    reachable = target.vector is not None and not (target.timed and any(x.space == "main" for x in buffers))
    options = [d for d in reversed(remaining) if reachable and _can_vectorize(computation, d, remaining[-1])]
    vector, lanes = Dimension(1, (1,) + (0,) * len(computation.inputs)), 1
    if options:
        vector = min(options, key=lambda d: _cost_per_point(computation, d, target.lanes))
        lanes = _lane_count(computation, vector, target)
        remaining = [d for d in remaining if d is not vector]
    reduced = [d for d in remaining if d.strides[0] == 0 and not computation.ordered]
    return VectorPlan([d for d in remaining if d.strides[0] or computation.ordered], reduced, vector, lanes)
