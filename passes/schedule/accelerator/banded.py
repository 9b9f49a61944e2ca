"""A convolution with few filters as one that computes several neighbouring pixels at once.

Each pixel gets columns of its own in the matrix unit, with the weights shifted by its place. As with diagonal
weights, the zeros around them make this a way for integers only.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from twc.dialects.core.access import ceil_divide, row_major
from twc.dialects.core.elements import is_integer
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MatrixUnit
from twc.dialects.tile import lang as tl
from twc.passes.kernel.stages import Nest, Operand, Stage
from twc.passes.schedule.accelerator.depthwise import Diagonal
from twc.passes.schedule.accelerator.products import runs_on_matrix_unit


class Banded(NamedTuple):
    """Stands for a buffer of constant weights as (row of the window, place in a longer row, pixel, filter)."""

    filters: Operand
    """The window's rows, then the `length` places in a row, then the filters."""
    length: int
    pixels: int
    step: int
    """The places from one pixel's window to the next."""

    @property
    def weights(self) -> Operand:
        return self.filters.base.weights if isinstance(self.filters.base, Diagonal) else self.filters

    @property
    def shape(self) -> tuple[int, int, int, int]:
        *window, count = self.filters.bounds
        longer = self.length + (self.pixels - 1) * self.step
        return math.prod(window) // self.length, longer, self.pixels, count

    def build(self, source: SSAValue) -> SSAValue:
        base, (rows, longer, _, count) = self.filters.base, self.shape
        filters = tl.View.of(self.filters.on(base.build(source) if isinstance(base, Diagonal) else source))
        packed, length, margin = tl.pack(filters, self.filters.bounds), self.length, longer - self.length
        # Packing adds zeros only at the end of a row, so each of two rounds reverses the rows and adds them.
        for _ in range(2):
            shape = rows, length, count
            backwards = packed.strided(shape, (length * count, -count, 1), (length - 1) * count)
            length += margin
            packed = tl.pack(backwards, (rows, length, count))
        shifted = packed.strided(self.shape, (length * count, count, -self.step * count, 1), margin * count)
        return tl.pack(shifted, self.shape).base


def _banded_stage(stage: Stage, weights: int, row: int, pixels: int, unit: MatrixUnit) -> Stage | None:
    """With the loop `row` split into groups of pixels, if they need fewer blocks of weights together."""
    image, filters, column = stage.inputs[1 - weights], stage.inputs[weights], row + 1
    run, length, step = list[int](), 1, image.strides[row]
    for d in sorted(stage.reduced, key=lambda d: image.strides[d]):
        if image.strides[d] == length:
            run, length = [d, *run], length * stage.extents[d]
    outer = [d for d in stage.reduced if d not in run]
    buffer = Banded(filters.permuted([*outer, *run, column]), length, pixels, step)
    _, longer, _, count = buffer.shape
    if step <= 0 or not run or ceil_divide(longer, unit.rows) >= pixels * ceil_divide(length, unit.rows):
        return None
    sizes = [stage.extents[d] for d in outer]
    extents = (*stage.extents[:row], stage.extents[row] // pixels, pixels, count, *sizes, longer)
    *rows, place, pixel, one = row_major((*sizes, longer, pixels, count))

    def grouped(view: Operand, *inside: int) -> Operand:
        strides = (*view.strides[:row], view.strides[row] * pixels, *inside[:2])
        return view.strided(extents, (*strides, *(view.strides[d] for d in outer), inside[2]))

    banded = filters.strided(extents, (0,) * len(extents)).placed(
        buffer, (*(0,) * column, pixel, one, *rows, place), 0
    )
    inputs = [grouped(image, 0, 0, 1)]
    inputs.insert(weights, banded)
    return stage.on([grouped(stage.output, *stage.output.strides[row : row + 2], 0), *inputs])


def with_banded_weights(nest: Nest, target: Target) -> Nest | None:
    """The nest with its convolution rewritten, if it has one whose constant filters leave columns idle."""
    if target.matrix is None or nest.tiles or len((nest := nest.simplified()).loops) < 2:
        return None
    row, most = len(nest.loops) - 2, target.matrix.columns // nest.loops[-1]
    pixels = max((count for count in range(2, most + 1) if nest.loops[row] % count == 0), default=0)
    is_fixed = all(d < row for stage in nest.stages for d in stage.varying)
    for position, stage in enumerate(nest.stages if pixels and is_fixed else ()):
        if not (runs_on_matrix_unit(stage, target) and is_integer(stage.output.dtype)):
            continue
        for weights, view in enumerate(stage.inputs):
            is_constant = view.base in nest.constants or isinstance(view.base, Diagonal)
            is_filter = not any(view.strides[: row + 1]) and not stage.inputs[1 - weights].strides[row + 1]
            if not (is_constant and is_filter and len(stage.extents) == row + 2 + len(stage.reduced)):
                continue
            if banded := _banded_stage(stage, weights, row, pixels, target.matrix):
                split = nest.split(row, pixels)
                stages = (*split.stages[:position], banded, *split.stages[position + 1 :])
                # The pixels and the filters must merge into one loop, which the unit takes as its columns.
                found = replace(split, stages=stages).simplified()
                return found if found.loops[-1] == pixels * nest.loops[-1] else None
    return None
