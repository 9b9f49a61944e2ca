"""A `tile.compute` on chip as Scalar Lang loops over the blocks that vector_blocks.py picks."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import twc.dialects.scalar.builder as sl
from twc.dialects.core.body import Step
from twc.dialects.core.elements import INT64
from twc.dialects.core.interface import ALIGNMENT
from twc.dialects.core.operations import identity
from twc.dialects.target.description import Target
from twc.passes.kernel.vector_cost import Blocking, Loop, best_blocking, loops_of
from twc.passes.to_scalar.descriptor import Descriptor, Dimension, walk
from twc.passes.to_scalar.vector_plan import Computation

_TYPICAL_SIZE = 64
"""Stands in for a size that is known only at run time."""
_UNROLLED_OPCODES = 48
"""A reduction's loop is unrolled while its body stays within about this many."""
_MOST_UNROLLED = 9

_Addresses: TypeAlias = Sequence[sl.Value]
"""The destination's, then each input's."""
_Known: TypeAlias = dict[int, sl.Value]
"""The operands that have been read already, outside the loops that do not move them."""


def _stretches(along: Dimension, length: int) -> list[tuple[int, Dimension, int]]:
    """The start, the loop and the length of the whole pieces of a dimension, and then of the rest."""
    assert isinstance(along.size, int)
    count, rest = divmod(along.size, length)
    whole = Dimension(count, tuple(stride * length for stride in along.strides))
    return [(0, whole, length)] * bool(count) + [(count * length, whole._replace(size=1), rest)] * bool(rest)


class _Blocks:
    def __init__(self, computation: Computation, dimensions: Sequence[Dimension], blocking: Blocking) -> None:
        self.computation, self.blocking = computation, blocking
        self.dtype, self.vector = computation.destination.dtype, dimensions[blocking.vector]
        others = [x for d, x in enumerate(dimensions) if d not in (blocking.vector, blocking.row)]
        self.kept = [x for x in others if x.strides[0]]
        self.reduced = [x for x in others if not x.strides[0]]
        single = Dimension(1, (0,) * len(self.vector.strides))
        self.row = single if blocking.row is None else dimensions[blocking.row]

    def build(self, memory: sl.Memory) -> sl.Memory:
        operands = self.computation.operands
        addresses = [x.address if isinstance(x, Descriptor) else sl.Constant(0, INT64) for x in operands]
        known = {i: x for i, x in enumerate(operands) if not isinstance(x, Descriptor)}
        if not self.vector.strides[0]:
            return self._loops(memory, self.kept, self.row, addresses, known, 1)
        for start, chunks, lanes in _stretches(self.vector, self.blocking.lanes):
            # Lanes are the outermost loop, so that a value per channel stays in registers for all the rows.
            is_row = self.blocking.row == self.blocking.vector
            outer, row = (self.kept, chunks) if is_row else ([chunks, *self.kept], self.row)
            memory = self._loops(memory, outer, row, self.vector.moved(addresses, start), known, lanes)
        return memory

    def _loops(
        self,
        memory: sl.Memory,
        outer: Sequence[Dimension],
        row: Dimension,
        addresses: _Addresses,
        known: _Known,
        lanes: int,
    ) -> sl.Memory:
        """`lanes` is the width of the results."""
        inside = [x for x in (*outer, row, *self.reduced) if not (isinstance(x.size, int) and x.size == 1)]
        inside += [] if self.vector.strides[0] else [self.vector]
        still = (
            i + 1 for i in self.computation.body.used_inputs if not any(x.strides[i + 1] for x in inside)
        )
        if len(inside) > len(self.reduced):
            known = {i: self._read(memory, i, addresses, lanes) for i in still if i not in known} | known
        if outer:

            def trip(moved: _Addresses, memory: sl.Memory) -> tuple[sl.Memory]:
                return (self._loops(memory, outer[1:], row, moved, known, lanes),)

            return walk(outer[:1], addresses, (memory,), trip)[0]

        for start, blocks, count in _stretches(row, self.blocking.rows):
            rows = row._replace(size=count)
            if isinstance(blocks.size, int) and blocks.size > 1 and self._shares_blocks(row):
                rows = Dimension(count, tuple(stride * blocks.size for stride in row.strides))
                blocks = row._replace(size=blocks.size)

            def block(moved: _Addresses, memory: sl.Memory, rows: Dimension = rows) -> tuple[sl.Memory]:
                return (self._block(memory, moved, rows, known, lanes),)

            (memory,) = walk([blocks], row.moved(addresses, start), (memory,), block)
        return memory

    def _shares_blocks(self, row: Dimension) -> bool:
        """Whether the stores of neighbouring rows would wait for each other, so that far ones do better."""
        return row.strides[0] % ALIGNMENT != 0 and not self.reduced

    def _options(self, operand: int, lanes: int) -> dict[str, Any]:
        buffer, stride = self.computation.operands[operand], self.vector.strides[operand]
        assert isinstance(buffer, Descriptor)
        is_strided = lanes > 1 and stride not in (0, buffer.dtype.itemsize)
        return {"space": buffer.space, "stride": stride if is_strided else None}

    def _read(self, memory: sl.Memory, operand: int, addresses: _Addresses, lanes: int) -> sl.Value:
        dtype, lanes = self.computation.operands[operand].dtype, lanes if self.vector.strides[operand] else 1
        return sl.Read(memory, addresses[operand], dtype, lanes, **self._options(operand, lanes))

    def _evaluate(
        self, memory: sl.Memory, rows: Sequence[_Addresses], known: _Known, lanes: int
    ) -> list[sl.Value]:
        """The body, a step at a time for all the rows. An input is read just before its first use."""

        def fetched(value: int | list[sl.Value]) -> list[sl.Value]:
            if not isinstance(value, int):
                return value
            return [known[value] if value in known else self._read(memory, value, row, lanes) for row in rows]

        def run_step(step: Step, operands: list[int | list[sl.Value]]) -> int | list[sl.Value]:
            if not operands:
                return [sl.Constant(step.constant.item(), step.dtype)] * len(rows)
            dtype = step.dtype if step.is_conversion else None
            return [
                sl.apply(step.operation, *x, dtype=dtype) for x in zip(*map(fetched, operands), strict=True)
            ]

        return fetched(self.computation.body.replay(range(1, len(rows[0])), run_step))

    def _totals(
        self,
        memory: sl.Memory,
        over: Sequence[Dimension],
        addresses: _Addresses,
        rows: Callable[[_Addresses], list[_Addresses]],
        known: _Known,
        lanes: int,
    ) -> Sequence[sl.Value]:
        """For each row, the body combined lane by lane along `over`."""
        combiner, body = self.computation.combiner, self.computation.body
        if all(isinstance(x.size, int) and x.size == 1 for x in over):
            return self._evaluate(memory, rows(addresses), known, lanes)
        assert combiner is not None

        def take_in(moved: _Addresses, *totals: sl.Value) -> tuple[sl.Value, ...]:
            values = self._evaluate(memory, rows(moved), known, lanes)
            return tuple(sl.apply(combiner, *pair) for pair in zip(totals, values, strict=True))

        count = len(rows(addresses))
        start = _widened(sl.Constant(identity(combiner, self.dtype), self.dtype), lanes)
        unroll = _UNROLLED_OPCODES // (count * (len(body.steps) + len(body.inputs) + 1))
        # Where neighbouring rows read overlapping windows, unrolling the taps shares their loads.
        slides = any(
            tap and tap == step for tap, step in zip(over[-1].strides, self.row.strides, strict=True)
        )
        if slides and isinstance(taps := over[-1].size, int) and taps <= _MOST_UNROLLED:
            unroll = max(unroll, taps)
        return walk(over, addresses, (start,) * count, take_in, min(unroll, _MOST_UNROLLED))

    def _block(
        self, memory: sl.Memory, addresses: _Addresses, row: Dimension, known: _Known, lanes: int
    ) -> sl.Memory:
        """All its reads come before its writes, so the back end may interleave the rows."""
        combiner = self.computation.combiner

        def rows(corner: _Addresses) -> list[_Addresses]:
            assert isinstance(row.size, int)
            return [row.moved(corner, index) for index in range(row.size)]

        parts: list[Sequence[sl.Value]] = []
        if self.vector.strides[0]:
            parts.append(self._totals(memory, self.reduced, addresses, rows, known, lanes))
        else:
            assert combiner is not None
            for start, chunks, width in _stretches(self.vector, self.blocking.lanes):
                corner = self.vector.moved(addresses, start)
                totals = self._totals(memory, [*self.reduced, chunks], corner, rows, known, width)
                parts.append([sl.Reduce(combiner, _widened(x, width)) if width > 1 else x for x in totals])
        if self.computation.accumulate:
            parts.append([self._read(memory, 0, place, lanes) for place in rows(addresses)])

        results = parts[0]
        for part in parts[1:]:
            assert combiner is not None
            results = [sl.apply(combiner, *pair) for pair in zip(part, results, strict=True)]
        for place, value in zip(rows(addresses), [_widened(x, lanes) for x in results], strict=True):
            memory = sl.Write(memory, place[0], value, **self._options(0, lanes))
        return memory


def _widened(value: sl.Value, lanes: int) -> sl.Value:
    return sl.Broadcast(value, lanes) if value.lanes < lanes else value


def lower_in_blocks(memory: sl.Memory, computation: Computation, target: Target) -> sl.Memory | None:
    """None for what blocks do not cover: lookups, an order to keep, main memory, and run-time sizes other
    than those of a reduction's outer loops."""
    operands, shape = computation.operands, computation.destination.shape
    in_main_memory = any(isinstance(x, Descriptor) and x.space == "main" for x in operands)
    if target.vector is None or in_main_memory or computation.ordered or any(computation.lookups):
        return None
    strides = [x.strides if isinstance(x, Descriptor) else (0,) * len(shape) for x in operands]
    unknown = [d for d, size in enumerate(shape) if not isinstance(size, int)]
    loops = loops_of([size if isinstance(size, int) else 1 for size in shape], strides)
    if not loops or any(strides[0][d] for d in unknown) or any(isinstance(x, int) and x < 1 for x in shape):
        return None

    sizes = [*(shape[d] for d in unknown), *(loop.size for loop in loops)]
    loops = (*(Loop(_TYPICAL_SIZE, tuple(own[d] for own in strides)) for d in unknown), *loops)
    blocking = best_blocking(loops, computation.body, bool(computation.combiner), target.vector)
    if blocking.vector < len(unknown):
        return None
    dimensions = [
        Dimension(
            size, tuple(stride * x.dtype.itemsize for stride, x in zip(loop.strides, operands, strict=True))
        )
        for size, loop in zip(sizes, loops, strict=True)
    ]
    return _Blocks(computation, dimensions, blocking).build(memory)
