"""Tensors made from attributes, shapes and sizes."""

import math
from typing import Any

from twc.dialects.core.elements import FLOAT32, INT64, is_float
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.sizes import Size, greatest, is_static
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, widened
from twc.frontends.layers.formulas import formulas_of, from_formulas
from twc.frontends.onnx.conversion.registry import Ints, operator
from twc.frontends.onnx.conversion.static import known_floats, known_int, symbolic
from twc.frontends.onnx.model.loading import element_type


@operator("Shape")
def shape_(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = x.shape[start:end]
    return symbolic(from_formulas(sizes, [len(sizes)], INT64))


@operator("Size")
def size_(x: Tensor) -> Tensor:
    return symbolic(from_formulas([x.size], [], INT64))


@operator("Constant")
def constant(**attributes: Any) -> Tensor:
    if len(attributes) != 1:
        raise Error(f"needs exactly one attribute, not {len(attributes)}")
    ((name, value),) = attributes.items()
    if name.startswith("value_string"):
        raise UnsupportedError("strings are not supported")
    return value if isinstance(value, Tensor) else twct.constant(value, INT64 if "int" in name else FLOAT32)


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    return twct.zeros(shape) if value is None else twct.full(shape, value.reshape(()))


@operator("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int = 0) -> Tensor:
    rows, columns = x.shape
    return twct.eye(rows, columns, k, element_type(dtype) if dtype else x.dtype)


@operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    named = {"start": start, "limit": limit, "delta": delta}
    if is_float(start.dtype) and all(is_static(formulas_of(x) or ()) for x in named.values()):
        (first,), (last,), (step,) = (known_floats(x, name) for name, x in named.items())
        count = math.ceil((last - first) / step)
    else:
        first, last, step = (_whole_number(x, name) for name, x in named.items())
        count = -((first - last) // step)
        if isinstance(count, Size) and not isinstance(step, Size):
            return twct.arange(first, last, step).astype(limit.dtype)
    start, delta = widened(start.reshape(())), widened(delta.reshape(()))
    return (start + twct.arange(greatest(count, 0), dtype=start.dtype) * delta).astype(limit.dtype)


def _whole_number(x: Tensor, name: str) -> int:
    number = known_int(x, name)
    if x.is_constant and x.item() != number:
        raise UnsupportedError(f"{name!r} must be whole where another input is a size with a range")
    return number
