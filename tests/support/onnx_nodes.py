"""Random nodes, in the opsets and with the attributes that ONNX's own tests leave out."""

import numpy as np
from onnx_models import Stored, floats, ints, one_node

MICROSOFT = "com.microsoft"


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.pick(0, 1)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 5)

    def real(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def whole(self, shape, low, high, dtype=np.int64):
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def bytes(self, dtype, *shape):
        return self.whole(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)

    def weights(self, dtype, *shape):
        """Signed ones have 7 bits: on CPUs without VNNI, ONNX Runtime saturates larger products with uint8."""
        return self.bytes(dtype, *shape) >> (dtype == np.int8)

    def axis(self, rank, opset):
        return self.int(-rank if opset >= 11 else 0, rank - 1)

    def axes(self, rank, opset):
        chosen = self.rng.permutation(rank)[: self.int(1, rank)].tolist()
        return [axis - rank * self.flag() * (opset >= 11) for axis in chosen]

    def quantization(self, dtype, *shape, scale=0.02):
        scales = np.asarray(scale * self.rng.uniform(0.5, 2, shape), np.float32)
        return Stored(scales), Stored(self.bytes(dtype, *shape))

    def quantized(self, dtype, *shape):
        return self.bytes(dtype, *shape), *self.quantization(dtype)

    def windows(self, rank, dilated=True):
        """The attributes of a convolution or a pool that fits in 7 elements or more."""
        window = self.ints(rank, 2, 3)
        attributes = {"kernel_shape": window, "strides": [self.int(1, size) for size in window]}
        if self.int(0, 2) == 0:
            return attributes | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        attributes["pads"] = [self.int(0, size - 1) for size in window * 2]
        return attributes | ({"dilations": self.ints(rank, 1, 2)} if dilated else {})


def by_version(modern, name, values):
    """The inputs and attributes that pass a list which once was an attribute."""
    return ([ints(*values)], {}) if modern else ([], {name: values})


def reduction(d):
    names = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
    name, opset, shape = d.pick(*names), d.pick(7, 11, 13, 18), d.shape()
    x = d.real(*shape) if name in ("LogSumExp", "Prod") or d.flag() else d.whole(shape, -9, 9, np.int32)
    inputs, attributes = by_version(opset >= (13 if name == "Sum" else 18), "axes", d.axes(x.ndim, opset))
    return one_node(f"Reduce{name}", opset, x, *inputs, keepdims=d.flag(), **attributes)


def softmax(d):
    x, opset = d.real(*d.shape(2)), d.pick(7, 11, 13)
    axis = {"axis": d.axis(x.ndim, opset)} if d.flag() else {}
    return one_node(d.pick("Softmax", "LogSoftmax", "Hardmax"), opset, x, **axis)


def slicing(d):
    x, opset = d.real(*d.shape()), d.pick(9, 10, 13)
    axes = d.axes(x.ndim, opset)
    starts, ends = d.ints(len(axes), -7, 7), [d.pick(d.int(-7, 7), -(2**63), 2**62) for _ in axes]
    if opset < 10:
        return one_node("Slice", opset, x, starts=starts, ends=ends, axes=axes)
    steps = [d.pick(-3, -1, 1, 2) for _ in axes]
    return one_node("Slice", opset, x, *(ints(*values) for values in (starts, ends, axes, steps)))


def padding(d):
    shape, opset = d.ints(d.int(1, 3), 5, 7), d.pick(7, 11, 19)
    mode, pads = (
        d.pick("constant", "edge", "reflect", "wrap" if opset == 19 else "edge"),
        d.ints(2 * len(shape), -1, 2),
    )
    if opset == 7:
        return one_node("Pad", opset, d.real(*shape), pads=pads, mode=mode, value=1.5)
    return one_node("Pad", opset, d.real(*shape), ints(*pads), d.real(), mode=mode)


def splitting(d):
    sizes, opset = d.ints(3, 0, 3), d.pick(7, 11, 13, 18)
    inputs, attributes = by_version(opset >= 13, "split", sizes)
    return one_node("Split", opset, d.real(2, sum(sizes)), *inputs, outputs=3, axis=1, **attributes)


def unsqueezing(d):
    opset = d.pick(7, 11, 13)
    axes = d.axes(4, opset)
    inputs, attributes = by_version(opset >= 13, "axes", axes)
    name, shape = d.pick(("Squeeze", [1] * 4), ("Unsqueeze", [2] * (4 - len(axes))))
    return one_node(name, opset, d.real(*shape), *inputs, **attributes)


def clipping(d):
    if d.flag():
        return one_node("Clip", 7, d.real(9), **d.pick({"min": -0.5}, {"max": 0.5}, {"min": 0.5, "max": 0.7}))
    return one_node("Clip", 13, d.real(9), d.pick(None, d.real()), d.pick(None, d.real()))


def ranking(d):
    length, opset = d.pick(1, 7, 300), d.pick(9, 10, 11)
    k, x = (
        d.int(1, min(length, 9)),
        d.whole((2, length, 3), -20, 20, np.float32 if opset < 11 or d.flag() else np.int32),
    )
    if opset == 9:
        return one_node("TopK", opset, x, outputs=2, axis=1, k=k)
    return one_node(
        "TopK", opset, x, ints(k), outputs=2, axis=1, **({"largest": d.flag()} if opset > 10 else {})
    )


def indexing(d):
    x = d.real(*d.shape())
    axis = d.axis(x.ndim, 13)
    shape = [d.int(1, size + 2 * (i == axis % x.ndim)) for i, size in enumerate(x.shape)]
    indices = d.whole(shape, -x.shape[axis], x.shape[axis] - 1, d.pick(np.int32, np.int64))
    if d.flag():
        return one_node(d.pick("Gather", "GatherElements"), 13, x, indices, axis=axis)
    reduction = d.pick("add", "mul", "max", "min")
    return one_node("ScatterElements", 18, x, indices, d.real(*shape), axis=axis, reduction=reduction)


def convolution(d):
    rank, groups = d.int(1, 3), d.int(1, 3)
    attributes, depth, filters = d.windows(rank), d.int(1, 3), d.int(1, 3)
    x = d.real(d.int(1, 2), groups * depth, *d.ints(rank, 7, 9))
    transposed = d.flag()
    channels = (groups * depth, filters) if transposed else (groups * filters, depth)
    weights = d.pick(Stored, np.asarray)(d.real(*channels, *attributes["kernel_shape"]))
    if transposed and "pads" in attributes:
        attributes["output_padding"] = [d.int(0, stride - 1) for stride in attributes["strides"]]
    name = "ConvTranspose" if transposed else "Conv"
    return one_node(name, d.pick(11, 22), x, weights, d.real(groups * filters), group=groups, **attributes)


def pooling(d):
    name, rank = d.pick("MaxPool", "AveragePool", "LpPool"), d.int(1, 3)
    x, attributes = d.real(2, 2, *d.ints(rank, 7, 9)), d.windows(rank)
    if "pads" in attributes:
        attributes["ceil_mode"] = d.flag()
    extra = {
        "MaxPool": {"storage_order": d.flag()},
        "AveragePool": {"count_include_pad": d.flag()},
        "LpPool": {"p": 3},
    }
    return one_node(name, 22, x, outputs=d.int(1, 2) if name == "MaxPool" else 1, **attributes, **extra[name])


def resizing(d):
    x, opset = d.real(1, 2, d.int(2, 7), d.int(2, 7)), d.pick(7, 9, 10, 11, 13, 19, 19)
    mode = d.pick("nearest", "linear", "cubic" if opset > 10 else "linear")
    scales = [1.0, 1.0, *(d.pick(1.0, 1.5, 2.0, 3.0, 0.75 if opset > 9 else 4.0) for _ in range(2))]
    if opset == 7:
        return one_node("Upsample", opset, x, mode=mode, scales=scales)
    if opset < 11:
        return one_node("Upsample" if opset == 9 else "Resize", opset, x, floats(*scales), mode=mode)
    transforms = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
    attributes = {
        "coordinate_transformation_mode": d.pick(
            *transforms, "half_pixel_symmetric" if opset == 19 else "half_pixel"
        ),
        "nearest_mode": d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "exclude_outside": d.flag() * (mode == "cubic"),
    }
    given = (
        [floats(*scales)]
        if d.flag()
        else [floats(), ints(1, 2, *(d.pick(1, 2, 4, 8) * n for n in x.shape[2:]))]
    )
    return one_node("Resize", opset, x, floats(), *given, mode=mode, **attributes)


def sampling(d):
    mode = d.pick("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else d.int(2, 3)
    x, grid = d.real(2, 3, *d.ints(rank, 2, 5)), d.real(2, *d.ints(rank, 1, 4), rank)
    padding_mode = d.pick("zeros", "border", "reflection")
    return one_node("GridSample", 20, x, grid, mode=mode, padding_mode=padding_mode, align_corners=d.flag())


def normalization(d):
    x = d.real(2, 4, 3, 5)
    scale, bias, mean, variance = d.real(4), d.real(4), d.real(4), abs(d.real(4)) + 0.1
    return d.pick(
        one_node("BatchNormalization", d.pick(7, 9, 15), x, scale, bias, mean, variance),
        one_node("BatchNormalization", 7, x, *(abs(d.real(4, 3, 5)) + 0.1 for _ in range(4)), spatial=0),
        one_node("InstanceNormalization", 7, x, scale, bias),
        one_node("GroupNormalization", 21, x, scale, bias, num_groups=2),
        one_node("LayerNormalization", 17, x, d.real(3, 5), outputs=3, axis=2),
        one_node("LRN", 7, x, size=d.pick(1, 3, 5), alpha=0.3),
        one_node("LpNormalization", 7, x, p=d.int(1, 2), axis=d.int(0, 3)),
    )


def recurrence(d):
    name, gates, functions = d.pick(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = d.pick("forward", "reverse", "bidirectional")
    count, (time, batch, width, size) = 1 + (direction == "bidirectional"), d.ints(4, 1, 5)
    weights = [d.pick(Stored, np.asarray)(d.real(count, gates * size, n) / 2) for n in (width, size)]
    optional = [
        d.real(count, 2 * gates * size),
        d.whole(batch, 1, time, np.int32),
        d.real(count, batch, size),
    ]
    attributes = {"direction": direction, "hidden_size": size} | d.pick({}, {"clip": 0.8})
    if d.flag():
        attributes["activations"] = [d.pick("Tanh", "Sigmoid", "Softsign") for _ in range(count * functions)]
    if name == "GRU":
        attributes["linear_before_reset"] = d.flag()
    if name == "LSTM":
        optional += [d.real(count, batch, size), d.real(count, 3 * size)]
        attributes["input_forget"] = d.flag()
    inputs = [d.real(time, batch, width), *weights, *(d.pick(x, None) for x in optional)]
    return one_node(name, d.pick(7, 14), *inputs, outputs=2 + (name == "LSTM"), **attributes)


def matrices(d):
    size, length = d.int(1, 5), d.int(3, 12)
    return d.pick(
        one_node("Det", 11, d.real(2, size, size)),
        one_node(
            "Gemm", 7, d.real(4, size), d.real(3, 4), d.real(3), transA=1, transB=1, alpha=0.5, beta=2.0
        ),
        one_node("DFT", 17, d.real(2, length, 2), Stored(np.array(d.int(2, 14))), inverse=d.flag()),
        one_node("DFT", 17, d.real(2, length, 1), onesided=1),
    )


def integer_product(d):
    kinds = d.pick((np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8))
    stored = d.pick(Stored, np.asarray)
    if d.flag():
        a, b = d.bytes(kinds[0], 2, 5, 37), stored(d.weights(kinds[1], 37, 19))
        return one_node(
            "MatMulInteger", 10, a, b, d.bytes(kinds[0]), stored(d.bytes(kinds[1], d.pick(1, 19)))
        )
    attributes = d.windows(2)
    x, weights = d.bytes(np.uint8, 1, 4, 7, 8), stored(d.bytes(np.uint8, 6, 2, *attributes["kernel_shape"]))
    return one_node(
        "ConvInteger", 10, x, weights, d.bytes(np.uint8), d.bytes(np.uint8), group=2, **attributes
    )


def quantized_layer(d):
    t = d.pick(np.uint8, np.int8)
    x, other, result = d.quantized(t, 2, 3, 7, 8), d.quantized(t, 2, 3, 7, 8), d.quantization(t, scale=0.05)
    sums, bias = d.quantization(t, scale=0.5), Stored(d.whole(6, -999, 999, np.int32))
    filters = Stored(d.weights(np.int8, 6, 3, 2, 3)), d.quantization(t, 6)[0], Stored(np.zeros(6, np.int8))
    matrix = Stored(d.weights(np.int8, 6, 8)), *filters[1:]
    probabilities = Stored(np.array(1 / 256, np.float32)), Stored(np.array(np.iinfo(t).min, t))

    def contrib(name, *inputs, **attributes):
        return one_node(name, 13, *inputs, domain=MICROSOFT, **attributes)

    return d.pick(
        one_node("QLinearConv", 10, *x, *filters, *sums, bias, pads=[1, 0, 1, 2]),
        one_node("QLinearMatMul", 10, *x, *d.quantized(t, 8, 5), *sums),
        one_node("DynamicQuantizeLinear", 11, d.real(4, 9), outputs=3),
        contrib("QGemm", *d.quantized(t, 5, 8), *matrix, bias, *d.pick(sums, ()), transB=1, alpha=0.5),
        contrib(d.pick("QLinearAdd", "QLinearMul"), *x, *other, *result),
        contrib("QLinearConcat", *result, *x, *other, axis=1),
        contrib("QLinearWhere", d.real(2, 3, 7, 8) > 0, *x, *other, *result),
        contrib("QLinearLeakyRelu", *x, *result, alpha=0.2),
        contrib("QLinearSigmoid", *x, *result),
        contrib("QLinearSoftmax", *x, *probabilities, axis=-1, opset=13),
        contrib("QLinearAveragePool", *x, *result, kernel_shape=[2, 2], channels_last=d.flag()),
        contrib("QLinearGlobalAveragePool", *x, *result, channels_last=d.flag()),
        contrib("QuantizeLinear", d.real(4, 3), *d.quantization(d.pick(t, np.int16), 3), axis=1),
        contrib("DequantizeLinear", *x),
    )


def quantized_weights(d):
    bits, blocks, x = d.pick(4, 8), d.int(1, 3), d.real(2, 3, 16)
    packed, scales = Stored(d.bytes(np.uint8, 5, blocks, 2 * bits)), Stored(d.real(5, blocks) / 50)
    zero_points = d.pick(None, Stored(d.bytes(np.uint8, 5, -(-blocks * bits // 8))))
    layout = {"K": 16 * blocks, "N": 5, "bits": bits, "block_size": 16}
    (a, a_scale, a_zero), (b, b_scale, b_zero) = d.quantized(np.uint8, 4, 16), d.quantized(np.uint8, 16, 5)
    name, inputs, attributes = d.pick(
        ("MatMulNBits", [d.real(3, 16 * blocks), packed, scales, zero_points], layout),
        ("DynamicQuantizeMatMul", [x, b, b_scale, b_zero, d.real(5)], {}),
        ("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero], {}),
    )
    return one_node(name, 13, *inputs, domain=MICROSOFT, **attributes)


def selection(d):
    x = d.whole(d.shape(1, 3), -1, d.pick(0, 1, 9), d.pick(np.float32, np.int64, np.int8))
    axis = d.pick({}, {"axis": d.axis(x.ndim, 11)})
    condition = d.whole(d.int(1, x.shape[axis["axis"]] if axis else x.size), 0, 1, bool)
    return d.pick(
        one_node("NonZero", 13, x.astype(d.pick(bool, np.float32, np.int64))),
        one_node("Compress", 11, x, condition, **axis),
        one_node("Unique", 11, x, outputs=4, sorted=d.flag(), **axis),
        one_node("Unique", 11, d.whole(d.int(1, 70), -9, 9), outputs=4, sorted=d.flag()),
    )


def suppression(d):
    images, classes, count, centred = d.int(1, 3), d.int(1, 3), d.int(5, 30), d.flag()
    boxes = abs(d.real(images, count, 4)) if centred else d.real(images, count, 4)
    given = d.pick(Stored, np.asarray)
    limits = np.array([d.pick(0, 2, 7, 2**63 - 1)]), np.float32([d.pick(0, 0.2, 0.6)]), d.real(1)
    inputs = boxes, d.real(images, classes, count), *map(given, limits[: d.pick(1, 2, 3, 3)])
    return one_node("NonMaxSuppression", 11, *inputs, center_point_box=centred)


def run_time_sizes(d):
    """Operands that say a shape, as inputs."""
    x, sizes = d.real(d.int(1, 3), d.pick(6, 9, 600)), d.ints(2, 0, 3)
    bounds = (d.whole(1, -11, 11) for _ in range(2))
    return d.pick(
        one_node("Slice", 13, x, *bounds, ints(1), ints(d.pick(-2, -1, 1, 3))),
        one_node("TopK", 11, x, d.whole(1, 1, x.shape[1]), outputs=2, largest=d.flag()),
        one_node("Split", 13, x, np.array([*sizes, x.shape[1] - sum(sizes)]), outputs=3, axis=1),
    )


KINDS = {
    draw.__name__: draw
    for draw in (
        reduction,
        softmax,
        slicing,
        padding,
        splitting,
        unsqueezing,
        clipping,
        ranking,
        indexing,
        convolution,
        pooling,
        resizing,
        sampling,
        normalization,
        recurrence,
        matrices,
        integer_product,
        quantized_layer,
        quantized_weights,
    )
}
WITH_SIZES_FROM_DATA = {draw.__name__: draw for draw in (selection, suppression, run_time_sizes)}
