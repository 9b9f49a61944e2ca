"""Pools. The padding takes no part in any of them."""

from collections.abc import Callable

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT32
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.windows import Windows
from twc.dialects.tensor.ops import PoolOp
from twc.frontends.tflite.arithmetic.scaling import REAL, activated, clamped
from twc.frontends.tflite.arithmetic.windows import channels_last, slide
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand, require_rank, require_same_type
from twc.frontends.tflite.model.records import Declared

_Pool = Callable[[Tensor, Windows], Tensor]


def _with_options(pool: _Pool) -> Callable[..., Tensor]:
    """Micro's pools leave the integers' scale as it is, whatever the output declares."""

    def convert(
        x: Operand,
        *,
        out: Declared,
        padding: int,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: int,
    ) -> Tensor:
        require_rank(x, 4)
        require_same_type(x, out)
        planes, windows, _ = slide(x, (filter_height, filter_width), (stride_h, stride_w), (1, 1), padding)
        y = channels_last(pool(planes, windows))
        return (
            clamped(y, out, fused_activation_function)
            if x.is_quantized
            else activated(y, fused_activation_function)
        )

    return convert


@operator("MAX_POOL_2D", on=REAL)
@_with_options
def max_pool(x: Tensor, windows: Windows) -> Tensor:
    return twct.max_pool(x, windows.sizes, windows.strides, windows.pads)


@operator("AVERAGE_POOL_2D", on=REAL)
@_with_options
def average_pool(x: Tensor, windows: Windows) -> Tensor:
    if x.dtype == FLOAT32:
        return twct.avg_pool(x, windows.sizes, windows.strides, windows.pads, count_include_pad=False)
    sums = twct.make(PoolOp, x, combiner="add", window=windows.sizes, **windows.properties)
    rows, columns = (_real_taps(x.shape[axis], sums.shape[axis], windows, axis - 2) for axis in (2, 3))
    counts = rows.reshape(-1, 1) * columns
    return twct.elementwise("divide", sums + twct.where(sums > 0, counts >> 1, -(counts >> 1)), counts)


def _real_taps(length: int, count: int, windows: Windows, axis: int) -> Tensor:
    """How many elements of each window along an axis are not padding; one number if that is the same for all."""
    starts = twct.arange(count).numpy() * windows.strides[axis] - windows.pads[axis][0]
    taps = np.minimum(starts + windows.sizes[axis], length) - np.maximum(starts, 0)
    return twct.constant(taps[:1] if (taps == taps[:1]).all() else taps, INT32)


@operator("L2_POOL_2D", on=[FLOAT32])
@_with_options
def l2_pool(x: Tensor, windows: Windows) -> Tensor:
    return twct.sqrt(
        twct.avg_pool(x * x, windows.sizes, windows.strides, windows.pads, count_include_pad=False)
    )
