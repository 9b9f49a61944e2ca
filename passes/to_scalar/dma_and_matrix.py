"""Copies, fills and products of whole tiles as DMA and matrix opcodes, in Scalar Lang.

Dimensions are merged where the strides allow, and loops cover what one opcode cannot.
"""

from collections.abc import Callable, Sequence

import twc.dialects.scalar.builder as sl
from twc.dialects.core.access import ceil_divide
from twc.dialects.core.errors import TargetError, UnsupportedError
from twc.dialects.core.interface import COMMON_SPACES
from twc.dialects.core.view import Dimension, sorted_dimensions
from twc.dialects.opcode.operand_rules import weights_suit
from twc.dialects.opcode.timing import DMA_DIMENSIONS, matrix_type, row_cycles
from twc.dialects.target.tables import MatrixUnit
from twc.dialects.tile import ops
from twc.passes.to_scalar.conversion import ConversionPattern
from twc.passes.to_scalar.loops import Buffer, Size, byte_strides, is_one, most, walk

_UNROLLED_CYCLES = 144
"""Short multiplies are unrolled until a trip of their loop takes about this long, to hide its own opcodes."""
_MOST_UNROLLED = 9


def _take(loops: list[Dimension], wanted: Callable[[Dimension], bool], *strides: int) -> Dimension:
    """Remove the longest wanted dimension; without one, a dimension of size 1 with `strides` stands in."""
    found = [position for position, dimension in enumerate(loops) if wanted(dimension)]
    if not found:
        return Dimension(1, strides)
    sizes = [dimension.size if isinstance(dimension.size, int) else 1 << 62 for dimension in loops]
    return loops.pop(max(found, key=sizes.__getitem__))


def _transfer_shape(*buffers: Buffer) -> tuple[Size, list[Dimension], list[Dimension]]:
    """The bytes of a run, the dimensions that one opcode covers, and those that are left for loops."""
    itemsize = buffers[0].dtype.itemsize
    rest = sorted_dimensions(buffers[0].shape, *map(byte_strides, buffers))
    run = _take(rest, lambda dimension: set(dimension.strides) == {itemsize})
    counts = [_take(rest, lambda _: True) for _ in range(min(len(rest), DMA_DIMENSIONS))]
    counts.sort(key=lambda dimension: -abs(dimension.strides[0]))
    return run.size * itemsize, counts, rest


class CopyByDma(ConversionPattern):
    def lower(self, op: ops.CopyOp, memory: sl.Memory, out: Buffer, source: Buffer) -> sl.Memory | None:
        spaces = {out.space, source.space}
        if not self.target.dma or len(spaces) == 1 or spaces.isdisjoint(COMMON_SPACES):
            return None
        run, counts, rest = _transfer_shape(out, source)
        sizes, strides = [x.size for x in counts], [[x.strides[side] for x in counts] for side in (0, 1)]

        def copy(at: Sequence[sl.Value], memory: sl.Memory) -> sl.Memory:
            return sl.Dma(
                memory, at[0], at[1], run, sizes, *strides, dst_space=out.space, src_space=source.space
            )

        return walk(rest, (out.base, source.base), (memory,), copy)[0]


class FillByDma(ConversionPattern):
    def lower(self, op: ops.FillOp, memory: sl.Memory, out: Buffer, value: sl.Value) -> sl.Memory | None:
        if not self.target.dma:
            return None
        run, counts, rest = _transfer_shape(out)
        sizes, strides = [x.size for x in counts], [x.strides[0] for x in counts]

        def fill(at: Sequence[sl.Value], memory: sl.Memory) -> sl.Memory:
            return sl.DmaFill(memory, at[0], value, run, sizes, strides, space=out.space)

        return walk(rest, (out.base,), (memory,), fill)[0]


class _Blocks:
    """A dimension in blocks that the matrix unit can take."""

    def __init__(self, size: Size, limit: int) -> None:
        self.size = size
        if isinstance(size, int):
            self.count: Size = ceil_divide(size, limit)
            # Equal blocks, since a short last one would not hide the load of the next weights.
            self.step = ceil_divide(size, self.count) if size > 0 else limit
        elif size.bounds[1] <= limit:
            self.count, self.step = 1, limit
        else:
            end = size + (limit - 1)
            self.count = (
                sl.apply("divide", end, limit) if limit & (limit - 1) else end >> (limit.bit_length() - 1)
            )
            self.step = limit

    def loop(self, *strides: int) -> Dimension:
        return Dimension(self.count, tuple(stride * self.step for stride in strides))

    def length(self, start: sl.Value) -> Size:
        if isinstance(self.size, int) and self.size % self.step == 0:
            return self.step
        return sl.apply("minimum", self.size - start, self.step)


def _multiply(
    memory: sl.Memory, destination: Buffer, lhs: Buffer, rhs: Buffer, accumulate: sl.Value, unit: MatrixUnit
) -> sl.Memory:
    """Load each block of `rhs` as weights once, and stream all the rows of `lhs` through it."""
    *out_rows, out_column = byte_strides(destination)
    *weight_rows, weight_column = byte_strides(rhs)
    rank, itemsize, zero = len(out_rows), lhs.dtype.itemsize, sl.Constant(0)

    rows = sorted_dimensions(destination.shape[:rank], out_rows, byte_strides(lhs)[:rank])
    longest = max((most(row.size) for row in rows), default=1)
    stream_size, (out_stride, stride) = _take(rows, lambda row: most(row.size) == longest, 0, 0)
    sums = sorted_dimensions(rhs.shape[:-1], byte_strides(lhs)[rank:], weight_rows)
    depth_size, (_, weight_row) = _take(sums, lambda loop: loop.strides[0] == itemsize, itemsize, 0)
    stream, depth = _Blocks(stream_size, unit.max_stream_rows), _Blocks(depth_size, unit.rows)
    columns = _Blocks(destination.shape[-1], unit.columns if out_column == destination.dtype.itemsize else 1)

    row_loops = [
        *(Dimension(size, (*strides, 0)) for size, strides in rows),
        stream.loop(out_stride, stride, 1),
    ]
    # Besides the three addresses, these move a block's first column, its first row, and a count that is 0
    # only where the accumulators may be overwritten.
    block_loops = [
        columns.loop(out_column, 0, weight_column, 1, 0, 0),
        *(Dimension(size, (0, *strides, 0, 0, 1)) for size, strides in sums),
        depth.loop(0, itemsize, weight_row, 0, 1, 1),
    ]
    cycles = max(stream.step, 1) * row_cycles(unit, lhs.dtype)
    unroll = min(_UNROLLED_CYCLES // cycles, _MOST_UNROLLED)
    has_row_loop = bool(rows) or not is_one(stream.count)
    overwrites_until = sl.apply("select", accumulate, -1, zero)

    def block(places: Sequence[sl.Value], memory: sl.Memory) -> tuple[sl.Memory]:
        out, source, weights, column, row, summed = places
        adds = accumulate if summed.constant == 0 else summed > overwrites_until

        def multiply(places: Sequence[sl.Value], memory: sl.Memory) -> sl.Memory:
            dst, src, start = places
            return sl.MatrixMultiply(
                memory, dst, out_stride, src, stride, stream.length(start), lhs.dtype, adds
            )

        shape = depth.length(row), columns.length(column)
        memory = sl.LoadWeights(memory, weights, rhs.dtype, *shape, weight_row, weight_column)
        return walk(row_loops, (out, source, zero), (memory,), multiply, unroll)

    starts = (destination.base, lhs.base, rhs.base, zero, zero, zero)
    return walk(block_loops, starts, (memory,), block, 1 if has_row_loop else unroll)[0]


class MultiplyOnMatrixUnit(ConversionPattern):
    def lower(
        self,
        op: ops.MatmulOp,
        memory: sl.Memory,
        out: Buffer,
        lhs: Buffer,
        rhs: Buffer,
        adds: sl.Value,
        *_: Buffer,
    ) -> sl.Memory | None:
        if out.space != "accumulator" and not op.on_matrix_unit:
            return None
        unit, (source, result) = self.target.matrix_unit, self.target.matrix_spaces
        if unit is None or matrix_type(lhs.dtype) not in unit.cycles_per_row:
            key = f"matrix.cycles_per_row.{matrix_type(lhs.dtype)}"
            needed = "[cpu_matrix], and bytes or bfloat16" if op.on_matrix_unit else key
            raise TargetError(f"this product needs {needed}")
        if not weights_suit(rhs.dtype, lhs.dtype):
            raise UnsupportedError(
                "the matrix unit takes no weights (the rhs) that are wider than the lhs, or floats of another type"
            )
        if (lhs.space, rhs.space) != (source, source):
            raise UnsupportedError(f"the matrix unit takes its operands from the {source}")
        if out.space != result:
            raise UnsupportedError(f"the matrix unit leaves its sums in the {result}")
        return _multiply(memory, out, lhs, rhs, adds, unit)
