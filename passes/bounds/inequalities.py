"""Proves `0 <= constant + sum(factor * value)` from how the values are computed, where intervals cannot.

The length of a masked tile is `min(tile, n - start)`. Replaced by `n - start`, it cancels the tile's start.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from xdsl.ir import SSAValue

from twc.dialects.scalar.ops import ElementwiseOp, constant_of
from twc.dialects.tile.ops import ForOp
from twc.passes.bounds.ranges import LARGEST_LOOP_BOUND, Ranges, magnitude

_MOST_TRIED = 400
_DEEPEST = 40
_Sum = Counter[SSAValue | None]
"""The factor of each value. None stands for 1."""


def _is_exact(value: SSAValue, ranges: Ranges) -> bool:
    """Whether it is too small to have wrapped around, or to make a sum do so."""
    return magnitude(ranges.bounds(value)) <= LARGEST_LOOP_BOUND


def _add(total: _Sum, value: SSAValue, factor: int, ranges: Ranges, depth: int = _DEEPEST) -> None:
    """Add a multiple of a value, with its sums and multiples spelled out."""
    op = value.owner
    if (known := constant_of(value)) is not None:
        total[None] += factor * int(known)
        return
    if depth and isinstance(op, ElementwiseOp) and all(_is_exact(x, ranges) for x in (value, *op.operands)):
        name, lhs, rhs = op.operation.name, op.operands[0], op.operands[-1]
        if name in ("add", "subtract"):
            _add(total, lhs, factor, ranges, depth - 1)
            _add(total, rhs, factor if name == "add" else -factor, ranges, depth - 1)
            return
        step = int(constant_of(rhs) or 0) if name == "multiply" else 0
        if 0 < magnitude(ranges.bounds(lhs)) * abs(step) <= LARGEST_LOOP_BOUND:
            _add(total, lhs, factor * step, ranges, depth - 1)
            return
    total[value] += factor


def _limits(value: SSAValue, is_upper: bool, ranges: Ranges) -> Iterator[tuple[SSAValue, int]]:
    """Other values, each with an addend, that this one never passes in that direction."""
    if isinstance(op := value.owner, ElementwiseOp):
        if op.operation.name == ("minimum" if is_upper else "maximum"):
            yield from ((x, 0) for x in op.operands if constant_of(x) is None)
    elif isinstance(loop := op.parent_op(), ForOp) and value in loop.block.args:
        is_short = _is_exact(loop.start, ranges) and _is_exact(loop.stop, ranges)
        if is_short and loop.step <= LARGEST_LOOP_BOUND:
            yield (loop.stop, -1) if is_upper else (loop.start, 0)


def is_implied(constant: int, factors: Mapping[SSAValue, int], ranges: Ranges) -> bool:
    first: _Sum = Counter({None: constant})
    for value, factor in factors.items():
        _add(first, value, factor, ranges)

    def lowest(total: _Sum) -> int:
        return sum(k if x is None else k * ranges.bounds(x)[k < 0] for x, k in total.items())

    # The sum that is nearest to being proven goes first.
    pending, tried = [(lowest(first), first)], set[object]()
    while pending and len(tried) < _MOST_TRIED:
        pending.sort(key=lambda entry: entry[0])
        least, terms = pending.pop()
        if least >= 0:
            return True
        for value, factor in terms.items():
            for limit, addend in _limits(value, factor < 0, ranges) if value is not None and factor else ():
                total: _Sum = Counter({**terms, value: 0})
                total[None] += factor * addend
                _add(total, limit, factor, ranges)
                if (key := frozenset(x for x in total.items() if x[1])) not in tried:
                    tried.add(key)
                    pending.append((lowest(total), total))
    return any(least >= 0 for least, _ in pending)
