"""Writes a `tile.compute`, or a copy or fill that DMA does not take, as the SIMD loops of its VectorPlan."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import twc.dialects.scalar.builder as sl
from twc.dialects.core.body import Body, Step
from twc.dialects.core.elements import INT32, INT64, UINT32, is_integer
from twc.dialects.core.operations import OPERATIONS, identity
from twc.dialects.core.view import Dimension, dimensions
from twc.dialects.target.description import Target
from twc.dialects.tile import ops
from twc.passes.to_scalar.conversion import ConversionPattern
from twc.passes.to_scalar.loops import Buffer, Size, is_one, most, moved, walk
from twc.passes.to_scalar.vector_plan import Computation, VectorPlan, has_narrow_offsets, plan_vectors


class _Point(NamedTuple):
    """A place in the loops. Operand 0 is the destination, and the inputs follow."""

    addresses: Sequence[sl.Value]
    known: dict[int, sl.Value]
    """The operands that are scalars, or were read outside the loops that do not move them."""
    lanes: int = 1
    active: sl.Value | None = None
    """How many lanes count, where the vector dimension's size is known only at run time."""

    def moved(self, along: Dimension, index: int | sl.Value) -> "_Point":
        return self._replace(addresses=moved(self.addresses, along, index))

    def walk(
        self, over: Sequence[Dimension], body: Callable[..., Any], *carried: Any, unroll: int = 1
    ) -> Any:
        return walk(over, self.addresses, carried, lambda x, *rest: body(_Point(x, *self[1:]), *rest), unroll)

    def where_active(self, value: sl.Value, otherwise: float) -> sl.Value:
        if self.active is None or self.lanes == 1:
            return value
        # Lane numbers no wider than the values take no more registers than they do.
        dtype = np.promote_types(f"u{value.dtype.itemsize}", np.min_scalar_type(self.lanes))
        is_active = sl.Iota(self.lanes, dtype) < sl.apply("convert", self.active, dtype=dtype)
        return sl.apply("select", is_active, value, sl.Constant(otherwise, value.dtype))


def _pieces(along: Dimension, length: int) -> list[tuple[int, Dimension, int]]:
    """The start, the loop and the length of the whole pieces of a dimension, and then of the rest."""
    count, rest = divmod(along.size, length)
    whole = Dimension(count, tuple(stride * length for stride in along.strides))
    return [(0, whole, length)] * bool(count) + [(count * length, whole._replace(size=1), rest)] * bool(rest)


def _as_word(parts: Sequence[sl.Value]) -> sl.Value:
    """The bits of narrow values side by side, the first lowest."""
    size = parts[0].dtype.itemsize
    first, *others = (sl.apply("bitcast", x, dtype=np.dtype(f"u{size}")).astype(UINT32) for x in parts)
    for place, part in enumerate(others, 1):
        first = first | part << 8 * size * place
    return first


class _Emitter:
    def __init__(self, computation: Computation, plan: VectorPlan, target: Target) -> None:
        self.computation, self.plan, self.target = computation, plan, target
        self.buffers, self.vector = computation.buffers, plan.vector
        self.is_masked = not isinstance(plan.vector.size, int)

    def emit(self, memory: sl.Memory) -> sl.Memory:
        plan, start = self.plan, _Point([buffer.base for buffer in self.buffers], self.computation.scalars)
        if self.vector.strides[0]:
            return self._loops(plan.outer, (self.vector, *plan.inner, plan.row), self._split, start, memory)
        return self._loops(plan.outer, (self.vector, plan.row), partial(self._rows, plan.row), start, memory)

    def _loops(
        self,
        loops: Sequence[Dimension],
        inside: Sequence[Dimension],
        body: Callable[[_Point, sl.Memory], sl.Memory],
        at: _Point,
        memory: sl.Memory,
    ) -> sl.Memory:
        """Loops around a body that covers the dimensions `inside`. What none of them moves is read before."""
        if moving := [x for x in (*loops, *inside) if x is self.vector or not is_one(x.size)]:
            for i in range(1, len(self.buffers)):
                moves = self.buffers[i].lookups or any(x.strides[i] for x in (*moving, *self.plan.reduced))
                if not moves and i not in at.known:
                    at = at._replace(known=at.known | {i: self._read(memory, i, at)})
        if not loops:
            return body(at, memory)
        return at.walk(loops[:1], partial(self._loops, loops[1:], inside, body), memory)[0]

    def _masked_loop(
        self, body: Callable[..., Any], at: _Point, *carried: Any, first: Size = 0
    ) -> tuple[Any, ...]:
        """Along a vector dimension whose size is known only at run time."""
        size, lanes = self.vector.size, self.plan.masked_lanes or self.plan.lanes

        def trip(start: sl.Value, *carried: Any) -> Any:
            active = sl.apply("minimum", size - start, lanes)
            return body(at.moved(self.vector, start)._replace(lanes=lanes, active=active), *carried)

        return sl.Range(first, size, lanes, carried, trip)

    def _unmasked(self) -> Dimension:
        """The loop over the whole SIMD values that come before the masked ones."""
        size, lanes = self.vector.size, self.plan.lanes
        has_any = self.plan.masked_lanes and most(size) >= lanes
        count = sl.apply("divide", sl.apply("maximum", size, 0), lanes) if has_any else 0
        return Dimension(count, tuple(stride * lanes for stride in self.vector.strides))

    def _split(self, at: _Point, memory: sl.Memory) -> sl.Memory:
        """Cut a vector dimension that the destination has into whole SIMD values and a narrower rest."""
        plan = self.plan
        if self.is_masked and plan.row is self.vector:
            return self._loops(plan.inner, (self.vector,), self._neighbours, at, memory)
        if self.is_masked:
            rows = partial(self._loops, plan.inner, (plan.row,), partial(self._rows, plan.row))
            if not isinstance((whole := self._unmasked()).size, int):
                (memory,) = at._replace(lanes=plan.lanes).walk([whole], rows, memory)
            return self._masked_loop(rows, at, memory, first=whole.size * plan.lanes)[0]
        for start, values, lanes in _pieces(self.vector, plan.lanes):
            loops, row = (
                (plan.inner, values) if plan.row is self.vector else ([values, *plan.inner], plan.row)
            )
            piece = at.moved(self.vector, start)._replace(lanes=lanes)
            memory = self._loops(loops, (row,), partial(self._rows, row), piece, memory)
        return memory

    def _whole_blocks(
        self, row: Dimension, at: _Point, memory: sl.Memory, size: Size, unit: int
    ) -> tuple[Size, sl.Memory]:
        """Of a run-time `size`, in rows of `unit` each. Gives how much they cover."""
        if (step := self.plan.rows * unit) == unit or most(size) < step:
            return 0, memory

        def trip(start: sl.Value, done: sl.Value, memory: sl.Memory) -> tuple[Any, ...]:
            within = Dimension(self.plan.rows, tuple(stride * unit for stride in row.strides))
            return done + step, self._block(within, at.moved(row, start), memory)

        return sl.Range(0, size - (step - 1), step, (sl.Constant(0), memory), trip)

    def _neighbours(self, at: _Point, memory: sl.Memory) -> sl.Memory:
        """Blocks of whole SIMD values along a vector dimension of run-time size, and then masked ones."""
        vector, lanes = self.vector, self.plan.lanes
        done, memory = self._whole_blocks(vector, at._replace(lanes=lanes), memory, vector.size, lanes)
        return self._masked_loop(partial(self._block, vector._replace(size=1)), at, memory, first=done)[0]

    def _rows(self, row: Dimension, at: _Point, memory: sl.Memory) -> sl.Memory:
        if not isinstance(row.size, int):
            done, memory = self._whole_blocks(row, at, memory, row.size, 1)
            single = row._replace(size=1)
            rest = sl.Range(done, row.size, 1, memory, lambda i, m: self._block(single, at.moved(row, i), m))
            return rest[0]
        for start, blocks, count in _pieces(row, self.plan.rows):
            if self.plan.repeats_rows:
                start, count = min(start, row.size - self.plan.rows), self.plan.rows
            within = row._replace(size=count)
            if self.plan.spreads_rows and blocks.size > 1:
                within = Dimension(count, tuple(stride * blocks.size for stride in row.strides))
                blocks = row._replace(size=blocks.size)
            (memory,) = at.moved(row, start).walk([blocks], partial(self._block, within), memory)
        return memory

    def _block(self, row: Dimension, at: _Point, memory: sl.Memory) -> sl.Memory:
        """All its reads come before its writes, so the back end may interleave the rows."""
        reduced, combiner = self.plan.reduced, self.computation.combiner
        parts: list[Sequence[sl.Value]] = []
        rows = [at.moved(row, index) for index in range(row.size)]
        if goes_on := self.computation.accumulate and self.plan.resumes_totals:
            parts.append(
                self._totals(memory, reduced, row, at, starts=[self._read(memory, 0, x) for x in rows])
            )
        elif self.vector.strides[0]:
            parts.append(self._totals(memory, reduced, row, at))
        else:
            assert combiner is not None
            for start, values, lanes in self._reduced_pieces():
                piece = at.moved(self.vector, start if values else 0)._replace(lanes=lanes)
                totals = self._totals(
                    memory, [*reduced, values] if values else reduced, row, piece, None if values else start
                )
                parts.append([sl.Reduce(combiner, sl.Broadcast(total, lanes)) for total in totals])
        if self.computation.accumulate and not goes_on:
            parts.append([self._read(memory, 0, place) for place in rows])
        results = parts[0]
        for part in parts[1:]:
            results = self._combined(part, results)
        if self.plan.interleaves:
            rows, results = rows[:1], [_as_word(results)]
        for place, value in zip(rows, [sl.Broadcast(x, at.lanes) for x in results], strict=True):
            memory = sl.Write(memory, self._address(memory, 0, place)[0], value, **self._options(0, place))
        return memory

    def _reduced_pieces(self) -> Sequence[tuple[Any, Dimension | None, int]]:
        """As in `_pieces`. The masked one has no loop here."""
        plan = self.plan
        if not self.is_masked:
            return _pieces(self.vector, plan.lanes)
        whole = self._unmasked()
        masked = whole.size * plan.lanes, None, plan.masked_lanes or plan.lanes
        return [masked] if isinstance(whole.size, int) else [(0, whole, plan.lanes), masked]

    def _combined(self, a: Sequence[sl.Value], b: Sequence[sl.Value]) -> tuple[sl.Value, ...]:
        assert self.computation.combiner is not None
        return tuple(map(partial(sl.apply, self.computation.combiner), a, b))

    def _totals(
        self,
        memory: sl.Memory,
        over: Sequence[Dimension],
        row: Dimension,
        at: _Point,
        first: Size | None = None,
        starts: Sequence[sl.Value] = (),
    ) -> Sequence[sl.Value]:
        """For each row, the body combined lane by lane along `over`, and along a masked reduction from `first` on."""
        is_masked = first is not None
        if not (is_masked or starts) and all(self.plan.skips_lone_trips and is_one(x.size) for x in over):
            return self._evaluate(memory, row, at)
        assert self.computation.combiner is not None
        dtype = self.buffers[0].dtype
        neutral = identity(self.computation.combiner, dtype)

        def take_in(at: _Point, *totals: sl.Value) -> tuple[sl.Value, ...]:
            values = self._evaluate(memory, row, at)
            return self._combined(totals, [at.where_active(x, neutral) if is_masked else x for x in values])

        starts = starts or [sl.Broadcast(sl.Constant(neutral, dtype), at.lanes)] * row.size
        body = take_in if first is None else partial(self._masked_loop, take_in, first=first)
        return at.walk(over, body, *starts, unroll=self.plan.unroll[row.size])

    def _evaluate(self, memory: sl.Memory, row: Dimension, at: _Point) -> list[sl.Value]:
        """The body, a step at a time for all the rows. An input is read just before its first use."""
        rows = [at.moved(row, index) for index in range(row.size)]

        def fetched(value: int | list[sl.Value]) -> list[sl.Value]:
            return [self._read(memory, value, x) for x in rows] if isinstance(value, int) else value

        def run_step(step: Step, operands: list[int | list[sl.Value]]) -> int | list[sl.Value]:
            if not operands:
                return [sl.Constant(step.constant.item(), step.dtype)] * len(rows)
            values = list(map(fetched, operands))
            if OPERATIONS[step.operation].traps_on_integers and is_integer(step.dtype):
                # The lanes past the end have read zeros, and must not divide by them.
                values[1] = [at.where_active(x, 1) if x.lanes > 1 else x for x in values[1]]
            return list(map(partial(sl.apply, step.operation, dtype=step.dtype), *values))

        return fetched(self.computation.body.replay(range(1, len(self.buffers)), run_step))

    def _address(self, memory: sl.Memory, operand: int, at: _Point) -> tuple[sl.Value, sl.Value | None]:
        """An operand's address after its lookups, and the offsets of its lanes if a lookup differs by lane."""
        address, offsets, buffer = at.addresses[operand], None, self.buffers[operand]
        for lookup in buffer.lookups:
            index = self._read(memory, lookup.operand + 1, at)
            is_narrow = index.lanes > 1 and has_narrow_offsets(self.computation, operand, self.target)
            index = sl.apply("saturate", index, dtype=INT32 if is_narrow else INT64)
            distance = sl.CheckIndex(index, lookup.size) * (lookup.stride * buffer.dtype.itemsize)
            if distance.lanes == 1:
                address = address + distance
            else:
                offsets = distance if offsets is None else offsets + distance
        return address, offsets

    def _options(self, operand: int, at: _Point) -> dict[str, Any]:
        buffer, stride = self.buffers[operand], self.vector.strides[operand]
        options = {"space": buffer.space}
        return options | {"stride": stride, "count": at.active} if stride and at.lanes > 1 else options

    def _read(self, memory: sl.Memory, operand: int, at: _Point) -> sl.Value:
        if operand in at.known:
            return at.known[operand]
        buffer, stride = self.buffers[operand], self.vector.strides[operand]
        address, offsets = self._address(memory, operand, at)
        if offsets is None:
            return sl.Read(
                memory, address, buffer.dtype, at.lanes if stride else 1, **self._options(operand, at)
            )
        if stride:
            offsets = offsets + at.where_active(sl.Iota(at.lanes, offsets.dtype) * stride, 0)
        return sl.Gather(memory, address, offsets, buffer.dtype, space=buffer.space)


def vectorize(memory: sl.Memory, computation: Computation, target: Target) -> sl.Memory:
    return _Emitter(computation, plan_vectors(computation, target), target).emit(memory)


def _as_buffers(out: Buffer, *inputs: Any) -> tuple[tuple[Buffer, ...], dict[int, sl.Value]]:
    """The `buffers` and `scalars` of a Computation on these operands."""
    scalars = {i: x for i, x in enumerate(inputs, 1) if isinstance(x, sl.Value)}
    still = replace(out, strides=(0,) * len(out.strides))
    return (out, *(still if isinstance(x, sl.Value) else x for x in inputs)), scalars


class VectorizeCompute(ConversionPattern):
    def lower(self, op: ops.ComputeOp, memory: sl.Memory, *operands: Any) -> sl.Memory:
        buffers, scalars = _as_buffers(*operands)
        if op.lookups:
            buffers = tuple(replace(x, lookups=own) for x, own in zip(buffers, op.lookups, strict=True))
        computation = Computation(buffers, scalars, op.body, op.combiner, op.accumulate, op.ordered)
        return vectorize(memory, computation, self.target)


class VectorizeCopy(ConversionPattern):
    def lower(self, op: ops.CopyOp | ops.FillOp, memory: sl.Memory, out: Buffer, source: Any) -> sl.Memory:
        repeats_a_place = not all(dimension.strides[0] for dimension in dimensions(out))
        computation = Computation(*_as_buffers(out, source), Body((out.dtype,)), ordered=repeats_a_place)
        return vectorize(memory, computation, self.target)
