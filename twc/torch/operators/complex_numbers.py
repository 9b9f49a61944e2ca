"""Complex numbers, as far as rotary embeddings and Fourier transforms need them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch._ops import OpOverload

import twc.tensor as twct
from twc.dialects.errors import UnsupportedError
from twc.dialects.tensor.ops import Form
from twc.layers.fourier import fourier_transform
from twc.tensor import Tensor
from twc.torch.operators.elementwise import hypot, scaled
from twc.torch.operators.indexing import PICKING
from twc.torch.operators.movement import MOVING, pad
from twc.torch.registry import CONVERTERS, converter, look_up


class Pair(NamedTuple):
    real: Any
    imag: Any


def _pair(x: Any) -> Pair:
    if isinstance(x, Tensor):
        return Pair(x, twct.zeros_like(x))
    return Pair(x.real, x.imag)


def _multiply(x: Any, y: Any) -> Pair:
    x, y = (x, y) if isinstance(x, Pair | complex) else (y, x)
    if not isinstance(y, Pair | complex):
        return Pair(x.real * y, x.imag * y)
    return Pair(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def _divide(x: Any, y: Any) -> Pair:
    if not isinstance(y, Pair | complex):
        return Pair(x.real / y, x.imag / y)
    return _divide(_multiply(_pair(x), Pair(y.real, -y.imag)), y.real * y.real + y.imag * y.imag)


def _add(x: Any, y: Any, alpha: Any) -> Pair:
    x, y = _pair(x), _pair(y) if alpha == 1 else _multiply(_pair(y), alpha)
    return Pair(x.real + y.real, x.imag + y.imag)


def _polar(length: Tensor, angle: Tensor) -> Pair:
    return Pair(length * twct.cos(angle), length * twct.sin(angle))


def _transform(
    x: Tensor, axis: int, inverse: bool, onesided: bool = False, length: int | None = None
) -> Tensor:
    """Along one axis of (..., part), with no scaling."""
    y = fourier_transform(twct.moveaxis(x, axis, -2), length, inverse, onesided)
    return twct.moveaxis(y * y.shape[-2] if inverse else y, -2, axis)


def _normalized(y: Tensor, mode: int, shape: Sequence[int], axes: Sequence[int]) -> Tensor:
    return scaled(y, math.prod(shape[axis] for axis in axes) ** (-mode / 2))


def _transform_real(x: Tensor, axes: Sequence[int], mode: int, onesided: bool) -> Tensor:
    y = _transform(x[..., None], axes[-1], False, onesided)
    for axis in axes[:-1]:
        y = _transform(y, axis, False)
    return _normalized(y, mode, x.shape, axes)


def _transform_complex(x: Pair, axes: Sequence[int], mode: int, forward: bool) -> Tensor:
    y = twct.stack(x, -1)
    for axis in axes:
        y = _transform(y, axis, not forward)
    return _normalized(y, mode, y.shape, axes)


def _transform_to_real(x: Pair, axes: Sequence[int], mode: int, length: int) -> Tensor:
    y = _transform(_transform_complex(x, axes[:-1], 0, False), axes[-1], True, True, length)
    return _normalized(y, mode, y.shape, axes)


COMPLEX_CONVERTERS = {
    name: converter(function)
    for name, function in {
        "_conj_physical": lambda x: Pair(x.real, -x.imag),
        "_fft_c2c": _transform_complex,
        "_fft_c2r": _transform_to_real,
        "_fft_r2c": _transform_real,
        "abs": lambda x: hypot(*x),
        "add": _add,
        "angle": lambda x: twct.arctan2(x.imag, x.real),
        "complex": Pair,
        "constant_pad_nd": lambda x, widths, value: Pair(
            pad("constant", x.real, widths, value.real), pad("constant", x.imag, widths, value.imag)
        ),
        "div.Scalar": _divide,
        "div.Tensor": _divide,
        "exp": lambda x: _polar(twct.exp(x.real), x.imag),
        "mul": _multiply,
        "neg": lambda x: Pair(-x.real, -x.imag),
        "polar": _polar,
        "sub": lambda x, y, alpha: _add(x, y, -alpha),
        "view_as_complex": lambda x: x,
        "view_as_real": lambda x: x,
    }.items()
}

_MOVING = [name for names in MOVING for name in names.split()]
_LINEAR = {
    name: CONVERTERS[name] for name in (*_MOVING, "cat", "roll", "unfold", "diagonal.default", "sum", "mean")
}
_PICKING = {name: CONVERTERS[name] for names in PICKING for name in names.split()}


def _part(value: Any, which: int) -> Any:
    if isinstance(value, Pair | Tensor):
        return _pair(value)[which]
    return [_part(item, which) for item in value] if isinstance(value, list) else value


def convert_complex(op: OpOverload, operands: list[Any], out: Form, gives_complex: bool) -> Tensor:
    """The result of an operator that takes or gives complex numbers, with their parts on a last axis."""
    each = Form(out.shape[:-1], out.dtype)
    if own := look_up(COMPLEX_CONVERTERS, op):
        result = own(operands, out)
    elif gives_complex and (linear := look_up(_LINEAR, op)):
        result = Pair(*(linear(_part(operands, which), each).reshape(each.shape) for which in (0, 1)))
    elif picking := look_up(_PICKING, op):
        result = Pair(*(picking([part, *operands[1:]], each).reshape(each.shape) for part in operands[0]))
    else:
        raise UnsupportedError("it is not supported for complex numbers")
    if not isinstance(result, Pair):
        return result
    return twct.stack([twct.broadcast_to(part, each.shape) for part in result], -1)
