"""A generic op's loops, and its operands as tensors with an axis for each loop."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.operations import Combiner
from twc.dialects.core.sizes import Size, least_of, may_equal, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.linalg.conversion.broadcasts import compact, reshaped

_OPERATORS = {
    AffineBinaryOpKind.Add: lambda a, b: a + b,
    AffineBinaryOpKind.Mul: lambda a, b: a * b,
    AffineBinaryOpKind.Mod: lambda a, b: a % b,
    AffineBinaryOpKind.FloorDiv: lambda a, b: a // b,
    AffineBinaryOpKind.CeilDiv: lambda a, b: -(-a // b),
}


class TwoSizesError(UnsupportedError):
    def __init__(self, *sizes: int) -> None:
        super().__init__(f"the sizes {sizes[0]} and {sizes[1]} must be the same, and twc cannot show that")
        self.sizes = sizes


def evaluate(expression: AffineExpr, dims: Sequence[Any], symbols: Sequence[Any] = ()) -> Any:
    """On numbers, sizes or tensors."""
    if isinstance(expression, AffineBinaryOpExpr):
        operands = (evaluate(each, dims, symbols) for each in (expression.lhs, expression.rhs))
        return _OPERATORS[expression.kind](*operands)
    if isinstance(expression, AffineConstantExpr):
        return expression.value
    assert isinstance(expression, AffineDimExpr | AffineSymExpr)
    return (dims if isinstance(expression, AffineDimExpr) else symbols)[expression.position]


def loop_of(expression: AffineExpr) -> int | None:
    return expression.position if isinstance(expression, AffineDimExpr) else None


def plain_loops(indexing: AffineMap) -> list[int | None] | None:
    """The loop along each axis, or None for the constant 0, if the map is no more than that."""
    loops = [loop_of(each) for each in indexing.results]
    named = [loop for loop in loops if loop is not None]
    is_plain = all(loop_of(each) is not None or each == AffineConstantExpr(0) for each in indexing.results)
    return loops if is_plain and len(set(named)) == len(named) else None


def is_linear(expression: AffineExpr) -> bool:
    kinds = {each.kind for each in expression.dfs() if isinstance(each, AffineBinaryOpExpr)}
    return kinds <= {AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul}


class Space:
    def __init__(self, maps: Sequence[AffineMap], operands: Sequence[Tensor], rank: int) -> None:
        self.rank = rank
        self.reduced: list[int] = []
        found: dict[int, int] = {}
        for indexing, x in zip(maps, operands, strict=True):
            if (indexing.num_dims, indexing.num_symbols, len(indexing.results)) != (self.rank, 0, x.ndim):
                raise Error(f"the map {indexing} does not suit {self.rank} loops and the shape {x.shape}")
            for loop, size in zip(map(loop_of, indexing.results), x.shape, strict=True):
                if loop is not None and (known := found.setdefault(loop, size)) != size:
                    if not may_equal(known, size):
                        raise Error(f"its operands give the loop d{loop} both {known} and {size} steps")
                    raise TwoSizesError(known, size)
        if missing := set(range(self.rank)) - found.keys():
            raise Error(f"no operand tells the length of the loop d{min(missing)}")
        self.extents = [found[loop] for loop in range(self.rank)]
        for indexing, x in zip(maps, operands, strict=True):
            self._check_reach(indexing, x)

    def _check_reach(self, indexing: AffineMap, x: Tensor) -> None:
        """As upstream's verifier does, at the first and the last point."""
        if all(isinstance(size, Size) or size for size in self.extents):
            for point in ([0] * self.rank, [size - 1 for size in self.extents]):
                for expression, size in zip(indexing.results, x.shape, strict=True):
                    index = evaluate(expression, point)
                    if most_of(index) < 0 or least_of(index - size) >= 0:
                        raise Error(f"the map {indexing} reaches outside the shape {x.shape}")

    def index(self, loop: int) -> Tensor:
        size = self.extents[loop]
        return twct.arange(size, dtype="int64").reshape(twct.along(loop, self.rank, size))

    def view(self, x: Tensor, indexing: AffineMap) -> Tensor:
        """It has a size of 1 along the loops where it does not vary."""
        if (loops := plain_loops(indexing)) is None:
            used = indexing.used_dims()
            return self.view_at(x, indexing, [self.index(d) if d in used else 0 for d in range(self.rank)])
        x = compact(x)
        x = twct.select_ranges(x, {axis: range(1) for axis, loop in enumerate(loops) if loop is None})
        sizes = dict(zip(loops, x.shape, strict=True))
        order = sorted(range(x.ndim), key=lambda axis: loops[axis] or 0)
        long = [axis for axis in order if x.shape[axis] != 1]
        x = x if long == sorted(long) else twct.transpose(x, order)
        return reshaped(x, [sizes.get(loop, 1) for loop in range(self.rank)])

    def view_at(self, x: Tensor, indexing: AffineMap, indices: Sequence[Any]) -> Tensor:
        x = twct.gather(x, [evaluate(each, indices) for each in indexing.results]) if x.ndim else x
        return self.with_loops(x)

    def with_loops(self, x: Tensor) -> Tensor:
        return twct.reshape(x, (1,) * (self.rank - x.ndim) + x.shape)

    def may_overlap(self, indexing: AffineMap) -> bool:
        """Whether two points that differ in the map's own loops may have the same place."""
        long = {loop for loop in indexing.used_dims() if self.extents[loop] != 1}
        told = [each.used_dims() & long for each in indexing.results if is_linear(each)]
        return any({loop} not in told for loop in long)

    def stored(
        self, values: Tensor, indexing: AffineMap, output: Tensor, combiner: Combiner | None = None
    ) -> Tensor:
        """The output after the values have been written or merged in. They do not vary along reduced loops."""
        values, loops = self.with_loops(values), plain_loops(indexing)
        kept = [loop for loop in range(self.rank) if loop not in self.reduced]
        is_whole = loops is not None and all(
            x is not None or n == 1 for x, n in zip(loops, output.shape, strict=True)
        )
        repeats = loops is not None and any(d not in loops and values.shape[d] != 1 for d in kept)
        if loops is None or not is_whole or repeats or combiner:
            indices = [self.index(loop) if loop in kept else 0 for loop in range(self.rank)]
            shape = [size if loop in kept else 1 for loop, size in enumerate(self.extents)]
            places = [twct.broadcast_to(evaluate(each, indices), shape) for each in indexing.results]
            if not places:
                return values.flatten()[-1]
            return twct.scatter(output, places, values, combiner=combiner)
        order = [loop for loop in loops if loop is not None]
        long = [loop for loop in order if values.shape[loop] != 1]
        shape = [1 if loop is None else values.shape[loop] for loop in loops]
        if long != sorted(long):
            values = twct.transpose(values, order + [d for d in range(self.rank) if d not in order])
        return twct.broadcast_to(reshaped(values, shape), output.shape)
