"""Whether a stage should join its producer's nest on a machine with a scratchpad."""

import math
from dataclasses import replace

from twc.dialects.body import BodyBuilder
from twc.dialects.target import Target
from twc.passes.accelerator.search import best_schedule, promising_workloads
from twc.passes.tile.stages import Nest, Ref, Stage

_TOLERANCE = 1.03
"""A tie goes to fusing, since a later stage may then join too."""
_PRODUCT_GAIN = 0.92
"""A product that joins ties its tiles to the group's, and may lose the epilogue that it would have had."""


def _with_epilogue(nest: Nest) -> Nest:
    """With a stand-in for what nearly always follows its last product: a step back to the operands' type."""
    product = nest.stages[-1]
    sums, dtype = product.output, product.inputs[0].dtype
    body = BodyBuilder([sums.dtype])
    result = body.apply("convert", body.apply("add", 0, 0), dtype=dtype)
    epilogue = Stage(
        product.extents, Ref(len(nest.buffers), dtype, sums.strides), (sums,), body.finish(result)
    )
    kept = [d for d in range(len(product.extents)) if d not in product.reduced]
    return replace(
        nest, stages=(*nest.stages, epilogue.permuted(kept)), temporaries=nest.temporaries | {sums.buffer}
    )


def _cycles(nest: Nest, target: Target) -> float:
    schedule = best_schedule(nest, target)
    return schedule.cycles if schedule else math.inf


def _fewest_cycles(nest: Nest, target: Target) -> float:
    return promising_workloads(nest, target)[0].fewest_cycles


def worth_fusing(group: Nest, stage: Nest, fused: Nest, target: Target) -> bool:
    """Whether `fused` is expected to run faster than `group` followed by `stage`."""
    last = fused.stages[-1]
    if last.extents == fused.loops and math.prod(fused.loops) == math.prod(group.loops):
        # An epilogue leaves the choice of tiles free, and saves a trip through main memory.
        return best_schedule(fused, target) is not None
    factor = _TOLERANCE
    if last.contraction:
        stage, fused, factor = _with_epilogue(stage), _with_epilogue(fused), _PRODUCT_GAIN
        if _fewest_cycles(fused, target) > factor * (_cycles(group, target) + _fewest_cycles(stage, target)):
            return False
    limit = factor * (_cycles(group, target) + _cycles(stage, target))
    return best_schedule(fused, target, limit) is not None
