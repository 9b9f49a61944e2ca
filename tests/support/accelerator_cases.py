"""Machines and programs with ragged shapes, drawn from a seed, and the values that the programs must give."""

import numpy as np

import twc
import twc.tensor as twct
from twc.dialects.core.interpreter import Interpreter
from twc.dialects.core.module import entry_function
from twc.dialects.tensor.builder import build_module, put_along_axis, scatter
from twc.dialects.tensor.interpreter import TensorFunctions


class Draw:
    """Draws sizes up to `scale` times their usual range, and remembers the data of each placeholder."""

    def __init__(self, seed, scale=1):
        self.rng, self.scale = np.random.default_rng(seed), scale
        self.placeholders, self.arrays = [], []

    def size(self, most, least=1):
        return int(self.rng.integers(least, most * self.scale + 1))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def values(self, shape, dtype="float32", low=None, high=None):
        if "float" in dtype:
            return self.rng.standard_normal(shape).astype(dtype)
        limits = np.iinfo(dtype)
        low, high = max(limits.min, -128) if low is None else low, high or min(limits.max, 255) + 1
        return self.rng.integers(low, high, shape).astype(dtype)

    def input(self, *shape, **options):
        self.arrays.append(self.values(shape, **options))
        self.placeholders.append(twct.Placeholder(*shape, dtype=self.arrays[-1].dtype))
        return self.placeholders[-1]

    def constant(self, *shape, **options):
        return twct.constant(self.values(shape, **options))

    def operand(self, *shape, **options):
        return self.pick(self.input, self.constant)(*shape, **options)

    def lower(self, results, target):
        return twc.lower(results, target, inputs=self.placeholders)

    def expected(self, results):
        module = build_module(results, inputs=self.placeholders)
        return Interpreter(module, TensorFunctions()).call(entry_function(module), self.arrays)

    def check(self, results, outputs):
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        for found, wanted in zip(outputs, map(np.asarray, self.expected(results)), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * max(np.abs(wanted).max(), 1))
            else:  # requantization may round the other way
                steps = np.abs(found.astype(np.int64) - wanted).max()
                assert steps <= (wanted.dtype.itemsize == 1)


def machine(seed):
    draw = Draw(seed)
    sides = (4, 5, 8, 12, 16, 24, 32, 48, 100, 128)
    changes = {
        "cores": draw.size(4),
        "queue_depth": draw.pick(1, 2, 8, 32),
        "scalar.registers": draw.pick(8, 11, 16, 32, 64),
        "vector.registers": draw.pick(8, 11, 16, 32, 64),
        "vector.lanes": draw.pick(4, 8, 16, 32),
        "vector.latency": draw.pick(0, 4, 9),
        "matrix.rows": draw.pick(*sides),
        "matrix.columns": draw.pick(*sides),
        "matrix.max_stream_rows": draw.pick(7, 64, 256),
        "matrix.accumulator_bytes": draw.pick(1000, 4096, 16384, 65536),
        "matrix.overlap": draw.pick(True, False),
        "scratchpad.bytes": draw.pick(16384, 20000, 65536, 262144),
        "dma.bytes_per_cycle": draw.pick(3, 16, 64),
        "dma.burst_bytes": draw.pick(1, 16, 64),
        "dma.latency": draw.pick(0, 100, 400),
    }
    lacks = draw.pick(*[None] * 7, "matrix", "vector", "matrix.cycles_per_row.float32")
    return twc.Target.load("npu16").replace(changes).replace({lacks: None} if lacks else {})


def with_more_keys(target, seed):
    """A variant with the keys that `machine` leaves alone, so that its machines stay comparable between releases."""
    draw = Draw(seed)
    flash = {
        "bytes_per_cycle": draw.pick(0.3, 2, 32),
        "burst_bytes": draw.pick(1, 16, 64),
        "latency": draw.pick(0, 300),
    }
    shared = {
        "bytes": draw.pick(256, 20000, 1 << 20),
        "bytes_per_cycle": draw.pick(1.5, 64),
        "latency": draw.pick(0, 12),
    }
    changes = {
        "flash": draw.pick(None, flash),
        "shared_memory": draw.pick(None, shared),
        "dma.bytes_per_cycle": target.dma.bytes_per_cycle * draw.pick(1, 1, 0.1, 1 / 3),
    }
    if target.matrix:
        changes["matrix.weight_rows_per_cycle"] = draw.pick(1, 0.5, 3, 128)
        for name in ("int16", "bfloat16", "float16") if target.floats else ("int16",):
            changes[f"matrix.cycles_per_row.{name}"] = draw.pick(None, 1, 1, 3)
    if draw.pick(False, True):
        changes |= {"fetch.cache_opcodes": draw.pick(64, 512), "pipeline.queue_latency": draw.pick(0, 1, 4)}
        changes |= {
            f"pipeline.{name}": draw.pick(False, True)
            for name in ("span_hazards", "aligned_bursts", "local_fills")
        }
        changes |= {"pipeline.dma_latency": draw.pick(0, 5)}
        if target.matrix:
            changes |= {"pipeline.matrix_latency": draw.pick(0, 4), "pipeline.adjacent_weights": True}
    return target.replace(changes)


def without_floats(target):
    types = target.matrix.cycles_per_row if target.matrix else ()
    dropped = {f"matrix.cycles_per_row.{name}": None for name in types if "float" in name}
    return target.replace({"floats": False, **dropped})


def product(d):
    m, k, n, dtype = d.size(70), d.size(90), d.size(70), d.pick("float32", "int8", "uint8", "int32")
    a = d.input(k, m, dtype=dtype).T if d.pick(0, 0, 1) else d.input(m, k, dtype=dtype)
    other = "int8" if dtype == "uint8" else dtype
    return a @ (d.operand(n, k, dtype=other).T if d.pick(0, 1) else d.operand(k, n, dtype=other))


def narrow_layers(d):
    """Not among CASES, which a release without 16-bit arrays is compared on."""
    dtype = d.pick("int16", "bfloat16", "float16")
    other, sums = (d.pick("int8", "uint8", "int16"), "int32") if dtype == "int16" else (dtype, "float32")
    wide = {"low": -32768, "high": 32768} if dtype == "int16" else {}
    m, k, n, groups = d.size(40), d.size(70), d.size(40), d.pick(1, 1, 6)
    a, b = d.input(m, k, dtype=dtype, **wide), d.operand(k, n, dtype=other)
    image = d.input(1, 6, d.size(9, 5), d.size(9, 5), dtype=dtype, **wide)
    filters = d.constant(6, 6 // groups, 3, 3, dtype=other)
    return (
        a.astype(sums) @ b.astype(sums),
        (a.astype(sums) * d.input(k, dtype=other).astype(sums)).sum(axis=1),
        twct.conv(image.astype(sums), filters.astype(sums), groups=groups, **_windows(d)),
    )


def batched_product(d):
    batch, m, k, n = d.size(5), d.size(25), d.size(40), d.size(25)
    return twct.Relu(d.input(batch, m, k) @ d.operand(batch, k, n) + d.operand(n))


def deep_product(d):
    k = d.size(3000, 500)
    return d.input(d.size(3), k, dtype="int8") @ d.operand(k, d.size(20), dtype="int8") + 1


def vector_product(d):
    m, k = d.size(100), d.size(100)
    matrix = d.operand(m, k)
    return matrix @ d.input(k), d.input(m) @ matrix, twct.full((d.size(20), m), 2.0) @ matrix


def perceptron(d):
    m, width, hidden = d.size(20), d.size(40, 2), d.size(60)
    x = d.input(m, width)
    inner = twct.Gelu(x @ d.constant(width, hidden) + d.constant(hidden))
    return twct.LayerNorm(inner @ d.constant(hidden, width) + x)


def attention(d):
    heads, length, width = d.size(3), d.size(40), d.size(20)
    q, k, v = (d.input(length, heads, width).transpose(1, 0, 2) for _ in range(3))
    return twct.Softmax(q @ k.transpose(0, 2, 1) + d.input(length)) @ v


def _windows(d):
    return {"stride": d.pick(1, 1, 2), "padding": d.pick(0, 1, 2), "dilation": d.pick(1, 1, 2)}


def convolution(d):
    groups, side = d.pick(1, 1, 1, 2, 3), d.pick(1, 2, 3)
    channels, filters = d.size(20), d.size(12)
    x = d.input(d.pick(1, 2), groups * channels, d.size(10, 5), d.size(10, 5))
    weights = d.operand(groups * filters, channels, side, side)
    return twct.Relu(twct.conv(x, weights, d.constant(groups * filters), groups=groups, **_windows(d)))


def quantized_layers(d):
    x = d.input(1, d.size(8), d.size(12, 5), d.size(12, 5), dtype="int8")
    width = d.pick(16, 24, 32, d.size(20))
    for shape, groups in (((width, x.shape[1], 1, 1), 1), ((width, 1, 3, 3), width)):
        weights = d.constant(*shape, dtype="int8")
        sums = twct.conv(x, weights, groups=groups, **_windows(d) | {"padding": 2})
        x = (sums >> 8).astype("int8")
    return sums, twct.quantize(sums.astype("float32"), 300.0, 3)


def pooling(d):
    x = d.input(1, d.size(20), d.size(20, 4), d.size(20, 4))
    return twct.max_pool(x, 3, 2, 1), twct.avg_pool(x, 2), x.mean(axis=(2, 3))


def long_rows(d):
    x = d.input(d.size(3), d.size(9000, 3000))
    return twct.Softmax(x), twct.LayerNorm(x), x.max()


def reductions(d):
    x = d.input(d.size(12), d.size(30), d.size(50))
    return x.sum(axis=d.pick(0, 1, (0, 2))), twct.argmax(x, axis=d.pick(0, 1, 2)), twct.Softmax(x, axis=1)


def movement(d):
    x = d.input(d.size(8), d.size(40, 2), d.size(40, 2), dtype=d.pick("int16", "float32", "int64"))
    return (
        x.transpose(2, 0, 1),
        x[:, ::-1, ::2] + 1,
        twct.concatenate([x, x[..., ::-1]], axis=1),
        twct.pad(x, 1),
    )


def in_place(d):
    side = d.size(90)
    t = d.input(side, side) + 1
    return t + t.T


def integer_division(d):
    shape = d.size(60), d.size(200)
    return d.input(*shape, dtype="int32") // d.input(*shape, dtype="int32", low=1)


def lookups(d):
    rows, width = d.size(400), d.size(70)
    table = d.operand(rows, width)
    picked = table[d.input(d.size(40), dtype=d.pick("int32", "int64"), low=-rows, high=rows)]
    columns = d.input(rows, d.size(5), dtype="int64", low=-width, high=width)
    return twct.Relu(picked + 1), twct.take_along_axis(table, columns, 1)


def scatters(d):
    rows, width, count = d.size(300), d.size(40), d.size(20)
    x, picks = d.input(rows, width), d.input(count, dtype="int64", low=-rows, high=rows)
    columns = d.input(rows, 2, dtype="int64", low=0, high=width)
    return (
        scatter(x, [picks], d.input(count, width), combiner=d.pick(None, "add", "maximum")),
        put_along_axis(x, columns, d.input(rows, 2), 1),
        x.at[::2].set(3.0),
    )


def scan(d):
    return twct.cumsum(d.input(d.size(20), d.size(30)), axis=d.pick(0, 1))


def integer_block(d):
    """A quantized layer of few or many channels, a shortcut, a table and a softmax, for machines without floats."""
    channels, groups = d.pick(4, 8, 16, 24, d.size(40)), d.pick(False, True)
    x = twct.dequantize(d.input(1, d.size(9), d.size(12), channels, dtype=d.pick("int8", "uint8")), 0.02, 5)
    weights = d.constant(channels, 1 if groups else channels, 3, 3, dtype="int8")
    scales = d.rng.uniform(0.001, 0.004, channels).astype("float32")
    y = twct.conv(
        x.transpose(0, 3, 1, 2),
        twct.dequantize(weights, scales, axis=0),
        d.constant(channels),
        padding=1,
        groups=channels if groups else 1,
    ).transpose(0, 2, 3, 1)
    results = twct.clip(y, 0, 6), y + x, twct.tanh(x), twct.Softmax(x) * 12
    return tuple(twct.quantize(result, 0.05, -100) for result in results)


def few_filters(d):
    filters, is_depthwise = d.pick(2, 3, 4, 8), d.pick(False, True)
    channels, side, stride = filters if is_depthwise else d.pick(1, 3, 4, 8), d.pick(1, 3, 5), d.pick(1, 1, 2)
    x = d.input(d.pick(1, 2), d.size(20), 4 * stride * d.size(8), channels, dtype=d.pick("int8", "uint8"))
    weights = d.constant(filters, 1 if is_depthwise else channels, side, side, dtype="int8")
    groups = filters if is_depthwise else 1
    sums = twct.conv(x.transpose(0, 3, 1, 2), weights, None, stride, "same", groups=groups)
    return sums.transpose(0, 2, 3, 1) + d.constant(filters, dtype="int32")


INTEGER_CASES = (integer_block, few_filters, quantized_layers, integer_division)
CASES = (
    *(product, batched_product, deep_product, vector_product, perceptron, attention, convolution),
    *(quantized_layers, pooling, long_rows, reductions, movement, in_place, integer_division, lookups),
    *(scatters, scan),
)
