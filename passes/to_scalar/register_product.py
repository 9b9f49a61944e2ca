"""A `tile.matmul` on the vector unit, in Scalar Lang: the sums stay in registers over the whole depth."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import twc.dialects.scalar.builder as sl
from twc.dialects.core.elements import INT16, INT32
from twc.dialects.core.interface import COMMON_SPACES
from twc.dialects.core.view import Dimension, merged_dimensions
from twc.dialects.tile import ops
from twc.passes.kernel.stages import product_stage
from twc.passes.to_scalar.conversion import ConversionPattern
from twc.passes.to_scalar.loops import Buffer, Size, byte_strides, most, moved, walk
from twc.passes.to_scalar.vector_plan import Computation
from twc.passes.to_scalar.vectorize import vectorize

_WIDEST_BLOCK = 4
"""The most registers in one row of a register block."""
_SUMS_PER_TRIP = 16
"""With fewer multiply-adds, the overhead of the loop over the depth would matter, so it is unrolled."""
_MOST_STEPS = 4


def _steps_per_trip(depth: Size, sums: int, is_hot: bool) -> int:
    """A divisor of the depth. Only hot code is worth the time to compile more steps than are just enough."""
    if not isinstance(depth, int) or sums >= _SUMS_PER_TRIP:
        return 1
    options = [steps for steps in range(1, _MOST_STEPS + 1) if depth % steps == 0]
    enough = [steps for steps in options if steps * sums >= _SUMS_PER_TRIP]
    return options[-1] if is_hot or not enough else enough[0]


def _as_pairs(buffers: Sequence[Buffer]) -> list[Buffer] | None:
    """The buffers with two 16-bit steps of the sum as one 32-bit element, if they lie side by side."""
    out, lhs, rhs, *prefetched = buffers
    pair = lhs.shape[-1]
    if (
        (lhs.dtype, rhs.dtype) != (INT16, INT16)
        or not isinstance(pair, int)
        or (pair, lhs.strides[-1], rhs.strides[-2]) != (2, 1, 1)
    ):
        return None
    rank = len(rhs.shape)
    left, right = lhs.permuted(range(len(lhs.shape) - 1)), rhs.permuted([*range(rank - 2), rank - 1])
    if any(stride % 2 for stride in left.strides + right.strides):
        return None
    wide = (
        replace(x, dtype=INT32, strides=tuple(stride // 2 for stride in x.strides)) for x in (left, right)
    )
    return [out, *wide, *(x.permuted(range(rank - 2)) for x in prefetched)]


def _options(buffer: Buffer, columns: Size) -> dict[str, Any]:
    options = {"space": buffer.space, "stride": byte_strides(buffer)[-1]}
    return options if isinstance(columns, int) or most(columns) == 1 else options | {"count": columns}


class _Product:
    """Addresses are lists: the destination, the lhs, the rhs, then the prefetched buffers."""

    def __init__(
        self, buffers: Sequence[Buffer], accumulate: sl.Value, lanes: int, line_bytes: int, is_hot: bool
    ) -> None:
        pairs = _as_pairs(buffers)
        self.operation = "dot_halves" if pairs else "fma"
        self.buffers = pairs or buffers
        self.out, self.lhs, self.rhs = self.buffers[:3]
        self.accumulate, self.lanes, self.line_bytes, self.is_hot = accumulate, lanes, line_bytes, is_hot
        out, lhs, rhs, *ahead = map(byte_strides, self.buffers)
        rank, depth = len(out) - 1, self.rhs.shape[:-1]
        self.rows = merged_dimensions(
            self.out.shape[:-1], out[:-1], lhs[:rank], *[(0,) * rank] * (1 + len(ahead))
        )
        self.summed = merged_dimensions(depth, (0,) * len(depth), lhs[rank:], rhs[:-1], *ahead)
        self.columns = Dimension(self.out.shape[-1], (out[-1], 0, rhs[-1], *(0,) * len(ahead)))

    def _added(self, memory: sl.Memory, right: sl.Value, address: sl.Value, total: sl.Value) -> sl.Value:
        left = sl.Read(memory, address, self.lhs.dtype, space=self.lhs.space)
        return sl.apply(self.operation, right, sl.apply("convert", left, dtype=self.out.dtype), total)

    def block(
        self, row: Dimension, columns: Size, addresses: Sequence[sl.Value], rows: Size, memory: sl.Memory
    ) -> sl.Memory:
        """Lanes past the last column are masked. Rows past the last one repeat it, and store the same sums."""
        dtype, width, height = self.out.dtype, most(columns), most(rows)
        on_out, on_rhs = _options(self.out, columns), _options(self.rhs, columns)
        numbers = [
            i if isinstance(rows, int) or not i else sl.apply("minimum", rows - 1, i) for i in range(height)
        ]
        places = [addresses[0] + i * row.strides[0] for i in numbers]
        zero = sl.Broadcast(sl.Constant(0, dtype), width)
        held = tuple(sl.Read(memory, place, dtype, width, **on_out) for place in places)
        starts = sl.If(self.accumulate, held, (zero,) * height)

        # LLVM regroups the integer sums of unrolled steps, and then spills them.
        count = height * math.ceil(width / self.lanes) * (1 if dtype.kind == "f" else 2)
        *outer, (depth, strides) = self.summed or [Dimension(1, (0,) * len(addresses))]
        steps = _steps_per_trip(depth, count, self.is_hot)

        def trip(at: Sequence[sl.Value], memory: sl.Memory, *sums: sl.Value) -> tuple[Any, ...]:
            for address, stride in zip(at[3:], strides[3:], strict=True):
                for step in range(0, steps, max(self.line_bytes // (abs(stride) or 1), 1)):
                    memory = sl.Prefetch(memory, address + step * stride)
            for step in range(steps):
                right = sl.Read(memory, at[2] + step * strides[2], self.rhs.dtype, width, **on_rhs)
                right = sl.apply("convert", right, dtype=dtype)
                lefts = (at[1] + (step * strides[1] + i * row.strides[1]) for i in numbers)
                sums = tuple(map(partial(self._added, memory, right), lefts, sums))
            return memory, *sums

        trips = Dimension(depth // steps, tuple(stride * steps for stride in strides))
        memory, *sums = walk([*outer, trips], addresses, (memory, *starts), trip)
        for place, total in zip(places, sums, strict=True):
            memory = sl.Write(memory, place, total, **on_out)
        return memory

    def build(self, memory: sl.Memory, registers: int) -> sl.Memory:
        vectors = min(math.ceil(most(self.columns.size) / self.lanes), _WIDEST_BLOCK, registers // 3)
        most_rows = registers // vectors - 1
        *outer, row = self.rows or [Dimension(1, (0,) * len(self.columns.strides))]

        def panel(addresses: Sequence[sl.Value], width: Size, memory: sl.Memory) -> sl.Memory:
            def blocks(width: Size) -> sl.Memory:
                return _in_blocks(row, most_rows, partial(self.block, row, width), addresses, memory)

            # Masked stores are slow on some CPUs.
            return (
                blocks(width)
                if isinstance(width, int)
                else sl.If(width < most(width), blocks(width), blocks(most(width)))
            )

        matrix = partial(_in_blocks, self.columns, vectors * self.lanes, panel)
        return walk(outer, [buffer.base for buffer in self.buffers], (memory,), matrix)[0]


def _in_blocks(
    along: Dimension,
    size: int,
    body: Callable[[Sequence[sl.Value], Size, sl.Memory], sl.Memory],
    addresses: Sequence[sl.Value],
    memory: sl.Memory,
) -> sl.Memory:
    """Whole blocks, then the rest."""
    if not isinstance(along.size, int):
        if most(along.size) <= size:
            return (
                sl.If(along.size > 0, body(addresses, along.size, memory), memory)
                if most(along.size) > 0
                else memory
            )
        length = sl.apply("maximum", along.size, 0)
        rest = sl.apply("minimum", sl.apply("remainder", length, size), size - 1)
        (memory,) = sl.Range(
            0, length - rest, size, memory, lambda i, m: body(moved(addresses, along, i), size, m)
        )
        return _in_blocks(
            along._replace(size=rest), size, body, moved(addresses, along, length - rest), memory
        )
    whole, rest = along.size - along.size % size, along.size % size
    for start, stop, step in ((0, whole, size), (whole, along.size, rest)):
        if step:
            (memory,) = sl.Range(
                start, stop, step, memory, lambda i, m, n=step: body(moved(addresses, along, i), n, m)
            )
    return memory


class MultiplyInRegisters(ConversionPattern):
    def lower(self, op: ops.MatmulOp, memory: sl.Memory, *operands: Any) -> sl.Memory | None:
        (out, lhs, rhs, accumulate, *prefetched), target = operands, self.target
        columns = out.shape[-1]
        out_of_reach = target.timed and any(x.space in COMMON_SPACES for x in (out, rhs))
        if not target.vector or out_of_reach or (target.timed and not isinstance(columns, int)):
            return None
        lanes = max(target.vector.register_bytes // out.dtype.itemsize, 1)
        buffers = [out, lhs, rhs, *prefetched]
        product = _Product(buffers, accumulate, lanes, target.cache.line_bytes, self.conversion.is_hot)
        return product.build(memory, target.vector.registers) if most(columns) > 0 else memory


class MultiplyInLoops(ConversionPattern):
    """The fallback: vectorize the product like any other reduction."""

    def lower(self, op: ops.MatmulOp, memory: sl.Memory, *operands: Any) -> sl.Memory:
        stage, accumulate = product_stage(*operands[:3]), operands[3]
        computations = (Computation(stage.views, {}, stage.body, "add", adds) for adds in (True, False))
        return sl.If(accumulate, *(vectorize(memory, each, self.target) for each in computations))
