"""Random nodes of the kinds that ONNX Runtime's optimizers and weight quantizers write."""

import ml_dtypes
import numpy as np
from onnx_models import Stored, one_node


def contrib(name, *inputs, **attributes):
    return one_node(name, 21, *inputs, domain="com.microsoft", **attributes)


def fused_convolution(d):
    attributes = d.windows(2, dilated=False)
    x, weights = d.real(2, 4, 7, 8), Stored(d.real(6, 2, *attributes["kernel_shape"]) / 3)
    name, parameters = d.pick(
        *((name, []) for name in ("Relu", "Tanh", "Sigmoid")),
        ("LeakyRelu", [0.2]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    attributes |= {"activation": name} | ({"activation_params": parameters} if parameters else {})
    if d.flag():
        attributes = {key: value for key, value in attributes.items() if "activation" in key}
        return contrib("FusedConv", x, d.real(3, 4, 1, 1), d.real(3), d.real(2, 3, 7, 8), **attributes)
    return contrib("FusedConv", x, weights, d.pick(None, d.real(6)), group=2, **attributes)


def fused_gemm(d):
    name, parameters = d.pick(
        *((name, "") for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")),
        *((name, "alpha") for name in ("Elu", "LeakyRelu", "ThresholdedRelu")),
        *((name, "alpha beta") for name in ("HardSigmoid", "ScaledTanh", "ParametricSoftplus")),
        ("Selu", "alpha gamma"),
    )
    attributes = {f"activation_{parameter}": d.rng.uniform(0.1, 1) for parameter in parameters.split()}
    attributes |= d.pick({}, {"alpha": 0.5, "beta": 2.0, "transA": d.flag(), "transB": d.flag()})
    inputs = d.real(5, 5), d.real(5, 5), d.pick(None, d.real(5))
    return contrib("FusedGemm", *inputs, activation=name, **attributes)


def fused_matmul(d):
    if d.int(0, 3) == 0:
        a, b = d.pick(
            (d.real(3), d.real(2, 3, 3)), (d.real(2, 3, 3), d.real(3)), (d.real(2, 3, 3), d.real(3, 3))
        )
        return contrib("FusedMatMul", a, b, transA=d.flag() * (b.ndim > 1), transB=d.flag() * (b.ndim > 1))
    flags = {name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    return contrib("FusedMatMul", d.real(3, 3, 3, 3), d.real(3, 3, 3, 3), alpha=d.pick(1.0, 0.3), **flags)


def gelu(d):
    x, bias = d.real(2, 3, 8) * 2, d.real(8)
    return d.pick(
        contrib("Gelu", x),
        contrib("BiasGelu", x, bias),
        contrib("FastGelu", x, d.pick(None, bias)),
        contrib("QuickGelu", x, **d.pick({}, {"alpha": 1.0})),
    )


def without_outputs(example, *positions):
    graph = example.model.graph
    for position in sorted(positions, reverse=True):
        graph.node[0].output[position] = ""
        del graph.output[position]
    return example


def layer_normalization(d):
    x, skip, gamma = d.real(2, 3, 8), d.real(*d.pick((2, 3, 8), (1, 3, 8), (3, 8))), d.real(8)
    beta, bias = (d.pick(None, d.real(8)) for _ in range(2))
    epsilon, axis = d.pick({}, {"epsilon": 0.1}), d.pick(1, 2, -1)
    scale, skipping = d.real(*x.shape[axis:]), {"outputs": 4, **epsilon}
    return d.pick(
        without_outputs(contrib("SkipLayerNormalization", x, skip, gamma, beta, bias, **skipping), 1, 2),
        without_outputs(contrib("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, **skipping), 1, 2),
        contrib("SkipLayerNormalization", x, skip, gamma, beta, bias, **skipping),
        contrib("SkipSimplifiedLayerNormalization", x, skip, gamma, bias, **skipping),
        one_node("SimplifiedLayerNormalization", d.pick(11, 21), x, scale, outputs=2, axis=axis, **epsilon),
        one_node("LayerNormalization", d.pick(7, 16), x, scale, scale, outputs=3, axis=axis, **epsilon),
    )


def embedding(d):
    def ids(count, batch=2):
        return d.whole((batch, 5), 0, count - 1, np.int32)

    has_segments, shapes = d.flag(), [(9, 8), (6, 8), (2, 8), (8,), (8,)]
    mask = d.pick(None, (np.arange(5) < d.whole((2, 1), 0, 5)).astype(np.int32))

    def optional(values):
        return [x if has_segments or i != 2 else None for i, x in enumerate(values)]

    inputs = ids(9), ids(2) if has_segments else None
    if d.int(0, 2):
        tables = optional(Stored(d.real(*shape)) for shape in shapes)
        positions = d.pick(None, ids(6, d.int(1, 2)))
        return contrib("EmbedLayerNormalization", *inputs, *tables, mask, positions, outputs=3, epsilon=0.01)
    dtype = d.pick(np.int8, np.uint8)
    tables = optional(Stored(d.bytes(dtype, *shape)) for shape in shapes)
    scales, zero_points = map(optional, zip(*(d.quantization(dtype) for _ in shapes), strict=True))
    return contrib("QEmbedLayerNormalization", *inputs, *tables, mask, *scales, *zero_points, outputs=2)


def attention_mask(d, queries, keys, with_starts):
    """Each form of mask for a batch of two."""
    raw = d.whole((2, queries, keys), 0, 1, np.int32) | (np.arange(keys) == 0)
    ends, starts = d.whole(2, 2, keys, np.int32), d.whole(2, 0, 1, np.int32)
    return d.pick(None, raw, raw[:, 0], ends, np.concatenate([ends, starts]) if with_starts else ends)


def attention_settings(d):
    scaling = d.pick({}, {"scale": 0.3}, {"mask_filter_value": -2.0})
    return {"num_heads": 2, "unidirectional": d.flag(), **scaling}


def attention(d):
    queries, past_length = d.pick((4, 0), (4, 3), (1, 3))
    keys, settings = queries + past_length, attention_settings(d) | {"outputs": 2 if past_length else 1}
    past = d.real(2, 2, 2, past_length, 4) if past_length else None
    mask = attention_mask(d, queries, keys, with_starts=True)
    if d.int(0, 2) == 0:
        (x, x_scale, x_zero), columns = d.quantized(np.uint8, 2, queries, 6), d.pick((), (24,))
        weights, (scale, zero) = d.bytes(np.uint8, 6, 24), d.quantization(np.uint8, *columns, scale=0.002)
        inputs = x, Stored(weights), d.real(24), x_scale, scale, mask, x_zero, zero, past
        return contrib("QAttention", *inputs, **settings)
    sizes = [8, 8, 8] if past_length or d.flag() else [8, 8, 4]
    settings |= {"qkv_hidden_sizes": sizes} if sizes[2] == 4 else {}
    bias = None if past_length else d.pick(None, d.real(d.int(1, 2), d.int(1, 2), queries, keys))
    inputs = d.real(2, queries, 6), Stored(d.real(6, sum(sizes)) / 2), d.real(sum(sizes)), mask, past, bias
    return contrib("Attention", *inputs, **settings)


def multi_head_attention(d):
    queries, new, past_length = d.pick((4, 4, 0), (3, 5, 0), (1, 5, 0), (4, 4, 3), (1, 1, 3))
    keys, bias, outputs = new + past_length, d.pick(None, d.real(24)), 3 if past_length else d.pick(1, 3)
    key, value = d.real(2, new, 8), d.real(2, new, 8)
    if not past_length and d.int(0, 2) == 0:
        key, value, outputs = d.real(2, 2, new, 4), d.real(2, 2, new, 4), 1
    past = [d.real(2, 2, past_length, 4) for _ in range(2 if past_length else 0)]
    mask = attention_mask(d, queries, keys, with_starts=False)
    attention_bias = d.pick(None, d.real(d.int(1, 2), d.int(1, 2), queries, keys))
    inputs = d.real(2, queries, 8), key, value, bias, mask, attention_bias, *past
    return contrib("MultiHeadAttention", *inputs, outputs=outputs, **attention_settings(d))


def rotary_embedding(d):
    x, pairs = d.pick(d.real(2, 3, 16), d.real(2, 2, 3, 8)), d.pick(4, 2)
    positions = d.pick(d.whole((2, 3), 0, 9), d.whole(1, 0, 6))
    part = {"num_heads": 2, "rotary_embedding_dim": 4} if pairs == 2 else {}
    caches = Stored(d.real(10, pairs)), Stored(d.real(10, pairs))
    return contrib("RotaryEmbedding", x, positions, *caches, interleaved=d.flag(), **part)


def group_query_attention(d):
    batch, length, past_length = d.pick((2, 4, 0), (2, 1, 5), (1, 3, 2))
    total = length + past_length
    last = d.whole(batch, 2, total - 1, np.int32) if length == 1 else np.full(batch, total - 1, np.int32)
    parts = [d.real(batch, length, heads * 16) for heads in (4, 2, 2)]
    parts = d.pick(parts, [np.concatenate(parts, -1), None, None])
    rows = d.pick(past_length, 8)
    past = d.real(batch, 2, rows, 16), d.real(batch, 2, rows, 16)
    caches = d.pick((), (Stored(d.real(10, 8)), Stored(d.real(10, 8))))
    settings = {
        "num_heads": 4,
        "kv_num_heads": 2,
        "do_rotary": len(caches) // 2,
        "rotary_interleaved": d.flag(),
    }
    settings |= d.pick({}, {"scale": 0.1}, {"local_window_size": 2})
    inputs = *parts, *past, last, Stored(np.array(total, np.int32)), *caches
    return contrib("GroupQueryAttention", *inputs, outputs=3, **settings)


def block_product(d):
    if d.int(0, 2) == 0:
        inputs = d.real(3, 19), Stored(d.bytes(np.uint8, 48)), Stored(abs(d.real(6)))
        return contrib("MatMulBnb4", *inputs, K=19, N=5, block_size=16, quant_type=d.flag())
    bits, depth = d.pick(2, 4, 8), d.pick(48, 37)
    packed, scales = Stored(d.bytes(np.uint8, 5, 3, 2 * bits)), Stored(d.real(5, 3) / 50)
    zero_points, groups = d.pick(None, Stored(d.bytes(np.uint8, 5, -(-3 * bits // 8)))), None
    if bits == 4 and d.flag():
        zero_points = d.pick(zero_points, Stored(d.real(5, 3) + 8))
        groups = Stored(d.whole(48, 0, 2, np.int32)) if depth == 48 else None
    inputs = d.real(2, 3, depth), packed, scales, zero_points, groups, d.pick(None, d.real(5))
    return contrib("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=16)


def block_gather(d):
    dtype, indices = d.pick(np.uint8, ml_dtypes.int4, ml_dtypes.uint4), d.whole(d.shape(0, 2), -22, 21)
    if dtype == np.uint8:
        bits = d.pick(2, 4, 8)
        table, zero_points = d.bytes(dtype, 20, 6 * bits), d.bytes(dtype, 20, -(-3 * bits // 8))
        scales, layout = d.real(20, 3), {"bits": bits}
    else:
        layout = {"gather_axis": d.int(-2, 1), "quantize_axis": d.int(0, 1)}
        scales = d.real(*((2, 37) if layout["quantize_axis"] == 0 else (20, 3)))
        table, zero_points = (d.bytes(np.uint8, *shape).astype(dtype) for shape in ((20, 37), scales.shape))
    inputs = Stored(table), indices, Stored(scales), d.pick(None, Stored(zero_points))
    return contrib("GatherBlockQuantized", *inputs, block_size=16, **layout)


KINDS = {
    draw.__name__: draw
    for draw in (
        fused_convolution,
        fused_gemm,
        fused_matmul,
        gelu,
        layer_normalization,
        embedding,
        attention,
        multi_head_attention,
        rotary_embedding,
        group_query_attention,
        block_product,
        block_gather,
    )
}
