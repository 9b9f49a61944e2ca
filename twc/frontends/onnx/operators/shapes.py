"""Operators that rearrange a tensor by what is known when compiling."""

import itertools
import math
from collections.abc import Sequence

from twc.dialects.core.elements import INT64
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axes, as_axis, as_shape, as_tensor, select_ranges
from twc.dialects.tensor.ops import broadcast_shapes
from twc.frontends.onnx.conversion.registry import Ints, operator, operators
from twc.frontends.onnx.conversion.static import known_ints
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
    return twct.squeeze(x, axes or None)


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
    if not (starts.is_constant and ends.is_constant):
        return _moving_window(x, starts.astype(INT64), ends.astype(INT64), numbers, steps)
    ranges: dict[int, range] = {}
    bounds = known_ints(starts, "starts"), known_ints(ends, "ends")
    for axis, start, end, step in zip(numbers, *bounds, steps, strict=True):
        # Unlike Python, ONNX moves a start before the axis up to 0 even when stepping backwards.
        ranges[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return select_ranges(x, ranges)


def _moving_window(x: Tensor, starts: Tensor, ends: Tensor, axes: Sequence[int], steps: list[int]) -> Tensor:
    """A slice whose bounds follow a loop's counter, as in x[i : i + 2]. Its lengths must stay the same."""
    name = "ends" if starts.is_constant else "starts"
    sizes, strides = twct.constant([x.shape[axis] for axis in axes], INT64), twct.constant(steps, INT64)
    backwards = (strides < 0).astype(INT64)
    starts, ends = (twct.where(bound < 0, bound + sizes, bound) for bound in (starts, ends))
    starts, ends = twct.clip(starts, 0, sizes - backwards), twct.clip(ends, -backwards, sizes - backwards)
    lengths = known_ints(twct.maximum(-((starts - ends) // strides), 0), name)
    for axis, start, length, step in zip(axes, starts, lengths, steps, strict=True):
        if length < x.shape[axis] or step < 0:
            x = twct.take(x, start + twct.arange(length) * step, axis)
    return x


@operator("Split")
def split_(
    x: Tensor, split: Ints | None = None, *, axis: int, output_count: int, num_outputs: int = 0
) -> list[Tensor]:
    size = x.shape[as_axis(x, axis)]
    if not split:
        each = -(-size // num_outputs) if num_outputs else size // output_count
        split = [min(each, max(size - part * each, 0)) for part in range(output_count)]
    if sum(split) != size or min(split) < 0 or len(split) != output_count:
        raise Error(f"cannot split axis {axis} of {x.shape} into {output_count} outputs of sizes {split}")
    return twct.split(x, list(itertools.accumulate(split[:-1])), axis)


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
    x = twct.pad(x, {axis: (min(before, 0), min(after, 0)) for axis, (before, after) in widths.items()})
    added = {axis: (max(before, 0), max(after, 0)) for axis, (before, after) in widths.items()}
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
