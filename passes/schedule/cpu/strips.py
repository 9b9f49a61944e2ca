"""Cuts a tile into strips that stay in L1, for a product's epilogue that passes over whole rows several times.

The tile itself can then outgrow L2, so that fewer tiles each pack or fetch all of the rhs.
"""

from twc.dialects.target.description import Target
from twc.passes.kernel.stages import Nest


def has_row_epilogue(nest: Nest) -> bool:
    """Whether it is one loop over the rows of a product that takes no temporary, and of reductions of them."""
    product, *rest = nest.stages
    if len(nest.loops) != 1 or nest.sizes or product.output.base in nest.temporaries:
        return False
    if not product.contraction or any(x.unrolled or x.ordered for x in nest.stages):
        return False
    return any(x.reduced for x in rest) and not any(x.contraction for x in rest)


def row_bytes(nest: Nest) -> int:
    """Of the sums of a nest with a row epilogue."""
    sums = nest.stages[0].output
    return sums.footprint() // nest.loops[0] * sums.dtype.itemsize


def strip_rows(nest: Nest, rows: int, target: Target) -> int | None:
    """For a tile of so many rows. None if its sums are still in L2 when the epilogue starts."""
    if rows * (size := row_bytes(nest)) <= target.cache.l2_bytes // 2:
        return None
    most = max(target.cache.l1_bytes // 2 // size, 1)
    # A height that divides the tile spares a copy of the code for the last strip.
    return next((height for height in range(most, most // 16, -1) if rows % height == 0), most)
