"""Needs named ops. Leaves tensors 8 bits wide for as long as they are only moved, picked or summed.

A dequantization moves after such an op and a quantization before it, and where the two meet with equal
parameters both go. So an embedding table stays 8-bit, and a transposed weight still meets its product.
"""

import math
from collections.abc import Callable

import numpy as np
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.elements import INT32, STORAGE_ONLY
from twc.dialects.core.rewriting import PatternPass
from twc.dialects.core.sizes import most_of
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.arguments import along
from twc.dialects.tensor.builder.quantized import is_zero
from twc.dialects.tensor.builder.shapes import Positions, select_ranges
from twc.dialects.tensor.ops import form_of
from twc.passes.tensor.quantization import Quantized, has_empty_windows
from twc.passes.tensor.rewriting import operands_of, rebuild, tensor_rewrite_pattern


def _dequantized(
    integers: Tensor, source: Quantized, move: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    """`move` does to a parameter that has axes what was done to the integers."""
    return tl.dequantize(integers, *(move(x) if x.ndim else x for x in source.parameters))


class SinkPastTranspose(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.TransposeOp) -> Tensor | None:
        if not (source := Quantized.of(op.source)):
            return None
        return _dequantized(rebuild(op, source.integers), source, lambda x: rebuild(op, x))


class SinkPastBroadcast(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.BroadcastOp) -> Tensor | None:
        source = Quantized.of(op.source)
        return source and _dequantized(rebuild(op, source.integers), source)


class SinkPastReshape(RewritePattern):
    """The parameters may vary along one axis, if the new shape has it too."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.ReshapeOp) -> Tensor | None:
        if not (source := Quantized.of(op.source)) or len(varying := source.varying_axes) > 1:
            return None
        if not varying:
            return _dequantized(rebuild(op, source.integers), source)
        old, new, axis = source.integers.shape, form_of(op.result).shape, varying.pop()
        for place, size in enumerate(new):
            if size == old[axis] and math.prod(new[:place]) == math.prod(old[:axis]):
                shape = along(place, len(new), size)
                return _dequantized(
                    rebuild(op, source.integers), source, lambda x, shape=shape: x.reshape(shape)
                )
        return None


class SinkPastSlice(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.SliceOp) -> Tensor | None:
        if not (source := Quantized.of(op.source)):
            return None
        axes = zip(op.starts, op.steps, form_of(op.result).shape, strict=True)
        ranges = [Positions(start, count, step) for start, step, count in axes]

        def move(x: Tensor) -> Tensor:
            return select_ranges(x, {axis: ranges[axis] for axis, size in enumerate(x.shape) if size != 1})

        return _dequantized(rebuild(op, source.integers), source, move)


class SinkPastGather(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.GatherOp) -> Tensor | None:
        if not (source := Quantized.of(op.source)):
            return None
        indices = operands_of(op)[1:]
        first = tl.constant(np.zeros((1,) * max(index.ndim for index in indices), INT32))

        def move(x: Tensor) -> Tensor:
            sizes = x.shape[op.axis :]
            return rebuild(
                op, x, *(first if size == 1 else i for i, size in zip(indices, sizes, strict=False))
            )

        return _dequantized(rebuild(op, source.integers, *indices), source, move)


class SinkPastPad(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.PadOp) -> Tensor | None:
        source = Quantized.of(op.source)
        if not source or source.varying_axes or not is_zero(tl.lift(op.fill)):
            return None
        return _dequantized(rebuild(op, source.integers, source.zero_point), source)


class SinkPastMaxPool(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.PoolOp) -> Tensor | None:
        source = Quantized.of(op.source)
        if not source or op.combiner != "maximum" or not source.is_increasing or source.varying_axes - {0, 1}:
            return None
        return None if has_empty_windows(op) else _dequantized(rebuild(op, source.integers), source)


class SinkPastSum(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.ReduceOp) -> Tensor | None:
        source = Quantized.of(op.source)
        if not source or op.combiner != "add" or source.varying_axes:
            return None
        if most_of(count := math.prod(source.integers.shape[axis] for axis in op.axes)) >= 2**23:
            return None
        return tl.dequantize(
            rebuild(op, source.integers), source.scale, source.zero_point.astype(INT32) * count
        )


class CancelRoundTrip(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.QuantizeOp) -> Tensor | None:
        source = Quantized.of(op.source)
        if not source or source.integers.form != form_of(op.result) or source.scale.dtype in STORAGE_ONLY:
            return None
        _, scale, zero_point = operands_of(op)
        # Within this range of scales, no product with an integer overflows or loses bits.
        same = (scale == source.scale) & (zero_point == source.zero_point) & (abs(tl.log2(abs(scale))) < 100)
        return source.integers if same.is_constant and same.numpy().all() else None


class HoistBeforeMovement(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.QuantizeOp) -> Tensor | None:
        inner = op.source.owner
        _, *parameters = operands_of(op)
        if not isinstance(inner, ops.ReshapeOp | ops.TransposeOp | ops.ConcatOp | ops.PadOp):
            return None
        if not op.source.has_one_use() or any(parameter.size != 1 for parameter in parameters):
            return None
        return rebuild(inner, *(tl.quantize(piece, *parameters) for piece in operands_of(inner)))


class KeepQuantized(PatternPass):
    """Run views, gathers, pads, max pools and sums of quantized tensors on their integers."""

    name = "keep-quantized"
    patterns = (
        SinkPastTranspose(),
        SinkPastBroadcast(),
        SinkPastReshape(),
        SinkPastSlice(),
        SinkPastGather(),
        SinkPastPad(),
        SinkPastMaxPool(),
        SinkPastSum(),
        CancelRoundTrip(),
        HoistBeforeMovement(),
    )
