"""Several short rows in one SIMD value, as for the pixels of a layer that has few channels.

A constant for each channel makes an opcode as narrow as one row. With copies of the constant side by side, all
operands are contiguous over several rows, and one opcode covers them.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from twc.dialects.core.access import row_major
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.passes.kernel.stages import Nest, Operand, Stage

_REGISTERS = 4
"""How many an opcode should cover. Then the scalar unit issues faster than the vector unit works."""


class Repeated(NamedTuple):
    """Stands for a buffer that holds a constant once for each of several rows."""

    weights: Operand
    """The rows, along which it does not move, and then a row's dimensions."""

    def build(self, source: SSAValue) -> SSAValue:
        return tl.pack(tl.View.of(self.weights.on(source)), self.weights.bounds).base


def _gains(stage: Stage, row: int, nest: Nest) -> bool:
    """Whether only constants for the places in a row keep its rows, along the loop `row`, from merging."""
    if len(stage.extents) != len(nest.loops) or stage.reduced or any(view.lookups for view in stage.views):
        return False
    dense = row_major(nest.loops[row:])
    others = [view for view in stage.views if any(view.strides) and view.strides[row:] != dense]
    return bool(others) and all(_is_for_a_row(view, row, nest) for view in others)


def _is_for_a_row(view: Operand, row: int, nest: Nest) -> bool:
    return view.base in nest.constants and any(view.strides) and not any(view.strides[: row + 1])


def _repeated(view: Operand, inner: Sequence[int]) -> Operand:
    buffer = Repeated(view.permuted(inner))
    return view.placed(buffer, (*(0,) * inner[0], *row_major(buffer.weights.bounds)), 0)


def with_repeated_constants(nest: Nest, target: Target) -> Nest:
    """The nest with its loop over short rows split into groups that share an opcode, if a stage gains by that."""
    for row in range(len(nest.loops) - 1) if target.vector and not nest.tiles else ():
        most = _REGISTERS * target.lanes // math.prod(nest.loops[row + 1 :])
        count = max((n for n in range(2, most + 1) if nest.loops[row] % n == 0), default=1)
        gaining = [count > 1 and _gains(stage, row, nest) for stage in nest.stages]
        if not any(gaining) or any(d >= row for stage in nest.stages for d in stage.varying):
            continue
        if count < nest.loops[row]:
            nest, row = nest.split(row, count), row + 1
        inner = range(row, len(nest.loops))
        stages = (
            stage.on(_repeated(x, inner) if gains and _is_for_a_row(x, row, nest) else x for x in stage.views)
            for stage, gains in zip(nest.stages, gaining, strict=True)
        )
        return replace(nest, stages=tuple(stages))
    return nest
