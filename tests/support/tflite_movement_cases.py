"""Random models of the TFLite operators that only move elements."""

import math

import numpy as np
from tflite import TensorType
from tflite_drawing import REAL, case
from tflite_models import Op, Tensor, constant


def _moved(d, x, result, *others, table=None, **options):
    """An operator whose output has the shape of NumPy's `result`."""
    inputs = [each if isinstance(each, Tensor) else constant(each) for each in others]
    return Op(d.kind, [x, *inputs], x.like(np.shape(result)), table, **options)


@case("RESHAPE", f"{REAL} int32 bool")
def reshape(d):
    x = d.tensor(d.shape())
    shape = [x.shape[-1], -1]
    result = x.sample.reshape(shape)
    return d.pick(_moved(d, x, result, shape), _moved(d, x, result, table="Reshape", new_shape=shape))


@case("SQUEEZE", REAL)
def squeeze(d):
    x, axes = d.tensor([1, d.int(2, 4), 1, 3]), d.pick([], [0], [-2, 0])
    return _moved(d, x, x.sample.squeeze(tuple(axes) or None), table="Squeeze", squeeze_dims=axes)


@case("EXPAND_DIMS", REAL)
def expand_dims(d):
    x, axis = d.tensor(d.shape(1, 3)), d.int(-2, 1)
    return _moved(d, x, np.expand_dims(x.sample, axis), [axis])


@case("TRANSPOSE", REAL)
def transpose(d):
    x = d.tensor(d.shape(1, 5))
    order = d.random.permutation(len(x.shape))
    return _moved(d, x, x.sample.transpose(order), order)


@case("REVERSE_V2", REAL)
def reverse(d):
    x = d.tensor(d.shape(2))
    return _moved(d, x, x.sample, d.pick([0], [-1], [0, 1]))


@case("BROADCAST_TO", REAL)
def broadcast_to(d):
    x, _, shape = d.broadcasting()
    return _moved(d, x, np.empty(shape), shape)


@case("SHAPE", "int8")
def shape_of(d):
    x = d.tensor(d.shape())
    return Op(d.kind, [x], Tensor([len(x.shape)], "int32"), "Shape", out_type=TensorType.INT32)


@case("BROADCAST_ARGS", "int32")
def broadcast_args(d):
    a, b, shape = d.broadcasting()
    inputs = [Tensor([len(x.shape)], "int32", sample=np.array(x.shape, "int32")) for x in (a, b)]
    return Op(d.kind, inputs, Tensor([len(shape)], "int32"))


@case("FILL", "int8 int32 float32")
def fill(d):
    value, shape = d.tensor([]), d.shape()
    return Op(d.kind, [constant(shape), value], value.like(shape))


@case("CONCATENATION", f"{REAL} int32 bool")
def concatenation(d):
    x = d.tensor(d.shape())
    axis = d.int(-len(x.shape), len(x.shape) - 1)
    others = [d.also(x, x.sample.take([0] * d.int(1, 4), axis).shape) for _ in range(d.int(1, 3))]
    result = np.concatenate([each.sample for each in (x, *others)], axis)
    return _moved(d, x, result, *others, table="Concatenation", axis=axis)


@case("PACK", REAL)
def pack(d):
    x, count, axis = d.tensor(d.shape(1, 3)), d.int(1, 4), d.int(-2, 1)
    others = [d.also(x, x.shape) for _ in range(count - 1)]
    return _moved(
        d, x, np.stack([x.sample] * count, axis), *others, table="Pack", values_count=count, axis=axis
    )


@case("UNPACK", REAL)
def unpack(d):
    x, axis = d.tensor(d.shape(3)), d.pick(0, 1, -2)
    outputs = [x.like(part.shape) for part in np.moveaxis(x.sample, axis, 0)]
    return Op(d.kind, [x], outputs, "Unpack", num=len(outputs), axis=axis)


@case("SPLIT SPLIT_V", REAL)
def split(d):
    x, axis = d.tensor([6, d.int(1, 3), 12]), d.pick(0, -1)
    parts = np.split(x.sample, d.int(1, 3) if d.kind == "SPLIT" else [d.int(1, 2), d.int(3, 5)], axis)
    outputs, sizes = [x.like(part.shape) for part in parts], [part.shape[axis] for part in parts]
    inputs = (
        [constant(axis), x]
        if d.kind == "SPLIT"
        else [x, constant([d.pick(-1, sizes[0]), *sizes[1:]]), constant(axis)]
    )
    return Op(d.kind, inputs, outputs, d.kind.title().replace("_", ""), num_splits=len(parts))


@case("PAD PADV2", REAL)
@case("MIRROR_PAD", "int8 float32")
def pad(d):
    x, mode = d.tensor(d.shape()), d.int(0, 1)
    widths = [[d.int(0, min(size - 1 + mode, 3)) for _ in "ab"] for size in x.shape]
    options = {"table": "MirrorPad", "mode": mode} if d.kind == "MIRROR_PAD" else {}
    return _moved(d, x, np.pad(x.sample, widths), widths, *[d.also(x, [1])] * (d.kind == "PADV2"), **options)


@case("SPACE_TO_DEPTH DEPTH_TO_SPACE", "int8 float32")
def depth_blocks(d):
    n, batch, height, width, channels = (d.int(1, 3) for _ in range(5))
    shapes = [batch, height * n, width * n, channels], [batch, height, width, channels * n * n]
    before, after = shapes if d.kind == "SPACE_TO_DEPTH" else shapes[::-1]
    return _moved(d, d.tensor(before), np.empty(after), table=d.kind.title().replace("_", ""), block_size=n)


@case("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", "int8 float32")
def batch_blocks(d):
    rank, batch, channels = d.int(1, 2), d.int(1, 2), d.int(1, 5)
    block, counts = ([d.int(low, low + 2) for _ in range(rank)] for low in (1, 3))
    most = d.kind == "BATCH_TO_SPACE_ND"  # Micro never sets the value that it pads with
    edges = [[d.int(0, most), d.int(0, most)] for _ in block]
    space = [n * count - sum(pair) for n, count, pair in zip(block, counts, edges, strict=True)]
    shapes = [batch, *space, channels], [batch * math.prod(block), *counts, channels]
    before, after = shapes if d.kind == "SPACE_TO_BATCH_ND" else shapes[::-1]
    return _moved(d, d.tensor(before), np.empty(after), block, edges)


@case("RESIZE_BILINEAR", "int8 float32")
@case("RESIZE_NEAREST_NEIGHBOR", REAL)
def resize(d):
    x, size = (
        d.tensor([d.int(1, 2), d.int(1, 9), d.int(1, 9), d.pick(1, 3, 16)]),
        [d.int(1, 20), d.int(1, 20)],
    )
    options = d.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    result = np.empty([x.shape[0], *size, x.shape[3]])
    return _moved(d, x, result, size, table=d.kind.title().replace("_", ""), **options)


def _indices(d, shape, sizes):
    values = d.random.integers(0, sizes, shape).astype("int32")
    return Tensor(shape, "int32", sample=values, values=d.pick(None, values))


@case("GATHER", "int8 float32")
def gather(d):
    x = d.tensor(d.shape())
    axis = d.int(0, len(x.shape) - 1)
    shared, own = d.int(0, axis), d.shape(1, 2)[-2:]
    indices = _indices(d, [*x.shape[:shared], *own], x.shape[axis])
    result = np.empty([*x.shape[:axis], *own, *x.shape[axis + 1 :]])
    return _moved(d, x, result, indices, table="Gather", axis=axis, batch_dims=shared)


@case("GATHER_ND", "int8 float32")
def gather_nd(d):
    x = d.tensor(d.shape())
    count, rows = d.int(1, len(x.shape)), d.shape(1, 2)
    return _moved(d, x, np.empty([*rows, *x.shape[count:]]), _indices(d, [*rows, count], x.shape[:count]))


@case("EMBEDDING_LOOKUP", "int8 float32")
def embedding_lookup(d):
    table, count = d.tensor(d.shape(2)), d.int(1, 9)
    table.values, table.zero_point, shape = table.sample, 0, [count, *table.shape[1:]]
    indices = _indices(d, [count], table.shape[0])
    indices.values = None
    return Op(d.kind, [indices, table], d.pick(table.like(shape), Tensor(shape)))


def _part(d, x):
    """The start of a part of x, which may be known only at run time, and its size."""
    size = [d.int(1, length) for length in x.shape]
    return _indices(d, [len(size)], np.subtract(x.shape, size) + 1), size


@case("SLICE", f"{REAL} int32")
def slice_of(d):
    x = d.tensor(d.shape())
    start, size = _part(d, x)
    return _moved(
        d,
        x,
        np.empty(size),
        start,
        [
            d.pick(n, -1) if n == length and start.values is not None else n
            for n, length in zip(size, x.shape, strict=True)
        ],
    )


@case("DYNAMIC_UPDATE_SLICE", REAL)
def dynamic_update_slice(d):
    x = d.tensor(d.shape())
    start, size = _part(d, x)
    start.sample += d.random.integers(-2, 3, len(size), "int32")
    return _moved(d, x, x.sample, d.also(x, size), start)


@case("STRIDED_SLICE", f"{REAL} int32")
def strided_slice(d):
    x = d.tensor(d.shape())
    index, rows, masks = [], [], dict.fromkeys(["begin_mask", "end_mask", "shrink_axis_mask"], 0)
    for axis, length in enumerate(x.shape):
        step, first = d.pick(1, 1, 2, -1, -3), d.int(0, length - 1)
        start, stop = (
            first - length * d.flag(),
            d.int(first + 1, length + 2) if step > 0 else d.int(-length - 2, first - length - 1),
        )
        shrinks, from_start, to_end = not d.int(0, 4), not d.int(0, 3), not d.int(0, 3)
        rows.append((start, start + 1, 1) if shrinks else (start, stop, step))
        index.append(
            start if shrinks else slice(None if from_start else start, None if to_end else stop, step)
        )
        for name, is_set in zip(
            masks, (from_start and not shrinks, to_end and not shrinks, shrinks), strict=True
        ):
            masks[name] |= is_set << axis
    return _moved(d, x, x.sample[tuple(index)], *zip(*rows, strict=True), table="StridedSlice", **masks)
