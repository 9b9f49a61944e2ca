"""Contractions as the matrix unit sees them: which operand streams, which is the weights, and the time."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from twc.dialects.core.elements import DType, is_float
from twc.dialects.core.memo import per_compilation, per_sweep
from twc.dialects.opcode.operand_rules import weights_suit
from twc.dialects.opcode.timing import drain_cycles, matrix_type, row_cycles, weights_cycles
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MatrixUnit
from twc.passes.kernel.stages import Stage

# Cycles that the scalar unit needs to issue an opcode from its loop.
_ISSUE_WEIGHTS = 6
_ISSUE_MULTIPLY = 4


def runs_on_matrix_unit(stage: Stage, target: Target) -> bool:
    if target.matrix is None or stage.contraction is None:
        return False
    if is_float(stage.factor_type) and stage.inputs[0].dtype != stage.inputs[1].dtype:
        return False
    first, second = (view.dtype for view in stage.inputs)
    is_one_kind = weights_suit(first, second) or weights_suit(second, first)
    return is_one_kind and matrix_type(stage.factor_type) in target.matrix.cycles_per_row


class Roles(NamedTuple):
    """The part that each dimension of a contraction plays. Lists are innermost first."""

    streamed: int
    """The input whose rows pass through the unit; the other is the weights."""
    rows: tuple[int, ...]
    column: tuple[int, ...]
    """One dimension, or none if the weights are a vector."""
    sums: tuple[int, ...]
    """The first is the depth: the one that runs along the unit's rows."""
    batch: tuple[int, ...]


def possible_roles(stage: Stage, constants: Collection[object]) -> Iterator[Roles]:
    """With each input in turn as the weights; first the one that gives contiguous rows of results."""
    assert stage.contraction is not None
    batch, first, second, summed = stage.contraction

    def inner_first(dimensions: Sequence[int]) -> tuple[int, ...]:
        moving = (d for d in dimensions if stage.extents[d] > 1)
        return tuple(sorted(moving, key=lambda d: abs(stage.output.strides[d])))

    # Weights that are one value repeated move along no dimension, yet still make a matrix.
    still = tuple(d for d in batch if not stage.inputs[0].strides[d])
    batch = tuple(d for d in batch if d not in still)
    sides = tuple(map(inner_first, ((*first, *still), second) if second else (first, still)))
    distances = [abs(stage.output.strides[side[0]]) if side else math.inf for side in sides]
    for wanted in (1, 0) if distances[0] < distances[1] else (0, 1):
        # The weights cannot be the wider operand.
        streamed = wanted if stage.inputs[wanted].dtype.itemsize == stage.factor_type.itemsize else 1 - wanted
        view, across = stage.inputs[streamed], sides[1 - streamed]
        if view.base in constants:  # it will be packed, so any dimension can be made contiguous
            sums = sorted(summed, key=lambda d: -stage.extents[d])
        else:
            sums = sorted(summed, key=lambda d: abs(view.strides[d]) or math.inf)
        yield Roles(streamed, sides[streamed], across[:1], tuple(sums), inner_first((*batch, *across[1:])))


class ProductAxis(NamedTuple):
    """A dimension of a product on chip."""

    size: int
    strides: tuple[int, ...]
    """Of the results, the streamed rows and the weights."""
    ragged: int | None = None
    """The stage's dimension that it is, if its length varies, or it is summed and its last tile is short."""


class Product(NamedTuple):
    """One tile of a contraction, with as few dimensions as its buffers allow. Lists are outermost first."""

    batch: tuple[ProductAxis, ...]
    rows: tuple[ProductAxis, ...]
    column: ProductAxis
    sums: tuple[ProductAxis, ...]

    @staticmethod
    @per_sweep
    def of(
        extents: tuple[int, ...], layouts: tuple[tuple[int, ...], ...], roles: Roles, ragged: tuple[int, ...]
    ) -> "Product":
        """`layouts` has the strides of the output and of each input."""
        layouts = (layouts[0], layouts[1 + roles.streamed], layouts[2 - roles.streamed])

        def axes(dimensions: Sequence[int]) -> tuple[ProductAxis, ...]:
            found: list[ProductAxis] = []
            for d in (d for d in dimensions if extents[d] > 1):
                size, strides = extents[d], tuple(layout[d] for layout in layouts)
                whole = found and d not in ragged and found[0].ragged is None
                if whole and strides == tuple(stride * found[0].size for stride in found[0].strides):
                    found[0] = found[0]._replace(size=found[0].size * size)
                else:
                    found.insert(0, ProductAxis(size, strides, d if d in ragged else None))
            return tuple(found)

        (column,) = axes(roles.column) or (ProductAxis(1, (1, 0, 0)),)
        return Product(
            axes(roles.batch), axes(roles.rows), column, axes(roles.sums) or (ProductAxis(1, (0, 1, 0)),)
        )

    @property
    def cut(self) -> tuple[ProductAxis, ...]:
        """The dimensions along which it can be run a part at a time."""
        return (*self.batch, self.column, *self.sums)

    def block(self, unit: MatrixUnit) -> tuple[int, ...]:
        """How much of `cut` one block of weights covers."""
        depth = unit.rows if self.sums[-1].strides[1] == 1 else 1
        return (*(1 for _ in self.batch), unit.columns, *(1 for _ in self.sums[1:]), depth)

    @per_compilation
    def block_cost(self, target: Target, dtype: DType) -> tuple[float, int]:
        """The cycles and opcodes of loading one block of weights and streaming all the rows through it."""
        unit, (*others, longest) = target.matrix, sorted(axis.size for axis in self.rows) or [1]
        assert unit is not None
        by_rows, by_columns = (
            axis.size == 1 or axis.strides[2] == 1 for axis in (self.column, self.sums[-1])
        )
        load = weights_cycles(target, dtype, by_rows=by_rows, by_columns=by_columns)
        pieces = math.ceil(longest / unit.max_stream_rows)
        multiplies = math.prod(others) * pieces
        stream = longest / pieces * row_cycles(unit, dtype)
        if not unit.overlap:
            return load + multiplies * (stream + drain_cycles(target)), multiplies + 1
        # Only the last multiply hides the load of the next weights.
        last = max(stream, load, _ISSUE_WEIGHTS + _ISSUE_MULTIPLY)
        return (multiplies - 1) * max(stream, _ISSUE_MULTIPLY) + last, multiplies + 1


def fewest_matrix_cycles(stage: Stage, roles: Roles, target: Target) -> float:
    """A time that no tiling of the contraction beats on one core."""
    unit = target.matrix
    assert unit is not None

    def size(dimensions: Sequence[int]) -> int:
        return math.prod(stage.extents[d] for d in dimensions)

    blocks = size(roles.batch) * math.ceil(size(roles.column) / unit.columns)
    blocks *= math.ceil(size(roles.sums) / unit.rows)
    stream = size(roles.rows) * row_cycles(unit, stage.factor_type)
    load = weights_cycles(target, stage.inputs[1 - roles.streamed].dtype)
    cycles = blocks * (max(stream, load) if unit.overlap else stream + load)
    if roles.column and any(abs(stage.output.strides[d]) == 1 for d in roles.rows):
        cycles = max(cycles, stage.points // size(roles.sums))  # its results need transposing
    return cycles
