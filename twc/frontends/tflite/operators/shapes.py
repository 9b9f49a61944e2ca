"""Operators that change a tensor's shape or the order of its elements. They leave its integers as they are."""

import math
from collections.abc import Sequence
from itertools import accumulate, chain

from tflite import MirrorPadMode

from twc.dialects.core.elements import INT32, INT64
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axis, require
from twc.frontends.layers.formulas import from_formulas, squeezed
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.operand import Operand, require_rank, require_same_type
from twc.frontends.tflite.model.records import Declared


@operator("RESHAPE")
def reshape(
    x: Operand, shape: Operand | None = None, *, out: Declared, new_shape: Sequence[int] = ()
) -> Tensor:
    """Micro goes by the output's shape alone. The others still hold when the model's inputs are resized."""
    if shape is not None and shape.is_known and shape.ndim == 1 and shape.dtype == INT32:
        return x.reshape(shape.ints())
    return x.reshape(new_shape if new_shape and tuple(new_shape) != (0,) else out.shape)


@operator("SQUEEZE")
def squeeze(x: Operand, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    return squeezed(x, sorted({as_axis(x, axis) for axis in squeeze_dims}))


@operator("EXPAND_DIMS")
def expand_dims(x: Operand, axis: Operand) -> Tensor:
    return twct.expand_dims(x, axis.one_int())


@operator("TRANSPOSE")
def transpose(x: Operand, order: Operand) -> Tensor:
    return twct.transpose(x, order.ints())


@operator("REVERSE_V2")
def reverse(x: Operand, axes: Operand) -> Tensor:
    return twct.flip(x, axes.ints())


@operator("BROADCAST_TO")
def broadcast_to(x: Operand, shape: Operand) -> Tensor:
    return twct.broadcast_to(x, shape.ints())


@operator("SHAPE")
def shape_of(x: Operand, *, out: Declared) -> Tensor:
    return from_formulas(x.shape, [x.ndim], out.dtype)


@operator("BROADCAST_ARGS", on=[INT32, INT64])
def broadcast_args(a: Operand, b: Operand) -> Tensor:
    require_same_type(a, b)
    first, second = (twct.pad(x, (max(a.size, b.size) - x.size, 0), constant_values=1) for x in (a, b))
    require((first == second) | (first == 1) | (second == 1), "the shapes do not broadcast")
    return twct.where(first == 1, second, first)


@operator("FILL")
def fill(shape: Operand, value: Operand) -> Tensor:
    return twct.full(shape.ints(), value.reshape(()))


@operator("ZEROS_LIKE")
def zeros_like(x: Operand) -> Tensor:
    return twct.zeros_like(x)


# Joining and parting


@operator("CONCATENATION")
def concatenation(
    first: Operand, *others: Operand, axis: int = 0, fused_activation_function: int = 0
) -> Tensor:
    require_same_type(first, *others)
    if fused_activation_function:
        raise UnsupportedError("a fused activation is not supported")
    return twct.concatenate([first, *others], axis)


@operator("PACK")
def pack(first: Operand, *others: Operand, axis: int = 0) -> Tensor:
    require_same_type(first, *others)
    return twct.stack([first, *others], axis)


@operator("UNPACK")
def unpack(x: Operand, *, outs: Sequence[Declared], axis: int = 0) -> list[Tensor]:
    return [twct.squeeze(part, axis) for part in twct.split(x, len(outs), axis)]


@operator("SPLIT")
def split(axis: Operand, x: Operand, *, outs: Sequence[Declared]) -> list[Tensor]:
    return twct.split(x, len(outs), axis.one_int())


@operator("SPLIT_V")
def split_by_sizes(x: Operand, sizes: Operand, axis: Operand) -> list[Tensor]:
    along, given = as_axis(x, axis.one_int()), sizes.ints()
    lengths = [x.shape[along] - sum(given) - 1 if size == -1 else size for size in given]
    if sum(lengths) != x.shape[along] or min(lengths) < 0:
        raise Error(f"the sizes {given} do not split an axis of {x.shape[along]}")
    return twct.split(x, list(accumulate(lengths[:-1])), along)


# Padding


def _pairs(widths: Operand, count: int) -> list[list[int]]:
    if widths.size != 2 * count or widths.known().min(initial=0) < 0:
        raise Error(f"the input {widths.label} should be {count} pairs of numbers from 0 up")
    return widths.known().reshape(count, 2).tolist()


def _zero_of(out: Declared) -> int:
    return out.zero_point if out.quantization else 0


@operator("PAD", "PADV2")
def pad(x: Operand, widths: Operand, value: Operand | None = None, *, out: Declared) -> Tensor:
    filling = _zero_of(out) if value is None else value.reshape(())
    return twct.pad(x, _pairs(widths, x.ndim), constant_values=filling)


@operator("MIRROR_PAD")
def mirror_pad(x: Operand, widths: Operand, *, mode: int = MirrorPadMode.REFLECT) -> Tensor:
    pairs, skips_edge = _pairs(widths, x.ndim), mode == MirrorPadMode.REFLECT
    if any(max(pair) > max(size - skips_edge, 0) for pair, size in zip(pairs, x.shape, strict=True)):
        raise Error(f"the widths {pairs} mirror more than the shape {list(x.shape)} has")
    return twct.pad(x, pairs, "reflect" if skips_edge else "symmetric")


# Blocks


@operator("SPACE_TO_DEPTH")
def space_to_depth(x: Operand, *, block_size: int) -> Tensor:
    require_rank(x, 4)
    (batch, height, width, channels), n = x.shape, _positive(block_size)
    blocks = x.reshape(batch, height // n, n, width // n, n, channels).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(batch, height // n, width // n, n * n * channels)


@operator("DEPTH_TO_SPACE")
def depth_to_space(x: Operand, *, block_size: int) -> Tensor:
    require_rank(x, 4)
    (batch, height, width, channels), n = x.shape, _positive(block_size)
    blocks = x.reshape(batch, height, width, n, n, channels // n**2).transpose(0, 1, 3, 2, 4, 5)
    return blocks.reshape(batch, height * n, width * n, channels // n**2)


def _positive(size: int) -> int:
    if size < 1:
        raise Error(f"a block's size must be at least 1, not {size}")
    return size


@operator("SPACE_TO_BATCH_ND")
def space_to_batch(x: Operand, block: Operand, widths: Operand, *, out: Declared) -> Tensor:
    require_rank(x, 3, 4)
    sizes, rank = list(map(_positive, block.ints())), x.ndim - 2
    padded = twct.pad(x, [(0, 0), *_pairs(widths, rank), (0, 0)], constant_values=_zero_of(out))
    pairs = [(length // size, size) for length, size in zip(padded.shape[1:-1], sizes, strict=True)]
    blocks = padded.reshape(x.shape[0], *chain(*pairs), x.shape[-1])
    moved = twct.moveaxis(blocks, range(2, 2 * rank + 1, 2), range(rank))
    return moved.reshape(math.prod(sizes) * x.shape[0], *moved.shape[rank + 1 :])


@operator("BATCH_TO_SPACE_ND")
def batch_to_space(x: Operand, block: Operand, crops: Operand) -> Tensor:
    require_rank(x, 3, 4)
    sizes, rank = list(map(_positive, block.ints())), x.ndim - 2
    blocks = x.reshape(*sizes, x.shape[0] // math.prod(sizes), *x.shape[1:])
    moved = twct.moveaxis(blocks, range(rank), range(2, 2 * rank + 1, 2))
    lengths = [length * size for length, size in zip(x.shape[1:-1], sizes, strict=True)]
    cut = [(-before, -after) for before, after in _pairs(crops, rank)]
    return twct.pad(moved.reshape(moved.shape[0], *lengths, x.shape[-1]), [(0, 0), *cut, (0, 0)])
