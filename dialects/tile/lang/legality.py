"""Checks a user's kernel by following its loops with real indices and marking what each op touches.

It refuses a parallel loop whose iterations collide, a fusion that changes the order of two accesses, a read of
what nothing has written, and an output that is left partly unwritten. An index read from data may be anywhere
in its buffer. Where data decide what is written, or a core's own buffer is read early, it asks for zeros.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from twc.dialects.core.elements import INT64, Array, DType
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import COMMON_SPACES
from twc.dialects.core.locations import located
from twc.dialects.core.types import dtype_of
from twc.dialects.core.view import View
from twc.dialects.scalar import ops as scalar
from twc.dialects.tile import ops
from twc.dialects.tile.buffer_type import is_buffer, layout_of
from twc.dialects.tile.lang.emitter import FusedPart
from twc.dialects.tile.lang.unwritten import Unwritten, part

_NOBODY, _SEVERAL = -1, -2
_ACCESSING = ops.WritingOp | ops.LoadOp
_MOST_LOCAL_TRIPS = 100_000
"""Loops that touch only a core's own buffers are followed for this many trips. Then what they read gets zeros."""


class _Marks(dict[SSAValue, Array]):
    """A number for each element of each buffer."""

    def __missing__(self, root: SSAValue) -> Array:
        return self.setdefault(root, np.full(layout_of(root).size, _NOBODY, np.int32))


def _accesses(op: Operation, numbers: Sequence[Any]) -> Iterator[tuple[int, bool]]:
    """The operands that an op reads, then those that it writes, each with whether it is written."""
    written = op.written if isinstance(op, ops.CallScalarOp) else int(isinstance(op, ops.WritingOp))
    accumulates = (isinstance(op, ops.ComputeOp) and op.accumulate) or (
        isinstance(op, ops.MatmulOp) and numbers[3] in (None, True)
    )
    yield from (
        (i, False) for i, x in enumerate(op.operands) if is_buffer(x) and (i >= written or accumulates)
    )
    yield from ((i, True) for i in range(written))


def _only_writes(op: Operation, writes: bool) -> bool:
    """Scalar Lang may read its outputs, and write any part of them."""
    return writes and not isinstance(op, ops.CallScalarOp)


class _Tracer:
    def __init__(
        self, names: Mapping[SSAValue, str], outputs: Sequence[SSAValue], parts: Mapping[Operation, FusedPart]
    ) -> None:
        self.names, self.outputs, self.parts = names, outputs, parts
        self.values: dict[SSAValue, Any] = {x: ops.whole_view(x) for x in names}
        self.written = _Marks()
        self.unwritten, self.local_trips = Unwritten(outputs), 0
        self.iteration: int | None = None
        self.race = _Marks(), _Marks()
        """In a parallel loop, the iteration that read and the one that wrote."""
        self.part: FusedPart | None = None
        self.fused = {part.start: (_Marks(), _Marks()) for part in parts.values()}
        """For each fusion, the latest part that read and that wrote."""
        self.macs: Counter[tuple[DType, bool]] = Counter()
        self.matters = cache(self._matters)

    def _is_tracked(self, root: SSAValue) -> bool:
        if isinstance(root.owner, ops.AllocOp):
            return ops.area_of(root.owner) == "shared" or (
                bool(self.parts) and not ops.inside_parallel_loop(root.owner)
            )
        return root in self.outputs

    def _matters(self, op: Operation) -> bool:
        buffers = (x for inner in op.walk() if not inner.results for x in inner.operands if is_buffer(x))
        return any(isinstance(x, ops.MatmulOp) for x in op.walk()) or any(
            self._is_tracked(ops.root_buffer(x)) for x in buffers
        )

    def run(self, block: Block) -> None:
        around = self.part
        for op in block.ops:
            for marks in self.fused.get(op, ()):
                marks.clear()
            self.part = self.parts.get(op, around)
            operands = [self.values[operand] for operand in op.operands]
            if isinstance(op, ops.ForOp | ops.IfOp):
                if self.matters(op) or self._can_afford(op, operands):
                    with self.unwritten.inside_control_flow(None in operands):
                        self._control(op, operands)
                else:
                    self._skip(op)
            elif op.results:
                self.values[op.results[0]] = self._value(op, operands)
            if isinstance(op, _ACCESSING):
                self._access(op, operands)
        self.part = around

    def _value(self, op: Operation, operands: list[Any]) -> Any:
        """The op's result: a number, a view, or None if it depends on data."""
        if isinstance(op, ops.AllocOp | ops.ConstantOp | ops.PackOp):
            self.written.pop(op.result, None)
            if isinstance(op, ops.AllocOp):
                self.unwritten.start(op.result)
            return ops.whole_view(op.result)
        if isinstance(op, scalar.ConstantOp):
            return op.value
        if isinstance(op, ops.ViewOp):
            return None if None in operands else op.applied_to(operands[0], operands[1:])
        if isinstance(op, scalar.ElementwiseOp) and None not in operands:
            return op.operation.evaluate(
                [np.asarray(x, INT64) for x in operands], dtype_of(op.result.type)
            ).item()
        return None

    def _can_afford(self, op: ops.ForOp | ops.IfOp, operands: list[Any]) -> bool:
        if isinstance(op, ops.ForOp) and None not in operands:
            self.local_trips += len(range(operands[0], operands[1], op.step))
        else:
            self.local_trips += 1
        return self.local_trips <= _MOST_LOCAL_TRIPS

    def _skip(self, control: Operation) -> None:
        for op in control.walk():
            if isinstance(op, ops.AllocOp):
                self.unwritten.start(op.result)
            for position, writes in _accesses(op, [None] * 4) if isinstance(op, _ACCESSING) else ():
                if not _only_writes(op, writes):
                    self.unwritten.read(ops.root_buffer(op.operands[position]))

    def _control(self, op: ops.ForOp | ops.IfOp, operands: list[Any]) -> None:
        if isinstance(op, ops.IfOp):
            for region, wanted in zip(op.regions, (True, False), strict=True):
                if operands[0] in (None, wanted):
                    self.run(region.block)
            return
        if op.parallel:
            self.race = _Marks(), _Marks()
        for number, index in enumerate(
            [None] if None in operands else range(operands[0], operands[1], op.step)
        ):
            self.iteration = number if op.parallel else self.iteration
            self.values[op.block.args[0]] = index
            self.run(op.block)
        self.iteration = None if op.parallel else self.iteration

    def _access(self, op: Operation, operands: list[Any]) -> None:
        if isinstance(op, ops.MatmulOp) and operands[0] and operands[1]:
            on_matrix_unit = layout_of(op.destination).space == "accumulator"
            self.macs[layout_of(op.lhs).dtype, on_matrix_unit] += (
                math.prod(operands[1].shape) * operands[0].shape[-1]
            )
        for position, writes in _accesses(op, operands):
            root, view = ops.root_buffer(op.operands[position]), operands[position]
            if isinstance(op, ops.ComputeOp) and op.operand_lookups[position]:
                view = None
            try:
                if view:
                    view.check(layout_of(root).size)
                if self._is_tracked(root):
                    self._mark(root, view, writes)
            except Error as error:
                name = self.names.get(root, "a buffer")
                raise Error(
                    located(op.location, f"{'writing' if writes else 'reading'} {name}: {error}")
                ) from None
            if not _only_writes(op, writes):
                self.unwritten.read(root, view)
            elif view:
                self.unwritten.write(view)

    def _mark(self, root: SSAValue, view: View[SSAValue, int] | None, writes: bool) -> None:
        def marks(pair: tuple[_Marks, _Marks]) -> tuple[Array, Array]:
            return part(pair[0][root], view), part(pair[1][root], view)

        if self.iteration is not None and layout_of(root).space in COMMON_SPACES:
            reader, writer = marks(self.race)
            for others, verb in ((writer, "writes"), (reader, "reads"))[: 1 + writes]:
                if ((others != _NOBODY) & (others != self.iteration)).any():
                    raise Error(
                        f"the loop cannot be parallel, because another of its tiles {verb} the same place"
                    )
            own = writer if writes else reader
            own[...] = np.where((own == _NOBODY) | (own == self.iteration), self.iteration, _SEVERAL)
        if self.part is not None:
            reader, writer = marks(self.fused[self.part.start])
            for others, verb in ((writer, "written"), (reader, "read"))[: 1 + writes]:
                if (others > self.part.number).any():
                    raise Error(
                        f"the schedules cannot be fused, because the later one has {verb} this place already"
                    )
            own = writer if writes else reader
            own[...] = np.maximum(own, self.part.number)
        written = part(self.written[root], view)
        if writes:
            written[...] = 0
        elif view and (written == _NOBODY).any():
            cause = "the schedules cannot be fused, because " if self.part and self.part.number else ""
            raise Error(f"{cause}nothing has written this place yet")


def _check_roots(block: Block, outputs: Sequence[SSAValue]) -> None:
    for op in block.walk():
        for position, writes in _accesses(op, [False] * 4) if isinstance(op, _ACCESSING) else ():
            root = ops.root_buffer(op.operands[position])
            if not isinstance(allocation := root.owner, ops.AllocOp):
                if writes and root not in outputs:
                    raise Error(located(op.location, "a kernel cannot write its inputs or constants"))
            elif layout_of(root).space not in COMMON_SPACES and ops.inside_parallel_loop(
                op
            ) > ops.inside_parallel_loop(allocation):
                reason = f"each core has its own {layout_of(root).space}, so allocate this inside the parallel loop"
                raise Error(located(allocation.location, reason))


def check_kernel(
    block: Block, output_count: int, parts: Mapping[Operation, FusedPart]
) -> tuple[Counter[tuple[DType, bool]], list[SSAValue]]:
    """The block's first arguments are its outputs.

    Returns its multiply-adds, by type and use of the matrix unit, and the buffers that must start as zeros.
    """
    outputs, inputs = block.args[:output_count], block.args[output_count:]
    _check_roots(block, outputs)
    names: dict[SSAValue, str] = {
        x: f"{role} {i}"
        for role, group in (("output", outputs), ("input", inputs))
        for i, x in enumerate(group)
    }
    tracer = _Tracer(names, outputs, parts)
    tracer.run(block)
    for output in outputs:
        if len(unwritten := np.flatnonzero(tracer.written[output] == _NOBODY)):
            index = np.unravel_index(unwritten[0], layout_of(output).static_shape)
            raise Error(f"it never writes element {[int(i) for i in index]} of {names[output]}")
        tracer.unwritten.read(output)
    return tracer.macs, list(tracer.unwritten.exposed)
