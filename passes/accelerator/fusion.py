"""Whether a stage should join its producer's nest on a machine with a scratchpad."""

from twc.dialects.target import Target
from twc.passes.accelerator.search import best_schedule
from twc.passes.tile.stages import Nest

_TOLERANCE = 1.03
"""A tie goes to fusing, since a later stage may then join too."""


def worth_fusing(group: Nest, stage: Nest, fused: Nest, target: Target) -> bool:
    """Whether `fused` is expected to run faster than `group` followed by `stage`."""
    if (together := best_schedule(fused, target)) is None:
        return False
    if fused.stages[-1].extents == fused.loops and len(fused.loops) >= len(group.loops):
        return True  # an epilogue leaves the choice of tiles free, and saves a trip through main memory
    apart = [best_schedule(nest, target) for nest in (group, stage)]
    return None in apart or together.cycles <= _TOLERANCE * sum(x.cycles for x in apart if x)
