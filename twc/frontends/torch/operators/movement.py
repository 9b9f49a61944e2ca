"""Operators that make tensors, or rearrange their elements by sizes alone."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from twc.dialects.core.elements import FLOAT64, INT64, is_float
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import PadMode, Tensor, replaced
from twc.dialects.tensor.ops import Form, working_type
from twc.frontends.torch.aten.registry import operator, operators
from twc.frontends.torch.operators.promotion import cast, fill_value, fitted


def on_axis(x: Tensor, axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * (axis % x.ndim), index)


def _filled(value: Any, out: Form) -> Tensor:
    return twct.full(out.shape, fill_value(value, out), out.dtype)


@operator("arange")
def arange(*arguments: Any, out: Form) -> Tensor:
    bounds = arguments[:-4]  # the rest say where and in what type
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    dtype = FLOAT64 if is_float(out.dtype) else INT64
    values = twct.arange(out.size, dtype=dtype) * cast(step, dtype) + cast(start, dtype)
    values = values.astype(out.dtype)
    return twct.constant(values.numpy()) if values.is_constant else values


@operator("linspace")
def linspace(start: Any, end: Any, count: int, *_: Any, out: Form) -> Tensor:
    """Each half counts from its own end. For integers, the ends are first made whole."""
    dtype = working_type(out.dtype) if is_float(out.dtype) else FLOAT64
    ends = (fitted(x, dtype if is_float(out.dtype) else out.dtype) for x in (start, end))
    start, end = (x.astype(dtype) if isinstance(x, Tensor) else twct.constant(x, dtype) for x in ends)
    if count == 1:
        return cast(start, out.dtype)
    places = twct.arange(count)
    is_early = places < count // 2
    steps = twct.where(is_early, places, places - (count - 1)).astype(dtype)
    step, origins = (end - start) / (count - 1), twct.where(is_early, start, end)
    return cast(twct.elementwise("fma", step, steps, origins), out.dtype)


@operator("cat")
def cat(tensors: Sequence[Tensor], axis: int, *, out: Form) -> Tensor:
    return twct.concatenate([x.astype(out.dtype) for x in tensors if x.size], axis)


def _diagonal(x: Tensor, offset: int, first: int, second: int) -> tuple[Tensor, tuple[Any, ...]]:
    """x with the two axes last, and the index of the diagonal there."""
    x = twct.moveaxis(x, (first, second), (-2, -1))
    top, left = max(-offset, 0), max(offset, 0)
    steps = np.arange(max(min(x.shape[-2] - top, x.shape[-1] - left), 0))
    return x, (..., top + steps, left + steps)


@operator("diagonal.default")
def diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    x, index = _diagonal(x, offset, first, second)
    return x[index]


@operator("diagonal_scatter")
def diagonal_scatter(x: Tensor, values: Tensor, offset: int, first: int, second: int) -> Tensor:
    x, index = _diagonal(x, offset, first, second)
    return twct.moveaxis(x.at[index].set(values), (-2, -1), (first, second))


def pad(mode: PadMode, x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    pairs = {-1 - i: widths[2 * i : 2 * i + 2] for i in range(len(widths) // 2)}
    return twct.pad(x, pairs, mode, fitted(value, x.dtype))


@operator("unfold")
def unfold(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    x = x if x.ndim else x[None]
    axis %= x.ndim
    places = np.arange(0, x.shape[axis] - size + 1, step)[:, None] + np.arange(size)
    return twct.moveaxis(twct.take(x, places, axis), axis + 1, -1)


@operator("roll")
def roll(x: Tensor, shifts: Sequence[int], axes: Sequence[int]) -> Tensor:
    for shift, axis in zip(shifts, axes or [None], strict=True):
        x = twct.roll(x, shift, axis)
    return x


MOVING = {
    "alias clone detach lift_fresh lift_fresh_copy _to_copy": lambda x, *_: x,
    "view.default _unsafe_view _reshape_alias squeeze unsqueeze": lambda x, *_: x,
    "copy": lambda _, source, __, *, out: twct.broadcast_to(source, out.shape),
    "expand": lambda x, *_, out: twct.broadcast_to(x, out.shape),
    "flip": twct.flip,
    "permute": lambda x, axes: x.transpose(axes) if x.ndim else x,
    "repeat": twct.tile,
    "select.int": lambda x, axis, i: x[on_axis(x, axis, i)],
    "select_scatter": lambda x, values, axis, i: x.at[on_axis(x, axis, i)].set(
        values.reshape(replaced(x.shape, axis % x.ndim))
    ),
    "slice.Tensor": lambda x, axis, *ends: x[on_axis(x, axis, slice(*ends))],
    "slice_scatter": lambda x, values, axis, *ends: x.at[on_axis(x, axis, slice(*ends))].set(values),
    "t": lambda x: x.T,
    "transpose.int": lambda x, first, second: x.swapaxes(first, second) if x.ndim else x,
    "tril": twct.tril,
    "triu": twct.triu,
    "reflection_pad1d reflection_pad2d reflection_pad3d": partial(pad, "reflect"),
    "replication_pad1d replication_pad2d replication_pad3d": partial(pad, "edge"),
    "empty empty_like empty_permuted empty_strided new_empty new_empty_strided": lambda *_, out: _filled(
        0, out
    ),
    "zero zeros zeros_like new_zeros": lambda *_, out: _filled(0, out),
}
"""These treat the two parts of a complex number alike."""

operators(MOVING)
operators(
    {
        "constant_pad_nd": partial(pad, "constant"),
        "eye": lambda *_, out: twct.eye(*out.shape, dtype=out.dtype),
        "fill full full_like": lambda _, value, *__, out: _filled(value, out),
        "new_full": lambda _, __, value, *___, out: _filled(value, out),
        "ones ones_like new_ones": lambda *_, out: _filled(1, out),
        "scalar_tensor": lambda value, *_, out: _filled(value, out),
    }
)
