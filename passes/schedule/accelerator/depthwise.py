"""A depthwise convolution as a product with diagonal blocks of weights, which the matrix unit can run.

That takes one cycle for each tap of a row of channels, where the vector unit needs to load, widen and
multiply. It is only for integers: in floats, 0 times another channel's infinity would give NaN.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from twc.dialects.core.access import row_major
from twc.dialects.core.elements import is_integer
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.passes.kernel.stages import Nest, Operand, Stage
from twc.passes.schedule.accelerator.products import runs_on_matrix_unit


class Diagonal(NamedTuple):
    """Stands for a buffer of constant weights with `width` zeros after each weight.

    Read in rows of `width` elements, that is one diagonal matrix for every `width` channels.
    """

    weights: Operand
    """Only the dimensions along which they move, with the channels last."""
    width: int

    def build(self, source: SSAValue) -> SSAValue:
        weights = tl.View.of(self.weights.on(source))
        return tl.pack(weights[..., None], (*(1 for _ in weights.extents), self.width + 1)).base


def _diagonal_stage(stage: Stage, weights: int, channel: int, width: int) -> Stage:
    """With the channels split into blocks, and a last dimension that sums over the channels of a block."""
    view = stage.inputs[weights]
    moving = [*(d for d, stride in enumerate(view.strides) if stride and d != channel), channel]
    buffer = Diagonal(view.permuted(moving), width)
    spread = dict(zip(moving, row_major((*buffer.weights.shape, width + 1)), strict=False))
    inputs = list(stage.inputs)
    inputs[weights] = view.placed(buffer, [spread.get(d, 0) for d in range(len(stage.extents))], 0)
    stage = replace(stage, inputs=tuple(inputs)).split(channel, width)

    def with_lanes(view: Operand, along: int, summed: int) -> Operand:
        strides = (*view.strides[: channel + 1], along, *view.strides[channel + 2 :], summed)
        return view.strided((*view.extents, width), strides)

    lane = channel + 1
    inputs = [
        with_lanes(x, 1, width) if x.base == buffer else with_lanes(x, 0, x.strides[lane])
        for x in stage.inputs
    ]
    output = with_lanes(stage.output, stage.output.strides[lane], 0)
    return stage.on([output, *inputs])


def with_diagonal_weights(nest: Nest, target: Target) -> Nest | None:
    """The nest with its depthwise convolution rewritten, if it has one with constant integer weights."""
    for position, stage in enumerate(nest.stages):
        if not (runs_on_matrix_unit(stage, target) and is_integer(stage.output.dtype)):
            continue
        assert target.matrix is not None and stage.contraction is not None
        batch, *sides, _ = stage.contraction
        for weights in (i for i in (0, 1) if stage.inputs[i].base in nest.constants and not sides[i]):
            if any(
                stage.inputs[weights].strides[d] or stage.inputs[1 - weights].strides[d] == 1
                for d in stage.varying
            ):
                continue
            image, most = stage.inputs[1 - weights], min(target.matrix.rows, target.matrix.columns)
            for channel in (d for d in batch if d < len(nest.loops) and image.strides[d] == 1):
                count = nest.loops[channel]
                width = max(math.gcd(count, size) for size in range(1, most + 1))
                stages = [other.split(channel, width) for other in nest.stages]
                stages[position] = _diagonal_stage(stage, weights, channel, width)
                loops = stages[position].extents[: len(nest.loops) + 1]
                return replace(nest, loops=loops, stages=tuple(stages))
    return None
