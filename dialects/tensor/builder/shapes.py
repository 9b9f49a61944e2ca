"""Functions that rearrange a tensor. Most are views, which cost nothing at run time."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from twc.dialects.core.access import ceil_divide
from twc.dialects.core.errors import Error
from twc.dialects.core.limits import MAX_OPS
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import Size, greatest, is_static, least, least_of, most_of, one_if_positive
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
    as_size,
    as_sizes,
    is_sequence,
    replaced,
)
from twc.dialects.tensor.builder.arithmetic import clip, minimum, where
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
from twc.dialects.tensor.ops.named import Shape, broadcast_shapes, may_match, with_rank

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def reshape(x: TensorLike, shape: Ints) -> Tensor:
    """The same elements in another shape, one of whose sizes may be -1."""
    x, sizes = as_tensor(x), as_sizes(shape)
    if (lowest := min(map(most_of, sizes), default=0)) < 0:
        known = math.prod(size for size in sizes if size != -1)
        if sizes.count(-1) != 1 or lowest < -1 or not known or least_of(x.size % known):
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


class Positions(NamedTuple):
    """A range whose start and length may be sizes."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def of(size: int, key: slice) -> "Positions":
        """What a slice takes from an axis, by Python's rules."""
        start, stop = (end if end is None else as_size(end) for end in (key.start, key.stop))
        if (step := 1 if key.step is None else as_int(key.step)) == 0:
            raise refusal("a slice's step cannot be 0")
        if is_static((size, start, stop)):
            taken = range(size)[start:stop:step]
            return Positions(taken.start, len(taken), step)

        def counted(end: int | None, default: int) -> int:
            return default if end is None else end + size * one_if_positive(-end)

        # An end that is past the other gives no elements, so it needs no limit on that side.
        if step > 0:
            start, stop = greatest(counted(start, 0), 0), least(counted(stop, size), size)
        else:
            start, stop = least(counted(start, size - 1), size - 1), greatest(counted(stop, -1), -1)
        return Positions(start, greatest(ceil_divide(stop - start, step), 0), step)


def select_ranges(x: Tensor, ranges: Mapping[int, range | Positions]) -> Tensor:
    """The elements at a range of positions along some axes, and all along the others."""
    given = (ranges.get(axis, Positions(0, size)) for axis, size in enumerate(x.shape))
    every = [Positions(r.start, len(r), r.step) if isinstance(r, range) else r for r in given]
    every = [Positions(start if n else 0, n, step if most_of(n) > 1 else 1) for start, n, step in every]
    if every == [Positions(0, size) for size in x.shape]:
        return x
    return make(
        SliceOp,
        x,
        given=Form(tuple(positions.length for positions in every), x.dtype),
        letters=x.axes,
        starts=tuple(positions.start for positions in every),
        steps=tuple(positions.step for positions in every),
    )


def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    return select_ranges(x, {i: Positions(x.shape[i] - 1, x.shape[i], -1) for i in as_axes(x, axis)})


def split(x: TensorLike, sections: Ints, axis: Axis = 0) -> list[Tensor]:
    """Cut x into `sections` equal parts, or at the positions that `sections` lists."""
    x = as_tensor(x)
    axis = as_axis(x, axis)
    size = x.shape[axis]
    if is_sequence(sections):
        cuts = [0, *as_sizes(sections), size]
    elif 0 < (count := as_int(sections)) <= MAX_OPS and size % count == 0:
        cuts = [size // count * i for i in range(count + 1)]
    else:
        raise refusal(f"cannot split axis {axis} of {x.shape} into {count} equal parts")
    return [select_ranges(x, {axis: Positions.of(size, slice(*ends))}) for ends in itertools.pairwise(cuts)]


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
        if not may_match(piece.shape, pieces[0].shape):
            raise refusal(f"cannot stack shapes {pieces[0].shape} and {piece.shape}")
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis)


def _repeat_axis(x: Tensor, axis: int, outer: int, inner: int) -> Tensor:
    """Axis `axis`, as a whole `outer` times, with each element `inner` times."""
    if outer == inner == 1:
        return x
    size = x.shape[axis]
    sides = x.shape[:axis], x.shape[axis + 1 :]
    before, after = (([math.prod(side)] if is_static(side) else side) for side in sides)
    if len(sides[1]) == 2:  # matrices stay whole, so that a product can broadcast them instead
        after = sides[1]
    filled = broadcast_to(reshape(x, (*before, 1, size, 1, *after)), (*before, outer, size, inner, *after))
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
    return _repeat_axis(x, axis, 1, as_size(count))


def roll(x: TensorLike, shift: Ints, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(x.flatten(), shift, 0), x.shape)
    axes = as_axes(x, axis)
    for i, steps in zip(axes, as_sizes(shift, len(axes)), strict=True):
        size = x.shape[i]
        cut = -steps % (size or 1)
        x = concatenate(
            [select_ranges(x, {i: y}) for y in (Positions(cut, size - cut), Positions(0, cut))], i
        )
    return x


def as_fill(value: TensorLike, x: Tensor) -> Tensor:
    """One value of x's type."""
    fill = as_tensor(value).astype(x.dtype) if isinstance(value, Tensor | Size) else constant(value, x.dtype)
    return reshape(fill, ())


def pad(x: TensorLike, pad_width: Any, mode: PadMode = "constant", constant_values: TensorLike = 0) -> Tensor:
    """Extend x. A negative width removes elements instead.

    `pad_width` is a number, one (before, after) pair, a pair for each axis, or a dict of those by axis.
    """
    x = as_tensor(x)
    if isinstance(pad_width, dict):
        by_axis = {as_axis(x, axis): width for axis, width in pad_width.items()}
        pad_width = [as_sizes(by_axis.get(axis, 0), 2) for axis in range(x.ndim)]
    elif is_sequence(pad_width) and len(pad_width) == 1:
        pad_width = [pad_width[0]] * x.ndim
    elif is_sequence(pad_width) and len(pad_width) and not any(map(is_sequence, pad_width)):
        pad_width = [pad_width] * x.ndim
    widths = as_pads(pad_width, x.ndim)
    if any(most_of(size + sum(pair)) < 0 for size, pair in zip(x.shape, widths, strict=True)):
        raise refusal(f"pad: the widths {widths} remove more than the shape {x.shape} has")
    added = tuple((greatest(before, 0), greatest(after, 0)) for before, after in widths)
    if not isinstance(mode, str) or mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise refusal(f"pad: the mode is constant, edge, reflect, symmetric or wrap, not {mode!r}")
    shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
    if mode != "constant":
        for axis, (before, after) in enumerate(added):
            x = _pad_from_itself(x, axis, before, after, mode)
    elif any(map(any, added)):
        x = make(PadOp, x, as_fill(constant_values, x), letters=x.axes, pads=added)
    kept = (Positions(greatest(-before, 0), size) for (before, _), size in zip(widths, shape, strict=True))
    return select_ranges(x, dict(enumerate(kept)))


def _pad_from_itself(x: Tensor, axis: int, before: int, after: int, mode: Any) -> Tensor:
    if not before and not after:
        return x
    if not (size := x.shape[axis]):
        raise refusal(f"pad: mode {mode!r} cannot extend the empty axis {axis} of {x.shape}")
    check_generated(most_of(before + size + after))
    places = arange(-before, 0), arange(size, size + after)
    ends = (make(GatherOp, x, _folded_into(i, size, mode), axis=axis) for i in places)
    return concatenate([next(ends), x, next(ends)], axis)


def _folded_into(places: Tensor, size: int, mode: PadMode) -> Tensor:
    """The position inside an axis that padding repeats at each of these places outside it."""
    if mode == "edge":
        return clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    period = greatest(2 * size - 2 * (mode == "reflect"), 1)
    return minimum(places % period, period - (mode == "symmetric") - places % period)


def sliding_window_view(x: TensorLike, window_shape: Ints, axis: Axes = None) -> Tensor:
    """Each window's position stays on its axis, and the positions within it are new last axes."""
    x = as_tensor(x)
    axes = as_axes(x, axis)
    for i, window in zip(axes, as_ints(window_shape, len(axes)), strict=True):
        if not 0 <= window <= most_of(x.shape[i]):
            raise refusal(f"a window of {window} does not fit in axis {i} of {x.shape}")
        count = x.shape[i] - window + 1
        check_generated(most_of(count) * max(window, 1))
        positions = constant(np.arange(most_of(count))[:, None] + np.arange(window), copy=False)
        x = moveaxis(make(GatherOp, x, select_ranges(positions, {0: Positions(0, count)}), axis=i), i + 1, -1)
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
