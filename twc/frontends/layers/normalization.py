"""Normalizations over the channels of (batch, channel, *space)."""

import math

from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, per_channel, widened


def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise Error(f"the channels of {x.shape} do not make {groups} groups")
    grouped = widened(x).reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    y = twct.LayerNorm(grouped, eps=eps).reshape(x.shape)
    y = y if weight is None else y * per_channel(weight, x)
    return (y if bias is None else y + per_channel(bias, x)).astype(x.dtype)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """x / (bias + alpha * mean(x * x over `size` neighbouring channels)) ** beta."""
    wide = widened(x)
    squares = twct.pad(wide * wide, {1: ((size - 1) // 2, size // 2)})
    base = bias + alpha * twct.sliding_window_view(squares, size, 1).mean(-1)
    # Unlike a power, exp and log vectorize.
    return (wide * twct.exp(-beta * twct.log(base))).astype(x.dtype)
