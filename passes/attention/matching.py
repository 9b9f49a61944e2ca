"""Finds attention by its structure: a product, elementwise ops, a softmax along rows, and a second product."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from twc.dialects.core.elements import is_float
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.canonicalization import only_value
from twc.dialects.tensor.ops import form_of


@dataclass(frozen=True)
class Attention:
    scores: ops.MatmulOp
    softmax: ops.SoftmaxOp
    result: ops.MatmulOp
    zeroing: Any
    """The select, if any, that replaces some whole rows of weights by zeros."""

    @property
    def can_skip(self) -> bool:
        """Whether something lowers scores, and a higher product never gives a lower score."""
        path = _from_product(self.softmax.source)
        made = set[SSAValue](op.result for op in path)
        lowers = any(isinstance(op, ops.AddOp | ops.SubtractOp | ops.SelectOp) for op in path)
        return lowers and all(op is self.scores or _rises(op, made) for op in path)

    def row_facts(self) -> dict[SSAValue, Callable[[Tensor, Tensor], Tensor]]:
        """The ways of asking whether a row is fully masked, as formulas of its peak and its sum of powers."""
        scores, facts = self.softmax.source, dict[SSAValue, Callable[[Tensor, Tensor], Tensor]]()
        for test in _nan_tests(self.softmax.result):
            facts[test.result] = lambda _, total: ~(total > 0)
        if peaks := _row_reduction(scores, "maximum"):
            dtype = form_of(scores).dtype
            facts[peaks] = lambda peak, total: tl.where(total == 0, -math.inf, peak)[:, 0].astype(dtype)
        for flags, are_masked in _masked_flags(scores):
            if are_masked and (found := _row_reduction(flags, "minimum")):
                facts[found] = lambda _, total: total[:, 0] == 0
            if not are_masked and (found := _row_reduction(flags, "maximum")):
                facts[found] = lambda _, total: total[:, 0] != 0
        return facts


def _users(value: SSAValue) -> list[Any]:
    return list(dict.fromkeys(use.operation for use in value.uses))


def _holds(value: SSAValue, number: float) -> bool:
    return (array := only_value(value)) is not None and array.item() == number


def _nan_tests(value: SSAValue) -> list[ops.NamedOp]:
    return [op for op in _users(value) if isinstance(op, ops.NotEqualOp) and op.lhs is op.rhs]


def _row_reduction(value: SSAValue, combiner: str) -> SSAValue | None:
    wanted = combiner, (form_of(value).rank - 1,)
    found = (op for op in _users(value) if isinstance(op, ops.ReduceOp) and (op.combiner, op.axes) == wanted)
    return next((op.result for op in found), None)


def _masked_flags(scores: SSAValue) -> Iterator[tuple[SSAValue, bool]]:
    """The tensors that say where a score is minus infinity, or where it is not."""
    for op in _users(scores):
        if isinstance(op, ops.EqualOp | ops.NotEqualOp) and any(_holds(x, -math.inf) for x in op.operands):
            yield op.result, (is_equal := isinstance(op, ops.EqualOp))
            yield from ((x.result, not is_equal) for x in _users(op.result) if isinstance(x, ops.NotOp))


def _is_alike(a: SSAValue, b: SSAValue) -> bool:
    """Whether they are floats in as many matrices of one shape."""
    one, other = form_of(a), form_of(b)
    return (one.shape[-2:], one.size) == (other.shape[-2:], other.size) and is_float(one.dtype)


def _from_product(value: SSAValue) -> list[ops.NamedOp]:
    """The nearest product that elementwise ops make into the value, and then those ops. Empty if there is none."""
    reached, seen = [value], {value}
    for each in reached:
        if isinstance(each.owner, ops.ElementwiseOp | ops.ReshapeOp):
            sources = [x for x in dict.fromkeys(each.owner.operands) if x not in seen and _is_alike(x, value)]
            reached += sources
            seen.update(sources)
    path = [x.owner for x in reached if isinstance(x.owner, ops.MatmulOp)][:1]
    found: list[ops.NamedOp] = [*path]
    for op in found:
        found += [
            x for x in _users(op.result) if isinstance(x, ops.NamedOp) and x.result in seen and x not in found
        ]
    return found


def _rises(op: Any, made: set[SSAValue]) -> bool:
    """Whether the op's result never falls as the product rises. Nothing else in it may come from the product."""
    rising = [x for x in op.operands if x in made]
    others = [x for x in op.operands if x not in made]
    if len(rising) != 1 or _depends(others, made):
        return False
    if isinstance(op, ops.SubtractOp | ops.DivideOp) and op.lhs not in made:
        return False
    if isinstance(op, ops.MultiplyOp | ops.DivideOp):
        return (factor := only_value(others[0])) is not None and 0 < factor.item() < math.inf
    kinds = ops.AddOp | ops.SubtractOp | ops.SelectOp | ops.TanhOp | ops.ConvertOp | ops.ReshapeOp
    return isinstance(op, kinds)


def _depends(values: list[SSAValue], made: set[SSAValue]) -> bool:
    """Whether they come from `made` through the ops that a block is computed through."""
    reached = dict.fromkeys(values)
    pending = list(reached)
    while pending:
        op = pending.pop().owner
        if isinstance(op, ops.NamedOp):
            pending += (new := [x for x in op.operands if x not in reached])
            reached |= dict.fromkeys(new)
    return not made.isdisjoint(reached)


def _is_by_row(condition: SSAValue, weights: SSAValue) -> bool:
    op: Any = condition.owner
    if isinstance(op, ops.BroadcastOp):
        condition = op.source
    is_nan_test = isinstance(weights.owner, ops.SoftmaxOp) and op in _nan_tests(weights)
    return is_nan_test or form_of(condition).shape[-1:] in ((), (1,))


def find_attention(result: ops.MatmulOp) -> Attention | None:
    """The attention that ends in this product, if nothing else needs its weights."""
    weights, zeroing, (shape, dtype) = result.lhs, None, form_of(result.result)
    if not is_float(dtype) or form_of(weights).shape[:-2] != shape[:-2]:
        return None
    while True:
        op: Any = weights.owner
        if len(_users(weights)) != 1 + len(_nan_tests(weights)) or not _is_alike(weights, result.lhs):
            return None
        if isinstance(op, ops.SoftmaxOp):
            break
        if isinstance(op, ops.ReshapeOp | ops.ConvertOp):
            weights = op.source
        elif isinstance(op, ops.SelectOp) and not zeroing and (_holds(op.lhs, 0) or _holds(op.rhs, 0)):
            zeroing, weights = op, op.rhs if _holds(op.lhs, 0) else op.lhs
            if not _is_by_row(op.condition, weights):
                return None
        else:
            return None
    path = _from_product(op.source) if op.axes == (form_of(weights).rank - 1,) else []
    return Attention(path[0], op, result, zeroing) if path and isinstance(path[0], ops.MatmulOp) else None
