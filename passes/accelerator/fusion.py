"""Whether a stage should join its producer's nest on a machine with a scratchpad."""

from twc.dialects.target import Target
from twc.passes.tile.stages import Nest


def worth_fusing(group: Nest, stage: Nest, fused: Nest, target: Target) -> bool:
    """Whether `fused` is expected to run faster than `group` followed by `stage`."""
    products = [s for s in fused.stages if s.contraction]
    return not products or (len(products) == 1 and len(fused.loops) > 1)
