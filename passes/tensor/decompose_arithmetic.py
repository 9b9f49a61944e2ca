"""How the ops that compute decompose into generics. Arithmetic on 16-bit floats is done in float32."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from twc.dialects.core.elements import DType
from twc.dialects.core.operations import identity
from twc.dialects.core.sizes import Size, is_static, most_of
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor import ops
from twc.dialects.tensor.ops import form_of
from twc.dialects.tensor.ops.elementwise import GELU_CUBIC
from twc.dialects.tensor.ops.named import Shape, sum_type, working_type
from twc.passes.tensor.decompose_movement import padded, reshaped
from twc.passes.tensor.emitter import Decomposition, Element, Emitter
from twc.passes.tensor.narrow_factors import narrow_factors
from twc.passes.tensor.views import TensorView

_MOVE_BITS = ("convert", "select", "bitcast")
"""The operations that machines have for 16-bit floats too."""


class _Applying(NamedTuple):
    operation: str
    dtype: DType

    def __call__(self, *elements: Element) -> Element:
        first, *rest = elements if self.operation in _MOVE_BITS else (x.widened() for x in elements)
        return first.apply(self.operation, *rest, dtype=self.dtype).to(self.dtype)


class DecomposeElementwise(Decomposition):
    def lower(self, op: ops.ElementwiseOp, *operands: TensorView) -> TensorView:
        shape, dtype = form_of(op.result)
        formula = _Applying(op.operation.name, dtype)
        return self.emit.map(
            formula, *(x if x.shape == shape else self.emit.broadcast(x, shape) for x in operands)
        )


class DecomposeGelu(Decomposition):
    def lower(self, op: ops.GeluOp, source: TensorView) -> TensorView:
        def formula(element: Element) -> Element:
            x, slope = element.widened(), math.sqrt(2 / math.pi)
            if op.approximate:  # as a sigmoid, since 1 + tanh cancels for negative x
                power = (x * (x * x * (-2 * slope * GELU_CUBIC) + -2 * slope)).apply("exp")
                return (x / (power + 1)).to(source.dtype)
            return (x * ((x * math.sqrt(0.5)).apply("erf") * 0.5 + 0.5)).to(source.dtype)

        return self.emit.map(formula, source)


def _unless_zero(zero_point: TensorView) -> list[TensorView]:
    return [] if (array := zero_point.array) is not None and not array.any() else [zero_point]


class DecomposeQuantize(Decomposition):
    def lower(
        self, op: ops.QuantizeOp, source: TensorView, scale: TensorView, zero_point: TensorView
    ) -> TensorView:
        def formula(x: Element, step: Element, zero: Element | None = None) -> Element:
            steps = (x.widened() / step.widened()).to(x.dtype).widened()
            return (steps.apply("round") + zero if zero else steps).apply("saturate", dtype=zero_point.dtype)

        zeros = [self.emit.convert(view, working_type(source.dtype)) for view in _unless_zero(zero_point)]
        return self.emit.map(
            formula, source, *(self.emit.broadcast(view, source.shape) for view in (scale, *zeros))
        )


class DecomposeDequantize(Decomposition):
    def lower(
        self, op: ops.DequantizeOp, source: TensorView, scale: TensorView, zero_point: TensorView
    ) -> TensorView:
        wide = working_type(scale.dtype)

        def formula(x: Element, step: Element, zero: Element | None = None) -> Element:
            centred = x.to(zero.dtype) - zero if zero else x
            return (centred.to(wide) * step.widened()).to(scale.dtype)

        exact = wide if source.dtype.itemsize < 4 else sum_type(source.dtype)
        zeros = [self.emit.convert(view, exact) for view in _unless_zero(zero_point)]
        return self.emit.map(
            formula, source, *(self.emit.broadcast(view, source.shape) for view in (scale, *zeros))
        )


class DecomposeMatmul(Decomposition):
    def lower(self, op: ops.MatmulOp, lhs: TensorView, rhs: TensorView) -> TensorView:
        shape, dtype = form_of(op.result)
        if not (depth := lhs.shape[-1]):
            return TensorView.filled(0, shape, dtype)
        rhs = self.emit.resized(rhs, (*rhs.shape[:-2], depth, shape[-1]))
        lhs, rhs = narrow_factors(self.emit, dtype, lhs, rhs)
        space = (*shape, depth)
        lhs = self.emit.broadcast(lhs, (*shape[:-1], depth))
        rhs = self.emit.broadcast(rhs, (*shape[:-2], depth, shape[-1]))
        (*left_batch, row, left_depth), (*right_batch, right_depth, column) = lhs.strides, rhs.strides
        lhs = lhs.strided(space, (*left_batch, row, 0, left_depth))
        rhs = rhs.strided(space, (*right_batch, 0, column, right_depth))
        return self.emit.contract(lhs, rhs, 1, dtype)


def _scaled(strides: Sequence[int], factors: Shape) -> Shape:
    return tuple(stride * factor for stride, factor in zip(strides, factors, strict=True))


def _require_windows(emit: Emitter, source: TensorView, counts: Sequence[int]) -> None:
    for count in counts:
        emit.require(count - 1, f"a window does not fit in the shape {source.shape} with its padding")


class DecomposeConv(Decomposition):
    """One contraction over (batch, *position, group, filter, *tap, channel), channels last in and out.

    Only a depthwise one on a CPU may keep its channels first.
    """

    def lower(self, op: ops.ConvOp, source: TensorView, weights: TensorView, fill: TensorView) -> TensorView:
        shape, dtype = form_of(op.result)
        if not weights.size:
            return TensorView.filled(0, shape, dtype)
        (batch, filters, *positions), (_, channels, *window) = shape, weights.shape
        _require_windows(self.emit, source, positions)
        rank, filters = len(window), filters // op.groups
        source, weights, fill = narrow_factors(self.emit, dtype, source, weights, fill)
        if channels == filters == 1 and _has_long_rows(op, source):
            return self._along_rows(op, source, weights, fill)
        channels_last = (0, *range(2, rank + 2), 1)
        if any(map(any, op.pads)):
            source = padded(self.emit, source, fill, ((0, 0), (0, 0), *op.pads), channels_last)
        elif source.strides[1] not in (0, 1):
            source = self.emit.copy(source, channels_last)
        space = (batch, *positions, op.groups, filters, *window, channels)
        image, channel, *pixel = source.strides
        moves, taps = _scaled(pixel, op.strides), _scaled(pixel, op.dilations)
        lhs = source.strided(space, (image, *moves, channel * channels, 0, *taps, channel))
        kernel, channel, *taps = weights.strides
        rhs = weights.strided(space, (0, *(0,) * rank, kernel * filters, kernel, *taps, channel))
        sums = self.emit.contract(self.emit.fixed(lhs), rhs, rank + 1, dtype)
        result = reshaped(self.emit, sums, (batch, *positions, shape[1]))
        return result.permuted((0, rank + 1, *range(1, rank + 1)))

    def _along_rows(
        self, op: ops.ConvOp, source: TensorView, weights: TensorView, fill: TensorView
    ) -> TensorView:
        dtype = form_of(op.result).dtype
        windows = _windows(self.emit, op, source, fill, weights.shape[2:])
        kernel, _, *taps = weights.strides
        rhs = weights.strided(windows.shape, (0, kernel, *(0,) * len(taps), *taps))
        return self.emit.contract(windows, rhs, len(taps), dtype)


def _has_long_rows(op: ops.ConvOp, source: TensorView) -> bool:
    """Whether a CPU can fill its lanes from the source as it lies, which is cheaper than two transpositions."""
    target, width = get_target(op), form_of(op.result).shape[-1]
    is_near = source.strides[-1] == 1 and op.strides[-1] <= 2
    return not target.timed and is_near and most_of(width) >= target.lanes


def _windows(
    emit: Emitter, op: ops.ConvOp | ops.PoolOp, source: TensorView, fill: TensorView, window: Shape
) -> TensorView:
    """The axes of the op's result and then those of a window, in the source's own layout."""
    pads = list(op.pads)
    for axis, (before, after) in enumerate(() if get_target(op).timed else op.pads):
        last = (form_of(op.result).shape[2 + axis] - 1) * op.strides[axis]
        reach = last + (window[axis] - 1) * op.dilations[axis] + 1
        if is_static((needed := reach - before - source.shape[2 + axis], after)):
            pads[axis] = before, max(needed, 0)  # a stride may leave some of the padding unread
    source = padded(emit, source, fill, ((0, 0), (0, 0), *pads), source.order)
    image, channel, *pixel = source.strides
    strides = (image, channel, *_scaled(pixel, op.strides), *_scaled(pixel, op.dilations))
    return emit.fixed(source.strided(form_of(op.result).shape + window, strides))


def _combine(
    emit: Emitter, op: ops.PoolOp | ops.ReduceOp, source: TensorView, axes: Sequence[int]
) -> TensorView:
    dtype = form_of(op.result).dtype
    totals = emit.reduce(op.combiner, lambda x: x.to(working_type(dtype)), source, axes)
    return emit.convert(totals.without(axes), dtype)


class DecomposePool(Decomposition):
    """It keeps its source's layout, which after a convolution is channels last."""

    def lower(self, op: ops.PoolOp, source: TensorView) -> TensorView:
        shape = form_of(op.result).shape
        _require_windows(self.emit, source, shape[2:])
        fill = TensorView.filled(identity(op.combiner, source.dtype), (), source.dtype)
        windows = _windows(self.emit, op, source, fill, op.window)
        return _combine(self.emit, op, windows, range(len(shape), len(windows.shape)))


class DecomposeReduce(Decomposition):
    def lower(self, op: ops.ReduceOp, source: TensorView) -> TensorView:
        shape, dtype = form_of(op.result)
        if not source.size:
            return TensorView.filled(identity(op.combiner, dtype), shape, dtype)
        return _combine(self.emit, op, source, op.axes)


def _scale_rows(emit: Emitter, op: ops.NamedOp, rows: TensorView, factors: TensorView) -> TensorView:
    dtype = form_of(op.result).dtype
    return emit.map(lambda x, factor: (x * factor).to(dtype), rows, factors)


class DecomposeSoftmax(Decomposition):
    def lower(self, op: ops.SoftmaxOp, source: TensorView) -> TensorView:
        peaks = self.emit.reduce("maximum", Element.widened, source, op.axes)
        powers = self.emit.map(lambda x, peak: (x.widened() - peak).apply("exp"), source, peaks)
        totals = self.emit.reduce("add", Element.widened, powers, op.axes)
        return _scale_rows(self.emit, op, powers, self.emit.map(Element.reciprocal, totals))


class DecomposeLayerNorm(Decomposition):
    """The variance is that of the differences from the mean, so a large mean cancels exactly."""

    def lower(self, op: ops.LayerNormOp, source: TensorView) -> TensorView:
        count = math.prod(source.shape[axis] for axis in op.axes)
        counts = self.emit.size(count).broadcast(source.shape)
        totals = self.emit.reduce("add", Element.widened, source, op.axes)
        means = self.emit.map(lambda total, n: total / n.to(total.dtype), totals, counts)
        centred = self.emit.map(lambda x, mean: x.widened() - mean, source, means)
        squares = self.emit.reduce("add", lambda x: x * x, centred, op.axes)

        def factor(total: Element, n: Element) -> Element:
            variance = total / n.to(total.dtype) if isinstance(count, Size) else total * (1 / count)
            return (variance + op.epsilon).apply("sqrt").reciprocal()

        return _scale_rows(self.emit, op, centred, self.emit.map(factor, squares, counts))
