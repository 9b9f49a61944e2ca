"""Tile Lang: loops over tiles and what runs on each, for the kernels of `twc.custom_op`."""

from collections.abc import Sequence

from twc.dialects.tensor.builder import Tensor, as_tensor
from twc.dialects.tensor.builder.graph import Node
from twc.dialects.tensor.custom import PinOp
from twc.dialects.tile.builder import Index, equal, maximum, minimum, when
from twc.dialects.tile.lang.kernel import target
from twc.dialects.tile.lang.operations import (
    accumulator,
    alloc,
    constant,
    copy,
    fill,
    load,
    loop,
    map,
    matmul,
    reduce,
    stage,
)
from twc.dialects.tile.lang.scalar_code import Elements, scalar
from twc.dialects.tile.lang.schedules import Schedule, schedule
from twc.dialects.tile.lang.views import Span, View

__all__ = [
    "Elements",
    "Index",
    "Schedule",
    "Span",
    "View",
    "accumulator",
    "alloc",
    "constant",
    "copy",
    "equal",
    "fill",
    "load",
    "loop",
    "map",
    "matmul",
    "maximum",
    "minimum",
    "pin",
    "reduce",
    "scalar",
    "schedule",
    "stage",
    "target",
    "when",
]


def pin(tensor: Tensor, tile: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
    """The same tensor, computed in tiles of this size with the loops in this order. The rest stays automatic."""
    tensor = as_tensor(tensor)
    loops = schedule(tensor.shape, tile, order=order)
    return Tensor(
        Node(PinOp, (tensor.form,), (tensor,), {"tiles": loops.tile, "order": loops.order}), 0, tensor.axes
    )
