"""Needs scalar IR. Leaves only operations that are opcodes, and no arithmetic on the 16-bit floats.

float32 exp, log, tanh and erf become polynomials, and a small index divided by a constant becomes a product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

import twc.dialects.scalar.builder as sl
from twc.dialects.core.elements import FLOAT32, STORAGE_ONLY, is_float
from twc.dialects.core.module import functions
from twc.dialects.core.types import INDEX, dtype_of
from twc.dialects.scalar import ops
from twc.passes.scalar.float_functions import FUNCTIONS
from twc.passes.scalar.rewriting import Lifter, Rule, rebuild, walk

_SMALL = 2**31
_MOVES_ONLY = ("convert", "bitcast", "select")


def _select(condition: sl.Value, a: sl.ValueLike, b: sl.ValueLike) -> sl.Value:
    return sl.apply("select", condition, a, b)


def _is_small_by_constant(a: sl.Value, b: sl.Value) -> bool:
    return a.bounds[0] >= 0 and a.bounds[1] < _SMALL and b.constant is not None and 0 < b.constant < _SMALL


def _divide(a: sl.Value, b: sl.Value) -> sl.Value:
    if not _is_small_by_constant(a, b):
        return sl.apply("divide", a, b)
    divisor = b.bounds[0]
    shift = a.bounds[1].bit_length() + (divisor - 1).bit_length()
    return (a * -(-(2**shift) // divisor)) >> shift


def _remainder(a: sl.Value, b: sl.Value) -> sl.Value:
    if _is_small_by_constant(a, b):
        return sl.apply("fma", _divide(a, b), -b, a)
    return sl.apply("remainder", a, b)


def _rounds_alike(a: sl.Value, b: sl.Value) -> bool:
    """Whether rounding the quotient down and rounding it to zero are the same."""
    return a.dtype.kind == "u" or min(a.bounds[0], b.bounds[0]) >= 0


def _overshoots(remainder: sl.Value, b: sl.Value) -> sl.Value:
    """Whether the quotient that leaves this remainder was rounded up."""
    if b.constant:
        return remainder < 0 if b.constant > 0 else remainder > 0
    return (remainder != 0) & ((remainder < 0) ^ (b < 0))


def _modulo(a: sl.Value, b: sl.Value) -> sl.Value:
    remainder = _remainder(a, b)
    if _rounds_alike(a, b):
        return remainder
    result = _select(_overshoots(remainder, b), remainder + b, remainder)
    if not is_float(a.dtype):
        return result
    return _select(remainder == 0, _select(b < 0, sl.Constant(-0.0, a.dtype), 0.0), result)


def _floor_divide(a: sl.Value, b: sl.Value) -> sl.Value:
    quotient = _divide(a, b)
    if _rounds_alike(a, b):
        return quotient
    if not is_float(a.dtype):
        return quotient - _overshoots(a - quotient * b, b).astype(a.dtype)
    # floor(a / b) is one too high when the division rounds up to a whole number.
    remainder = _remainder(a, b)
    near = (a - remainder) / b - _overshoots(remainder, b).astype(a.dtype)
    below = sl.apply("floor", near)
    whole = _select(near - below > 0.5, below + 1, below)
    return _select(b == 0, quotient, _select(near == 0, quotient * 0, whole))


_DIVISIONS: dict[str, Callable[..., sl.Value]] = {
    "divide": _divide,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "modulo": _modulo,
}


def _expand(op: ops.ElementwiseOp, operands: Sequence[sl.Value]) -> sl.Value:
    name, dtype = op.operation.name, dtype_of(op.result.type)
    widened = [x.astype(FLOAT32) if x.dtype in STORAGE_ONLY else x for x in operands]
    expansion = _DIVISIONS.get(name) or (FUNCTIONS.get(name) if widened[0].dtype == FLOAT32 else None)
    return (expansion(*widened) if expansion else sl.apply(name, *widened, dtype=dtype)).astype(dtype)


def _rule_for(op: Operation) -> Rule | None:
    if isinstance(op, ops.ReduceOp) and dtype_of(op.result.type) in STORAGE_ONLY:
        return lambda op, operands: sl.Reduce(op.combiner, *operands)
    if not isinstance(op, ops.ElementwiseOp):
        return None
    name, dtype = op.operation.name, dtype_of(op.operands[-1].type)
    if dtype in STORAGE_ONLY:
        return None if name in _MOVES_ONLY else _expand
    if not op.operation.primitive or (name in FUNCTIONS and dtype == FLOAT32):
        return _expand
    return _expand if name in _DIVISIONS and op.result.type == INDEX else None


def _rule_with_ranges(op: Operation) -> Rule | None:
    """Lifting the index arithmetic as well tells a division the range of what it divides."""
    is_index = isinstance(op, ops.ElementwiseOp) and op.result.type == INDEX
    return _rule_for(op) or (rebuild if is_index else None)


@dataclass(frozen=True)
class ExpandOperations(ModulePass):
    """Write float32 exp, log, tanh and erf, floor division and modulo in terms of opcodes."""

    name = "expand-operations"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            if expanded := [inner for inner in walk(function) if _rule_for(inner)]:
                divides_indices = any(inner.results[0].type == INDEX for inner in expanded)
                Lifter(_rule_with_ranges if divides_indices else _rule_for).run(function)
