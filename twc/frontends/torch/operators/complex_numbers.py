"""Complex numbers, whose parts lie along a last axis of two."""

import math
from collections.abc import Sequence
from typing import Any

from torch._ops import OpOverload

from twc.dialects.core.elements import FLOAT64
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import Form
from twc.frontends.layers import complex_numbers as arithmetic
from twc.frontends.layers.complex_numbers import Pair, as_pair
from twc.frontends.layers.fourier import fourier_transform
from twc.frontends.torch.aten.registry import CONVERTERS, converter, look_up
from twc.frontends.torch.operators.elementwise import hypot, promoted, scaled
from twc.frontends.torch.operators.indexing import PICKING
from twc.frontends.torch.operators.movement import MOVING, pad


def _add(x: Any, y: Any, alpha: Any) -> Pair:
    return arithmetic.add(x, y if alpha == 1 else arithmetic.multiply(as_pair(y), alpha))


def _equal(x: Any, y: Any) -> Tensor:
    x, y = as_pair(x), as_pair(y)
    return twct.equal(*promoted(x.real, y.real)) & twct.equal(*promoted(x.imag, y.imag))


def _where(condition: Tensor, x: Any, y: Any) -> Pair:
    return Pair(*(twct.where(condition, a, b) for a, b in zip(as_pair(x), as_pair(y), strict=True)))


def _norm(x: Any, *settings: Any, out: Form) -> Tensor:
    lengths = hypot(*as_pair(x)).astype(FLOAT64)
    return CONVERTERS["linalg_vector_norm"]([lengths, *settings[:3], None], Form(out.shape, FLOAT64))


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
        "div.Scalar": arithmetic.divide,
        "div.Tensor": arithmetic.divide,
        "eq": _equal,
        "exp": arithmetic.exp,
        "isinf": lambda x: twct.isinf(x.real) | twct.isinf(x.imag),
        "isnan": lambda x: twct.isnan(x.real) | twct.isnan(x.imag),
        "linalg_vector_norm": _norm,
        "log": arithmetic.log,
        "log10": lambda x: arithmetic.divide(arithmetic.log(x), math.log(10)),
        "log1p": arithmetic.log1p,
        "log2": lambda x: arithmetic.divide(arithmetic.log(x), math.log(2)),
        "mul": arithmetic.multiply,
        "ne": lambda x, y: ~_equal(x, y),
        "neg": lambda x: Pair(-x.real, -x.imag),
        "polar": arithmetic.polar,
        "pow": arithmetic.power,
        "reciprocal": lambda x: arithmetic.divide(1, x),
        "rsqrt": lambda x: arithmetic.power(x, -0.5),
        "rsub": lambda x, y, alpha: _add(y, x, -alpha),
        "sgn": arithmetic.sign,
        "sqrt": arithmetic.sqrt,
        "sub": lambda x, y, alpha: _add(x, y, -alpha),
        "view_as_complex": lambda x: x,
        "view_as_real": lambda x: x,
        "where.self": _where,
    }.items()
}

_MOVING = [name for names in MOVING for name in names.split()]
_LINEAR = {
    name: CONVERTERS[name]
    for name in (*_MOVING, "cat", "roll", "unfold", "diagonal.default", "cumsum", "sum", "mean")
}
_PICKING = {name: CONVERTERS[name] for names in PICKING for name in names.split()}


def _part(value: Any, which: int) -> Any:
    if isinstance(value, Pair | Tensor):
        return as_pair(value)[which]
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
    return twct.stack([twct.broadcast_to(part, each.shape).astype(out.dtype) for part in result], -1)
