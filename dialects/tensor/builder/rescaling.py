"""Real factors as integers: a 32-bit multiplier and a power of two, for machines that have no floats."""

from typing import Any, Literal

import numpy as np

from twc.dialects.core.elements import FLOAT64, INT32, INT64, Array, is_integer
from twc.dialects.core.locations import refusal
from twc.dialects.tensor.builder.arithmetic import clip, maximum
from twc.dialects.tensor.builder.creation import as_tensor, constant
from twc.dialects.tensor.builder.promotion import astype, elementwise
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike

_OPERATIONS = {"even": "rescale", "twice": "rescale_twice"}


def fixed_point(factor: Any) -> tuple[Array, Array]:
    """The int32 arrays `multiplier` and `shift` for which factor = multiplier * 2 ** (shift - 31), to 31 bits.

    They are the ones that TensorFlow Lite uses. A factor below 2 ** -32 gives zeros.
    """
    try:
        real = np.asarray(factor, FLOAT64)
    except (TypeError, ValueError):
        raise refusal(f"fixed_point takes numbers, not {factor!r}") from None
    if not np.isfinite(real).all():
        raise refusal("fixed_point takes finite numbers")
    fraction, shift = np.frexp(np.abs(real))
    size = np.floor(fraction * 2**31 + 0.5).astype(INT64)
    carry = size >> 31
    multiplier, shift = np.sign(real) * (size >> carry), shift + carry
    return np.where(shift < -31, 0, multiplier).astype(INT32), np.where(shift < -31, 0, shift).astype(INT32)


def _as_int32(x: TensorLike) -> Tensor:
    """A constant whose elements are all equal becomes one number, which needs no load."""
    x = as_tensor(x)
    if not is_integer(x.dtype):
        raise refusal(f"rescale takes integers, not {x.dtype.name}: fixed_point gives them for a real factor")
    x = astype(x, INT32)
    if x.is_constant and x.size and ((values := x.numpy()) == values.flat[0]).all():
        return constant(np.broadcast_to(values.flat[0], x.shape))
    return x


def rescale(
    x: TensorLike, multiplier: TensorLike, shift: TensorLike = 0, rounding: Literal["even", "twice"] = "even"
) -> Tensor:
    """x * multiplier * 2 ** (shift - 31), rounded to an int32. All three are integers, and broadcast.

    "even" rounds once, ties to even. "twice" rounds as TensorFlow Lite Micro does: the product over 2 ** 31 with
    ties up, then its shift to the right with ties away from zero. A shift above 0 is applied to x first, and wraps.
    """
    if not isinstance(rounding, str) or rounding not in _OPERATIONS:
        raise refusal(f'rounding must be "even" or "twice", not {rounding!r}')
    x, multiplier, shift = _as_int32(x), _as_int32(multiplier), _as_int32(shift)
    if shift.is_constant and shift.numpy().min(initial=0) < -31:
        raise refusal(f"a shift must be at least -31, not {shift.numpy().min()}")
    if not shift.is_constant or shift.numpy().max(initial=0) > 0:
        x = x << _as_int32(maximum(shift, 0))
    return elementwise(_OPERATIONS[rounding], x, multiplier, _as_int32(clip(-shift, 0, 31)))
