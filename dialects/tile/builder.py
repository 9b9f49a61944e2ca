"""Builds tile IR from Python. The compiler's schedules are written with it.

with building(block):
    for row in loop(0, 64, 16, parallel=True):
        copy(out[row : row + 16], x[row : row + 16])
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue

from twc.dialects.core.access import Lookup
from twc.dialects.core.body import Body
from twc.dialects.core.elements import DType, Number
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Space
from twc.dialects.core.operations import Combiner
from twc.dialects.core.types import INDEX, value_type
from twc.dialects.tile import ops
from twc.dialects.tile.buffer_type import buffer_type, layout_of
from twc.dialects.tile.emitter import at, building, emit, emit_pure, nested
from twc.dialects.tile.index import (
    Condition,
    Index,
    Int,
    condition_value,
    equal,
    index_value,
    maximum,
    minimum,
    scalar_constant,
)

__all__ = [
    "Buffer",
    "Condition",
    "Index",
    "Int",
    "alloc",
    "at",
    "branch",
    "building",
    "compute",
    "copy",
    "equal",
    "fill",
    "load",
    "loop",
    "matmul",
    "maximum",
    "minimum",
    "pack",
    "points",
    "tiles",
    "when",
]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A strided window on the buffer `root`. Slicing it builds nothing; an op that uses it builds one view."""

    root: SSAValue
    shape: tuple[Int, ...]
    strides: tuple[int, ...]
    offset: Int = 0

    @staticmethod
    def of(value: SSAValue) -> Buffer:
        layout = layout_of(value)
        return Buffer(value, layout.static_shape, layout.strides)

    @property
    def dtype(self) -> DType:
        return layout_of(self.root).dtype

    @property
    def space(self) -> Space:
        return layout_of(self.root).space

    def view(self, shape: Sequence[Int], strides: Sequence[int], offset: Int = 0) -> Buffer:
        return Buffer(self.root, tuple(shape), tuple(strides), self.offset + offset)

    def window(self, starts: Sequence[Int], sizes: Sequence[Int]) -> Buffer:
        """Cut the leading dimensions to `sizes` from `starts`."""
        moved = sum(
            (start * stride for start, stride in zip(starts, self.strides, strict=False)), self.offset
        )
        return replace(self, shape=(*sizes, *self.shape[len(sizes) :]), offset=moved)

    def pick(self, dimensions: Sequence[int]) -> Buffer:
        """These dimensions in this order, with the others held at 0."""
        return self.view([self.shape[d] for d in dimensions], [self.strides[d] for d in dimensions])

    def __getitem__(self, key: Int | slice | tuple[Int | slice, ...]) -> Buffer:
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > len(self.shape) or any(isinstance(k, slice) and k.step is not None for k in keys):
            raise Error(f"a buffer of rank {len(self.shape)} takes as many indices or slices without a step")
        starts = [(0 if k.start is None else k.start) if isinstance(k, slice) else k for k in keys]
        sizes = [
            (size if k.stop is None else k.stop) - start if isinstance(k, slice) else 1
            for k, start, size in zip(keys, starts, self.shape, strict=False)
        ]
        kept = [d for d in range(len(self.shape)) if d >= len(keys) or isinstance(keys[d], slice)]
        return self.window(starts, sizes).pick(kept)

    @property
    def value(self) -> SSAValue:
        """The window as IR."""
        shape = tuple(None if isinstance(size, Index) else size for size in self.shape)
        result_type = buffer_type(shape, self.dtype, self.strides, self.space)
        offset = self.offset if isinstance(self.offset, Index) else Index({}, self.offset)
        if result_type == self.root.type and not offset.terms and not offset.constant:
            return self.root
        sizes = [index_value(size) for size in self.shape if isinstance(size, Index)]
        operands = (self.root, *offset.terms, *sizes)
        return emit_pure(
            ops.ViewOp, operands, result_type, steps=tuple(offset.terms.values()), offset=offset.constant
        )


def alloc(shape: Sequence[int], dtype: DType, space: Space = "main") -> Buffer:
    return Buffer.of(emit(ops.AllocOp, (), [buffer_type(tuple(shape), dtype, None, space)]).result)


def pack(constant: Buffer, tiles: Sequence[int]) -> Buffer:
    """A constant laid out tile by tile: indexed by the tile's number along each dimension, then within it."""
    source, sizes = constant.value, tuple(tiles)
    shape = ops.PackOp.packed_shape(layout_of(source).static_shape, sizes)
    return Buffer.of(emit_pure(ops.PackOp, [source], buffer_type(shape, constant.dtype), tiles=sizes))


def loop(start: Int, stop: Int, step: int = 1, *, parallel: bool = False) -> Iterator[Int]:
    """Yields once, with the block of a loop open. A sequential loop of one trip or none needs no op."""
    length = stop - start
    if isinstance(length, int) and length <= (0 if parallel else step):
        yield from [start] * (length > 0)
        return
    block = Block(arg_types=[INDEX])
    emit(ops.ForOp, [index_value(start), index_value(stop)], blocks=[block], step=step, parallel=parallel)
    with nested(block):
        yield start if isinstance(length, int) and length <= step else Index.of(block.args[0])


def points(extents: Sequence[int], *, parallel: bool = False) -> Iterator[tuple[Int, ...]]:
    """The indices of a nest of loops with steps of one. If `parallel`, they are the digits of one loop's."""
    if parallel:
        for number in loop(0, math.prod(extents), parallel=True):
            digits: list[Int] = []
            for count, extent in reversed(list(enumerate(extents))):
                is_top = math.prod(extents[:count]) == 1
                digit, number = (
                    (0, number)
                    if extent == 1
                    else (number, 0)
                    if is_top
                    else (number % extent, number // extent)
                )
                digits.insert(0, digit)
            yield tuple(digits)
    elif not extents:
        yield ()
    else:
        for index in loop(0, extents[0]):
            yield from ((index, *rest) for rest in points(extents[1:]))


def tiles(extent: int, size: int) -> Iterator[tuple[Int, int]]:
    """The start and static size of each tile: a loop over the whole ones, then the ragged one peeled."""
    whole = extent // size
    for number in loop(0, whole):
        yield number * size, size
    if extent % size:
        yield whole * size, extent % size


def branch(condition: Condition, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
    if isinstance(condition, bool):
        (then if condition else otherwise)()
        return
    blocks = Block(), Block()
    emit(ops.IfOp, [condition_value(condition)], blocks=blocks)
    for block, build in zip(blocks, (then, otherwise), strict=True):
        with nested(block):
            build()


@contextmanager
def when(condition: Condition) -> Generator[None]:
    """The ops built inside run only if the condition holds."""
    block = Block()
    if condition is not True and condition is not False:
        emit(ops.IfOp, [condition_value(condition)], blocks=[block, Block()])
    if condition is True:
        yield
        return
    with nested(block):
        yield
    if condition is False:
        block.drop_all_references()


def load(buffer: Buffer) -> SSAValue:
    return emit(ops.LoadOp, [buffer.pick(()).value], [value_type(buffer.dtype)]).result


def fill(destination: Buffer, value: Number | SSAValue) -> None:
    scalar = value if isinstance(value, SSAValue) else scalar_constant(value, destination.dtype)
    emit(ops.FillOp, [destination.value, scalar])


def copy(destination: Buffer, source: Buffer) -> None:
    emit(ops.CopyOp, [destination.value, source.value])


def compute(
    destination: Buffer,
    inputs: Sequence[Buffer | SSAValue],
    body: Body,
    combiner: Combiner | None = None,
    *,
    accumulate: bool = False,
    ordered: bool = False,
    lookups: Sequence[tuple[Lookup, ...]] = (),
) -> None:
    emit(
        ops.ComputeOp,
        [x.value if isinstance(x, Buffer) else x for x in (destination, *inputs)],
        combiner=combiner,
        accumulate=accumulate,
        ordered=ordered,
        lookups=tuple(lookups) if any(lookups) else (),
        body=body,
    )


def matmul(
    destination: Buffer,
    lhs: Buffer,
    rhs: Buffer,
    accumulate: Condition = False,
    prefetch: Sequence[Buffer] = (),
) -> None:
    operands = [destination.value, lhs.value, rhs.value, condition_value(accumulate)]
    emit(ops.MatmulOp, [*operands, *(buffer.value for buffer in prefetch)])
