"""Copies, fills and products of whole tiles as DMA and matrix opcodes, in Scalar Lang.

Dimensions are merged where the strides allow, and loops cover what one opcode cannot.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import twc.dialects.scalar.builder as sl
from twc.dialects.errors import TargetError, UnsupportedError
from twc.dialects.target import Target
from twc.passes.accelerator.boxes import DMA_DIMENSIONS
from twc.passes.accelerator.products import matrix_type
from twc.passes.tile.descriptor import Descriptor

_Int: TypeAlias = int | sl.Value


class _Dimension(NamedTuple):
    size: _Int
    strides: tuple[int, ...]
    """In bytes, for each buffer."""


def _byte_strides(buffer: Descriptor) -> list[int]:
    return [stride * buffer.dtype.itemsize for stride in buffer.strides]


def _merged(shape: Sequence[_Int], *strides: Sequence[int]) -> list[_Dimension]:
    """As few dimensions as reach the same places, innermost first by the first buffer's strides."""
    dimensions = [_Dimension(size, tuple(own)) for size, *own in zip(shape, *strides, strict=True)]
    merged: list[_Dimension] = []
    for size, own in sorted(dimensions, key=lambda dimension: abs(dimension.strides[0])):
        if isinstance(size, int) and size == 1:
            continue
        for position, (inner, steps) in enumerate(merged):
            if isinstance(inner, int) and own == tuple(step * inner for step in steps):
                merged[position] = _Dimension(size * inner, steps)
                break
        else:
            merged.append(_Dimension(size, own))
    return merged


def _take(dimensions: list[_Dimension], wanted: Callable[[_Dimension], bool], *strides: int) -> _Dimension:
    """Remove the longest wanted dimension; without one, a dimension of size 1 with `strides` stands in."""
    found = [position for position, dimension in enumerate(dimensions) if wanted(dimension)]
    if not found:
        return _Dimension(1, strides)
    sizes = [dimension.size if isinstance(dimension.size, int) else 1 << 62 for dimension in dimensions]
    return dimensions.pop(max(found, key=sizes.__getitem__))


def _for_each(
    memory: sl.Memory,
    dimensions: Sequence[_Dimension],
    positions: Sequence[_Int],
    body: Callable[..., sl.Memory],
) -> sl.Memory:
    """Run `body(memory, *positions)` with the positions moved to each point, the last dimension outermost."""
    if not dimensions:
        return body(memory, *positions)
    *inner, (size, strides) = dimensions

    def trip(index: sl.Value, memory: sl.Memory) -> tuple[sl.Memory]:
        moved = [position + index * stride for position, stride in zip(positions, strides, strict=True)]
        return (_for_each(memory, inner, moved, body),)

    return sl.Range(0, size, 1, (memory,), trip)[0]


def _for_blocks(
    memory: sl.Memory, size: _Int, most: int, body: Callable[[sl.Memory, _Int, _Int], sl.Memory]
) -> sl.Memory:
    """Run `body(memory, start, length)` on blocks of at most `most`."""
    if isinstance(size, int):
        if size <= most:
            return body(memory, 0, size)
        most = -(-size // -(-size // most))  # equal blocks: a short last one would not hide the next load

    def trip(start: sl.Value, memory: sl.Memory) -> tuple[sl.Memory]:
        whole = isinstance(size, int) and size % most == 0
        return (body(memory, start, most if whole else sl.apply("minimum", size - start, most)),)

    return sl.Range(0, size, most, (memory,), trip)[0]


def _transfer_shape(*buffers: Descriptor) -> tuple[_Int, list[_Dimension], list[_Dimension]]:
    """The bytes of a run, the dimensions that one opcode covers, and those that are left for loops."""
    itemsize = buffers[0].dtype.itemsize
    rest = _merged(buffers[0].shape, *map(_byte_strides, buffers))
    run = _take(rest, lambda dimension: set(dimension.strides) == {itemsize})
    counts = [_take(rest, lambda _: True) for _ in range(min(len(rest), DMA_DIMENSIONS))]
    counts.sort(key=lambda dimension: -abs(dimension.strides[0]))
    return run.size * itemsize, counts, rest


def lower_dma_copy(memory: sl.Memory, destination: Descriptor, source: Descriptor) -> sl.Memory:
    run, counts, rest = _transfer_shape(destination, source)

    def transfer(memory: sl.Memory, dst: sl.Value, src: sl.Value) -> sl.Memory:
        return sl.Dma(
            memory,
            dst,
            src,
            run,
            [count.size for count in counts],
            [count.strides[0] for count in counts],
            [count.strides[1] for count in counts],
            dst_space=destination.space,
            src_space=source.space,
        )

    return _for_each(memory, rest, (destination.address, source.address), transfer)


def lower_dma_fill(memory: sl.Memory, destination: Descriptor, value: sl.Value) -> sl.Memory:
    run, counts, rest = _transfer_shape(destination)
    sizes, strides = [count.size for count in counts], [count.strides[0] for count in counts]

    def fill(memory: sl.Memory, dst: sl.Value) -> sl.Memory:
        return sl.DmaFill(memory, dst, value, run, sizes, strides, space=destination.space)

    return _for_each(memory, rest, (destination.address,), fill)


def lower_matrix_product(
    memory: sl.Memory,
    destination: Descriptor,
    lhs: Descriptor,
    rhs: Descriptor,
    accumulate: sl.Value,
    target: Target,
) -> sl.Memory:
    """Load each block of `rhs` as weights once, and stream all the rows of `lhs` through it."""
    unit = target.matrix
    if unit is None or matrix_type(lhs.dtype) not in unit.cycles_per_row:
        raise TargetError(f"this product needs matrix.cycles_per_row.{matrix_type(lhs.dtype)}")
    if (lhs.space, rhs.space) != ("scratchpad", "scratchpad"):
        raise UnsupportedError("the matrix unit takes its operands from the scratchpad")
    *out_rows, out_column = _byte_strides(destination)
    *weight_rows, weight_column = _byte_strides(rhs)
    lhs_strides, rank, itemsize = _byte_strides(lhs), len(out_rows), lhs.dtype.itemsize

    rows = _merged(destination.shape[:rank], out_rows, lhs_strides[:rank])
    stream = _take(rows, lambda _: True, 0, 0)
    sums = _merged(rhs.shape[:-1], lhs_strides[rank:], weight_rows)
    depth = _take(sums, lambda dimension: dimension.strides[0] == itemsize, itemsize, 0)
    # A third position is 0 only in the first block of a sum, which may overwrite the accumulators.
    sums = [_Dimension(size, (*strides, 1)) for size, strides in sums]
    most_columns = unit.columns if out_column == destination.dtype.itemsize else 1

    def multiply(memory: sl.Memory, out: _Int, source: _Int, adds: sl.Value) -> sl.Memory:
        out_stride, stride = stream.strides

        def block(memory: sl.Memory, start: _Int, count: _Int) -> sl.Memory:
            dst, src = out + start * out_stride, source + start * stride
            return sl.MatrixMultiply(memory, dst, out_stride, src, stride, count, lhs.dtype, adds)

        return _for_blocks(memory, stream.size, unit.max_stream_rows, block)

    def column_block(memory: sl.Memory, column: _Int, columns: _Int) -> sl.Memory:
        out = destination.address + column * out_column

        def along_depth(memory: sl.Memory, source: _Int, weights: _Int, done: _Int) -> sl.Memory:
            def block(memory: sl.Memory, start: _Int, length: _Int) -> sl.Memory:
                stride, adds = depth.strides[1], sl.apply("or", accumulate, done + start > 0)
                memory = sl.LoadWeights(
                    memory, weights + start * stride, rhs.dtype, length, columns, stride, weight_column
                )
                corner = (out, source + start * itemsize)
                return _for_each(memory, rows, corner, lambda memory, *at: multiply(memory, *at, adds))

            return _for_blocks(memory, depth.size, unit.rows, block)

        return _for_each(memory, sums, (lhs.address, rhs.address + column * weight_column, 0), along_depth)

    return _for_blocks(memory, destination.shape[-1], most_columns, column_block)
