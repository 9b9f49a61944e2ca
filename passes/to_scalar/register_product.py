"""A `tile.matmul` on the vector unit, in Scalar Lang: the sums stay in registers over the whole depth."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import twc.dialects.scalar.builder as sl
from twc.dialects.core.body import BodyBuilder
from twc.dialects.core.elements import INT16, INT32
from twc.dialects.target.description import Target
from twc.passes.to_scalar.descriptor import Descriptor, Dimension, Size, dimensions, walk
from twc.passes.to_scalar.vector_loops import lower_computation
from twc.passes.to_scalar.vector_plan import Computation

_WIDEST_BLOCK = 4
"""In registers."""
_SUMS_PER_TRIP = 16
"""With fewer multiply-adds, the steps of the loop over the depth would weigh, so it is unrolled."""
_MOST_STEPS = 4


def _steps_per_trip(depth: Size, sums: int, is_hot: bool) -> int:
    """A divisor of the depth. Only hot code is worth the time to compile more steps than are just enough."""
    if not isinstance(depth, int) or sums >= _SUMS_PER_TRIP:
        return 1
    options = [steps for steps in range(1, _MOST_STEPS + 1) if depth % steps == 0]
    enough = [steps for steps in options if steps * sums >= _SUMS_PER_TRIP]
    return options[-1] if is_hot or not enough else enough[0]


def _as_pairs(buffers: Sequence[Descriptor]) -> list[Descriptor] | None:
    """The buffers with two 16-bit steps of the sum as one 32-bit element, if they lie side by side."""
    out, lhs, rhs, *prefetched = buffers
    pair = lhs.shape[-1]
    if (
        lhs.dtype != INT16
        or not isinstance(pair, int)
        or (pair, lhs.strides[-1], rhs.strides[-2]) != (2, 1, 1)
    ):
        return None
    left = lhs._replace(shape=lhs.shape[:-1], strides=lhs.strides[:-1])
    right = rhs._replace(shape=(*rhs.shape[:-2], rhs.shape[-1]), strides=(*rhs.strides[:-2], rhs.strides[-1]))
    if any(stride % 2 for stride in left.strides + right.strides):
        return None
    wide = (
        x._replace(strides=tuple(stride // 2 for stride in x.strides), dtype=INT32) for x in (left, right)
    )
    return [out, *wide, *(x._replace(shape=x.shape[:-1], strides=x.strides[:-1]) for x in prefetched)]


class _Product:
    """Addresses are lists: the destination, the lhs, the rhs, then the prefetched buffers."""

    def __init__(
        self, buffers: Sequence[Descriptor], accumulate: sl.Value, lanes: int, line_bytes: int, is_hot: bool
    ) -> None:
        pairs = _as_pairs(buffers)
        self.operation = "dot_halves" if pairs else "fma"
        self.out, self.lhs, self.rhs, *self.prefetched = pairs or buffers
        self.accumulate, self.lanes, self.line_bytes, self.is_hot = accumulate, lanes, line_bytes, is_hot
        rank = len(self.out.shape) - 1
        still, none = (0,) * rank, (0,) * len(self.prefetched)
        self.rows = dimensions(
            self.out.shape[:-1],
            self.out.byte_strides[:-1],
            self.lhs.byte_strides[:rank],
            *[still] * (1 + len(none)),
        )
        depth = self.rhs.shape[:-1]
        self.summed = dimensions(
            depth,
            (0,) * len(depth),
            self.lhs.byte_strides[rank:],
            self.rhs.byte_strides[:-1],
            *(buffer.byte_strides for buffer in self.prefetched),
        )
        self.columns = Dimension(
            self.out.shape[-1], (self.out.byte_strides[-1], 0, self.rhs.byte_strides[-1], *none)
        )

    def _options(self, buffer: Descriptor, width: int) -> dict[str, Any]:
        is_strided = width > 1 and buffer.strides[-1] != 1
        return {"space": buffer.space, "stride": buffer.byte_strides[-1] if is_strided else None}

    def _added(self, memory: sl.Memory, right: sl.Value, address: sl.Value, total: sl.Value) -> sl.Value:
        left = sl.Read(memory, address, self.lhs.dtype, space=self.lhs.space)
        return sl.apply(self.operation, right, sl.apply("convert", left, dtype=self.out.dtype), total)

    def block(
        self, memory: sl.Memory, addresses: Sequence[sl.Value], row: Dimension, height: int, width: int
    ) -> sl.Memory:
        dtype, on_out, on_rhs = self.out.dtype, self._options(self.out, width), self._options(self.rhs, width)
        places = [addresses[0] + i * row.strides[0] for i in range(height)]
        zero = sl.Broadcast(sl.Constant(0, dtype), width) if width > 1 else sl.Constant(0, dtype)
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
                lefts = (at[1] + (step * strides[1] + i * row.strides[1]) for i in range(height))
                sums = tuple(map(partial(self._added, memory, right), lefts, sums))
            return memory, *sums

        trips = Dimension(depth // steps, tuple(stride * steps for stride in strides))
        memory, *sums = walk([*outer, trips], addresses, (memory, *starts), trip)
        for place, total in zip(places, sums, strict=True):
            memory = sl.Write(memory, place, total, **on_out)
        return memory

    def build(self, memory: sl.Memory, columns: int, registers: int) -> sl.Memory:
        vectors = min(math.ceil(columns / self.lanes), _WIDEST_BLOCK, registers // 3)
        most_rows = registers // vectors - 1
        *outer, row = self.rows or [Dimension(1, (0,) * len(self.columns.strides))]

        def matrix(addresses: Sequence[sl.Value], memory: sl.Memory) -> tuple[sl.Memory]:
            def panel(addresses: Sequence[sl.Value], width: int, memory: sl.Memory) -> sl.Memory:
                return _in_blocks(
                    memory,
                    row,
                    most_rows,
                    addresses,
                    lambda at, height, m: self.block(m, at, row, height, width),
                )

            return (_in_blocks(memory, self.columns, vectors * self.lanes, addresses, panel),)

        addresses = [buffer.address for buffer in (self.out, self.lhs, self.rhs, *self.prefetched)]
        return walk(outer, addresses, (memory,), matrix)[0]


def _in_blocks(
    memory: sl.Memory,
    along: Dimension,
    size: int,
    addresses: Sequence[sl.Value],
    body: Callable[[Sequence[sl.Value], int, sl.Memory], sl.Memory],
) -> sl.Memory:
    """Whole blocks, then the rest: at once if its size is static, else step by step."""
    whole = along.size - along.size % size
    rest = along.size % size if isinstance(along.size, int) else 1
    for start, stop, step in ((0, whole, size), (whole, along.size, rest)):
        if step:
            (memory,) = sl.Range(
                start, stop, step, (memory,), lambda i, m, n=step: (body(along.moved(addresses, i), n, m),)
            )
    return memory


def _as_computation(out: Descriptor, lhs: Descriptor, rhs: Descriptor) -> Computation:
    rank, depth = len(out.shape) - 1, len(rhs.shape) - 1
    shape = (*lhs.shape, out.shape[-1])
    body = BodyBuilder([lhs.dtype, rhs.dtype])
    product = body.apply("multiply", *(body.apply("convert", i, dtype=out.dtype) for i in (0, 1)))
    inputs = (
        lhs._replace(shape=shape, strides=(*lhs.strides, 0)),
        rhs._replace(shape=shape, strides=(0,) * rank + rhs.strides),
    )
    destination = out._replace(shape=shape, strides=(*out.strides[:-1], *(0,) * depth, out.strides[-1]))
    return Computation(destination, inputs, body.finish(product), "add")


def lower_register_product(
    memory: sl.Memory, buffers: Sequence[Descriptor], accumulate: sl.Value, target: Target, is_hot: bool
) -> sl.Memory:
    """`buffers` are the destination, the lhs, the rhs and those to prefetch."""
    out, lhs, rhs = buffers[:3]
    columns = out.shape[-1]
    if target.vector and isinstance(columns, int) and not (target.timed and "main" in (out.space, rhs.space)):
        lanes = max(target.vector.register_bytes // out.dtype.itemsize, 1)
        if not columns:
            return memory
        product = _Product(buffers, accumulate, lanes, target.cache.line_bytes, is_hot)
        return product.build(memory, columns, target.vector.registers)
    computation = _as_computation(out, lhs, rhs)
    added, replaced = (
        lower_computation(memory, computation._replace(accumulate=x), target) for x in (True, False)
    )
    return sl.If(accumulate, added, replaced)
