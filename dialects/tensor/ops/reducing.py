"""Ops that combine many elements: products, windows, reductions and normalizations."""

from typing import Any

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.irdl import irdl_op_definition, operand_def

from twc.dialects.core import operations
from twc.dialects.core.elements import BOOL, INT8, INT16, INT32, UINT8, Array, DType, is_float
from twc.dialects.core.errors import Error
from twc.dialects.core.limits import check_shape
from twc.dialects.core.op import literal_def, require
from twc.dialects.core.operations import Combiner
from twc.dialects.core.sizes import is_static, may_equal, most_of
from twc.dialects.tensor.ops.movement import padded_shape
from twc.dialects.tensor.ops.named import (
    Form,
    NamedOp,
    Pads,
    Shape,
    broadcast_shapes,
    check_axes,
    check_same_dtype,
    sum_type,
    working_type,
)

EIGHT_BIT = (INT8, UINT8)


def may_mix(lhs: DType, rhs: DType) -> bool:
    """Whether a product takes these as they are, even if they differ."""
    return lhs in (*EIGHT_BIT, INT16) and rhs in EIGHT_BIT


def _product_type(lhs: Form, rhs: Form) -> DType:
    if may_mix(lhs.dtype, rhs.dtype):
        return INT32
    require(lhs.dtype != BOOL, "needs numbers, not bool")
    return sum_type(check_same_dtype(lhs, rhs))


def _combined_type(combiner: Combiner, dtype: DType) -> DType:
    return sum_type(dtype) if combiner in ("add", "multiply") else dtype


def _working(array: Array, result: Form) -> Array:
    return array.astype(working_type(result.dtype), copy=False)


@irdl_op_definition
class MatmulOp(NamedOp):
    """The matrix product over the last two axes; the others broadcast. An 8-bit rhs takes any 8-bit or i16 lhs."""

    name = "tensor.matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)

    @staticmethod
    def rule(given: Form, lhs: Form, rhs: Form) -> Form:
        mismatch = f"cannot multiply shapes {lhs.shape} and {rhs.shape}"
        require(lhs.rank >= 2 and rhs.rank >= 2, f"{mismatch}: each needs at least two axes")
        require(
            may_equal(lhs.shape[-1], rhs.shape[-2]), f"{mismatch}: {lhs.shape[-1]} is not {rhs.shape[-2]}"
        )
        try:
            batch = broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
        except Error:
            raise Error(f"{mismatch}: their batch axes do not broadcast") from None
        return Form((*batch, lhs.shape[-2], rhs.shape[-1]), _product_type(lhs, rhs))

    @staticmethod
    def meaning(result: Form, lhs: Array, rhs: Array) -> Array:
        return _working(lhs, result) @ _working(rhs, result)


def window_counts(source: Shape, window: Shape, strides: Shape, dilations: Shape, pads: Pads) -> Shape:
    """How many windows fit along each axis of `source` after its batch and channel axes."""
    rank = len(window)
    require(rank and len(source) == rank + 2, f"a window of {window} needs {rank + 2} axes, not {source}")
    require(len(strides) == len(dilations) == len(pads) == rank, f"needs {rank} strides, dilations and pads")
    require(is_static(window), f"a window has a fixed size, unlike {window}")
    require(min(*window, *strides, *dilations) > 0, "windows, strides and dilations must be positive")
    sizes = padded_shape(source[2:], pads)
    check_shape((*source[:2], *sizes))
    spare = [size - (taps - 1) * gap - 1 for size, taps, gap in zip(sizes, window, dilations, strict=True)]
    require(
        min(map(most_of, spare)) >= 0,
        f"a window of {window} does not fit in the shape {source} with its padding",
    )
    return tuple(room // stride + 1 for room, stride in zip(spare, strides, strict=True))


def _windows(
    source: Array, fill: Array, window: Shape, strides: Shape, dilations: Shape, pads: Pads
) -> Array:
    """A view with the axes batch, channel, each window's position, and the position within it."""
    padded = np.pad(source, ((0, 0), (0, 0), *pads), constant_values=fill)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(window, dilations, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, source.ndim)))
    return every[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]


@irdl_op_definition
class ConvOp(NamedOp):
    """Correlates (batch, channel, *space) with (filter, channel of its group, *window), padded by `fill`."""

    name = "tensor.conv"
    source = operand_def(TensorType)
    weights = operand_def(TensorType)
    fill = operand_def(TensorType)
    strides = literal_def(Shape)
    dilations = literal_def(Shape)
    pads = literal_def(Pads)
    groups = literal_def(int, 1)

    @staticmethod
    def rule(given: Form, source: Form, weights: Form, fill: Form, *, groups: int, **steps: Any) -> Form:
        mismatch = f"cannot convolve shape {source.shape} with weights {weights.shape}"
        require(source.rank == weights.rank >= 3, f"{mismatch}: they need the same rank, of at least 3")
        matches = (
            groups > 0 and source.shape[1] == weights.shape[1] * groups and not weights.shape[0] % groups
        )
        require(matches, f"{mismatch}: the channels do not make {groups} group(s)")
        require(fill == ((), source.dtype), f"the fill must be {Form((), source.dtype)}, not {fill}")
        counts = window_counts(source.shape, weights.shape[2:], **steps)
        return Form((source.shape[0], weights.shape[0], *counts), _product_type(source, weights))

    @staticmethod
    def meaning(
        result: Form, source: Array, weights: Array, fill: Array, *, groups: int, **steps: Any
    ) -> Array:
        windows = _windows(_working(source, result), _working(fill, result), weights.shape[2:], **steps)
        summed = ([1, *range(source.ndim, windows.ndim)], list(range(1, weights.ndim)))
        pairs = zip(np.split(windows, groups, 1), np.split(_working(weights, result), groups), strict=True)
        return np.moveaxis(np.concatenate([np.tensordot(x, w, summed) for x, w in pairs], -1), -1, 1)


@irdl_op_definition
class PoolOp(NamedOp):
    """Combines each window of (batch, channel, *space). The padding takes no part."""

    name = "tensor.pool"
    source = operand_def(TensorType)
    combiner = literal_def[Combiner](Combiner)
    window = literal_def(Shape)
    strides = literal_def(Shape)
    dilations = literal_def(Shape)
    pads = literal_def(Pads)

    @staticmethod
    def rule(given: Form, source: Form, *, combiner: Combiner, window: Shape, **steps: Any) -> Form:
        counts = window_counts(source.shape, window, **steps)
        return Form((*source.shape[:2], *counts), _combined_type(combiner, source.dtype))

    @staticmethod
    def meaning(result: Form, source: Array, *, combiner: Combiner, window: Shape, **steps: Any) -> Array:
        fill = np.asarray(operations.identity(combiner, result.dtype))
        windows = _windows(_working(source, result), fill, window, **steps)
        return operations.reduce(combiner, windows, tuple(range(source.ndim, windows.ndim)))


@irdl_op_definition
class ReduceOp(NamedOp):
    """Combines the elements along `axes`, which the result lacks. No elements give the combiner's identity."""

    name = "tensor.reduce"
    source = operand_def(TensorType)
    combiner = literal_def[Combiner](Combiner)
    axes = literal_def(Shape)

    @staticmethod
    def rule(given: Form, source: Form, *, combiner: Combiner, axes: Shape) -> Form:
        check_axes(axes, source.shape)
        shape = tuple(size for axis, size in enumerate(source.shape) if axis not in axes)
        return Form(shape, _combined_type(combiner, source.dtype))

    @staticmethod
    def meaning(result: Form, source: Array, *, combiner: Combiner, axes: Shape) -> Array:
        return operations.reduce(combiner, _working(source, result), axes)


class _NormalizationOp(NamedOp):
    source = operand_def(TensorType)
    axes = literal_def(Shape)

    @staticmethod
    def rule(given: Form, source: Form, *, axes: Shape, **_: Any) -> Form:
        require(is_float(source.dtype), f"needs floats, not {source.dtype.name}")
        check_axes(axes, source.shape)
        return source


@irdl_op_definition
class SoftmaxOp(_NormalizationOp):
    """exp(x) over its sum along `axes`."""

    name = "tensor.softmax"

    @staticmethod
    def meaning(result: Form, source: Array, *, axes: Shape) -> Array:
        x = _working(source, result)
        powers = np.exp(x - x.max(axes, keepdims=True))
        return powers / powers.sum(axes, keepdims=True)


@irdl_op_definition
class LayerNormOp(_NormalizationOp):
    """(x - mean) / sqrt(variance + epsilon), with the mean and variance taken along `axes`."""

    name = "tensor.layer_norm"
    epsilon = literal_def(float)

    @staticmethod
    def meaning(result: Form, source: Array, *, axes: Shape, epsilon: float) -> Array:
        x = _working(source, result)
        centred = x - x.mean(axes, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon)
