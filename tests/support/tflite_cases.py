"""Random models of one TFLite operator each, within what TensorFlow Lite Micro runs."""

import math

import numpy as np
import tflite_movement_cases  # noqa: F401 (it fills the table)
from tflite import TensorType
from tflite_drawing import CASES, REAL, Draw, case
from tflite_models import Graph, Op, Tensor, constant


def draw_graphs(kind, dtype, seed):
    made = CASES[kind, dtype](Draw(kind, dtype, seed))
    return [Graph(made)] if isinstance(made, Op) else made


# Products and pools


def _weight_type(d):
    return "int4" if d.dtype == "int8" and not d.int(0, 5) else None


def _bias_type(d):
    return {"quantized_bias_type": d.pick(0, TensorType.INT32, TensorType.INT64) if d.dtype == "int16" else 0}


@case("CONV_2D", REAL)
def conv(d):
    options, space, window, result = d.windows()
    batch, groups, channels, filters = d.int(1, 2), d.pick(1, 1, 1, 2), d.pick(1, 3, 8, 19), d.pick(1, 4, 17)
    x, shape = d.tensor([batch, *space, groups * channels]), [groups * filters, *window, channels]
    weights, bias, out = d.layer(
        x, shape, 0, [batch, *result, shape[0]], math.prod(shape[1:]), _weight_type(d)
    )
    return Op(
        d.kind,
        [x, weights, *filter(None, [bias])],
        out,
        "Conv2D",
        **options,
        **({} if bias else _bias_type(d)),
    )


@case("DEPTHWISE_CONV_2D", REAL)
def depthwise_conv(d):
    options, space, window, result = d.windows()
    batch, channels, each = d.int(1, 2), d.pick(1, 3, 8, 19), d.pick(1, 1, 2, 3)
    x, shape = d.tensor([batch, *space, channels]), [1, *window, channels * each]
    weights, bias, out = d.layer(x, shape, 3, [batch, *result, shape[3]], math.prod(window), _weight_type(d))
    if bias and d.dtype == "int16":
        bias = constant(bias.values, "int64", bias.scale)
    return Op(
        d.kind, [x, weights, *filter(None, [bias])], out, "DepthwiseConv2D", depth_multiplier=each, **options
    )


@case("TRANSPOSE_CONV", REAL)
def transpose_conv(d):
    options, result, window, space = d.windows(dilates=False)
    batch, channels, filters = d.int(1, 2), d.pick(1, 3, 17), d.pick(1, 4, 9)
    x, shape = d.tensor([batch, *space, channels]), [batch, *result, filters]
    weights, bias, out = d.layer(x, [filters, *window, channels], 0, shape, channels * window[0])
    if bias and d.dtype == "int16":
        bias = constant(bias.values, "int64", bias.scale)
    return Op(d.kind, [constant(shape), weights, x, *filter(None, [bias])], out, "TransposeConv", **options)


@case("FULLY_CONNECTED", REAL)
def fully_connected(d):
    rows, depth, units, keeps = d.shape(1, 2)[:2], d.pick(1, 5, 32, 100), d.pick(1, 7, 40), d.flag()
    x, shape = d.tensor([*rows, depth]), [*(rows if keeps else [math.prod(rows)]), units]
    weights, bias, out = d.layer(x, [units, depth], 0, shape, depth)
    options = d.activation() | ({} if bias else _bias_type(d))
    return Op(d.kind, [x, weights, bias], out, "FullyConnected", keep_num_dims=keeps, **options)


@case("BATCH_MATMUL", REAL)
def batch_matmul(d):
    batch, (rows, depth, columns) = d.shape(1, 3)[:-1], (d.pick(1, 5, 18) for _ in range(3))
    adj_x, adj_y = d.flag(), d.flag()
    a = d.tensor([*batch, *[rows, depth][:: -1 if adj_x else 1]])
    b = d.tensor([*(d.pick(n, 1) for n in batch[d.int(0, 1) :]), *[depth, columns][:: -1 if adj_y else 1]])
    b.values = d.pick(None, b.sample)
    out = d.tensor([*batch, rows, columns], d.is_quantized and a.scale * b.scale * d.reach * 2)
    return Op(d.kind, [a, b], out, "BatchMatMul", adj_x=adj_x, adj_y=adj_y)


@case("AVERAGE_POOL_2D MAX_POOL_2D", REAL)
@case("L2_POOL_2D", "float32")
def pool(d):
    options, space, (height, width), result = d.windows(dilates=False)
    x = d.tensor([d.int(1, 2), *space, d.pick(1, 3, 20)])
    out = x.like([x.shape[0], *result, x.shape[3]])
    return Op(d.kind, [x], out, "Pool2D", filter_height=height, filter_width=width, **options)


# Elementwise


@case("ADD SUB MUL", f"{REAL} int32")
@case("DIV", "int8 int32 float32")
def arithmetic(d):
    a, b, shape = d.broadcasting()
    out = d.tensor(shape)
    if d.kind == "DIV":
        b.sample[b.sample == b.zero_point] = b.zero_point ^ 1
    if d.is_quantized:
        larger, product = max(a.scale, b.scale), a.scale * b.scale
        typical = {"MUL": product * d.reach / 2, "DIV": a.scale / b.scale * 8 / d.reach}.get(d.kind, larger)
        out.scale = max(d.near(typical), product if d.kind == "MUL" else typical / 2**10)
        if d.kind == "DIV":  # Micro shifts by 32 bits or more for a quotient below half a step
            a.sample[abs(a.sample.astype(int) - a.zero_point) < 16] = a.zero_point ^ 64
            out.scale = min(out.scale, a.scale / b.scale / 4.1)
    return Op(d.kind, [a, b], out, d.kind.title(), **({} if d.dtype == "int32" else d.activation()))


@case("SQUARED_DIFFERENCE", f"{REAL} int32")
def squared_difference(d):
    a, b, shape = d.broadcasting()
    return Op(d.kind, [a, b], d.tensor(shape, d.is_quantized and max(a.scale, b.scale) ** 2 * d.reach * 2))


@case("MAXIMUM MINIMUM", f"{REAL} int32 int64")
@case("FLOOR_DIV FLOOR_MOD", "float32")
@case("LOGICAL_AND LOGICAL_OR", "bool")
def plain_binary(d):
    a, b, shape = d.broadcasting()
    if d.kind.startswith("FLOOR"):
        b.sample[b.sample == 0] = 3
    b.scale, b.zero_point = a.scale, a.zero_point
    return Op(d.kind, [a, b], a.like(shape))


@case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "int8 float32 int32 int64")
def comparison(d):
    a, b, shape = d.broadcasting()
    if d.is_quantized:
        a.scale = min(a.scale, 0.99)
        b.scale, b.zero_point = d.pick((min(b.scale, 0.99), b.zero_point), (a.scale, a.zero_point))
    for x in (a, b):
        x.sample[...] = x.sample // (2 if d.dtype == "float32" else 16)
    return Op(d.kind, [a, b], Tensor(shape, "bool"))


@case("SELECT_V2", REAL)
def select(d):
    a, b, shape = d.broadcasting()
    return Op(d.kind, [d.tensor(shape[-1:], dtype="bool"), a, d.also(a, b.shape)], a.like(shape))


@case("ADD_N", "int8 float32")
def add_n(d):
    x = d.tensor(d.shape())
    others = [d.also(x, x.shape) for _ in range(d.int(1, 4))]
    return Op(d.kind, [x, *others], d.tensor(x.shape, d.is_quantized and x.scale * 4))


@case("PRELU", REAL)
def prelu(d):
    x = d.tensor(d.shape(4, 4))
    slope = d.tensor([1, 1, x.shape[3]], 1 / 128, "int8" if d.is_quantized else None)
    slope.values = slope.sample
    out = d.tensor(x.shape, x.scale)
    out.scale = out.scale and max(out.scale, x.scale * max(slope.scale, 2**-10))
    return Op(d.kind, [x, slope], out)


def _all_kinds_of_input(d, scale=None):
    x = d.tensor([2, 256], scale)
    if d.dtype == "int8":
        x.sample[0] = np.arange(-128, 128)
    return x


@case("ABS RELU RELU6 LEAKY_RELU", REAL)
@case("ELU HARD_SWISH", "int8 float32")
def activation(d):
    x = _all_kinds_of_input(d)
    out = x.like() if d.kind == "RELU6" else d.tensor(x.shape, x.scale)
    out.scale = out.scale and max(out.scale, x.scale / 100)
    options = {"table": "LeakyRelu", "alpha": d.pick(0.01, 0.2, 1.5, -0.3)} if d.kind == "LEAKY_RELU" else {}
    return Op(d.kind, [x], out, **options)


@case("LOGISTIC TANH", REAL)
def sigmoid(d):
    x = _all_kinds_of_input(d)
    x.scale = x.scale and min(x.scale, 2)
    halves = d.kind == "LOGISTIC" and d.dtype == "int8"
    return Op(d.kind, [x], Tensor(x.shape, d.dtype, x.scale and 1 / d.reach / (1 + halves), -128 * halves))


@case("RSQRT", REAL)
def rsqrt(d):
    x = _all_kinds_of_input(d)
    x.sample = np.maximum(x.sample, x.zero_point) if d.is_quantized else abs(x.sample)
    out = d.tensor(x.shape)
    out.scale = x.scale and d.random.uniform(0.05, 1) / math.sqrt(x.scale) / d.reach
    return Op(d.kind, [x], out)


@case("CEIL COS EXP FLOOR LOG NEG ROUND SIN SQRT SQUARE", "float32")
@case("LOGICAL_NOT", "bool")
@case("ZEROS_LIKE", "int8 float32 int32")
def plain_unary(d):
    x = d.tensor(d.shape())
    if d.kind in ("LOG", "SQRT"):
        x.sample = abs(x.sample)
    if d.kind == "ROUND":
        x.sample = np.round(x.sample * 2) / 2
    return Op(d.kind, [x], x.like())


@case("CAST", "int8 int16 int32 float32 bool")
def cast(d):
    x = d.tensor(d.shape())
    return Op(d.kind, [x], Tensor(x.shape, d.pick("int8", "int16", "int32", "float32")))


@case("QUANTIZE", f"{REAL} uint8 int32")
def quantize(d):
    x = _all_kinds_of_input(d)
    results = {
        "int8": ["int8", "uint8", "int16", "int32"],
        "int16": ["int8", "int16", "int32"],
        "uint8": ["int8"],
    }
    out = d.tensor(x.shape, dtype=d.pick(*results.get(d.dtype, ["int8", "int16"])))
    x.scale = None if d.dtype == "float32" else x.scale or 0.01
    out.scale = max(out.scale or d.near(0.01), (x.scale or 0) / 2**12)
    if d.dtype == "float32":
        x.sample[0] = (np.arange(-128, 128) + 0.5) * out.scale
    return Op(d.kind, [x], out)


@case("DEQUANTIZE", "int8 int16 uint8")
def dequantize(d):
    x = d.tensor(d.shape())
    return Op(d.kind, [x], Tensor(x.shape))


# Rows and reductions


@case("SOFTMAX", REAL)
def softmax(d):
    x = d.tensor([*d.shape(1, 3)[:-1], d.pick(1, 2, 10, 37, 300)])
    ends = {"int8": d.pick(("int8", 2**-8, -128), ("int16", 2**-16, -(2**15))), "int16": ("int16", 2**-15, 0)}
    x.scale = x.scale and min(x.scale, 1 if d.dtype == "int16" else math.inf)
    return Op(
        d.kind, [x], Tensor(x.shape, *ends.get(d.dtype, ())), "Softmax", beta=d.pick(1.0, 1.0, 0.3, 2.5)
    )


@case("LOG_SOFTMAX", "int8 float32")
def log_softmax(d):
    x = d.tensor([d.int(1, 30), d.pick(1, 2, 10, 37, 300)])
    return Op(d.kind, [x], Tensor(x.shape, d.dtype, x.scale and 1 / 16, 127))


@case("L2_NORMALIZATION", "int8 float32")
def l2_normalization(d):
    x = d.tensor(d.shape())
    return Op(d.kind, [x], Tensor(x.shape, d.dtype, x.scale and 1 / 128), "L2Norm")


@case("MEAN SUM", REAL)
@case("REDUCE_MAX REDUCE_MIN", "int8 float32")
@case("REDUCE_ALL", "bool")
def reduction(d):
    x, keeps = d.tensor(d.shape()), d.flag()
    axes = [d.int(-len(x.shape), len(x.shape) - 1) for _ in range(d.int(1, min(len(x.shape), 2)))]
    shape = x.sample.sum(tuple({axis % len(x.shape) for axis in axes}), keepdims=keeps).shape
    out = x.like(shape) if d.kind.startswith("REDUCE") else d.tensor(shape, x.scale)
    out.scale = out.scale and max(out.scale, x.scale / 16)
    return Op(d.kind, [x, constant(axes)], out, "Reducer", keep_dims=keeps)


@case("ARG_MAX ARG_MIN", "int8 float32")
def position(d):
    x = d.tensor(d.shape(2))
    axis = d.int(-2, 1)
    out = Tensor(x.sample.argmax(axis).shape, "int32")
    return Op(
        d.kind, [x, constant([axis])], out, d.kind.title().replace("_", ""), output_type=TensorType.INT32
    )


@case("CUMSUM", "int8 float32")
def cumsum(d):
    x = d.tensor([d.int(1, 5), d.int(1, 12)])
    out = d.tensor(x.shape, x.scale and x.scale * 4)
    return Op(d.kind, [x, constant(d.int(-2, 1))], out, "Cumsum", exclusive=d.flag(), reverse=d.flag())


# Subgraphs and detection


def _step(kind, x, other):
    return Op(kind, [x, other], x.like(), kind.title())


@case("IF", REAL)
def branch(d):
    x = d.tensor(d.shape())
    branches = [Graph(_step(kind, own, own)) for kind, own in (("ADD", x.like()), ("SUB", x.like()))]
    condition = Tensor([1], "bool", sample=np.array([d.flag()]))
    return [
        Graph(Op(d.kind, [condition, x], x.like(), "If", then_subgraph_index=1, else_subgraph_index=2)),
        *branches,
    ]


@case("WHILE", REAL)
def loop(d):
    count, x = Tensor([1], "int32", sample=np.array([d.int(0, 4)], "int32")), d.tensor(d.shape())
    tested, carried = [count.like(), x.like()], [count.like(), x.like()]
    condition = Graph(Op("GREATER", [tested[0], constant([0])], Tensor([1], "bool")), inputs=tested)
    steps = _step("SUB", carried[0], constant([1])), _step("ADD", carried[1], carried[1])
    body = Graph(*steps, inputs=carried, outputs=[step.outputs[0] for step in steps])
    outputs = [count.like(), x.like()]
    return [
        Graph(Op(d.kind, [count, x], outputs, "While", cond_subgraph_index=1, body_subgraph_index=2)),
        condition,
        body,
    ]


@case("TFLite_Detection_PostProcess", "float32")
def detection(d):
    """There are enough boxes to fill every slot, since Micro leaves the others as they were."""
    count, classes, most, is_regular = d.int(30, 60), d.int(1, 4), d.int(1, 5), d.flag()
    anchors = constant(
        np.hstack([d.random.random((count, 2)), d.random.uniform(0.1, 0.3, (count, 2))]), "float32"
    )
    inputs = [d.tensor([1, count, 4]), d.tensor([1, count, classes + d.int(0, 1)]), anchors]
    outputs = [Tensor([1, most, 4]), Tensor([1, most]), Tensor([1, most]), Tensor([1])]
    return Op(
        d.kind,
        inputs,
        outputs,
        max_detections=most,
        max_classes_per_detection=1,
        detections_per_class=d.int(1, 3),
        use_regular_nms=is_regular,
        nms_score_threshold=d.pick(-1.0, 6.0) if is_regular else -1.0,
        nms_iou_threshold=0.2,
        num_classes=classes,
        y_scale=10.0,
        x_scale=9.0,
        h_scale=5.0,
        w_scale=6.0,
    )
