"""What Tile Lang does to buffers: allocate, stage, copy, map, reduce and multiply."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

import numpy as np

import twc.dialects.scalar.builder as sl
from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import Array, DType, Number, as_dtype, is_integer
from twc.dialects.core.interface import Space
from twc.dialects.core.operations import Combiner
from twc.dialects.core.types import INDEX
from twc.dialects.core.values import Values
from twc.dialects.scalar.ops import ELEMENTWISE
from twc.dialects.tile import builder, ops
from twc.dialects.tile.buffer_type import buffer_type
from twc.dialects.tile.builder import Buffer, Condition, Index, Int
from twc.dialects.tile.emitter import emit, emit_pure
from twc.dialects.tile.index import as_int
from twc.dialects.tile.lang.kernel import refusal, target
from twc.dialects.tile.lang.views import Span, View, as_view, whole


def alloc(shape: Sequence[int | Span], dtype: Any, space: Space | None = None) -> View:
    """A new buffer, by default in the scratchpad if the target has one.

    A span in `shape` stands for its tile's size.
    """
    space = space or ("scratchpad" if target().timed else "main")
    if space not in get_args(Space):
        raise refusal(f"there is no memory {space!r}; use one of {', '.join(get_args(Space))}")
    listed = shape if isinstance(shape, Sequence) else [shape]
    sizes = [size if isinstance(size, Span) else as_int(size) for size in listed]
    if not all(isinstance(size, Span) or (isinstance(size, int) and size >= 0) for size in sizes):
        raise refusal("a buffer's sizes are spans, or numbers that are known when compiling and not negative")
    spans = [size if isinstance(size, Span) else whole(size) for size in sizes if not isinstance(size, Index)]
    buffer = builder.alloc([span.bound for span in spans], as_dtype(dtype), space)
    return View.of(buffer)[tuple(Span(0, span.local_size, span.bound) for span in spans)]


def accumulator(shape: Sequence[int | Span], dtype: Any) -> View:
    """A buffer for the sums of `matmul`: in the accumulators if the matrix unit gives this type."""
    matrix, operand = target().matrix, {"int32": "int8", "float32": "float32"}.get(as_dtype(dtype).name)
    return alloc(shape, dtype, "accumulator" if matrix and operand in matrix.cycles_per_row else None)


def constant(values: Any, dtype: Any = None) -> View:
    """A read-only table in main memory."""
    array = _array(values, None if dtype is None else as_dtype(dtype))
    result_type = buffer_type(array.shape, as_dtype(array.dtype))
    return View.of(Buffer.of(emit(ops.ConstantOp, (), [result_type], values=Values(array)).result))


def stage(source: View, padding: Number = 0) -> View:
    """A copy in the scratchpad, or on a CPU a contiguous one. A padded tile is filled up with `padding`."""
    local = alloc(as_view(source).axes, source.dtype)
    if any(axis.padded and isinstance(axis.size, Index) for axis in source.axes):
        fill(local, padding)
    builder.copy(local.buffer.window([0] * len(source.axes), source.shape), source.buffer)
    return local


def _array(values: Any, dtype: DType | None) -> Array:
    try:
        if np.asarray(values).dtype.kind not in "OSU":
            return np.array(values, dtype)
    except (OverflowError, ValueError):
        pass
    raise refusal(f"{values!r} is not a value of type {dtype or 'number'}")


def fill(destination: View, value: Number) -> None:
    if (element := _array(value, as_view(destination).dtype)).ndim:
        raise refusal("fill takes one number; copy from a constant for more")
    builder.fill(destination.buffer, element.item())


def copy(destination: View, source: View) -> None:
    """The two must not overlap. Between main memory and the chip this is DMA."""
    if as_view(destination).dtype != as_view(source).dtype:
        raise refusal(f"cannot copy {source} to {destination}; convert it with map")
    builder.copy(destination.buffer, source.broadcast(destination.axes))


def _common_axes(views: Sequence[View]) -> list[Span]:
    rank = max(len(as_view(view).axes) for view in views)
    aligned = [(whole(1),) * (rank - len(view.axes)) + view.axes for view in views]
    return [max(axes, key=lambda axis: axis.bound) for axes in zip(*aligned, strict=True)]


def _compute(
    destination: Buffer,
    axes: Sequence[Span],
    function: Callable[..., Any],
    inputs: Sequence[View],
    **options: Any,
) -> None:
    def converted(*elements: sl.Value) -> sl.Value:
        return sl.as_value(call_back("what is mapped", function, *elements)).astype(destination.dtype)

    body = sl.trace(converted, [as_view(view).dtype for view in inputs])
    builder.compute(destination, [view.broadcast(axes) for view in inputs], body, **options)


def map(function: Callable[..., Any], destination: View, *inputs: View) -> None:
    """`destination = function(*inputs)`, element by element on Scalar Lang values, with broadcasting."""
    _compute(as_view(destination).buffer, destination.axes, function, inputs)


def reduce(
    combiner: Combiner,
    destination: View,
    *inputs: View,
    function: Callable[..., Any] = lambda x: x,
    accumulate: bool = False,
) -> None:
    """Combine `function(*inputs)` along the axes that `destination` lacks or has at size 1."""
    if combiner not in get_args(Combiner) or not inputs:
        raise refusal(f"reduce takes one of {', '.join(get_args(Combiner))}, a destination and an input")
    axes = _common_axes([*inputs, destination])
    _compute(destination.broadcast(axes), axes, function, inputs, combiner=combiner, accumulate=accumulate)


def matmul(destination: View, lhs: View, rhs: View, accumulate: Condition = False) -> None:
    """`destination = lhs @ rhs` on matrices, or `+=` where `accumulate`, which may be known only at run time."""
    if any(len(as_view(view).axes) != 2 for view in (destination, lhs, rhs)):
        raise refusal(f"matmul takes matrices, not {destination}, {lhs} and {rhs}")
    (rows, columns), (height, depth), (other_depth, width) = destination.axes, lhs.axes, rhs.axes
    if (rows.bound, columns.bound, depth.bound) != (height.bound, width.bound, other_depth.bound):
        raise refusal(f"cannot multiply {lhs} by {rhs} into {destination}")
    builder.matmul(
        destination.buffer, lhs.broadcast([rows, depth]), rhs.broadcast([depth, columns]), accumulate
    )


def load(element: View) -> Index:
    """An integer in main memory, to index or to bound a loop with."""
    if as_view(element).axes or not is_integer(element.dtype) or element.space != "main":
        raise refusal(f"load takes one integer of main memory, not {element}")
    return Index.of(emit_pure(ELEMENTWISE["saturate"], [builder.load(element.buffer)], INDEX))


def loop(start: Int, stop: Int | None = None, step: int = 1) -> Iterator[Int]:
    """Like `range`, but the loop runs on the machine: the body of the `for` is built once."""
    if not isinstance(step, int) or step < 1:
        raise refusal("a loop's step is a positive number")
    return (
        builder.loop(0, as_int(start), step)
        if stop is None
        else builder.loop(as_int(start), as_int(stop), step)
    )
