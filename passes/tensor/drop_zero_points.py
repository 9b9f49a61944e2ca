"""A pattern of shorten-integers, which passes on uint8 in the place of int8 with the zero point -128.

After a ReLU, that is the usual zero point. Adding it takes a step for each element, whereas the next layer can
allow for its absence in its bias:

    conv(saturate(x - 128, int8), w)   becomes   conv(saturate(x, uint8), w) - 128 * sum(w)
"""

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import RewritePattern

from twc.dialects.core.elements import INT8, INT16, INT32, UINT8
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.windows import per_channel
from twc.dialects.tensor.canonicalization import only_value
from twc.dialects.tensor.ops import constant_of, form_of
from twc.passes.tensor.integer_ranges import MOVEMENTS, fits, summed_axes, summed_count, unwrapped_range
from twc.passes.tensor.rewriting import operands_of, producer_operands, rebuild, tensor_rewrite_pattern

_OFFSET = 128
_MOST_BETWEEN = 8
"""How many ops may lie between a saturation and what takes up its zero point."""


def _passes_on(op: Operation) -> bool:
    """Whether it gives elements of its first operand or of constants, and would pick the same ones as uint8."""
    picks = isinstance(op, ops.PoolOp | ops.ReduceOp) and op.combiner in ("minimum", "maximum")
    return picks or isinstance(op, (*MOVEMENTS, ops.PadOp, ops.MinimumOp, ops.MaximumOp))


def _takes_up(op: Operation) -> bool:
    """Whether an offset in its first operand only adds a constant to its result."""
    if isinstance(op, ops.PoolOp | ops.ReduceOp):
        return op.combiner == "add" and not (isinstance(op, ops.PoolOp) and any(map(any, op.pads)))
    return isinstance(op, ops.MatmulOp | ops.ConvOp | ops.ConvertOp) and form_of(op.results[0]).dtype == INT32


def _has_one_variable(op: Operation) -> bool:
    return all(constant_of(operand) is not None for operand in op.operands[1:])


def _is_only_taken_up(value: SSAValue, depth: int = _MOST_BETWEEN) -> bool:
    return all(
        _has_one_variable(op)
        and (_takes_up(op) or (depth and _passes_on(op) and _is_only_taken_up(op.results[0], depth - 1)))
        for op in (use.operation for use in value.uses)
    )


def _raised(constant: Tensor) -> Tensor:
    return tl.constant((constant.astype(INT16) + _OFFSET).numpy(), UINT8)


def _unsigned(value: SSAValue, depth: int = _MOST_BETWEEN) -> Tensor | None:
    """The int8 value plus 128, if that takes a step less."""
    op = value.owner
    if not isinstance(op, ops.NamedOp):
        return None
    if depth and _passes_on(op) and _has_one_variable(op):
        source = _unsigned(op.operands[0], depth - 1)
        return None if source is None else rebuild(op, source, *map(_raised, operands_of(op)[1:]))
    if not isinstance(value.owner, ops.SaturateOp) or not isinstance(
        (shifted := op.operands[0]).owner, ops.AddOp
    ):
        return None
    steps, zero_point = producer_operands(shifted)
    if steps.type != shifted.type or form_of(steps).dtype != INT32 or only_value(zero_point) != -_OFFSET:
        return None
    if not fits(unwrapped_range(shifted), shifted) or not _is_only_taken_up(value):
        return None
    with tl.at(op.location):
        return tl.elementwise("saturate", tl.lift(steps), dtype=UINT8)


class DropLowestZeroPoint(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(
        self, op: ops.MatmulOp | ops.ConvOp | ops.ConvertOp | ops.PoolOp | ops.ReduceOp
    ) -> Tensor | None:
        if form_of(op.operands[0]).dtype != INT8 or not (_takes_up(op) and _has_one_variable(op)):
            return None
        if (x := _unsigned(op.operands[0])) is None:
            return None
        _, *others = operands_of(op)
        result = rebuild(op, x, *others[:1], *map(_raised, others[1:]))
        if isinstance(op, ops.MatmulOp | ops.ConvOp):
            totals = others[0].sum(summed_axes(op), keepdims=True)
            totals = per_channel(totals, result) if isinstance(op, ops.ConvOp) else totals
        else:
            totals = tl.constant(1 if isinstance(op, ops.ConvertOp) else summed_count(op)).astype(INT32)
        return result - tl.constant((_OFFSET * totals).numpy())
