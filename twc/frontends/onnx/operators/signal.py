"""Fourier transforms and mel filters."""

from twc.dialects.core.elements import FLOAT64
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axis
from twc.frontends.layers.fourier import fourier_transform
from twc.frontends.onnx.conversion.registry import Int, operator
from twc.frontends.onnx.model.loading import element_type


@operator("DFT")
def dft(x: Tensor, dft_length: Int | None = None, axis: Int = -2, *, inverse: int, onesided: int) -> Tensor:
    if (axis := as_axis(x, axis)) == x.ndim - 1:
        raise Error("the last axis holds the real and imaginary parts, and cannot be transformed")
    signals = twct.moveaxis(x, axis, -2)
    return twct.moveaxis(fourier_transform(signals, dft_length, bool(inverse), bool(onesided)), -2, axis)


@operator("STFT")
def stft(
    x: Tensor,
    frame_step: Int,
    window: Tensor | None = None,
    frame_length: Int | None = None,
    *,
    onesided: int,
) -> Tensor:
    x = x if x.ndim == 3 else x[..., None]
    if frame_length is None:
        frame_length = x.shape[1] if window is None else len(window)
    if frame_step < 1:
        raise Error(f"frame_step must be positive, not {frame_step}")
    frames = twct.sliding_window_view(x, frame_length, 1)[:, ::frame_step].mT
    return fourier_transform(
        frames if window is None else frames * window[:, None], None, False, bool(onesided)
    )


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Int, dft_length: Int, sample_rate: Tensor, lowest: Tensor, highest: Tensor, *, output_datatype: int
) -> Tensor:
    low, high = (twct.log10(1 + hertz.astype(FLOAT64) / 700) for hertz in (lowest, highest))
    hertz = 700 * (10 ** (low + twct.arange(bands + 2) * (high - low) / (bands + 2)) - 1)
    edges = twct.floor((dft_length + 1) * hertz / sample_rate)
    starts, peaks, ends, bins = edges[:-2], edges[1:-1], edges[2:], twct.arange(dft_length // 2 + 1)[:, None]
    slopes = twct.where(bins < peaks, (bins - starts) / (peaks - starts), (ends - bins) / (ends - peaks))
    return twct.where(bins == peaks, 1, twct.maximum(slopes, 0)).astype(element_type(output_datatype))
