"""Where the windows of a convolution or a pool lie over (batch, height, width, channel)."""

from collections.abc import Sequence
from typing import NamedTuple

from tflite import Padding

from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.windows import Windows
from twc.dialects.tensor.ops.reducing import window_counts


def padding_name(padding: int) -> str:
    if padding not in (Padding.SAME, Padding.VALID):
        raise Error(f"the padding {padding} is neither SAME nor VALID")
    return "same" if padding == Padding.SAME else "valid"


class Sliding(NamedTuple):
    x: Tensor
    """As (batch, channel, height, width)."""
    windows: Windows
    taps: tuple[slice, ...]
    """Those that are kept of each axis of a filter. None are, if every window misses the input."""


def slide(
    x: Tensor, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: int
) -> Sliding:
    """Leaves out the taps that only ever meet padding, so that the padding is never larger than the input."""
    x = x.transpose(0, 3, 1, 2)
    windows = Windows.over(x, sizes, strides, padding_name(padding), dilations)
    taps, pads, crops = list[slice](), list[tuple[int, int]](), list[tuple[int, int]]()
    counts = window_counts(x.shape, *windows)
    for length, count, size, step, gap, (before, _) in zip(x.shape[2:], counts, *windows, strict=True):
        travel = (count - 1) * step
        first, end = max(-((travel - before) // gap), 0), min((length - 1 + before) // gap + 1, size)
        taps.append(slice(first, max(first, end)))
        before = before - first * gap if first < end else 0
        after = travel + max(end - first - 1, 0) * gap + 1 - before - length
        pads.append((max(before, 0), max(after, 0)))
        crops.append((min(before, 0), after if after <= -step else 0))
    kept = tuple(max(each.stop - each.start, 1) for each in taps)
    gaps = tuple(gap if size > 1 else 1 for gap, size in zip(windows.dilations, kept, strict=True))
    return Sliding(
        twct.pad(x, [0, 0, *crops]), Windows(kept, windows.strides, gaps, tuple(pads)), tuple(taps)
    )


def channels_last(x: Tensor) -> Tensor:
    return x.transpose(0, 2, 3, 1)
