"""Needs named ops with constants folded. Leaves no dead op, none that does nothing, and cheaper arithmetic.

It applies the ops' canonicalization patterns and those below, which also keep NaN, infinities and signed
zeros. The ones that may move a result by a rounding say so.
"""

import math

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.elements import STORAGE_ONLY, is_float
from twc.dialects.core.rewriting import PatternPass
from twc.dialects.core.sizes import most_of
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.reductions import widened
from twc.dialects.tensor.canonicalization import CANONICALIZATION_PATTERNS, only_value
from twc.dialects.tensor.ops import constant_of, form_of
from twc.dialects.tensor.ops.named import with_rank
from twc.passes.tensor.rewriting import operands_of, producer_operands, rebuild, tensor_rewrite_pattern

_POWERS = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    0.5: tl.sqrt,  # as in NumPy and PyTorch, also for -inf and -0
    -0.5: lambda x: tl.where(x == -math.inf, 0, 1 / abs(tl.sqrt(x))),
}


def _in_place_of(op: ops.NamedOp, x: Tensor) -> Tensor:
    return tl.broadcast_to(x, form_of(op.result).shape)


class ExpandPower(RewritePattern):
    """A cube and an inverse root round twice."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.PowerOp) -> Tensor | None:
        if (exponent := only_value(op.rhs)) is None or float(exponent) not in _POWERS:
            return None
        x = tl.lift(op.lhs)
        return _in_place_of(op, _POWERS[float(exponent)](widened(x)).astype(x.dtype))


class MultiplyByReciprocal(RewritePattern):
    """Exact for a power of two. Otherwise it rounds twice, which is lost in a product's sum or in an erf."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.DivideOp) -> Tensor | None:
        divisor = only_value(op.rhs)
        if divisor is None or not is_float(divisor.dtype) or not 2**-14 <= abs(float(divisor)) <= 2**14:
            return None
        reciprocal, exact = tl.constant(1 / float(divisor), divisor.dtype), abs(math.frexp(divisor)[0]) == 0.5
        of_sum = isinstance(op.lhs.owner, ops.MatmulOp)
        only_erf = all(isinstance(use.operation, ops.ErfOp) for use in op.result.uses)
        return _in_place_of(op, tl.lift(op.lhs) * reciprocal) if exact or only_erf or of_sum else None


class DivideOncePerRow(RewritePattern):
    """For a spelled-out normalization. It rounds twice, but a root's reciprocal cannot overflow."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.DivideOp) -> Tensor | None:
        x, root = operands_of(op)
        shared = isinstance(op.rhs.owner, ops.SqrtOp) and most_of(root.size) < most_of(
            form_of(op.result).size
        )
        return x * (1 / root) if shared and x.dtype not in STORAGE_ONLY else None


def _under_views(value: SSAValue) -> SSAValue:
    """The value before any reshapes and conversions between floats."""
    while isinstance(value.owner, ops.ReshapeOp | ops.ConvertOp):
        if not is_float(form_of(source := producer_operands(value)[0]).dtype):
            break
        value = source
    return value


def _reduction(value: SSAValue, combiner: str) -> ops.ReduceOp | None:
    op = _under_views(value).owner
    return op if isinstance(op, ops.ReduceOp) and op.combiner == combiner else None


def _peaks_at_zero(value: SSAValue, total: ops.ReduceOp) -> bool:
    """Whether the value is x - max(x), with a maximum of its own for each of the sums."""
    if not isinstance(value.owner, ops.SubtractOp):
        return False
    x, peaks = producer_operands(value)
    peak, shape = _reduction(peaks, "maximum"), form_of(total.source).shape
    if not peak or peak.axes != total.axes or _under_views(peak.source) is not _under_views(x):
        return False
    kept = tuple(1 if axis in peak.axes else size for axis, size in enumerate(shape))
    is_aligned = with_rank(form_of(peaks).shape, len(shape)) == kept
    return is_aligned and form_of(peak.source).shape == form_of(x).shape == shape


class KeepSmallLogProbabilities(RewritePattern):
    """In log(sum(exp(x - max(x)))) the term that is 1 would swallow small ones, so it goes into a log1p."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.LogOp) -> Tensor | None:
        total = _reduction(op.source, "add")
        if not total or not isinstance((powers := _under_views(total.source)).owner, ops.ExpOp):
            return None
        if not _peaks_at_zero(shifted := _under_views(producer_operands(powers)[0]), total):
            return None
        x, (shape, dtype) = widened(tl.lift(shifted)).reshape(form_of(total.source).shape), form_of(op.result)
        others = tl.where(x == 0, 0, tl.exp(x)).sum(total.axes)
        return tl.log1p(others + ((x == 0).sum(total.axes) - 1)).reshape(shape).astype(dtype)


def _unrounded_softmax(value: SSAValue) -> Tensor | None:
    """The value in float32, if it is a softmax that serves nothing else, or one with elements masked out."""
    if not value.has_one_use():
        return None
    if isinstance(op := value.owner, ops.SoftmaxOp):
        return tl.Softmax(widened(tl.lift(op.source)), op.axes)
    if isinstance(value.owner, ops.SelectOp):
        condition, fill, source = producer_operands(value)
        if (probabilities := _unrounded_softmax(source)) is not None:
            return tl.where(tl.lift(condition), tl.lift(fill), probabilities)
    return None


class KeepProbabilitiesUnrounded(RewritePattern):
    """Attention in 16-bit floats would round them only for the product to widen them again."""

    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.MatmulOp) -> Tensor | None:
        dtype = form_of(op.result).dtype
        if dtype not in STORAGE_ONLY or (probabilities := _unrounded_softmax(op.lhs)) is None:
            return None
        return (probabilities @ tl.lift(op.rhs)).astype(dtype)


class AbsorbPadding(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: ops.ConvOp) -> Tensor | None:
        pad = op.source.owner
        if not isinstance(pad, ops.PadOp) or any(map(any, pad.pads[:2])):
            return None
        own, other = constant_of(op.fill), constant_of(pad.fill)
        same_fill = op.fill is pad.fill or (own is not None and other is not None and own == other)
        if any(map(any, op.pads)) and not same_fill:
            return None
        pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.pads, pad.pads[2:], strict=True))
        return rebuild(op, tl.lift(pad.source), tl.lift(op.weights), tl.lift(pad.fill), pads=pads)


class Simplify(PatternPass):
    """Remove tensor ops that do nothing, and replace slow arithmetic by fast."""

    name = "simplify"
    patterns = (
        *CANONICALIZATION_PATTERNS,
        ExpandPower(),
        MultiplyByReciprocal(),
        DivideOncePerRow(),
        KeepSmallLogProbabilities(),
        KeepProbabilitiesUnrounded(),
        AbsorbPadding(),
    )
