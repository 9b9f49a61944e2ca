"""Operators that rearrange a tensor by what is known when compiling."""

import itertools
import math
from collections.abc import Sequence

from twc.dialects.core.elements import INT64
from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import greatest, least, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import (
    Positions,
    Tensor,
    as_axes,
    as_axis,
    as_shape,
    as_tensor,
    select_ranges,
)
from twc.dialects.tensor.ops import broadcast_shapes
from twc.frontends.layers.formulas import formulas_of, require_shape, squeezed
from twc.frontends.onnx.conversion.registry import Ints, operator, operators
from twc.frontends.onnx.conversion.static import known_or_bounded
from twc.frontends.onnx.operators.attributes import choose, paired

operators(
    {
        "Concat": lambda *xs, axis: twct.concatenate(xs, axis),
        "Transpose": lambda x, *, perm=None: twct.transpose(x, perm),
        "Trilu": lambda x, k=0, *, upper: (twct.triu if upper else twct.tril)(x, twct.reshape(k, ())),
    }
)


@operator("Reshape")
def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if not allowzero and 0 in shape[x.ndim :]:
        raise Error(f"the shape {shape} copies a size that {x.shape} lacks")
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape)])


@operator("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    cut = axis if axis == x.ndim else as_axis(x, axis)
    return x.reshape(math.prod(x.shape[:cut]), math.prod(x.shape[cut:]))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    return squeezed(x, axes or ())


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return twct.expand_dims(x, axes)


@operator("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    return twct.broadcast_to(x, broadcast_shapes(x.shape, as_shape(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != x.ndim:
        raise Error(f"needs one repeat for each axis of {x.shape}, not {repeats}")
    return twct.tile(x, repeats)


@operator("Slice")
def slice_(
    x: Tensor,
    starts: Tensor | list[int],
    ends: Tensor | list[int],
    axes: Ints | None = None,
    steps: Ints | None = None,
) -> Tensor:
    starts, ends = (as_tensor(bounds).flatten() for bounds in (starts, ends))
    numbers = as_axes(x, range(len(starts)) if axes is None else axes)
    steps = steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(numbers) == len(steps) or 0 in steps:
        raise Error("needs as many starts, ends, axes and steps, and no step of 0")
    firsts, lasts = formulas_of(starts), formulas_of(ends)
    if firsts is None or lasts is None:
        return _moving_window(x, starts.astype(INT64), ends.astype(INT64), numbers, steps)
    ranges: dict[int, Positions] = {}
    for axis, start, end, step in zip(numbers, firsts, lasts, steps, strict=True):
        # Unlike Python, ONNX moves a start before the axis up to 0 even when stepping backwards.
        start = greatest(start, -x.shape[axis]) if step < 0 else start
        ranges[axis] = Positions.of(x.shape[axis], slice(start, end, step))
    return select_ranges(x, ranges)


def _moving_window(x: Tensor, starts: Tensor, ends: Tensor, axes: Sequence[int], steps: list[int]) -> Tensor:
    """A slice whose bounds come from data or follow a loop's counter, as in x[i : i + 2]."""
    name = "ends" if starts.is_constant else "starts"
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, backwards = x.shape[axis], int(step < 0)
        start, end = (twct.where(bound < 0, bound + size, bound) for bound in (start, end))
        start, end = twct.clip(start, 0, size - backwards), twct.clip(end, -backwards, size - backwards)
        count = twct.maximum(-((start - end) // step), 0)
        (length,) = known_or_bounded(count, name, [-(-size // abs(step))])
        if (first := formulas_of(start)) is not None:
            x = select_ranges(x, {axis: Positions(first[0], length, step)})
        elif length != size or step < 0:
            x = twct.take(x, start + twct.arange(length) * step, axis)
    return x


@operator("Split")
def split_(
    x: Tensor, split: Tensor | list[int] | None = None, *, axis: int, output_count: int, num_outputs: int = 0
) -> list[Tensor]:
    size = x.shape[axis := as_axis(x, axis)]
    sizes = known_or_bounded(split, "split", [size] * output_count) if isinstance(split, Tensor) else split
    if not sizes:
        each = -(-size // num_outputs) if num_outputs else size // output_count
        sizes = [least(each, greatest(size - part * each, 0)) for part in range(output_count)]
    message = f"cannot split axis {axis} of {x.shape} into {output_count} outputs of sizes {sizes}"
    if min(map(most_of, sizes)) < 0 or len(sizes) != output_count:
        raise Error(message)
    require_shape((sum(sizes),), [(size,)], message)
    starts = itertools.accumulate(sizes, initial=0)
    return [select_ranges(x, {axis: Positions(*part)}) for part in zip(starts, sizes, strict=False)]


@operator("Pad")
def pad(
    x: Tensor, pads: Ints, value: Tensor | float | None = None, axes: Ints | None = None, *, mode: str
) -> Tensor:
    numbers = as_axes(x, axes)
    widths = dict(zip(numbers, paired(pads, len(numbers)), strict=True))
    if value is None or (isinstance(value, Tensor) and not value.size):
        value = 0
    if mode == "constant":
        return twct.pad(x, widths, "constant", value)
    # What is cut off is not there to be mirrored or wrapped.
    x = twct.pad(x, {axis: (least(before, 0), least(after, 0)) for axis, (before, after) in widths.items()})
    added = {axis: (greatest(before, 0), greatest(after, 0)) for axis, (before, after) in widths.items()}
    return twct.pad(x, added, choose("mode", mode, {"edge": "edge", "reflect": "reflect", "wrap": "wrap"}))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, c, h, w = x.shape
    b, depth = blocksize, c // blocksize**2
    split, order = choose(
        "mode", mode, {"DCR": ((b, b, depth), (0, 3, 4, 1, 5, 2)), "CRD": ((depth, b, b), (0, 1, 4, 2, 5, 3))}
    )
    return x.reshape(n, *split, h, w).transpose(order).reshape(n, depth, h * b, w * b)


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    return x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, c * b * b, h // b, w // b)
