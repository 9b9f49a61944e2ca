"""Needs named ops with constants folded. Leaves a requantization as a multiply-add per term and a saturation.

    quantize(relu(convert(sums - correction) * scale + bias))   becomes   saturate(fma(convert(sums), m, c))

That can move a result by one step where it lies on a tie. So a quantization stays exact unless its source
comes from integers, or from floats whose last bit is not defined anyway.
"""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.elements import FLOAT32, FLOAT64, INT32, Array, is_float, value_range
from twc.dialects.core.rewriting import PatternPass
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import ElementwiseOp, constant_of, form_of
from twc.passes.tensor.integer_ranges import fits, unwrapped_range
from twc.passes.tensor.quantization import without_clamps
from twc.passes.tensor.rewriting import operands_of, producer_operands, split_constant, tensor_rewrite_pattern

SEARCH_DEPTH = 8
"""How many ops above a quantization are looked at."""
LARGEST_OFFSET = 2.0**15
"""In quantization steps. If a larger offset cancels in a float32 sum, a noticeable part of a step is lost."""


class _Linear(NamedTuple):
    """The sum of `offset` and each value times its factor."""

    terms: tuple[tuple[SSAValue, Array], ...]
    offset: Array

    @classmethod
    def of(cls, value: SSAValue) -> "_Linear":
        return cls(((value, np.ones(())),), np.zeros(()))

    def times(self, factor: Array) -> "_Linear":
        return _Linear(tuple((value, own * factor) for value, own in self.terms), self.offset * factor)

    def plus(self, other: "_Linear") -> "_Linear":
        return _Linear(self.terms + other.terms, self.offset + other.offset)


def _expand(value: SSAValue, depth: int) -> _Linear:
    """The value as a linear function of the values above it, as far as nothing else uses those."""
    op, operands, dtype = value.owner, producer_operands(value), form_of(value).dtype
    if (array := constant_of(value)) is not None:
        return _Linear((), array.astype(FLOAT64))
    if depth and isinstance(op, ops.DequantizeOp):
        scale, zero_point = constant_of(op.scale), constant_of(op.zero_point)
        if scale is not None and zero_point is not None:
            return _expand(op.source, depth - 1).plus(_Linear((), -zero_point.astype(FLOAT64))).times(scale)
    if not depth or not isinstance(op, ElementwiseOp) or not value.has_one_use():
        return _Linear.of(value)
    if dtype != FLOAT32:
        shifts_sums = (
            dtype == INT32 and isinstance(value.owner, ops.AddOp | ops.SubtractOp) and split_constant(op)
        )
        if not shifts_sums or not fits(unwrapped_range(value), value):
            return _Linear.of(value)
    if isinstance(value.owner, ops.ConvertOp) and not is_float(form_of(operands[0]).dtype):
        return _expand(operands[0], depth - 1)
    if isinstance(value.owner, ops.AddOp | ops.SubtractOp):
        lhs, rhs = (_expand(operand, depth - 1) for operand in operands)
        return lhs.plus(rhs if isinstance(value.owner, ops.AddOp) else rhs.times(-np.ones(())))
    if isinstance(value.owner, ops.MultiplyOp | ops.DivideOp) and (parts := split_constant(op)):
        factor = parts[1].astype(FLOAT64)
        return _expand(parts[0], depth - 1).times(
            factor if isinstance(value.owner, ops.MultiplyOp) else 1 / factor
        )
    return _Linear.of(value)


def _is_approximate(value: SSAValue) -> bool:
    """Whether a float comes from a reordered sum or from a function that is not defined to the bit."""
    layer = {value}
    for _ in range(SEARCH_DEPTH):
        layer = {each for each in layer if is_float(form_of(each).dtype)}
        for op in (each.owner for each in layer):
            if isinstance(op, ops.SoftmaxOp | ops.LayerNormOp | ops.GeluOp | ops.MatmulOp | ops.ConvOp):
                return True
            if isinstance(op, ops.ReduceOp | ops.PoolOp) and op.combiner == "add":
                return True
            if isinstance(op, ElementwiseOp) and op.operation.library:
                return True
        layer = {x for each in layer if isinstance(each.owner, ops.NamedOp) for x in each.owner.operands}
    return False


def _compact_constant(array: Array) -> Tensor:
    """The array as a float32 constant: a single number if all elements are equal, since that needs no load."""
    return tl.constant(array.flat[0] if array.size and (array == array.flat[0]).all() else array, FLOAT32)


class FoldIntoMultiplyAdd(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.QuantizeOp) -> Tensor | None:
        scale, zero_point = constant_of(op.scale), constant_of(op.zero_point)
        if scale is None or zero_point is None or not np.all(scale > 0):
            return None
        shape, dtype = form_of(op.result)
        if scale.dtype != FLOAT32 or dtype.itemsize > 1:
            return None
        value, clamps = without_clamps(op.source)
        with np.errstate(all="ignore"):
            terms, offset = _expand(value, SEARCH_DEPTH).times(1 / scale.astype(FLOAT64))
            offset = offset + zero_point
            limits = [(name, np.rint(end / scale) + zero_point) for name, end in clamps]
        if not np.all(abs(offset) < LARGEST_OFFSET) or not all(
            np.all(abs(factor) < 2.0**64) for _, factor in terms
        ):
            return None
        if any(is_float(form_of(x).dtype) for x, _ in terms) and not _is_approximate(value):
            return None
        steps = _compact_constant(offset)
        for x, factor in terms:
            steps = tl.elementwise("fma", tl.lift(x), _compact_constant(factor), steps)
        low, high = value_range(dtype)
        for name, limit in limits:
            if not np.all(limit <= low if name == "maximum" else limit >= high):
                steps = tl.elementwise(name, steps, _compact_constant(limit))
        return tl.broadcast_to(tl.elementwise("saturate", steps, dtype=dtype), shape)


class InvertScaleOnce(RewritePattern):
    """For parameters that are known only at run time, as in dynamic quantization."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.QuantizeOp) -> Tensor | None:
        x, scale, zero_point = operands_of(op)
        if (
            x.dtype != FLOAT32
            or zero_point.dtype.itemsize > 1
            or scale.size == x.size
            or not _is_approximate(op.source)
        ):
            return None
        return tl.elementwise(
            "saturate", tl.elementwise("fma", x, 1 / scale, zero_point), dtype=zero_point.dtype
        )


class FuseRequantization(PatternPass):
    """Fold scales, biases, zero points and clamps before a quantization into multiply-adds."""

    name = "fuse-requantization"
    patterns = (FoldIntoMultiplyAdd(), InvertScaleOnce())
