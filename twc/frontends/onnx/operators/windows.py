"""Convolution and pooling."""

import math
from typing import Any

from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import greatest
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, Windows, widened
from twc.frontends.layers.windows import fold, max_pool_positions
from twc.frontends.onnx.conversion.registry import Ints, operator, operators
from twc.frontends.onnx.operators.attributes import one_of, paired
from twc.frontends.onnx.operators.normalization import lp_norm

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def windows_of(
    x: Tensor,
    kernel_shape: Any,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
) -> Windows:
    auto_pad = one_of("auto_pad", auto_pad or "NOTSET", *AUTO_PADS)
    explicit = paired(pads, x.ndim - 2) if pads and auto_pad == "NOTSET" else 0
    windows = Windows.over(
        x, kernel_shape, strides or 1, "same" if "SAME" in auto_pad else explicit, dilations or 1
    )
    if auto_pad == "SAME_LOWER":
        return windows._replace(pads=tuple((after, before) for before, after in windows.pads))
    return windows


def conv_settings(
    x: Tensor, weights: Tensor, group: int = 1, kernel_shape: Ints | None = None, **layout: Any
) -> dict[str, Any]:
    """A convolution's attributes as Tensor Lang's keywords."""
    if x.ndim != weights.ndim or (kernel_shape and tuple(kernel_shape) != weights.shape[2:]):
        raise Error(f"weights of shape {weights.shape} do not suit the shape {x.shape} and the kernel_shape")
    _, strides, dilations, pads = windows_of(x, weights.shape[2:], **layout)
    return {"stride": strides, "padding": pads, "dilation": dilations, "groups": group}


@operator("Conv")
def conv(x: Tensor, weights: Tensor, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    return twct.conv(widened(x), widened(weights), bias, **conv_settings(x, weights, **attributes)).astype(
        x.dtype
    )


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    **attributes: Any,
) -> Tensor:
    settings = conv_settings(x, weights, auto_pad=auto_pad, **attributes)
    space, extra = x.shape[2:], output_padding or [0] * (x.ndim - 2)
    if not output_shape and "SAME" in auto_pad:
        output_shape = [size * step for size, step in zip(space, settings["stride"], strict=True)]
    if output_shape:
        layout = (
            weights.shape[2:],
            settings["stride"],
            settings["dilation"],
            extra,
            output_shape[-len(space) :],
        )
        settings["padding"] = []
        for size, taps, step, gap, more, wanted in zip(space, *layout, strict=True):
            total = (size - 1) * step + (taps - 1) * gap + 1 + more - wanted
            # An output larger than the filters reach grows at its end.
            before = greatest(total // 2 if auto_pad == "SAME_UPPER" else total - total // 2, 0)
            settings["padding"].append((before, total - before))
    return twct.conv_transpose(widened(x), widened(weights), bias, output_padding=extra, **settings).astype(
        x.dtype
    )


def _pooling(x: Tensor, ceil_mode: int = 0, **layout: Any) -> dict[str, Any]:
    sizes, strides, dilations, pads = windows_of(x, **layout)
    rounds_up = bool(ceil_mode) and layout.get("auto_pad") != "VALID"
    return {
        "kernel_size": sizes,
        "stride": strides,
        "padding": pads,
        "dilation": dilations,
        "ceil_mode": rounds_up,
    }


@operator("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **layout: Any) -> Tensor:
    return twct.avg_pool(x, count_include_pad=bool(count_include_pad), **_pooling(x, **layout))


@operator("MaxPool")
def max_pool(x: Tensor, *, output_count: int, storage_order: int = 0, **layout: Any) -> list[Tensor]:
    pooling = _pooling(x, **layout)
    if output_count == 1:
        return [twct.max_pool(x, **pooling)]
    (batch, channels, *space), positions = x.shape, max_pool_positions(x, **pooling)
    area = math.prod(space)
    if storage_order:
        positions = twct.arange(area).reshape(space[::-1]).T.flatten()[positions]
    planes = twct.arange(batch * channels).reshape(batch, channels, *[1] * len(space))
    return [twct.max_pool(x, **pooling), planes * area + positions]


@operator("LpPool")
def lp_pool(x: Tensor, *, p: int, ceil_mode: int = 0, **layout: Any) -> Tensor:
    windows = windows_of(x, **layout)
    sizes, strides, dilations, pads = windows.rounded_up(x.shape[2:]) if ceil_mode else windows

    def total(powers: Tensor) -> Tensor:
        return twct.avg_pool(powers, sizes, strides, pads, dilation=dilations) * math.prod(sizes)

    return lp_norm(total, x, p).astype(x.dtype)


def _space(x: Tensor) -> range:
    return range(2, x.ndim)


operators(
    {
        "GlobalAveragePool": lambda x: x.mean(_space(x), keepdims=True),
        "GlobalLpPool": lambda x, *, p: lp_norm(lambda y: y.sum(_space(x), keepdims=True), x, p).astype(
            x.dtype
        ),
        "GlobalMaxPool": lambda x: x.max(_space(x), keepdims=True),
    }
)


@operator("MaxUnpool")
def max_unpool(x: Tensor, positions: Tensor, output_shape: Ints | None = None, **layout: Any) -> Tensor:
    sizes, strides, _, pads = windows_of(x, **layout)
    space = zip(x.shape[2:], sizes, strides, pads, strict=True)
    shape = output_shape or [
        *x.shape[:2],
        *((n - 1) * step + size - sum(pad) for n, size, step, pad in space),
    ]
    return twct.scatter(twct.zeros(shape, dtype=x.dtype).flatten(), [positions], x).reshape(shape)


@operator("Col2Im")
def col2im(x: Tensor, image_shape: Ints, block_shape: Ints, **layout: Any) -> Tensor:
    return fold(x, image_shape, windows_of(twct.zeros(1, 1, *image_shape), block_shape, **layout))
