"""Tile Lang: loops over tiles and what runs on each, for the kernels of `twc.custom_op`."""

from collections.abc import Sequence

from twc.dialects.tensor.builder import Node, Tensor, as_tensor
from twc.dialects.tensor.custom import PinOp
from twc.dialects.tile import lang
from twc.dialects.tile.lang import *  # noqa: F403
from twc.dialects.tile.lang import schedule

__all__ = ["pin"]
__all__ += lang.__all__


def pin(tensor: Tensor, tile: Sequence[int], order: Sequence[int] | None = None) -> Tensor:
    """The same tensor, computed in tiles of this size with the loops in this order. The rest stays automatic."""
    tensor = as_tensor(tensor)
    loops = schedule(tensor.shape, tile, order=order)
    return Tensor(
        Node(PinOp, (tensor.form,), (tensor,), {"tiles": loops.tile, "order": loops.order}), 0, tensor.axes
    )
