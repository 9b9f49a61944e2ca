"""Arithmetic, functions, activations, conversions and control flow."""

import math

import numpy as np
from cases import is_half, kind, widened
from drawing import TYPES, Rules, apart, both, call

import twc.scalar as sl
import twc.tensor as twct

rules = Rules()
erf = np.vectorize(math.erf, otypes=[float])

SHARED_FUNCTIONS = (
    *("exp", "log", "tanh", "sqrt") * 3,
    *("exp2", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "reciprocal"),
    *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
)
FUNCTIONS = [
    *((getattr(twct, name), getattr(np, name)) for name in SHARED_FUNCTIONS),
    (twct.erf, erf),
    (twct.erfc, np.vectorize(math.erfc, otypes=[float])),
    (twct.rsqrt, lambda a: 1 / np.sqrt(a)),
]
ACTIVATIONS = [
    (twct.Gelu, lambda a: a / 2 * (1 + erf(a / 2**0.5))),
    (
        lambda a: twct.Gelu(a, "tanh"),
        lambda a: a / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (a + 0.044715 * a**3))),
    ),
    (twct.sigmoid, lambda a: 1 / (1 + np.exp(-a))),
    (twct.silu, lambda a: a / (1 + np.exp(-a))),
    (lambda a: twct.leaky_relu(a, 0.25), lambda a: np.where(a < 0, a / 4, a)),
    (twct.elu, lambda a: np.where(a < 0, np.expm1(a), a)),
    (twct.softplus, lambda a: np.logaddexp(a, 0)),
    (twct.mish, lambda a: a * np.tanh(np.logaddexp(a, 0))),
    (twct.hardsigmoid, lambda a: np.clip(a / 6 + 0.5, 0, 1)),
    (twct.hardswish, lambda a: a * np.clip(a / 6 + 0.5, 0, 1)),
]


def is_real(x):
    """Whether functions of it are well defined. The sign of a computed zero is not."""
    if x.kind != "f":
        return x.dtype.itemsize < 4
    return x.tame and (not x.operands or x.finite.all())


@rules.add(5)
def binary(g, x):
    names = ["minimum", "maximum"] * 3 + ["equal", "not_equal", "less", "less_equal", "greater"]
    names += ["greater_equal", g.pick(["logical_and", "logical_or", "logical_xor"])]
    names += ["add", "subtract", "multiply"] * 7 * (x.kind != "b" and x.tame)
    names += ["bitwise_and", "bitwise_or", "bitwise_xor"] * 2 * (x.kind != "f")
    return x.exact and call(g.pick(names), x, g.broadcast_partner(x))


@rules.add()
def mix_types(g, x):
    other = g.leaf(g.data(g.broadcasting(x.shape), g.pick(TYPES), extreme=0))
    floats = sorted({v.dtype for v in (x, other) if v.kind == "f"}, key=lambda dtype: dtype.itemsize)
    if floats:
        dtype = twct.float32 if len(floats) == 2 and is_half(floats[1]) else floats[-1]
    else:
        dtype = np.promote_types(x.dtype, other.dtype)
    name = g.pick(["add", "multiply", "maximum"])

    def theirs(*arrays):
        return getattr(np, name)(*(widened(a.astype(dtype)) for a in arrays))

    return x.tame and apart(getattr(twct, name), theirs, x, other, dtype=dtype)


@rules.add()
def with_number(g, x):
    name = g.pick(["add", "subtract", "multiply", "maximum", "greater"])
    number, order = g.pick([0, 1, 2, 3, *[-0.5, -0.0] * (x.kind == "f")]), g.pick([1, -1])
    return x.tame and x.kind != "b" and both(lambda xp, a: getattr(xp, name)(*(a, number)[::order]), x)


@rules.add()
def add_to_inexact(g, x):
    suits = not x.exact and not is_half(x.dtype) and (abs(x.finite) <= 16).all()
    return suits and call(g.pick(["add", "maximum"]), x, g.broadcast_partner(x))


@rules.add()
def whole_division(g, x):
    if x.kind == "b" or not x.tame:
        return None
    divisor = g.data(g.broadcasting(x.shape[-1:]), x.dtype)
    divisor[(divisor == 0) | ~np.isfinite(divisor)] = 3
    return call(g.pick(["floor_divide", "mod", "fmod"]), x, g.leaf(divisor))


@rules.add()
def true_division(g, x):
    divisor = g.leaf(g.data(g.broadcasting(x.shape), x.dtype))
    dtype = widened(x.array).dtype if x.kind == "f" else np.float32
    # One divisor for all may become a reciprocal.
    exact = len(np.unique(divisor.finite)) > 1
    return x.exact and apart(
        twct.divide, lambda a, b: a.astype(dtype) / b.astype(dtype), x, divisor, exact=exact
    )


@rules.add()
def power(g, x):
    if x.kind in "iu":
        exponent = g.leaf(np.array(g.rng.integers(0, 6, g.broadcasting(x.shape)), x.dtype), 0.9)
        # A run-time exponent takes a step for each of its bits.
        return (exponent.build or x.dtype.itemsize == 1) and call("power", x, exponent)
    if x.kind == "b" or not is_real(x):
        return None
    if g.chance(0.5):
        exponent = g.pick([0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5])
        return both(lambda xp, a: xp.power(a, exponent), x, exact=False)
    other = g.leaf(g.data(g.broadcasting(x.shape), x.dtype))
    name = g.pick(["power", "arctan2"])
    # Whether (-inf) ** 0.5 is a root or a power depends on whether the exponent is one constant.
    return not np.isneginf(widened(x.array)).any() and call(name, x, other, exact=False)


@rules.add()
def shift(g, x):
    if x.kind not in "iu":
        return None
    counts = g.rng.integers(0, 8 * x.dtype.itemsize + 3, g.broadcasting(x.shape)) // g.pick([1, 4])
    return call(g.pick(["left_shift", "right_shift"]), x, g.leaf(np.array(counts, x.dtype)))


@rules.add(2)
def unary(g, x):
    by_kind = {
        "b": ["invert", "logical_not"],
        "f": ["abs", "negative", "floor", "ceil", "round", "trunc", "sign", "isnan", "isinf", "isfinite"],
    }
    names = by_kind.get(x.kind, ["abs", "negative", "invert", "sign", "logical_not"])
    if x.kind != "b" and g.chance(0.2):
        return x.exact and apart(twct.Relu, lambda a: np.maximum(a, 0), x)
    return x.exact and call(g.pick(names + ["square"] * (x.tame and x.kind != "b")), x)


@rules.add(3)
def tame(g, x):
    return x.exact and x.kind == "f" and not x.tame and both(lambda xp, a: xp.floor(xp.clip(a, -9, 9)), x)


@rules.add(3)
def function(g, x):
    ours, theirs = g.pick(g.pick([FUNCTIONS, ACTIVATIONS]))
    has_pole = ours in (twct.reciprocal, twct.rsqrt)
    suits = is_real(x) or (x.kind == "f" and x.tame and not has_pole)
    return suits and apart(ours, lambda a: theirs(a.astype(np.float64)), x, exact=False)


@rules.add()
def where(g, x):
    if x.exact:
        return both(lambda xp, a, b: xp.where(a > b, a, b), x, g.broadcast_partner(x))
    return both(lambda xp, c, a: xp.where(c, a, 0), g.partner(x.shape, twct.bool), x)


@rules.add(2)
def cast(g, x):
    dtype = np.dtype(g.pick(TYPES))

    def saturated(a):
        limits = np.iinfo(dtype)
        whole = np.trunc(np.nan_to_num(a.astype(np.float64), nan=0, posinf=2.0**64, neginf=-(2.0**64)))
        inside = np.where((limits.min <= whole) & (whole < float(limits.max + 1)), whole, 0).astype(dtype)
        low, high = np.array([limits.min, limits.max], dtype)
        return np.where(whole < limits.min, low, np.where(whole >= float(limits.max + 1), high, inside))

    theirs = saturated if x.kind == "f" and kind(dtype) in "iu" else lambda a: a
    return x.exact and apart(lambda a: twct.astype(a, dtype), theirs, x, dtype=dtype)


@rules.add()
def own_operation(g, x):
    if x.kind == "b" or not x.tame:
        return None
    if g.chance(0.4):
        operands = x, g.broadcast_partner(x), g.broadcast_partner(x)
        return apart(lambda *xs: twct.elementwise("fma", *xs), lambda a, b, c: a * b + c, *operands)
    if x.kind != "f" and g.chance(0.5):
        dtype = np.dtype(f"{'u' if x.kind == 'i' else 'i'}{x.dtype.itemsize}")
        return apart(lambda a: twct.elementwise("bitcast", a, dtype=dtype), lambda a: a.view(dtype), x)
    limits = np.iinfo(g.pick(["int8", "uint8", "int16"]))
    return apart(
        lambda a: twct.elementwise("saturate", a, dtype=limits.dtype),
        lambda a: np.clip(np.rint(np.nan_to_num(a.astype(np.float64))), limits.min, limits.max),
        x,
        dtype=limits.dtype,
    )


@rules.add()
def generated(g, x):
    if not x.tame or x.kind == "b":
        return None
    last, k = x.shape[-2:], g.between(-1, 1)
    makers = [
        lambda xp, a: xp.zeros(last, dtype=a.dtype),
        lambda xp, a: xp.ones(last, dtype=a.dtype),
        lambda xp, a: xp.full(last, 3, a.dtype),
        lambda xp, a: xp.zeros_like(a),
        lambda xp, a: xp.ones_like(a),
        lambda xp, a: xp.full_like(a, 2),
        *[lambda xp, a: (xp.arange(last[-1]) % 50).astype(a.dtype)] * (x.ndim > 0),
        *[lambda xp, a: xp.eye(*last, k, a.dtype)] * (x.ndim > 1),
    ]
    return call(g.pick(["add", "multiply"]), x, both(g.pick(makers), x))


@rules.add()
def scalar_function(g, x):
    if not x.tame or x.kind == "b" or is_half(x.dtype):
        return None
    return apart(
        lambda a, b: twct.map(lambda p, q: sl.If(p < q, q - p, p + p), a, b),
        lambda a, b: np.where(a < b, b - a, a + a),
        x,
        g.broadcast_partner(x),
    )


@rules.add()
def control(g, x):
    if not x.tame or x.kind == "b":
        return None
    operands = g.leaf(np.array(g.rng.integers(4))), x, g.partner(x.shape, x.dtype)
    if g.chance(0.5):
        return apart(
            lambda n, a, b: twct.If(n > 1, twct.check(a + b, n > 1, "the wrong branch ran"), b),
            lambda n, a, b: a + b if n > 1 else b,
            *operands,
        )

    def repeated(n, a, b):
        for _ in range(n):
            a, b = widened((a + b).astype(x.dtype)), a
        return b

    return apart(lambda n, a, b: twct.For(n, (a, b), lambda _, p, q: (p + q, p))[1], repeated, *operands)
