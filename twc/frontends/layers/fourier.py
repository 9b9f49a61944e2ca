"""The discrete Fourier transform, as a matrix product."""

import math

from twc.dialects.core.elements import FLOAT64
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, widened

LONGEST = 4096
"""The matrix grows with the square of the length."""


def _turns(steps: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The cosine and sine of steps / length turns, exactly 0 where they should be."""
    angles = steps.astype(FLOAT64) * (2 * math.pi / length)
    cosine = twct.where(4 * steps % (2 * length) == length, 0, twct.cos(angles))
    return cosine, twct.where(2 * steps % length == 0, 0, twct.sin(angles))


def fourier_transform(x: Tensor, length: int | None, inverse: bool, onesided: bool) -> Tensor:
    """Along the second axis from the end. The last holds real parts, and imaginary ones if it has two.

    With `onesided`, the spectrum is only its first half, and the inverse is real.
    """
    *batch, given, parts = x.shape
    from_half = inverse and onesided
    if length is None:
        length = 2 * (given - 1) if from_half else given
    if parts not in (1, 2) or length < 1:
        raise Error(f"cannot take a transform of length {length} of the shape {x.shape}")
    if length > LONGEST:
        raise UnsupportedError(f"Fourier transforms longer than {LONGEST} are not supported")
    half = length // 2 + 1
    used, count = min(given, half if from_half else length), half if onesided and not inverse else length
    sources = twct.arange(used)[:, None]
    cosine, sine = (
        table[sources * twct.arange(count) % length] for table in _turns(twct.arange(length), length)
    )
    sine = sine if inverse else -sine
    matrix = twct.stack([twct.stack([cosine, sine], -1), twct.stack([-sine, cosine], -1)][:parts], 1)
    if from_half:  # each frequency but the first and the middle one also stands for its mirror image
        matrix = matrix[..., :1] * twct.where(2 * sources % length == 0, 1, 2)[..., None, None]
    signals = widened(x[..., :used, :]).reshape(math.prod(batch), used * parts)
    y = signals @ matrix.reshape(used * parts, count * matrix.shape[-1]).astype(signals.dtype)
    return (y / length if inverse else y).reshape(*batch, count, matrix.shape[-1]).astype(x.dtype)
