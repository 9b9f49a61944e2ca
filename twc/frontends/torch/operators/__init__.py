"""The entries of the table of ATen operators, by topic, and the step that applies one."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch._ops import OpOverload

from twc.dialects.core.elements import is_float
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.torch.aten.arrays import form_of
from twc.frontends.torch.aten.registry import CONVERTERS, look_up
from twc.frontends.torch.aten.schemas import defaults, mapped, tensors_in
from twc.frontends.torch.operators import (  # noqa: F401 (they fill the table)
    elementwise,
    indexing,
    layers,
    movement,
    quantization,
    recurrent,
    reductions,
    resampling,
    windows,
)
from twc.frontends.torch.operators.complex_numbers import COMPLEX_CONVERTERS, Pair, convert_complex
from twc.frontends.torch.operators.promotion import cast


@cache
def is_convertible(op: OpOverload) -> bool:
    return bool(look_up(CONVERTERS, op) or look_up(COMPLEX_CONVERTERS, op))


def _has_fractions(fake: torch.Tensor) -> bool:
    return fake.is_floating_point() or fake.is_complex()


def convert(
    op: OpOverload,
    arguments: list[Any],
    value_of: Callable[[torch.Tensor], Tensor],
    results: Sequence[torch.Tensor],
) -> list[Tensor]:
    """The values of the fake results, or of the first ones where the others serve only training."""
    forms = [form_of(fake) for fake in results]
    if not any(form.size for form in forms):
        return [twct.zeros(shape, dtype=dtype) for shape, dtype in forms]
    # PyTorch lets a tensor without axes have an axis 0.
    takes_axes = not op.is_view and not {"dim", "dims"}.isdisjoint(defaults(op))

    def operand(fake: torch.Tensor) -> Tensor | Pair:
        x = value_of(fake)[None] if takes_axes and not fake.ndim else value_of(fake)
        return Pair(x[..., 0], x[..., 1]) if fake.is_complex() else x

    operands = mapped(operand, arguments)
    if any(fake.is_complex() for fake in tensors_in([arguments, results])):
        values = convert_complex(op, operands, forms[0], results[0].is_complex())
    elif converter := look_up(CONVERTERS, op):
        values = converter(operands, forms[0], arguments)
    else:
        raise UnsupportedError("it is supported only for complex numbers")
    listed = [values] if isinstance(values, Tensor) else values
    if (
        listed
        and is_float(listed[0].dtype)
        and not any(map(_has_fractions, tensors_in([arguments, results])))
    ):
        raise Error(f"it is not defined for {forms[0].dtype.name}")
    return [cast(x, form.dtype).reshape(form.shape) for x, form in zip(listed, forms, strict=False)]
