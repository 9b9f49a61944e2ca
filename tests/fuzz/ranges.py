"""Random programs whose sizes have ranges, against the same functions on constants of each size.

As a script: `ranges.py FIRST_SEED COUNT [TARGET]`.
"""

import math
import sys
import traceback
from functools import cache
from typing import NamedTuple

import numpy as np
from differential import random_machine

import twc
import twc.tensor as tl
from twc.dialects.core.interpreter import MachineSettings
from twc.dialects.core.sizes import bounds_of, dims_in, least, least_of, substituted
from twc.framework.context import CompilerContext
from twc.passes.sim.run import run

MOST_ELEMENTS = 400_000
SMALL = 1500
"""The interpreters and the reference engine get programs with no more elements than this in a tensor."""


class Value(NamedTuple):
    tensor: tl.Tensor
    """With ranges."""
    at: object
    """Gives the constant tensor that it is for one Run."""
    text: str
    is_exact: bool = True


class Run:
    def __init__(self, sizes, inputs, rng):
        self.sizes = sizes
        self.arrays = [rng.integers(-3, 4, substituted(x.shape, sizes)).astype(x.dtype) for x in inputs]


class Drawing:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng([seed, 17])
        bounds = self.pick([1, 2, 3, 5, 8], [4, 7, 16, 20, 33], [3, 9, 64, 70, 130])
        self.dims = [
            tl.Dim(name, most := int(rng.choice(bounds)), int(most > 1 and rng.random() < 0.75))
            for name in "mn"
        ]
        self.dtype = self.pick(tl.float32, tl.float32, tl.float32, tl.int32, tl.int8)
        self.inputs, self.largest = [], 0
        self.values = [self.input(self.dims[0], self.size()), self.input(*self.shape(self.dims[1]))]

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self):
        return self.pick(*self.dims, *self.dims, 1, 2, 3, 8, 16, 17, 40)

    def shape(self, size):
        sizes = [size, *(self.size() for _ in range(self.rng.integers(3)))]
        return [sizes[i] for i in self.rng.permutation(len(sizes))]

    def axis(self, x):
        return int(self.rng.integers(x.tensor.ndim))

    def input(self, *shape, dtype=None):
        if min(map(least_of, shape), default=0) < 0:
            raise twc.Error("no input has a negative size")
        number = len(self.inputs)
        self.inputs.append(placeholder := tl.Placeholder(*shape, dtype=dtype or self.dtype))
        self.largest = max(self.largest, np.prod(bounds_of(shape), dtype=float))
        return Value(placeholder, lambda run: tl.constant(run.arrays[number]), f"input{list(shape)}")

    def operand(self, *shape, dtype=None):
        """An input, or a constant if it can be."""
        if dims_in(shape) or self.rng.random() < 0.4:
            return self.input(*shape, dtype=dtype)
        constant = tl.constant(self.rng.integers(-3, 4, shape), dtype or self.dtype)
        return Value(constant, lambda run: constant, f"constant{list(shape)}")

    def apply(self, name, function, *operands, is_exact=True):
        """The operands are values, and numbers or tuples of them that may hold sizes."""

        def at(run):
            return function(
                *(x.at(run) if isinstance(x, Value) else substituted(x, run.sizes) for x in operands)
            )

        tensor = function(*(x.tensor if isinstance(x, Value) else x for x in operands))
        text = f"{name}({', '.join(x.text if isinstance(x, Value) else str(x) for x in operands)})"
        is_exact = is_exact and all(x.is_exact for x in operands if isinstance(x, Value))
        return Value(tensor, cache(at), text, is_exact)


def elementwise(d, x):
    shape = [
        d.pick(size, size, size, 1, d.size()) if d.rng.random() < 0.4 else size for size in x.tensor.shape
    ]
    alike = [y for y in d.values if y.tensor.shape == x.tensor.shape]
    other = d.pick(d.pick(*alike), d.operand(*shape[d.rng.integers(len(shape)) :]))
    return d.apply("elementwise", d.pick(tl.add, tl.subtract, tl.maximum, tl.multiply), x, other)


def divide(d, x):
    return d.apply("divide", lambda a: 7 // (abs(a.astype(tl.int32)) % 5 + 1), x) if x.is_exact else x


def with_size(d, x):
    return d.apply("with_size", lambda a, n: a.astype(tl.float32) * n, x, d.size() + 1)


def reduce(d, x):
    axes = tuple({d.axis(x), d.axis(x)})
    name = d.pick("sum", "sum", "max", "mean", "var")
    function = getattr(tl, name)
    return d.apply(
        name, lambda a, axes: function(a, axes, keepdims=True), x, axes, is_exact=name in ("sum", "max")
    )


def along(d, x):
    name = d.pick("softmax", "cumsum", "flip", *["argmax"] * x.is_exact)
    is_exact = name != "softmax" and x.is_exact
    return (
        d.apply(name, getattr(tl, name), x, d.axis(x), is_exact=is_exact)
        if x.is_exact or name != "softmax"
        else x
    )


def normalize(d, x):
    return d.apply(
        "normalize", lambda a, axis: tl.layer_norm(a, axis=axis, eps=1), x, d.axis(x), is_exact=False
    )


def product(d, x):
    batch = x.tensor.shape[:-2] * d.pick(0, 0, 1)
    depth, columns = x.tensor.shape[-1], d.pick(d.size(), 70)
    if d.rng.random() < 0.3:
        other = d.operand(*batch, columns, depth, dtype=x.tensor.dtype)
        return d.apply("product_t", lambda a, b: a @ b.mT, x, other)
    return d.apply("product", tl.matmul, x, d.operand(*batch, depth, columns, dtype=x.tensor.dtype))


def flat_product(d, x):
    """As PyTorch spells a linear layer."""

    def linear(a, weights, bias):
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return tl.relu(rows @ weights + bias).reshape(*a.shape[:-1], bias.size)

    columns = d.pick(5, 32)
    return d.apply("flat_product", linear, x, d.operand(x.tensor.shape[-1], columns), d.operand(columns))


def quantized(d, x):
    """Its scales are powers of two, so integer arithmetic gives what floats do."""

    def requantized(a, weights):
        return tl.quantize(
            tl.dequantize(a.astype(tl.int8), 0.5, np.int8(1)) @ tl.dequantize(weights, 0.25), 1.0
        )

    weights = d.operand(x.tensor.shape[-1], d.pick(d.size(), 20), dtype=tl.int8)
    return d.apply("quantized", requantized, x, weights) if x.is_exact else x


def attend(d, x):
    keys = d.input(*x.tensor.shape[:-2], d.size(), x.tensor.shape[-1], dtype=tl.float32)
    causal = d.pick(False, True)
    return d.apply(
        "attend",
        lambda q, k: tl.attention(tl.tanh(q.astype(tl.float32)), k, k, causal=causal, scale=0.1),
        x,
        keys,
        is_exact=False,
    )


def transpose(d, x):
    return d.apply("transpose", tl.transpose, x, tuple(map(int, d.rng.permutation(x.tensor.ndim))))


def subscript(d, x):
    def end():
        return d.pick(None, None, None, 0, 1, 3, -1, -2, d.size(), d.dims[1] // 2, -d.dims[0])

    def sliced(a, axis, key):
        return a[(*[slice(None)] * axis, slice(*key) if isinstance(key, tuple) else key, None)]

    key = d.pick((end(), end(), d.pick(1, 1, 1, 2, 3, -1, -2)), (None, None, 2), d.pick(0, -1, d.dims[0] - 1))
    return d.apply("subscript", sliced, x, d.axis(x), key)


def reshape(d, x):
    shape, axis = x.tensor.shape, d.axis(x)
    merged = (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])
    new = d.pick(
        merged,
        merged,
        shape[::-1],
        (x.tensor.size,),
        (*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :]),
    )
    return d.apply("reshape", tl.reshape, x, new)


def concatenate(d, x):
    shape, axis = x.tensor.shape, d.axis(x)
    pieces = [x, d.pick(x, d.operand(*shape[:axis], d.size(), *shape[axis + 1 :])), x][d.pick(0, 1) :][
        : d.pick(2, 3)
    ]
    return d.apply("concatenate", lambda axis, *each: tl.concatenate(each, axis), axis, *pieces)


def pad(d, x):
    mode, widths = (
        d.pick("constant", "constant", "edge", "reflect", "wrap"),
        (d.pick(0, 1, 2), d.pick(0, 2, -1, d.dims[0])),
    )
    return d.apply(mode, lambda a, axis, w: tl.pad(a, {axis: w}, mode), x, d.axis(x), widths)


def repeat(d, x):
    function = d.pick(tl.repeat, tl.roll)
    return d.apply(function.__name__, function, x, d.pick(2, d.dims[0]), d.axis(x))


def positions(d, x):
    return d.apply(
        "positions", lambda a, n: a + tl.arange(n, n + a.shape[-1], dtype=tl.int32), x, d.pick(0, *d.dims)
    )


def gather(d, x):
    def taken(a, i, axis):
        return tl.take(a, i % (2 * a.shape[axis] or 1) - a.shape[axis], axis)

    return d.apply("gather", taken, x, d.operand(d.size(), dtype=tl.int32), d.axis(x))


def scatter(d, x):
    combiner, count = d.pick(None, "add"), d.size()

    def updated(a, i, updates):
        return tl.scatter(a, [i % (a.shape[0] or 1)], updates, combiner=combiner)

    return d.apply(
        "scatter", updated, x, d.operand(count, dtype=tl.int32), d.operand(count, *x.tensor.shape[1:])
    )


def windows(d, x):
    image = d.input(
        d.pick(1, 2, d.dims[0]), d.pick(1, 3, 16), *[d.size(), d.dims[1]][d.pick(0, 1) :][:: d.pick(1, -1)]
    )
    image = x if x.tensor.ndim in (3, 4) and not dims_in(x.tensor.shape[1]) else image
    (_, channels, *space), steps = image.tensor.shape, (d.pick(1, 1, 2), d.pick(0, 1, "same"))
    if (kind := d.pick("conv", "conv", "depthwise", "max_pool", "avg_pool")).endswith("pool"):
        pool, ceil = getattr(tl, kind), d.pick(False, True)
        return d.apply(
            kind, lambda a, s: pool(a, 3, *s, ceil_mode=ceil), image, steps, is_exact=kind == "max_pool"
        )
    groups = channels if kind == "depthwise" else 1
    weights = d.operand(
        d.pick(4, 20) if groups == 1 else channels,
        channels // groups,
        *[3] * len(space),
        dtype=image.tensor.dtype,
    )
    return d.apply(kind, lambda a, w, s: tl.conv(a, w, None, *s, groups=groups), image, weights, steps)


def from_data(d, x):
    def first(a, votes):
        return a[: tl.bounded(tl.minimum((votes > 0).sum(), 3), 3)]

    def picked(a, votes):
        return a[: tl.nonzero(votes[:3] > 0)[0].shape[0]]

    return d.apply("from_data", d.pick(first, picked), x, d.input(4))


def branch(d, x):
    cut = d.pick(None, 2)

    def chosen(a, flag):
        return (
            tl.If(flag > 0, a + a, a[:cut] if dims_in(x.tensor.shape[0]) else a)
            if not flag.is_constant
            else (a + a if flag.item() > 0 else a[:cut] if dims_in(x.tensor.shape[0]) else a)
        )

    return d.apply("branch", chosen, x, d.input())


def loop(d, x):
    return d.apply(
        "loop", lambda a, n: tl.For(n, a, lambda i, y: tl.maximum(tl.flip(y, -1), a)), x, least(d.size(), 3)
    )


STEPS = [
    elementwise,
    elementwise,
    divide,
    with_size,
    reduce,
    reduce,
    along,
    normalize,
    product,
    product,
    product,
]
STEPS += [
    attend,
    transpose,
    subscript,
    subscript,
    reshape,
    concatenate,
    pad,
    repeat,
    positions,
    gather,
    scatter,
]
STEPS += [quantized, flat_product, windows, windows, from_data, branch, loop]


def draw(seed):
    d = Drawing(seed)
    wanted = 2 + d.rng.integers(1, 6)
    for _ in range(40):
        x, count, largest = d.pick(*d.values[-2:], d.values[-1]), len(d.inputs), d.largest
        try:
            y = d.pick(*STEPS)(d, x) if x.tensor.ndim else None
        except twc.Error:
            y = None
        own = {dim for placeholder in d.inputs for dim in dims_in(placeholder.shape)}
        size = y and max(d.largest, np.prod(bounds_of(y.tensor.shape), dtype=float))
        if y is None or size > MOST_ELEMENTS or y.tensor.ndim > 5 or not own <= set(d.dims):
            del d.inputs[count:]
            d.largest = largest
            continue
        d.values.append(y)
        d.largest = size
        if len(d.values) >= wanted:
            break
    return d


def sizes_to_try(d):
    """The bounds, so that the arena holds values, and then the least, 1, and sizes around the edges of tiles."""
    yield {dim.name: dim.most for dim in d.dims}
    yield {dim.name: dim.least for dim in d.dims}
    for _ in range(4):
        near = (
            d.pick(
                1,
                d.pick(4, 6, 8, 16, 32, 64) + d.pick(-1, 0, 1),
                dim.most - 1,
                int(d.rng.integers(dim.most + 1)),
            )
            for dim in d.dims
        )
        yield {dim.name: min(max(size, dim.least), dim.most) for dim, size in zip(d.dims, near, strict=True)}


def compare(where, value, expected, actual):
    scale = abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
    allowed = 0 if value.is_exact and scale < 2**20 else 2e-4 * scale
    np.testing.assert_allclose(actual, expected, 0, allowed, err_msg=f"{where}: {value.text}", strict=True)


def poison(runtime, program, run):
    """Leaves NaN or large numbers wherever a later run might look past its lengths."""
    arrays = [np.full_like(x, np.nan if x.dtype.kind == "f" else 101) for x in run.arrays]
    try:
        runtime.execute(program, *arrays)
    except twc.Error:
        return


def check_seed(seed, target=None):
    d = draw(seed)
    target, value = twc.Target.load(target) if target else random_machine(d.rng), d.values[-1]
    levels = [twc.ir(value.tensor, target, inputs=d.inputs)]
    program, native = twc.lower(levels[0]), twc.Runtime(threads=2)
    if d.largest <= SMALL:
        levels += [
            twc.parse(str(twc.ir(levels[0], level=level))) for level in ("tile", "scalar")[seed % 2 :][:1]
        ]
    runs = [Run(sizes, d.inputs, d.rng) for sizes in sizes_to_try(d)]
    for number, each in enumerate(runs):
        where = f"seed {seed} on {target.name} at {each.sizes}"
        poison(native, program, runs[0])
        try:
            expected = value.at(each).numpy()
        except twc.Error:  # the run may be refused too, unless what is wrong is not needed
            poison(native, program, each)
            continue
        compare(where, value, expected, native.execute(program, *each.arrays))
        for ir in levels if number in (1, 2) else ():
            outputs = run(CompilerContext(), ir.module, MachineSettings(), each.arrays).outputs
            compare(f"{where}, at the {ir.level} level", value, expected, outputs[0])
        if d.largest <= SMALL and number in (1, 3):  # it checks each access against the real sizes
            profile = twc.Runtime("reference", threads=2).profile(program, *each.arrays)
            compare(f"{where}, on the reference engine", value, expected, profile.outputs)
            assert not target.timed or profile.cycles >= profile.bound_cycles, where


if __name__ == "__main__":
    first, count, failed = int(sys.argv[1]), int(sys.argv[2]), 0
    for number in range(first, first + count):
        try:
            check_seed(number, *sys.argv[3:])
        except Exception as problem:
            failed += 1
            place = traceback.extract_tb(problem.__traceback__)[-3:]
            print(
                f"seed {number}: {draw(number).values[-1].text[:400]}",
                " ".join(repr(problem).split())[:500],
                " ".join(f"{x.name}:{x.lineno}" for x in place),
                sep="\n    ",
                flush=True,
            )
    print(f"{failed} of {count} programs failed")
    sys.exit(failed > 0)
