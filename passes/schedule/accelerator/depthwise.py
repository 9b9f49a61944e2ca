"""A depthwise convolution as a product with diagonal blocks of weights, which the matrix unit can run.

That takes one cycle for each tap of a row of channels, where the vector unit needs to load, widen and
multiply. It is only for integers: in floats, 0 times another channel's infinity would give NaN.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from twc.dialects.core.access import row_major
from twc.dialects.core.elements import is_integer
from twc.dialects.target.description import Target
from twc.dialects.tile import builder as tile
from twc.passes.kernel.stages import Nest, Ref, Stage
from twc.passes.schedule.accelerator.products import runs_on_matrix_unit


class Diagonal(NamedTuple):
    """Stands for a buffer: constant weights with `width` zeros after each, which in rows of `width` is a
    diagonal block for every `width` channels."""

    source: Any
    extents: tuple[int, ...]
    """Those along which the weights move, with the channels last."""
    strides: tuple[int, ...]
    offset: int
    width: int

    def build(self, source: tile.Buffer) -> tile.Buffer:
        weights = source.view((*self.extents, 1), (*self.strides, 1), self.offset)
        return tile.pack(weights, (*(1 for _ in self.extents), self.width + 1))


def _diagonal_stage(stage: Stage, weights: int, channel: int, width: int) -> Stage:
    """With the channels split into blocks, and a last dimension that sums over the channels of a block."""
    ref = stage.inputs[weights]
    moving = [*(d for d, stride in enumerate(ref.strides) if stride and d != channel), channel]
    extents = tuple(stage.extents[d] for d in moving)
    buffer = Diagonal(ref.buffer, extents, tuple(ref.strides[d] for d in moving), ref.offset, width)
    spread = dict(zip(moving, row_major((*extents, width + 1)), strict=False))
    inputs = list(stage.inputs)
    inputs[weights] = Ref(buffer, ref.dtype, tuple(spread.get(d, 0) for d in range(len(stage.extents))))
    stage = replace(stage, inputs=tuple(inputs)).split(channel, width)

    def with_lanes(ref: Ref, along: int, summed: int) -> Ref:
        return ref._replace(strides=(*ref.strides[: channel + 1], along, *ref.strides[channel + 2 :], summed))

    lane = channel + 1
    inputs = [
        with_lanes(x, 1, width) if x.buffer == buffer else with_lanes(x, 0, x.strides[lane])
        for x in stage.inputs
    ]
    output = with_lanes(stage.output, stage.output.strides[lane], 0)
    return replace(stage, extents=(*stage.extents, width), output=output, inputs=tuple(inputs))


def with_diagonal_weights(nest: Nest, target: Target) -> Nest | None:
    """The nest with its depthwise convolution rewritten, if it has one with constant integer weights."""
    for position, stage in enumerate(nest.stages):
        if not (runs_on_matrix_unit(stage, target) and is_integer(stage.output.dtype)):
            continue
        assert target.matrix is not None and stage.contraction is not None
        batch, *sides, _ = stage.contraction
        for weights in (i for i in (0, 1) if stage.inputs[i].buffer in nest.constants and not sides[i]):
            image, most = stage.inputs[1 - weights], min(target.matrix.rows, target.matrix.columns)
            for channel in (d for d in batch if d < len(nest.loops) and image.strides[d] == 1):
                count = nest.loops[channel]
                width = max(math.gcd(count, size) for size in range(1, most + 1))
                stages = [other.split(channel, width) for other in nest.stages]
                stages[position] = _diagonal_stage(stage, weights, channel, width)
                loops = stages[position].extents[: len(nest.loops) + 1]
                return replace(nest, loops=loops, stages=tuple(stages))
    return None
