"""Follows a model's arithmetic on shapes, to find the formula of sizes that each element of a tensor holds."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from twc.dialects.core.elements import BOOL, Array, DType, is_float, value_range
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.operations import Operation
from twc.dialects.core.sizes import Size, dims_in, greatest, is_static, least, least_of, may_equal, most_of
from twc.dialects.core.sizes import one_if_positive as is_positive
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.graph import Node, Output, ancestors
from twc.dialects.tensor.ops.named import may_match

MOST_FOLLOWED = 64
"""A tensor of more elements is taken for data."""

_MOVES = (ops.BroadcastOp, ops.ConcatOp, ops.GatherOp, ops.ReshapeOp, ops.SliceOp, ops.TransposeOp)


class _Quotient(NamedTuple):
    """A float that may not be whole. Its parts are so small that rounding never takes it past a whole number."""

    numerator: int
    denominator: int = 1


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 - 2 * is_positive(-a)) * (1 - 2 * is_positive(-b))


_ON_WHOLE_NUMBERS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "add": operator.add,
    "equal": lambda a, b: 1 - is_positive(abs(a - b)),
    "less": lambda a, b: is_positive(b - a),
    "less_equal": lambda a, b: 1 - is_positive(a - b),
    "maximum": greatest,
    "minimum": least,
    "multiply": operator.mul,
    "negate": operator.neg,
    "not_equal": lambda a, b: is_positive(abs(a - b)),
    "select": lambda flag, a, b: b + flag * (a - b),
    "subtract": operator.sub,
}
_ON_BOOLS: dict[str, Callable[..., int]] = {
    "and": least,
    "not": lambda a: 1 - a,
    "or": greatest,
    "xor": lambda a, b: abs(a - b),
}
_DIVISIONS: dict[str, Callable[[int, int], int]] = {
    "divide": _truncated,
    "floor_divide": operator.floordiv,
    "modulo": operator.mod,
    "remainder": lambda a, b: a - _truncated(a, b) * b,
}
_ROUNDINGS: dict[str, Callable[[int, int], int]] = {
    "ceil": lambda a, b: -(-a // b),
    "convert": _truncated,
    "floor": operator.floordiv,
    "trunc": _truncated,
}


def _fits(size: int, dtype: DType) -> bool:
    """Whether the type holds it exactly throughout its range."""
    if is_float(dtype):
        high = {2: 2**8, 4: 2**24, 8: 2**53}[dtype.itemsize]
        return -high <= least_of(size) and most_of(size) <= high
    low, high = value_range(dtype)
    return low <= least_of(size) and most_of(size) <= high


def _whole(x: Any) -> Any:
    return int(x) if isinstance(x, bool) or (isinstance(x, float) and x.is_integer()) else x


def _formula(name: str, dtype: DType, *operands: Any) -> Any:
    """One element of an operation on at least one size, or None if no formula gives it."""
    first, last = operands[0], operands[-1]
    if name == "convert" and dtype == BOOL:
        return is_positive(abs(first)) if isinstance(first, Size) else None
    if name in _ROUNDINGS and isinstance(first, _Quotient):
        return None if name == "convert" and is_float(dtype) else _ROUNDINGS[name](*first)
    if name == "multiply" and {isinstance(first, Size), isinstance(last, Size)} == {True, False}:
        size, factor = (first, last) if isinstance(first, Size) else (last, first)
        if isinstance(factor, float) and math.isfinite(factor):
            return _Quotient(size * factor.as_integer_ratio()[0], factor.as_integer_ratio()[1])
    if not all(isinstance(x, int | Size) for x in operands):
        return None
    if name in _DIVISIONS:
        if is_float(dtype):
            return _Quotient(first, last) if name == "divide" and least_of(last) > 0 else None
        return _DIVISIONS[name](first, last) if least_of(last) * most_of(last) >= 0 and last else None
    if name in _ROUNDINGS:
        return first
    function = _ON_WHOLE_NUMBERS.get(name) or (_ON_BOOLS.get(name) if dtype == BOOL else None)
    return function(*operands) if function else None


def _element(operation: Operation, types: Sequence[DType], dtype: DType, *operands: Any) -> Any:
    if operation.name == "select" and isinstance(operands[0], int):
        return operands[1 if operands[0] else 2]
    if all(isinstance(x, int | float) for x in operands):
        with np.errstate(all="ignore"):
            return operation.evaluate(list(map(np.array, operands, types)), dtype).item()
    result = _formula(operation.name, dtype, *map(_whole, operands))
    parts = result if isinstance(result, _Quotient) else [result]
    return result if result is not None and all(_fits(part, dtype) for part in parts) else None


def _is_followed(node: Node) -> bool:
    """Whether its elements may be worked out from those of its operands."""
    if node.op is None or node.first_variable == math.inf:
        return False
    if not issubclass(node.op, (*_MOVES, ops.ElementwiseOp, ops.ReduceOp)):
        return False
    forms = (*node.forms, *(x.form for x in node.operands))
    return all(is_small(form.shape) for form in forms) and not dims_in(tuple(node.properties.values()))


def is_small(shape: Sequence[int]) -> bool:
    return is_static(shape) and math.prod(shape) <= MOST_FOLLOWED


def _reduced(source: Array, dtype: DType, combiner: str, axes: Sequence[int]) -> Array:
    kept = [size for axis, size in enumerate(source.shape) if axis not in axes]
    combine = partial(_element, ops.ELEMENTWISE_OPS[combiner].OPERATION, [dtype] * 2, dtype)
    rows = np.moveaxis(source, axes, range(len(axes))).reshape(-1, math.prod(kept)).T
    return _packed([reduce(combine, row) for row in rows], kept)


def _packed(elements: Sequence[Any], shape: Sequence[int]) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _follow(node: Node, operands: list[Array]) -> Array:
    op, form = node.op, node.forms[0]
    assert op is not None
    if issubclass(op, ops.ElementwiseOp):
        element = partial(_element, op.OPERATION, [x.form.dtype for x in node.operands], form.dtype)
        columns = (np.broadcast_to(x, form.shape).flat for x in operands)
        return _packed(list(map(element, *columns)), form.shape)
    is_indexed = op is ops.GatherOp
    if op is ops.ReduceOp and operands[0].size:
        return _reduced(operands[0], form.dtype, **node.properties)
    if op is ops.ReduceOp or (is_indexed and not all(type(i) is int for x in operands[1:] for i in x.flat)):
        return np.full(form.shape, None)
    assert issubclass(op, _MOVES)
    # The op moves the elements' numbers, since NumPy would take a lone quotient apart.
    sources = operands[:1] if is_indexed else operands
    starts = np.cumsum([0, *(x.size for x in sources)])
    numbers = [np.arange(x.size).reshape(x.shape) + start for x, start in zip(sources, starts, strict=False)]
    indices = [x.astype(np.int64) for x in operands[len(sources) :]]
    places = op.compute(ops.Form(form.shape, starts.dtype), [*numbers, *indices], node.properties)
    return np.concatenate([x.reshape(-1) for x in sources])[places.reshape(-1)].reshape(form.shape)


def _elements(tensor: Tensor) -> list[Any]:
    followed: dict[Node, Array] = {}

    def of(x: Output) -> Array:
        if x.node in followed:
            return followed[x.node]
        if x.node.op is ops.SizeOp:
            return _packed([x.node.properties["size"]], ())
        if x.node.first_variable == math.inf:
            return _packed(Tensor(x.node, x.index).numpy().reshape(-1).tolist(), x.form.shape)
        return np.full(x.form.shape, None)

    for node in ancestors([tensor], lambda node: not _is_followed(node)):
        if _is_followed(node):
            followed[node] = _follow(node, [of(x) for x in node.operands])
    return list(of(tensor).flat)


def formulas_of(tensor: Tensor) -> list[Any] | None:
    """Its elements in a flat list of numbers and sizes, if they follow from constants and sizes alone."""
    if not (tensor.is_constant or is_small(tensor.shape)):
        return None
    elements = _elements(tensor)
    return elements if all(isinstance(x, int | float | Size) for x in elements) else None


def from_formulas(elements: Sequence[Any], shape: Sequence[int], dtype: DType) -> Tensor:
    """The tensor of these numbers and sizes. It is a constant if there are no sizes among them."""
    if is_static(elements):
        return twct.constant(np.array(elements, dtype).reshape(shape), copy=False)
    scalars = [twct.astype(x, dtype) if isinstance(x, Size) else twct.constant(x, dtype) for x in elements]
    return (twct.stack(scalars) if len(scalars) > 1 else scalars[0]).reshape(shape)


def require_shape(shape: Sequence[int], options: Sequence[Sequence[int]], message: str) -> None:
    """Raises an Error unless the shape is one of the options. What only the run can tell, it checks."""
    if tuple(shape) in map(tuple, options):
        return
    if not (possible := [option for option in options if may_match(tuple(shape), tuple(option))]):
        raise Error(message)
    misfits = (sum(abs(a - b) for a, b in zip(shape, option, strict=True)) for option in possible)
    twct.require(twct.as_tensor(least(*misfits)) == 0, message)


def squeezed(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Without these axes, which may be 1 only at run time. With none given, without all that are 1."""
    if not axes:
        for size in (size for size in x.shape if size != 1 and may_equal(size, 1)):
            raise UnsupportedError(f"without axes, its rank depends on whether the size {size} is 1")
        return twct.squeeze(x)
    dropped = twct.as_axes(x, axes)
    ones = tuple(1 if axis in dropped else size for axis, size in enumerate(x.shape))
    require_shape(x.shape, [ones], f"cannot squeeze axis {axes} of {x.shape}: its size is not 1")
    return twct.squeeze(x.reshape(ones), axes)
