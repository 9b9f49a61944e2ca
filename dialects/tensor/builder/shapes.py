"""Functions that rearrange a tensor. Most are views, which cost nothing at run time."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from twc.dialects.core.errors import Error
from twc.dialects.core.limits import MAX_OPS
from twc.dialects.core.locations import refusal
from twc.dialects.tensor.builder.arguments import (
    Axes,
    Axis,
    Ints,
    as_axes,
    as_axis,
    as_int,
    as_ints,
    as_pads,
    as_shape,
    is_sequence,
    replaced,
)
from twc.dialects.tensor.builder.arithmetic import where
from twc.dialects.tensor.builder.creation import (
    arange,
    as_tensor,
    check_generated,
    constant,
    full,
    make,
    zeros_like,
)
from twc.dialects.tensor.builder.promotion import promote, shared_letters
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops import ConcatOp, Form, GatherOp, PadOp, ReshapeOp, SliceOp, TransposeOp
from twc.dialects.tensor.ops.named import Shape, broadcast_shapes, with_rank

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def reshape(x: TensorLike, shape: Ints) -> Tensor:
    """The same elements in another shape, one of whose sizes may be -1."""
    x, sizes = as_tensor(x), as_ints(shape)
    if min(sizes, default=0) < 0:
        known = math.prod(size for size in sizes if size != -1)
        if sizes.count(-1) != 1 or min(sizes) < -1 or not known or x.size % known:
            raise refusal(f"cannot reshape {x.shape} to {sizes}")
        sizes = replaced(sizes, sizes.index(-1), x.size // known)
    return x if sizes == x.shape else make(ReshapeOp, x, given=Form(sizes, x.dtype))


def letters_of(x: Tensor, axes: Sequence[int]) -> str | None:
    return x.axes and "".join(x.axes[axis] for axis in axes)


def transpose(x: TensorLike, axes: Axes = None) -> Tensor:
    """The axes in the given order, by default reversed."""
    x = as_tensor(x)
    permutation = as_axes(x, axes)[:: -1 if axes is None else 1]
    if permutation == tuple(range(x.ndim)):
        return x
    return make(TransposeOp, x, letters=letters_of(x, permutation), permutation=permutation)


def swapaxes(x: TensorLike, first: Axis, second: Axis) -> Tensor:
    x = as_tensor(x)
    a, b = as_axis(x, first), as_axis(x, second)
    return transpose(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def moveaxis(x: TensorLike, source: Axes, destination: Axes) -> Tensor:
    x = as_tensor(x)
    sources, destinations = as_axes(x, source), as_axes(x, destination)
    if len(sources) != len(destinations):
        raise refusal(f"cannot move the axes {source} to {destination}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


def expand_dims(x: TensorLike, axis: Ints) -> Tensor:
    x = as_tensor(x)
    added = as_axes(x, axis, len(as_ints(axis)))
    sizes = iter(x.shape)
    return reshape(x, [1 if i in added else next(sizes) for i in range(x.ndim + len(added))])


def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    dropped = [i for i in as_axes(x, axis) if axis is not None or x.shape[i] == 1]
    if any(x.shape[i] != 1 for i in dropped):
        raise refusal(f"cannot squeeze axis {axis} of {x.shape}: its size is not 1")
    kept = [i for i in range(x.ndim) if i not in dropped]
    return reshape(x, [x.shape[i] for i in kept]).named(letters_of(x, kept))


def common_shape(*tensors: Tensor) -> Shape:
    """The shape that they broadcast to together."""
    try:
        return broadcast_shapes(*(x.shape for x in tensors))
    except Error as error:
        raise refusal(error) from None


def broadcast_to(x: TensorLike, shape: Ints) -> Tensor:
    x = as_tensor(x)
    return x if x.shape == as_shape(shape) else full(shape, x)


def select_ranges(x: Tensor, ranges: dict[int, range]) -> Tensor:
    """The elements at a range of positions along some axes, and all along the others."""
    every = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    if all(positions == range(size) for positions, size in zip(every, x.shape, strict=True)):
        return x
    return make(
        SliceOp,
        x,
        given=Form(tuple(map(len, every)), x.dtype),
        letters=x.axes,
        starts=tuple(positions.start if positions else 0 for positions in every),
        steps=tuple(positions.step if len(positions) > 1 else 1 for positions in every),
    )


def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    return select_ranges(x, {i: range(x.shape[i])[::-1] for i in as_axes(x, axis)})


def split(x: TensorLike, sections: Ints, axis: Axis = 0) -> list[Tensor]:
    """Cut x into `sections` equal parts, or at the positions that `sections` lists."""
    x = as_tensor(x)
    axis = as_axis(x, axis)
    size = x.shape[axis]
    if is_sequence(sections):
        cuts = [0, *as_ints(sections), size]
    elif 0 < (count := as_int(sections)) <= MAX_OPS and size % count == 0:
        cuts = [size // count * i for i in range(count + 1)]
    else:
        raise refusal(f"cannot split axis {axis} of {x.shape} into {count} equal parts")
    return [select_ranges(x, {axis: range(size)[start:stop]}) for start, stop in itertools.pairwise(cuts)]


def _pieces(tensors: Sequence[TensorLike]) -> list[Tensor]:
    if not (is_sequence(tensors) and len(tensors)):
        raise refusal("expected a list of at least one tensor")
    return promote(*tensors)


def concatenate(tensors: Sequence[TensorLike], axis: Axis = 0) -> Tensor:
    pieces = _pieces(tensors)
    letters = shared_letters(pieces, pieces[0].ndim)
    return make(ConcatOp, *pieces, letters=letters, axis=as_axis(pieces[0], axis))


def stack(tensors: Sequence[TensorLike], axis: int = 0) -> Tensor:
    pieces = _pieces(tensors)
    for piece in pieces:
        if piece.shape != pieces[0].shape:
            raise refusal(f"cannot stack shapes {pieces[0].shape} and {piece.shape}")
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis)


def _repeat_axis(x: Tensor, axis: int, outer: int, inner: int) -> Tensor:
    """Axis `axis`, as a whole `outer` times, with each element `inner` times."""
    if outer == inner == 1:
        return x
    size = x.shape[axis]
    spread = reshape(x, (math.prod(x.shape[:axis]), 1, size, 1, math.prod(x.shape[axis + 1 :])))
    filled = broadcast_to(spread, (spread.shape[0], outer, size, inner, spread.shape[-1]))
    return reshape(filled, replaced(x.shape, axis, outer * size * inner)).named(x.axes)


def tile(x: TensorLike, repetitions: Ints) -> Tensor:
    x, counts = as_tensor(x), as_shape(repetitions)
    x = reshape(x, with_rank(x.shape, len(counts)))
    for axis, count in enumerate(with_rank(counts, x.ndim)):
        x = _repeat_axis(x, axis, count, 1)
    return x


def repeat(x: TensorLike, count: int, axis: Axis | None = None) -> Tensor:
    x = as_tensor(x)
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(x, axis))
    return _repeat_axis(x, axis, 1, as_int(count))


def roll(x: TensorLike, shift: Ints, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(x.flatten(), shift, 0), x.shape)
    axes = as_axes(x, axis)
    for i, steps in zip(axes, as_ints(shift, len(axes)), strict=True):
        x = concatenate(split(x, [-steps % (x.shape[i] or 1)], i)[::-1], i)
    return x


def as_fill(value: TensorLike, x: Tensor) -> Tensor:
    """One value of x's type."""
    fill = value.astype(x.dtype) if isinstance(value, Tensor) else constant(value, x.dtype)
    return reshape(fill, ())


def pad(x: TensorLike, pad_width: Any, mode: PadMode = "constant", constant_values: TensorLike = 0) -> Tensor:
    """Extend x. A negative width removes elements instead.

    `pad_width` is a number, one (before, after) pair, a pair for each axis, or a dict of those by axis.
    """
    x = as_tensor(x)
    if isinstance(pad_width, dict):
        by_axis = {as_axis(x, axis): width for axis, width in pad_width.items()}
        pad_width = [as_ints(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    elif is_sequence(pad_width) and len(pad_width) == 1:
        pad_width = [pad_width[0]] * x.ndim
    elif is_sequence(pad_width) and len(pad_width) and not any(map(is_sequence, pad_width)):
        pad_width = [pad_width] * x.ndim
    widths = as_pads(pad_width, x.ndim)
    if any(size + sum(pair) < 0 for size, pair in zip(x.shape, widths, strict=True)):
        raise refusal(f"pad: the widths {widths} remove more than the shape {x.shape} has")
    added = tuple((max(before, 0), max(after, 0)) for before, after in widths)
    if not isinstance(mode, str) or mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise refusal(f"pad: the mode is constant, edge, reflect, symmetric or wrap, not {mode!r}")
    if mode != "constant":
        for axis, (before, after) in enumerate(added):
            x = _pad_from_itself(x, axis, before, after, mode)
    elif any(map(any, added)):
        x = make(PadOp, x, as_fill(constant_values, x), letters=x.axes, pads=added)
    kept = (range(max(-b, 0), size + min(a, 0)) for (b, a), size in zip(widths, x.shape, strict=True))
    return select_ranges(x, dict(enumerate(kept)))


def _pad_from_itself(x: Tensor, axis: int, before: int, after: int, mode: Any) -> Tensor:
    if not before and not after:
        return x
    if not (size := x.shape[axis]):
        raise refusal(f"pad: mode {mode!r} cannot extend the empty axis {axis} of {x.shape}")
    check_generated(before + size + after)
    sources = np.pad(np.arange(size), (before, after), mode)
    ends = (make(GatherOp, x, constant(i), axis=axis) for i in (sources[:before], sources[before + size :]))
    return concatenate([next(ends), x, next(ends)], axis)


def sliding_window_view(x: TensorLike, window_shape: Ints, axis: Axes = None) -> Tensor:
    """Each window's position stays on its axis, and the positions within it are new last axes."""
    x = as_tensor(x)
    axes = as_axes(x, axis)
    for i, window in zip(axes, as_ints(window_shape, len(axes)), strict=True):
        if not 0 <= window <= x.shape[i]:
            raise refusal(f"a window of {window} does not fit in axis {i} of {x.shape}")
        check_generated((x.shape[i] - window + 1) * max(window, 1))
        positions = np.arange(x.shape[i] - window + 1)[:, None] + np.arange(window)
        x = moveaxis(make(GatherOp, x, constant(positions, copy=False), axis=i), i + 1, -1)
    return x


def _diagonal_numbers(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise refusal(f"expected matrices, not the shape {x.shape}")
    return arange(x.shape[-1], dtype="int32") - arange(x.shape[-2], dtype="int32")[:, None]


def tril(x: TensorLike, k: TensorLike = 0) -> Tensor:
    """x with zeros above the diagonal `k`."""
    x = as_tensor(x)
    return where(_diagonal_numbers(x) <= k, x, zeros_like(x))


def triu(x: TensorLike, k: TensorLike = 0) -> Tensor:
    """x with zeros below the diagonal `k`."""
    x = as_tensor(x)
    return where(_diagonal_numbers(x) >= k, x, zeros_like(x))
