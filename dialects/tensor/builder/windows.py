"""Convolution and pooling, as in PyTorch, over any number of spatial axes.

Tensors are (batch, channel, *space), unless their axes are named and put "b" and "c" elsewhere.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec

import numpy as np

from twc.dialects.core.locations import refusal
from twc.dialects.core.operations import Combiner
from twc.dialects.core.sizes import greatest, is_static, one_if_positive
from twc.dialects.tensor.builder.arguments import Ints, along, as_flag, as_int, as_ints, as_pads, replaced
from twc.dialects.tensor.builder.creation import as_tensor, check_generated, constant, make, ones
from twc.dialects.tensor.builder.products import as_factors
from twc.dialects.tensor.builder.promotion import astype, floating
from twc.dialects.tensor.builder.reductions import widened
from twc.dialects.tensor.builder.shapes import as_fill, expand_dims, flip, pad, reshape, transpose
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops import ConvOp, PoolOp
from twc.dialects.tensor.ops.movement import padded_shape
from twc.dialects.tensor.ops.named import Pads, Shape

_P = ParamSpec("_P")


def channels_second(
    layer: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[TensorLike, _P], Tensor]:
    """Lets a layer on (batch, channel, ...) take tensors whose letters give another order."""

    @functools.wraps(layer)
    def wrapped(x: TensorLike, *arguments: _P.args, **keywords: _P.kwargs) -> Tensor:
        x = as_tensor(x)
        if not x.axes or not {"b", "c"} <= set(x.axes):
            return layer(x, *arguments, **keywords).named(x.axes)
        order = "bc" + "".join(letter for letter in x.axes if letter not in "bc")
        return transpose(layer(transpose(x, order), *arguments, **keywords).named(order), x.axes)

    return wrapped


def per_channel(values: TensorLike, x: Tensor) -> Tensor:
    """One value, or one for each channel of x, shaped to broadcast against it."""
    values = as_tensor(values)
    if x.ndim < 2 or values.size not in (1, x.shape[1]):
        raise refusal(f"shape {values.shape} does not give one value for each channel of {x.shape}")
    return reshape(values, along(1, x.ndim, values.size))


class Windows(NamedTuple):
    """How windows lie over the spatial axes."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    @classmethod
    def over(cls, x: Tensor, size: Ints, stride: Ints, padding: Any, dilation: Ints) -> "Windows":
        if (rank := x.ndim - 2) < 1:
            raise refusal(f"expected the axes (batch, channel, *space), not the shape {x.shape}")
        windows = cls(as_ints(size, rank), as_ints(stride, rank), as_ints(dilation, rank), ((0, 0),) * rank)
        if min(*windows.sizes, *windows.strides, *windows.dilations) < 1:
            raise refusal("windows, strides and dilations must be positive")
        if not isinstance(padding, str):
            return windows._replace(pads=as_pads(padding, rank))
        if padding not in ("same", "valid"):
            raise refusal(f"padding is numbers, 'same' or 'valid', not {padding!r}")
        if padding == "valid":
            return windows
        axes = zip(x.shape[2:], windows.spans, windows.strides, strict=True)
        totals = [greatest((size - 1) // step * step + span - size, 0) for size, span, step in axes]
        return windows._replace(pads=tuple((total // 2, total - total // 2) for total in totals))

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.sizes, self.dilations, strict=True))

    @property
    def properties(self) -> dict[str, Any]:
        return {"strides": self.strides, "dilations": self.dilations, "pads": self.pads}

    def rounded_up(self, space: Shape) -> "Windows":
        """Padded further to admit a last, partial window, unless it would start beyond the input."""
        pads: list[tuple[int, int]] = []
        for size, span, step, (before, after) in zip(space, self.spans, self.strides, self.pads, strict=True):
            last = -((span - size - before - after) // step) * step
            last -= step * one_if_positive(last - size - before + 1)
            added = greatest(last + span - size - before, 0)
            pads.append((before, greatest(added + (after - added) * one_if_positive(-last), 0)))
        return self._replace(pads=tuple(pads))


@channels_second
def conv(
    x: Tensor,
    weight: TensorLike,
    bias: "TensorLike | None" = None,
    stride: Ints = 1,
    padding: Any = 0,
    dilation: Ints = 1,
    groups: int = 1,
    *,
    fill: TensorLike = 0,
) -> Tensor:
    """Convolve with weights (filter, channel of its group, *window).

    `padding` is "same", "valid", a number, or a number or (before, after) pair for each spatial axis.
    """
    x, weight = as_factors(x, weight)
    if x.ndim != weight.ndim:
        raise refusal(f"conv: cannot convolve shape {x.shape} with weights {weight.shape}")
    windows = Windows.over(x, weight.shape[2:], stride, padding, dilation)
    y = make(ConvOp, x, weight, as_fill(fill, x), groups=as_int(groups), **windows.properties)
    return y if bias is None else y + per_channel(bias, y)


def _spread_out(x: Tensor, axis: int, step: int) -> Tensor:
    """With step - 1 zeros between neighbours along an axis."""
    spaced = pad(expand_dims(x, axis + 1), {axis + 1: (0, step - 1)})
    return pad(reshape(spaced, replaced(x.shape, axis, x.shape[axis] * step)), {axis: (0, 1 - step)})


@channels_second
def conv_transpose(
    x: Tensor,
    weight: TensorLike,
    bias: "TensorLike | None" = None,
    stride: Ints = 1,
    padding: Any = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv`, with weights (channel, filter of its group, *window)."""
    weight, groups = as_tensor(weight), as_int(groups)
    if (
        x.ndim != weight.ndim
        or x.shape[1:2] != weight.shape[:1]
        or groups < 1
        or x.ndim < 3
        or x.shape[1] % groups
    ):
        raise refusal(
            f"conv_transpose: shape {x.shape} does not suit weights {weight.shape} in {groups} group(s)"
        )
    rank = x.ndim - 2
    sizes, strides, dilations, pads = Windows.over(
        x, weight.shape[2:], stride, as_pads(padding, rank), dilation
    )
    # Where the stride divides the window, each phase of the output gets filters of its own. Elsewhere
    # zeros go between the input's elements.
    phases = [s if k % s == 0 and d == 1 else 1 for k, s, d in zip(sizes, strides, dilations, strict=True)]
    for axis, (step, count) in enumerate(zip(strides, phases, strict=True), 2):
        x = _spread_out(x, axis, step // count)
    taps = [size // count for size, count in zip(sizes, phases, strict=True)]
    channels, filters = x.shape[1] // groups, weight.shape[1]
    split = reshape(
        weight, (groups, channels, filters, *(n for pair in zip(taps, phases, strict=True) for n in pair))
    )
    split = transpose(split, (0, *range(4, split.ndim, 2), 2, 1, *range(3, split.ndim, 2)))
    kernels = flip(reshape(split, (groups * math.prod(phases) * filters, channels, *taps)), range(2, x.ndim))
    reach = [(count - 1) * gap for count, gap in zip(taps, dilations, strict=True)]
    y = _interleave_phases(conv(x.named(None), kernels, None, 1, reach, dilations, groups), groups, phases)
    extras = as_ints(output_padding, rank)
    y = pad(
        y, [0, 0, *((-before, extra - after) for (before, after), extra in zip(pads, extras, strict=True))]
    )
    return y if bias is None else y + per_channel(bias, y)


def _interleave_phases(y: Tensor, groups: int, phases: list[int]) -> Tensor:
    """From channels that are (group, *phase, filter) to spatial axes that are (position, phase)."""
    batch, channels, *space = y.shape
    rank, filters = len(space), channels // math.prod(phases)
    y = reshape(y, (batch, groups, *phases, filters // groups, *space))
    y = transpose(y, (0, 1, rank + 2, *(axis for i in range(rank) for axis in (rank + 3 + i, 2 + i))))
    return reshape(y, (batch, filters, *(size * count for size, count in zip(space, phases, strict=True))))


def _pool(combiner: Combiner, x: Tensor, windows: Windows, ceil_mode: bool) -> Tensor:
    windows = windows.rounded_up(x.shape[2:]) if as_flag(ceil_mode) else windows
    return make(PoolOp, x, combiner=combiner, window=windows.sizes, **windows.properties)


@channels_second
def max_pool(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Any = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The highest element of each window. The stride is by default the window's size."""
    windows = Windows.over(x, kernel_size, kernel_size if stride is None else stride, padding, dilation)
    return _pool("maximum", x, windows, ceil_mode)


@channels_second
def avg_pool(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    dilation: Ints = 1,
) -> Tensor:
    """The mean of each window. What `ceil_mode` adds beyond the padding is never counted."""
    x = floating(x)
    windows = Windows.over(x, kernel_size, kernel_size if stride is None else stride, padding, dilation)
    sums = _pool("add", widened(x), windows, ceil_mode)
    if not is_static(x.shape[2:]):
        if not as_flag(ceil_mode) and (as_flag(count_include_pad) or not any(map(any, windows.pads))):
            return astype(sums * (1 / math.prod(windows.sizes)), x.dtype)
        pads = windows.pads if as_flag(count_include_pad) else ((0, 0),) * len(windows.pads)
        inside = ones(1, 1, *padded_shape(x.shape[2:], pads), dtype=sums.dtype)
        whole = windows.rounded_up(x.shape[2:]).pads if as_flag(ceil_mode) else windows.pads
        inside = pad(inside, [0, 0, *((a - c, b - d) for (a, b), (c, d) in zip(whole, pads, strict=True))])
        totals = _pool("add", inside, windows._replace(pads=((0, 0),) * len(pads)), False)
        return astype(sums / reshape(totals, sums.shape[2:]), x.dtype)
    counts = np.ones((), np.int64)
    for axis, (taps, step, gap, (before, after)) in enumerate(zip(*windows, strict=True), 2):
        check_generated(max(sums.shape[axis] * taps, counts.size * sums.shape[axis]))
        places = np.arange(sums.shape[axis])[:, None] * step + np.arange(taps) * gap - before
        low, high = (-before, x.shape[axis] + after) if as_flag(count_include_pad) else (0, x.shape[axis])
        inside = ((low <= places) & (places < high)).sum(1)
        counts = counts[..., None] * (inside[:1] if (inside == inside[0]).all() else inside)
    with np.errstate(divide="ignore"):
        return astype(sums * constant(1 / counts, sums.dtype), x.dtype)
