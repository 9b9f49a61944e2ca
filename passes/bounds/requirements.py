"""What must hold for a tile op to stay inside its buffers, as inequalities on the integers of its function."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.func import CallOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.access import Lookup
from twc.dialects.core.types import INDEX
from twc.dialects.core.view import View
from twc.dialects.scalar.ops import MultiplyOp
from twc.dialects.tile import ops
from twc.dialects.tile.buffer_type import is_buffer, layout_of
from twc.passes.bounds.inequalities import is_implied
from twc.passes.bounds.ranges import FAR, Ranges, magnitude


class Requirement(NamedTuple):
    """`0 <= constant + sum(factor * value)`, unless one of `sizes` is 0 or less.

    It also asks that no value is above its `limit`, so that neither this sum nor an address overflows.
    """

    problem: str
    constant: int
    factors: dict[SSAValue, int]
    sizes: Sequence[SSAValue] = ()

    def limit(self, value: SSAValue) -> int:
        return FAR // len(self.factors) // max(abs(self.factors[value]), 1)

    def large_values(self, ranges: Ranges) -> list[SSAValue]:
        """Those that may be beyond their limit."""
        return [x for x in self.factors if magnitude(ranges.bounds(x)) > self.limit(x)]

    def is_proven(self, ranges: Ranges) -> bool:
        if abs(self.constant) > FAR or self.large_values(ranges):
            return False
        lowest = {x: factor * ranges.bounds(x)[factor < 0] for x, factor in self.factors.items()}
        if self.constant + sum(lowest.values()) >= 0:
            return True
        total = self.constant
        for value, factor in self.factors.items():
            known = ranges[value]
            is_interval = isinstance(known, tuple) or not self.limit(value)
            total = total + (lowest[value] if is_interval else np.multiply(known, factor))
        holds = total >= 0
        for size in self.sizes:
            holds = holds | ((known[1] if isinstance(known := ranges[size], tuple) else known) <= 0)
        return bool(np.all(holds)) or is_implied(self.constant, self.factors, ranges)


def spell_out_moves(view: ops.ViewOp) -> None:
    """Put the product of each `?` stride and its index just before a view, since a requirement is linear."""
    for move in view.moves:
        Rewriter.insert_op(MultiplyOp.build(move, [INDEX], location=view.location), InsertPoint.before(view))


def _distances(view: ops.ViewOp) -> Iterator[SSAValue]:
    """The products that `spell_out_moves` has left. Checks go before a view's users, so none comes between."""
    op: Any = view
    for _ in view.moves:
        yield (op := op.prev_op).result


def _inside(buffer: SSAValue, verb: str, lookups: Sequence[Lookup] | None) -> Iterator[Requirement]:
    """For the whole of a view, moved by its lookups. With None for those, for its first element alone."""
    root, offset, steps = buffer, 0, Counter[SSAValue]()
    while isinstance(view := root.owner, ops.ViewOp):
        root, offset = view.source, offset + view.offset
        for index, step in zip(view.indices, view.steps, strict=True):
            steps[index] += step
        steps.update(_distances(view))
    if root is buffer and lookups == ():
        return
    moves = (
        [] if lookups is None else list(zip(ops.lengths_of(buffer), layout_of(buffer).strides, strict=True))
    )
    # An empty dimension excuses the access only if it has a stride: an empty sum still writes its zero.
    if any(size == 0 and stride for size, stride in moves):
        return
    given = [(size, stride) for size, stride in moves if not isinstance(size, int)]
    layout, fixed = layout_of(root), tuple(size if isinstance(size, int) else 1 for size, _ in moves)
    low, high = View(root, layout.dtype, fixed, tuple(x for _, x in moves), offset, tuple(lookups or ())).span
    first, last = ops.whole_view(root).span if layout.size else (0, -1)
    problem = f"a {verb} is outside its buffer of {layout.size} elements"
    for sign, room in ((1, low - first), (-1, last - high)):
        factors = Counter({index: sign * step for index, step in steps.items()})
        for size, stride in given:
            towards_end = min(sign * stride, 0)
            factors[size] += towards_end
            room -= towards_end
        yield Requirement(problem, room, factors, [size for size, stride in given if stride])


def _same_sizes(op: ops.WritingOp) -> Iterator[Requirement]:
    """A `?` says nothing of the size, and the lowering takes each loop's from just one of the buffers."""
    shapes = [ops.lengths_of(x) for x in op.operands if is_buffer(x)]
    if isinstance(op, ops.MatmulOp):
        out, lhs, rhs, *prefetched = shapes
        pairs = [(lhs, out[:-1] + rhs[:-1]), (out[-1:], rhs[-1:]), *((rhs[:-1], x) for x in prefetched)]
    else:
        pairs = [(shapes[0], shape) for shape in shapes[1:]]
    for a, b in dict.fromkeys(sizes for pair in pairs for sizes in zip(*pair, strict=True)):
        if a is not b and not isinstance(a, int) and not isinstance(b, int):
            yield from (Requirement("its buffers' sizes differ", 0, {a: s, b: -s}) for s in (1, -1))


def requirements(op: Operation, read_only: Collection[SSAValue]) -> Iterator[Requirement]:
    """A function may count on its arguments, because each call must pass views that are inside their buffers."""
    if isinstance(op, ops.ForOp) and op.parallel:  # the cores share out its count of trips
        yield Requirement("a parallel loop's bounds are too large", 0, {op.start: 0, op.stop: 0})
    if isinstance(op, ops.LoadOp | ops.ForOp):
        for buffer in filter(is_buffer, op.operands):
            yield from _inside(buffer, "read", None)
    elif isinstance(op, CallOp | ops.CallScalarOp):
        for buffer in filter(is_buffer, op.operands):
            yield from _inside(buffer, "view", ())
    elif isinstance(op, ops.WritingOp):
        if ops.root_buffer(op.destination) in read_only:
            yield Requirement("a write to an input or a constant, which is read-only", -1, {})
        yield from _same_sizes(op)
        # A prefetch may be anywhere.
        operands = op.operands[:3] if isinstance(op, ops.MatmulOp) else op.operands
        lookups = op.operand_lookups if isinstance(op, ops.ComputeOp) else [()] * len(operands)
        for position, (operand, own) in enumerate(zip(operands, lookups, strict=True)):
            if is_buffer(operand):
                yield from _inside(operand, "read" if position else "write", own)
