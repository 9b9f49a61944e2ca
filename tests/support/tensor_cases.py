"""Small Tensor Lang programs, each with its inputs and what NumPy or PyTorch gives for them."""

import collections
import functools
import itertools
import os
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import twc.tensor as twct
from twc.dialects.core.elements import SHORT_NAMES, is_float

_seeds = collections.defaultdict(itertools.count)
"""One sequence for each test, so that its data do not depend on which tests ran before."""


class Case(NamedTuple):
    function: Any
    reference: Any
    arrays: tuple

    @property
    def expected(self):
        with np.errstate(all="ignore"):
            return self.reference(*self.arrays)


def data(*shape, dtype="float32"):
    return twct.random(*shape, dtype=dtype, seed=next(_seeds[os.environ.get("PYTEST_CURRENT_TEST")]))


def like_numpy(function, *arrays):
    """`function(module, *tensors)` is spelled alike for both."""
    return Case(functools.partial(function, twct), functools.partial(function, np), arrays)


def like_torch(function, reference, *arrays):
    def run(*arrays):
        import torch

        modules = SimpleNamespace(**vars(torch.nn.functional))
        results = reference(modules, *map(torch.from_numpy, arrays))
        return [x.numpy() for x in results] if isinstance(results, tuple) else results.numpy()

    return Case(function, run, arrays)


def arithmetic_in(dtype):
    def function(m, a, b):
        results = [m.maximum(a, b), m.minimum(a, b), a < b, a >= b, a == b, m.where(a != b, a, b), a.T, a * b]
        if dtype != np.bool_:
            results += [a + b, a - b, -a, abs(a), m.sign(a), a // m.where(b == 0, m.ones_like(b), b)]
        if not is_float(dtype):
            results += [a & b, a | b, a ^ b, ~a]
        return [*results, m.max(a, 0), m.concatenate([a, a[::-1]], 1), m.take(a, [2, 0, 1, 1], 1)]

    return like_numpy(function, data(3, 19, dtype=dtype), data(19, dtype=dtype))


def sums_in(dtype):
    wide = np.dtype("int32") if dtype.itemsize < 4 and not is_float(dtype) else dtype
    working = np.dtype("float32") if is_float(dtype) and dtype.itemsize < 4 else wide

    def reference(a, b):
        a, b = a.astype(working), b.astype(working)
        return [x.astype(wide) for x in (a @ b, a.sum(1), a.prod(0), a.cumsum(1))]

    arrays = (data(3, 7, dtype=dtype), data(7, 5, dtype=dtype))
    return Case(lambda a, b: [a @ b, a.sum(1), a.prod(0), a.cumsum(1)], reference, arrays)


_INDICES = np.array([[1, -1, 0], [2, 2, -3]])
_MASK = np.array([[True, False, True, True], [False, False, True, False], [True, True, False, False]])
SUBSCRIPTS = np.s_[
    1,
    -1:,
    ::-2,
    (1, 2),
    (..., 3),
    (None, ..., None, 1),
    np.s_[:, 5:1:-1, ::3],
    np.s_[2:2],
    np.s_[1:99, -99:2],
    _INDICES,
    np.s_[:, _INDICES],
    np.s_[_INDICES, :, 0],
    np.s_[_INDICES, ..., _INDICES[0]],
    np.s_[1:, [0, 3], [[4], [1]]],
    np.s_[None, 0, :, [1, 1, 3]],
    np.s_[[0, 2], None, [1, 3]],
    _MASK,
    np.s_[_MASK, 1:3],
    np.s_[:, [], :],
    (0, 1, 2),
    np.s_[:, :, None, [2, 0]],
    np.s_[[1], ..., [2], [3]],
    np.s_[[2, 0], :, :, None],
]


def updated(x, index, operation=None):
    x = x.copy()
    values = np.arange(x[index].size, dtype=x.dtype).reshape(x[index].shape)
    operation.at(x, index, values) if operation else x.__setitem__(index, values)
    return x


def updating(method, operation):
    def function(x):
        counted = [(i, twct.arange(x[i].size).reshape(x[i].shape)) for i in SUBSCRIPTS]
        return [getattr(x.at[index], method)(values) for index, values in counted]

    return Case(function, lambda x: [updated(x, i, operation) for i in SUBSCRIPTS], (data(3, 4, 5),))


def convolution(x, weight, **settings):
    def reference(m, *tensors):
        return getattr(m, f"conv{len(x) - 2}d")(*tensors, **settings)

    return like_torch(
        functools.partial(twct.conv, **settings), reference, data(*x), data(*weight), data(weight[0])
    )


def transposed_convolution(x, weight, **settings):
    def reference(m, *tensors):
        return getattr(m, f"conv_transpose{len(x) - 2}d")(*tensors, **settings)

    arrays = data(*x), data(*weight), data(weight[1] * settings.get("groups", 1))
    return like_torch(functools.partial(twct.conv_transpose, **settings), reference, *arrays)


def pooling(x, *arguments, **settings):
    def function(x):
        means = [twct.avg_pool(x, *arguments, count_include_pad=flag, **settings) for flag in (True, False)]
        return twct.max_pool(x, *arguments, **settings), *means

    def reference(m, tensor):
        highest, mean = (getattr(m, f"{kind}_pool{len(x) - 2}d") for kind in ("max", "avg"))
        means = [mean(tensor, *arguments, count_include_pad=flag, **settings) for flag in (True, False)]
        return highest(tensor, *arguments, **settings), *means

    return like_torch(function, reference, data(*x))


def einstein(equation, *shapes):
    return like_numpy(lambda m, *xs: m.einsum(equation, *xs), *(data(shape) for shape in shapes))


def small_network(m, conv, pool, norm, x):
    rng = np.random.default_rng(0)

    def weights(*shape):
        return m(
            rng.uniform(0.1, 0.5, shape).astype("float32") * rng.choice([-1, 1], shape).astype("float32")
        )

    def normalized(x):
        channels = x.shape[1]
        return norm(x, weights(channels), abs(weights(channels)), weights(channels), weights(channels))

    x = pool(normalized(conv(x, weights(8, 3, 3, 3), weights(8), 2, 1)).clip(0, 6), 3, 2, 1)
    x = x + normalized(conv(x, weights(8, 1, 3, 3), None, 1, 1, 1, 8))
    return x.reshape(2, -1) @ weights(72, 5) * weights(5) + weights(5), x


def collatz_steps(start):
    def step(i, n, steps):
        following = twct.If(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
        return twct.If(n == 1, (n, steps), (following, steps + 1))

    return twct.For(200, (start, twct.constant(0)), step)


def recurrence(count, xs, w):
    def step(i, state, history):
        state = twct.tanh(state @ w + xs[i])
        return state, history.at[i].set(state)

    return twct.For(count, (twct.zeros(4), twct.zeros_like(xs)), step)


def recurrence_in_numpy(count, xs, w):
    state, history = np.zeros(4, "float32"), np.zeros_like(xs)
    for i in range(count):
        history[i] = state = np.tanh(state @ w + xs[i])
    return state, history


_REAL = (
    "sqrt exp expm1 exp2 log log1p log2 log10 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh"
)
_REAL += " arctanh floor ceil round trunc sign square reciprocal isnan isinf isfinite"
_SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 0.3, -0.7, 1.0, 2.5, -3.5, 17.0], "float32")
_ACTIVATIONS = "relu gelu sigmoid silu leaky_relu elu softplus mish hardsigmoid hardswish"
_PAD_MODES = ("edge", "reflect", "symmetric", "wrap")
_TIES = np.array([[1, 7, 7, 2], [np.nan, 3, np.nan, 9], [-np.inf] * 4], "float32")

CASES = {
    **{f"arithmetic-{dtype.name}": arithmetic_in(dtype) for dtype in SHORT_NAMES},
    **{f"sums-{dtype.name}": sums_in(dtype) for dtype in SHORT_NAMES},
    "real-functions": like_numpy(lambda m, x: [getattr(m, name)(x) for name in _REAL.split()], _SPECIAL),
    "powers": like_numpy(
        lambda m, x: [m.power(x, np.float32(p)) for p in (0, 1, 2, 3, -1, 0.5, -0.5, 1.5)], _SPECIAL
    ),
    "integer-powers": like_numpy(
        lambda m, a, b: [a**0, a**5, a ** (b & 15)], data(9, dtype="int8"), data(9, dtype="int8")
    ),
    "modulo": like_numpy(
        lambda m, a, b: [a % (b | 1), m.fmod(a, b | 1), a >> 3, a << 2],
        data(9, dtype="int32"),
        data(9, dtype="int32") >> 24,
    ),
    "weak-numbers": like_numpy(
        lambda m, a, x: [a + 100, 3 - a, a < 300, a == -200, 2 / x, x * 2], data(9, dtype="int8"), data(9)
    ),
    "mixed-signs": like_numpy(
        lambda m, a, b: [a < b, a == b, b <= a],
        np.array([-1, 2**62 + 1, 5]),
        np.array([2**64 - 1, 2**62, 5], "uint64"),
    ),
    "logic": like_numpy(
        lambda m, a, b: [
            m.logical_and(a, b),
            m.logical_or(a, b),
            m.logical_xor(a, b),
            m.logical_not(a),
            m.clip(a, -1, 1),
        ],
        _SPECIAL,
        _SPECIAL[::-1].copy(),
    ),
    "statistics": like_numpy(
        lambda m, x: [
            x.mean(),
            x.var((0, 2)),
            m.std(x, 1, ddof=1, keepdims=True),
            x.min(-1),
            (x > 1).any(0),
            (x > -2).all(),
            x.cumprod(2),
        ],
        data(3, 4, 5),
    ),
    "positions": like_numpy(
        lambda m, x: [x.argmax(1), x.argmin(0), x.argmax(), m.argmin(x, -1, keepdims=True)], _TIES
    ),
    "views": like_numpy(
        lambda m, x: [
            x.transpose(1, 2, 0).reshape(4, 15),
            x.T.reshape(-1),
            x[:, 1:3].reshape(6, 5) + 1,
            m.flip(x, (0, 2))[1],
            m.moveaxis(x, 0, -1),
            m.broadcast_to(x[:, :1], (2, 3, 4, 5)).reshape(6, 20),
            m.expand_dims(x, (0, -1)).squeeze(),
        ],
        data(3, 4, 5),
    ),
    "joins": like_numpy(
        lambda m, x, y: [
            m.stack([x, x * 2], 1),
            m.concatenate([x.T, y, y[:0], m.ones_like(y)]),
            *m.split(x, 2, 1),
            *m.split(x, [1, 9]),
            m.roll(x, (1, -5), (0, 1)),
            m.tile(x, (2, 1, 2)),
            m.repeat(x, 2, 0),
            m.tril(x),
            m.triu(x, 1),
        ],
        data(3, 4),
        data(2, 3),
    ),
    "padding": like_numpy(
        lambda m, x: [
            m.pad(x, 2),
            m.pad(x.T, [(0, 1), (2, 0)], constant_values=7),
            *(m.pad(x, [(1, 2), (9, 3)], mode) for mode in _PAD_MODES),
        ],
        data(3, 4),
    ),
    "run-time-fill": Case(
        lambda x, v: twct.pad(x, {1: (1, -1)}, constant_values=v),
        lambda x, v: np.pad(x, [(0, 0), (1, 0)], constant_values=v)[:, :-1],
        (data(3, 4), data()),
    ),
    "sliding-windows": Case(
        lambda x: twct.sliding_window_view(x, (2, 3)),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 3)),
        (data(4, 5),),
    ),
    "subscripts": like_numpy(lambda m, x: [x[index] for index in SUBSCRIPTS], data(3, 4, 5)),
    "run-time-subscripts": like_numpy(
        lambda m, x, i: [
            x[i],
            x[:, i, 1:],
            x[i, :, i[0]],
            x.T[i[0, 0]],
            m.take(x, i),
            m.take_along_axis(x[:2, 0], i, 1),
        ],
        data(3, 4, 5),
        _INDICES,
    ),
    "narrow-indices": like_numpy(
        lambda m, x, i, j: [x[i], x[j]], data(300), data(9, dtype="uint8"), data(9, dtype="int8")
    ),
    "set": updating("set", None),
    "accumulate": updating("add", np.add),
    "run-time-scatter": like_torch(
        lambda x, i, v: [twct.put_along_axis(x, i, v, 1, c) for c in ("add", "multiply", "maximum")],
        lambda m, x, i, v: tuple(x.scatter_reduce(1, i, v, c) for c in ("sum", "prod", "amax")),
        data(2, 3),
        _INDICES % 3,
        data(2, 3),
    ),
    "one-hot": Case(
        lambda i: twct.one_hot(i, 3) @ twct.eye(3, k=1),
        lambda i: np.eye(3, dtype="float32", k=1)[i],
        (_INDICES % 3,),
    ),
    "empty": like_numpy(
        lambda m, x, y: [
            x + 1,
            x.sum(0),
            x.prod(),
            x.T @ x,
            x @ y,
            m.concatenate([x, y]),
            x.reshape(2, 0, 7),
            y[2:2].sum(1),
        ],
        data(0, 3),
        data(3, 3),
    ),
    "products": like_numpy(
        lambda m, a, b, v: [
            a @ b,
            v @ b,
            a @ v,
            v @ v,
            b[0] @ b[0].T,
            m.outer(v, v),
            m.tensordot(a, b, ([3], [1])),
            a[..., :1] @ b[:, :1],
        ],
        data(2, 1, 3, 5),
        data(4, 5, 6),
        data(5),
    ),
    "mixed-eight-bit": Case(
        twct.matmul,
        lambda a, b: a.astype("int32") @ b,
        (data(5, 40, dtype="uint8"), data(40, 18, dtype="int8")),
    ),
    "einsum-attention": einstein("bqhd,bkhd->bhqk", (2, 3, 4, 5), (2, 6, 4, 5)),
    "einsum-chain": einstein("ij,jk,kl", (2, 3), (3, 4), (4, 5)),
    "einsum-diagonal": einstein("iji,jk->k", (3, 4, 3), (4, 2)),
    "einsum-ellipsis": einstein("...ij,...j->i...", (2, 1, 3, 4), (5, 4)),
    "einsum-trace": einstein("ii", (4, 4)),
    "conv-1d": convolution((2, 3, 11), (4, 3, 3), stride=2, padding=2, dilation=2),
    "conv-2d": convolution((2, 3, 9, 8), (5, 3, 3, 2), stride=(2, 1), padding=(1, 0)),
    "conv-3d": convolution((1, 2, 4, 5, 6), (3, 2, 3, 3, 3), padding="same"),
    "conv-grouped": convolution((1, 6, 7, 7), (4, 3, 3, 3), groups=2),
    "conv-depthwise": convolution((1, 17, 6, 6), (17, 1, 3, 3), groups=17, padding=1, stride=2),
    "conv-pointwise": convolution((2, 5, 4, 4), (7, 5, 1, 1)),
    "conv-named-axes": like_torch(
        lambda x, w: twct.max_pool(twct.conv(x.named("byxc"), w), 2).sum("y"),
        lambda m, x, w: m.max_pool2d(m.conv2d(x.permute(0, 3, 1, 2), w), 2).sum(2).transpose(1, 2),
        data(2, 6, 8, 3),
        data(4, 3, 3, 3),
    ),
    "conv-transpose-phases": transposed_convolution(
        (2, 4, 3, 5), (4, 3, 4, 2), stride=2, padding=(1, 0), groups=2
    ),
    "conv-transpose-spread": transposed_convolution(
        (1, 2, 4, 3), (2, 3, 3, 3), stride=(2, 3), padding=1, output_padding=1, dilation=(2, 1)
    ),
    "pool-1d": pooling((2, 3, 10), 3, 2, 1, ceil_mode=True),
    "pool-2d": pooling((1, 3, 7, 9), (3, 2), (2, 3), 1, ceil_mode=True),
    "pool-3d": pooling((1, 2, 4, 5, 6), 2),
    "activations": like_torch(
        lambda x: (
            [getattr(twct, name)(x) for name in _ACTIVATIONS.split()]
            + [twct.Gelu(x, "tanh"), twct.erf(x), twct.erfc(x)]
        ),
        lambda m, x: (
            *(getattr(m, name)(x) for name in _ACTIVATIONS.split()),
            m.gelu(x, approximate="tanh"),
            x.erf(),
            x.erfc(),
        ),
        data(3, 21) * 4,
    ),
    "softmax": like_torch(
        lambda x: [twct.Softmax(x), twct.Softmax(x, 0), twct.log_softmax(x, 1), twct.logsumexp(x, 2)],
        lambda m, x: (x.softmax(-1), x.softmax(0), x.log_softmax(1), x.logsumexp(2)),
        data(3, 4, 19) * 30,
    ),
    "softmax-float16": like_torch(
        lambda x: [twct.Softmax(x), twct.LayerNorm(x), twct.Gelu(x)],
        lambda m, x: (x.softmax(-1), m.layer_norm(x, (19,)), m.gelu(x)),
        data(3, 19, dtype="float16"),
    ),
    "norms": like_torch(
        lambda x, w, b: [
            twct.LayerNorm(x, w, b),
            twct.LayerNorm(x, axis=(1, 2), eps=0.1),
            twct.rms_norm(x, w),
            twct.linear(x, x[0], b[:4]),
        ],
        lambda m, x, w, b: (
            m.layer_norm(x, (19,), w, b),
            m.layer_norm(x, (4, 19), eps=0.1),
            m.rms_norm(x, (19,), w, 1e-5),
            m.linear(x, x[0], b[:4]),
        ),
        data(3, 4, 19),
        data(19),
        data(19),
    ),
    "attention": like_torch(
        lambda q, k, v, b: [
            twct.attention(q, k, v, b),
            twct.attention(q, k, v, b > -1),
            twct.attention(q, k, v, causal=True, scale=0.3),
        ],
        lambda m, q, k, v, b: tuple(
            m.scaled_dot_product_attention(q, k, v, enable_gqa=True, **more)
            for more in ({"attn_mask": b}, {"attn_mask": b > -1}, {"is_causal": True, "scale": 0.3})
        ),
        data(2, 4, 5, 8),
        data(2, 2, 7, 8),
        data(2, 2, 7, 3),
        data(5, 7),
    ),
    "network": like_torch(
        functools.partial(small_network, twct.constant, twct.conv, twct.max_pool, twct.batch_norm),
        lambda m, x: small_network(m.torch.from_numpy, m.conv2d, m.max_pool2d, m.batch_norm, x),
        data(2, 3, 12, 12),
    ),
    "branch": Case(
        lambda c, x: twct.If(c, x.T + 1, x * 2), lambda c, x: x.T + 1, (np.array([True]), data(4, 4))
    ),
    "lazy-branch": Case(
        lambda a, b: twct.If(b != 0, a // b, -a),
        lambda a, b: -a,
        (data(5, dtype="int32"), np.array(0, "int32")),
    ),
    "nested-control": Case(collatz_steps, lambda n: (np.int64(1), np.int64(111)), (np.array(27),)),
    "loop": Case(recurrence, recurrence_in_numpy, (np.array(5), data(6, 4), data(4, 4))),
    "loop-of-no-trips": Case(recurrence, recurrence_in_numpy, (np.array(-1), data(6, 4), data(4, 4))),
    "loop-that-swaps": Case(
        lambda a, b: twct.For(3, (a, b), lambda i, a, b: (b, a.T)),
        lambda a, b: (b.T, a),
        (data(3, 3), data(3, 3)),
    ),
}
