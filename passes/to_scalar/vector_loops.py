"""A `tile.compute` as Scalar Lang loops over SIMD values."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import twc.dialects.scalar.builder as sl
from twc.dialects.core.body import Step
from twc.dialects.core.elements import INT64
from twc.dialects.core.operations import Combiner, identity
from twc.dialects.target.description import Target
from twc.passes.to_scalar.descriptor import Descriptor, Dimension, walk
from twc.passes.to_scalar.vector_plan import Computation, VectorPlan, plan_vectors

_UNROLLED_STEPS = 36
"""A short reduction, such as a 3 x 3 window, is unrolled while it stays within this many steps."""


class _Chunk(NamedTuple):
    """A stretch of the vector dimension that one SIMD value covers."""

    lanes: int
    active: sl.Value | None = None
    """The active lanes, where the size is known only at run time."""


class _Loops:
    """Addresses are lists with an entry per operand: the destination, then the inputs."""

    def __init__(self, computation: Computation, plan: VectorPlan) -> None:
        self.computation, self.plan = computation, plan
        self.combiner: Combiner | None = computation.combiner
        self.dtype = computation.destination.dtype
        short = _UNROLLED_STEPS // (len(computation.body.steps) + len(computation.inputs) + 1)
        self.unroll = (
            short
            if math.prod(d.size if isinstance(d.size, int) else short + 1 for d in plan.reduced) <= short
            else 1
        )

    def build(self, memory: sl.Memory) -> sl.Memory:
        operands = self.computation.operands
        addresses = [x.address if isinstance(x, Descriptor) else sl.Constant(0, INT64) for x in operands]
        known = {i: x for i, x in enumerate(operands) if not isinstance(x, Descriptor)}
        return self._kept_loops(memory, self.plan.kept, addresses, known)

    def _kept_loops(
        self,
        memory: sl.Memory,
        kept: Sequence[Dimension],
        addresses: Sequence[sl.Value],
        known: dict[int, sl.Value],
    ) -> sl.Memory:
        """`known` holds the inputs that no remaining loop moves, which are read once out here."""
        inside = (*kept, *self.plan.reduced, self.plan.vector)
        known = dict(known)
        for i in range(1, len(addresses)):
            if (
                i not in known
                and not self.computation.lookups_of(i)
                and not any(d.strides[i] for d in inside)
            ):
                known[i] = self._read(memory, i, addresses, _Chunk(1), known)
        if kept:

            def trip(moved: Sequence[sl.Value], memory: sl.Memory) -> tuple[sl.Memory]:
                return (self._kept_loops(memory, kept[1:], moved, known),)

            return walk(kept[:1], addresses, (memory,), trip)[0]
        if self.plan.vector.strides[0] == 0:
            return self._reduce_across_lanes(memory, addresses, known)

        def store_chunk(moved: Sequence[sl.Value], chunk: _Chunk, memory: sl.Memory) -> tuple[sl.Memory]:
            return (self._store_chunk(memory, moved, chunk, known),)

        for chunks in self._stretches(addresses):
            (memory,) = chunks.run((memory,), store_chunk)
        return memory

    def _stretches(self, addresses: Sequence[sl.Value]) -> list["_Stretch"]:
        """The whole chunks, and then the narrower rest."""
        vector, lanes = self.plan.vector, self.plan.lanes
        if not isinstance(vector.size, int):
            return [_Stretch(vector, addresses, lanes)]
        rest = vector.size % lanes
        whole = vector.size - rest
        stretches = [_Stretch(vector._replace(size=whole), addresses, lanes)] if whole else []
        return stretches + (
            [_Stretch(vector._replace(size=rest), vector.moved(addresses, whole), rest)] if rest else []
        )

    def _place(
        self,
        memory: sl.Memory,
        operand: int,
        addresses: Sequence[sl.Value],
        chunk: _Chunk,
        known: dict[int, sl.Value],
    ) -> tuple[sl.Value, sl.Value | None]:
        """An operand's address after its lookups, and the offsets of its lanes if a lookup differs by lane."""
        address, offsets = addresses[operand], None
        itemsize = self.computation.operands[operand].dtype.itemsize
        for lookup in self.computation.lookups_of(operand):
            index = sl.apply(
                "saturate", self._read(memory, lookup.operand + 1, addresses, chunk, known), dtype=INT64
            )
            moved = sl.CheckIndex(index, lookup.size) * (lookup.stride * itemsize)
            if moved.lanes == 1:
                address = address + moved
            else:
                offsets = moved if offsets is None else offsets + moved
        return address, offsets

    def _read(
        self,
        memory: sl.Memory,
        operand: int,
        addresses: Sequence[sl.Value],
        chunk: _Chunk,
        known: dict[int, sl.Value],
    ) -> sl.Value:
        if operand in known:
            return known[operand]
        buffer, stride = self.computation.operands[operand], self.plan.vector.strides[operand]
        assert isinstance(buffer, Descriptor)
        address, offsets = self._place(memory, operand, addresses, chunk, known)
        options: dict[str, Any] = {
            "space": buffer.space,
            "checked": bool(self.computation.lookups_of(operand)),
        }
        if offsets is not None:
            if stride:
                offsets = offsets + self._active(chunk, sl.Iota(chunk.lanes, INT64) * stride, 0)
            return sl.Gather(memory, address, offsets, buffer.dtype, **options)
        if stride == 0 or chunk.lanes == 1:
            return sl.Read(memory, address, buffer.dtype, **options)
        step = None if stride == buffer.dtype.itemsize else stride
        return sl.Read(memory, address, buffer.dtype, chunk.lanes, stride=step, count=chunk.active, **options)

    def _write(
        self,
        memory: sl.Memory,
        value: sl.Value,
        addresses: Sequence[sl.Value],
        chunk: _Chunk,
        known: dict[int, sl.Value],
    ) -> sl.Memory:
        destination, stride = self.computation.destination, self.plan.vector.strides[0]
        if self.combiner and self.computation.accumulate:
            value = sl.apply(self.combiner, self._read(memory, 0, addresses, chunk, known), value)
        address, _ = self._place(memory, 0, addresses, chunk, known)
        options: dict[str, Any] = {
            "space": destination.space,
            "checked": bool(self.computation.lookups_of(0)),
        }
        if chunk.lanes > 1:
            value = value if value.lanes > 1 else sl.Broadcast(value, chunk.lanes)
            options |= {"stride": None if stride == self.dtype.itemsize else stride, "count": chunk.active}
        return sl.Write(memory, address, value, **options)

    def _active(self, chunk: _Chunk, value: sl.Value, otherwise: float) -> sl.Value:
        if chunk.active is None or chunk.lanes == 1:
            return value
        # Lane numbers no wider than the values take no more registers than they do.
        dtype = np.promote_types(f"u{value.dtype.itemsize}", np.min_scalar_type(chunk.lanes))
        is_active = sl.Iota(chunk.lanes, dtype) < sl.apply("convert", chunk.active, dtype=dtype)
        return sl.apply("select", is_active, value, sl.Constant(otherwise, value.dtype))

    def _evaluate(
        self, memory: sl.Memory, addresses: Sequence[sl.Value], chunk: _Chunk, known: dict[int, sl.Value]
    ) -> sl.Value:
        """The body, with each input read just before its first use to keep few registers busy."""

        def fetched(value: int | sl.Value) -> sl.Value:
            return self._read(memory, value, addresses, chunk, known) if isinstance(value, int) else value

        def run_step(step: Step, operands: list[int | sl.Value]) -> int | sl.Value:
            if not operands:
                return sl.Constant(step.constant.item(), step.dtype)
            return sl.apply(
                step.operation, *map(fetched, operands), dtype=step.dtype if step.is_conversion else None
            )

        return fetched(self.computation.body.replay(range(1, len(addresses)), run_step))

    def _start(self, lanes: int) -> sl.Value:
        assert self.combiner is not None
        start = sl.Constant(identity(self.combiner, self.dtype), self.dtype)
        return sl.Broadcast(start, lanes) if lanes > 1 else start

    def _store_chunk(
        self, memory: sl.Memory, addresses: Sequence[sl.Value], chunk: _Chunk, known: dict[int, sl.Value]
    ) -> sl.Memory:
        def take_in(moved: Sequence[sl.Value], total: sl.Value) -> tuple[sl.Value]:
            assert self.combiner is not None
            return (sl.apply(self.combiner, total, self._evaluate(memory, moved, chunk, known)),)

        if self.plan.reduced:
            (value,) = walk(self.plan.reduced, addresses, (self._start(chunk.lanes),), take_in, self.unroll)
        else:
            value = self._evaluate(memory, addresses, chunk, known)
        return self._write(memory, value, addresses, chunk, known)

    def _reduce_across_lanes(
        self, memory: sl.Memory, addresses: Sequence[sl.Value], known: dict[int, sl.Value]
    ) -> sl.Memory:
        combiner = self.combiner
        assert combiner is not None

        def take_in(moved: Sequence[sl.Value], chunk: _Chunk, total: sl.Value) -> tuple[sl.Value]:
            value = self._active(
                chunk, self._evaluate(memory, moved, chunk, known), identity(combiner, self.dtype)
            )
            return (sl.apply(combiner, total, value),)

        def take_in_row(moved: Sequence[sl.Value], *totals: sl.Value) -> tuple[sl.Value, ...]:
            return tuple(
                x.run((total,), take_in)[0] for x, total in zip(self._stretches(moved), totals, strict=True)
            )

        starts = tuple(self._start(stretch.lanes) for stretch in self._stretches(addresses))
        totals = walk(self.plan.reduced, addresses, starts, take_in_row)
        value, *rest = (sl.Reduce(combiner, total) if total.lanes > 1 else total for total in totals)
        return self._write(
            memory, sl.apply(combiner, value, *rest) if rest else value, addresses, _Chunk(1), known
        )


class _Stretch(NamedTuple):
    """A part of the vector dimension in chunks of one width."""

    along: Dimension
    addresses: Sequence[sl.Value]
    lanes: int

    def run(self, carried: tuple[Any, ...], body: Callable[..., tuple[Any, ...]]) -> tuple[Any, ...]:
        size = self.along.size

        def trip(start: sl.Value, *carried: Any) -> tuple[Any, ...]:
            count = None if isinstance(size, int) else sl.apply("minimum", size - start, self.lanes)
            return body(self.along.moved(self.addresses, start), _Chunk(self.lanes, count), *carried)

        return sl.Range(0, size, self.lanes, carried, trip)


def lower_computation(memory: sl.Memory, computation: Computation, target: Target) -> sl.Memory:
    return _Loops(computation, plan_vectors(computation, target)).build(memory)
