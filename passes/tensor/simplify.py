"""Needs named ops with constants folded. Leaves no dead op, none that does nothing, and cheaper arithmetic.

Every rule keeps NaN, infinities and signed zeros, so `x * 0` and a float's `x + 0` stay. The rules that may
move a result by a rounding say so.
"""

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.elements import STORAGE_ONLY, is_float
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.reductions import widened
from twc.dialects.tensor.ops import ElementwiseOp, constant_of, form_of
from twc.dialects.tensor.ops.named import with_rank
from twc.passes.tensor.rewriting import (
    Rules,
    is_operation,
    only_value,
    operands_of,
    producer_operands,
    rebuild,
)

rules = Rules()

_NEUTRAL = {
    "add": -0.0,
    "subtract": 0,
    "multiply": 1,
    "divide": 1,
    "or": 0,
    "xor": 0,
    "shift_left": 0,
    "shift_right": 0,
}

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


@rules.on(ops.ReshapeOp, ops.BroadcastOp, ops.PadOp, ops.ConcatOp, "convert", "bitcast")
def drop_unchanged(op: ops.NamedOp) -> Tensor | None:
    return tl.lift(op.operands[0]) if form_of(op.operands[0]) == form_of(op.result) else None


@rules.on(ops.SliceOp)
def drop_whole_slice(op: ops.SliceOp) -> Tensor | None:
    return None if any(op.starts) else drop_unchanged(op)


@rules.on(ops.ReshapeOp, ops.BroadcastOp)
def merge_repeated(op: ops.ReshapeOp | ops.BroadcastOp) -> Tensor | None:
    inner = op.source.owner
    return rebuild(op, tl.lift(producer_operands(op.source)[0])) if type(inner) is type(op) else None


@rules.on(ops.TransposeOp)
def merge_transposes(op: ops.TransposeOp) -> Tensor | None:
    if isinstance(inner := op.source.owner, ops.TransposeOp):
        return tl.transpose(tl.lift(inner.source), [inner.permutation[axis] for axis in op.permutation])
    return tl.lift(op.source) if list(op.permutation) == sorted(op.permutation) else None


@rules.on("convert")
def merge_conversions(op: ElementwiseOp) -> Tensor | None:
    """Skip a widening that changes no value, where the second conversion does the same without it."""
    if not is_operation(op.inputs[0], "convert"):
        return None
    x, middle = tl.lift(producer_operands(op.inputs[0])[0]), form_of(op.inputs[0]).dtype
    widens = np.can_cast(x.dtype, middle) and is_float(x.dtype) == is_float(middle)
    return x.astype(form_of(op.result).dtype) if widens else None


@rules.on(*_NEUTRAL)
def drop_neutral(op: ElementwiseOp) -> Tensor | None:
    for kept, other in [(0, 1), (1, 0)] if op.operation.commutative else [(0, 1)]:
        value = only_value(op.operands[other])
        if (
            value is not None
            and value.tobytes() == np.array(_NEUTRAL[op.operation.name], value.dtype).tobytes()
        ):
            return _in_place_of(op, tl.lift(op.operands[kept]))
    return None


@rules.on("select")
def decide_select(op: ElementwiseOp) -> Tensor | None:
    condition, then, otherwise = op.inputs
    if (value := only_value(condition)) is None and then is not otherwise:
        return None
    return _in_place_of(op, tl.lift(then if value else otherwise))


@rules.on("power")
def expand_power(op: ElementwiseOp) -> Tensor | None:
    """A cube and an inverse root round twice."""
    if (exponent := only_value(op.inputs[1])) is None or float(exponent) not in _POWERS:
        return None
    x = tl.lift(op.inputs[0])
    return _in_place_of(op, _POWERS[float(exponent)](widened(x)).astype(x.dtype))


def _reciprocal_of_constant(op: ElementwiseOp) -> tuple[Tensor, bool] | None:
    """The reciprocal of a divisor that is one constant of moderate size, and whether it is exact."""
    divisor = only_value(op.inputs[1])
    if divisor is None or not is_float(divisor.dtype) or not 2**-14 <= abs(float(divisor)) <= 2**14:
        return None
    return tl.constant(1 / float(divisor), divisor.dtype), abs(math.frexp(divisor)[0]) == 0.5


@rules.on("divide")
def multiply_by_reciprocal(op: ElementwiseOp) -> Tensor | None:
    """Exact for a power of two. Otherwise it rounds twice, which is lost in a product's sum or in an erf."""
    if (found := _reciprocal_of_constant(op)) is None:
        return None
    reciprocal, exact = found
    of_sum = isinstance(op.inputs[0].owner, ops.MatmulOp)
    only_erf = all(type(use.operation) is ops.ELEMENTWISE_OPS["erf"] for use in op.result.uses)
    return _in_place_of(op, tl.lift(op.inputs[0]) * reciprocal) if exact or only_erf or of_sum else None


@rules.on("divide")
def divide_once_per_row(op: ElementwiseOp) -> Tensor | None:
    """For a spelled-out normalization. It rounds twice, but a root's reciprocal cannot overflow."""
    x, root = operands_of(op)
    shared = is_operation(op.inputs[1], "sqrt") and root.size < form_of(op.result).size
    return x * (1 / root) if shared and x.dtype not in STORAGE_ONLY else None


def _under_views(value: SSAValue) -> SSAValue:
    """The value before any reshapes and conversions between floats."""
    while isinstance(value.owner, ops.ReshapeOp) or is_operation(value, "convert"):
        if not is_float(form_of(source := producer_operands(value)[0]).dtype):
            break
        value = source
    return value


def _reduction(value: SSAValue, combiner: str) -> ops.ReduceOp | None:
    op = _under_views(value).owner
    return op if isinstance(op, ops.ReduceOp) and op.combiner == combiner else None


def _peaks_at_zero(value: SSAValue, total: ops.ReduceOp) -> bool:
    """Whether the value is x - max(x), with a maximum of its own for each of the sums."""
    if not is_operation(value, "subtract"):
        return False
    x, peaks = producer_operands(value)
    peak, shape = _reduction(peaks, "maximum"), form_of(total.source).shape
    if not peak or peak.axes != total.axes or _under_views(peak.source) is not _under_views(x):
        return False
    kept = tuple(1 if axis in peak.axes else size for axis, size in enumerate(shape))
    is_aligned = with_rank(form_of(peaks).shape, len(shape)) == kept
    return is_aligned and form_of(peak.source).shape == form_of(x).shape == shape


@rules.on("log")
def keep_small_log_probabilities(op: ElementwiseOp) -> Tensor | None:
    """In log(sum(exp(x - max(x)))) the term that is 1 would swallow small ones, so it goes into a log1p."""
    if not (total := _reduction(op.inputs[0], "add")) or not is_operation(
        powers := _under_views(total.source), "exp"
    ):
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
    if is_operation(value, "select"):
        condition, fill, source = producer_operands(value)
        if (probabilities := _unrounded_softmax(source)) is not None:
            return tl.where(tl.lift(condition), tl.lift(fill), probabilities)
    return None


@rules.on(ops.MatmulOp)
def keep_probabilities_unrounded(op: ops.MatmulOp) -> Tensor | None:
    """Attention in 16-bit floats would round them only for the product to widen them again."""
    dtype = form_of(op.result).dtype
    if dtype not in STORAGE_ONLY or (probabilities := _unrounded_softmax(op.lhs)) is None:
        return None
    return (probabilities @ tl.lift(op.rhs)).astype(dtype)


@rules.on(ops.ConvOp)
def absorb_padding(op: ops.ConvOp) -> Tensor | None:
    pad = op.source.owner
    if not isinstance(pad, ops.PadOp) or any(map(any, pad.pads[:2])):
        return None
    own, other = constant_of(op.fill), constant_of(pad.fill)
    same_fill = op.fill is pad.fill or (own is not None and other is not None and own == other)
    if any(map(any, op.pads)) and not same_fill:
        return None
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.pads, pad.pads[2:], strict=True))
    return rebuild(op, tl.lift(pad.source), tl.lift(op.weights), tl.lift(pad.fill), pads=pads)


@dataclass(frozen=True)
class Simplify(ModulePass):
    """Remove tensor ops that do nothing, and replace slow arithmetic by fast."""

    name = "simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rules.apply(op)
