"""Matrix products in their several spellings, and attention."""

import math

import numpy as np
from cases import is_half
from drawing import SIZES, Rules, apart, both, call, sum_type
from reduction_rules import softmax

import twc.tensor as twct

rules = Rules()
MOST_MULTIPLY_ADDS = 2 * 10**8


def summing(function, x):
    """`function` in a type that is exact for the sums of `x` and, where it can be, fast."""
    wide = (
        np.float64
        if x.kind == "f" or x.dtype.itemsize == 1
        else x.dtype
        if x.dtype.itemsize > 2
        else np.int32
    )
    return lambda *arrays: function(*(array.astype(wide) for array in arrays))


def product(ours, theirs, x, *others):
    return apart(ours, summing(theirs, x), x, *others, dtype=sum_type(x.dtype))


def factor_type(g, x):
    return np.dtype(g.pick(["int8", "uint8"])) if x.dtype in (twct.int8, twct.uint8) else x.dtype


def epilogue(g, y, channels):
    """What layers do to their sums: a bias and a scale of the shape `channels`, a residual, a clamp."""
    if not y.exact or g.chance(0.5):
        return y
    for name, chance in ("add", 0.7), ("multiply", 0.3), ("add", 0.2):
        y = call(name, y, g.weights(channels, y.dtype)) if g.chance(chance) else y
    y = call("add", y, g.partner(y.shape, y.dtype)) if g.chance(0.3) else y
    return both(lambda xp, a: xp.maximum(a, 0), y) if g.chance(0.5) else y


def fits(g, x, columns):
    return x.size * columns <= MOST_MULTIPLY_ADDS and x.size * columns <= 4 * g.most_elements * max(
        x.shape[-1], 1
    )


@rules.add(7)
def matmul(g, x):
    is_bounded = x.tame or (
        x.kind == "f" and not is_half(x.dtype) and (abs(x.array) <= 1).all() and not x.exact
    )
    if not (x.ndim and is_bounded):
        return None
    batch = g.broadcasting(x.shape[:-2]) if g.chance(0.4) else ()
    depth, columns, dtype = x.shape[-1], g.side(), factor_type(g, x)
    if depth * columns * math.prod(batch) > 8 * g.most_elements or not fits(g, x, columns):
        return None
    operand = g.partner if x.exact else g.weights
    if g.chance(0.1):
        y = product(twct.linear, lambda a, w: a @ w.T, x, operand((columns, depth), dtype))
    elif g.chance(0.25):
        other = both(lambda xp, b: xp.swapaxes(b, -1, -2), operand((*batch, columns, depth), dtype))
        y = product(twct.matmul, np.matmul, x, other)
    elif x.ndim > 1 and x.exact and g.chance(0.2) and x.shape[-2] * columns <= 8 * g.most_elements:
        y = product(lambda a, w: w @ a, lambda a, w: w @ a, x, operand((columns, x.shape[-2]), dtype))
    else:
        shape = (depth,) if g.chance(0.05) else (*batch, depth, columns)
        y = product(twct.matmul, np.matmul, x, operand(shape, dtype))
    return epilogue(g, y, y.shape[-1:])


@rules.add(2)
def contraction(g, x):
    if not (x.tame and x.kind != "b" and 0 < x.ndim < 7 and x.size < 50_000):
        return None
    axes, extra = [int(axis) for axis in g.rng.permutation(g.axes(x))], g.pick(SIZES[:17])
    if g.chance(0.1):
        return call("outer", x, g.partner((extra,), x.dtype))
    if x.size * extra > 50 * g.most_elements:
        return None
    other = g.partner((*(x.shape[axis] for axis in axes), extra), factor_type(g, x))
    if g.chance(0.3):
        pairs = (axes, list(range(len(axes))))
        return product(
            lambda a, b: twct.tensordot(a, b, pairs), lambda a, b: np.tensordot(a, b, pairs), x, other
        )
    letters = "abcdef"[: x.ndim]
    # An axis that only one operand has is summed first, which would round 16-bit floats and spread an inf.
    kept = [k for i, k in enumerate(letters) if g.chance(0.5) or (i not in axes and x.kind == "f")]
    result = "".join(g.rng.permutation([*kept, "z"]))
    equation = f"{letters},{''.join(letters[axis] for axis in axes)}z->{result}"
    return product(lambda a, b: twct.einsum(equation, a, b), lambda a, b: np.einsum(equation, a, b), x, other)


@rules.add(2)
def attention(g, x):
    if not (x.ndim > 1 and x.size and x.kind == "f" and x.tame and len(x.finite) == x.size):
        return None
    keys, width, causal = g.pick(SIZES), g.pick(SIZES[:20]), g.chance(0.3)
    if x.size * keys * width > 200 * g.most_elements * x.shape[-1] or not fits(g, x, keys):
        return None
    batch = g.broadcasting(x.shape[:-2])
    operands = [x, *(g.weights((*batch, keys, size), x.dtype) for size in (x.shape[-1], width))]
    if g.chance(0.3):
        operands.append(g.partner((x.shape[-2], keys), twct.bool))

    def theirs(query, key, value, mask=True):
        visible = mask & np.tri(x.shape[-2], keys, 0 if causal else keys, bool)
        return softmax(np.where(visible, query.astype(np.float64) @ key.mT / 16, -np.inf), -1) @ value

    return apart(lambda *xs: twct.attention(*xs, causal=causal, scale=1 / 16), theirs, *operands, exact=False)
