"""Quantization and 8-bit layers.

Scales are powers of two, and a quantization of a computed value has even zero points. Then the compiler's
rewrites are exact, ties included.
"""

import numpy as np
from cases import widened
from drawing import Rules, apart, both, call
from product_rules import factor_type, fits
from window_rules import draw_convolution, per_filter

import twc.tensor as twct

rules = Rules()
EIGHT_BIT = (twct.int8, twct.uint8)


def scale(g, shape, low, high, dtype=twct.float32):
    return g.leaf(np.array(2.0 ** g.rng.integers(low, high + 1, shape), dtype), 0.85)


def zero_point(g, shape, dtype, step=1):
    centre = g.pick([0, 50, 128] if dtype.kind == "u" else [0, 0, -20])
    return g.leaf(np.array(centre + g.rng.integers(0, g.pick([1, 4]), shape) * step, dtype), 0.85)


def along_an_axis(g, x):
    return (x.shape[axis := g.axis(x)], *[1] * (x.ndim - 1 - axis)) if x.ndim and g.chance(0.3) else ()


def dequantized(g, x, shape, dtype=twct.float32):
    parameters = scale(g, shape, -3, -1, dtype), zero_point(g, shape, x.dtype)
    return apart(twct.dequantize, lambda a, s, z: (a.astype(np.float64) - z) * s, x, *parameters)


def quantized(g, x, shape, exponent):
    limits = np.iinfo(g.pick([*EIGHT_BIT * 4, twct.int16]))

    def theirs(a, s, z):
        return np.clip(np.rint(a.astype(np.float64) / s) + z, limits.min, limits.max)

    zero = zero_point(g, shape, limits.dtype, 2 if x.operands else 1)
    return apart(
        twct.quantize, theirs, x, scale(g, shape, exponent, exponent + 1, x.dtype), zero, dtype=limits.dtype
    )


@rules.add(2)
def quantize(g, x):
    if not (x.kind == "f" and x.exact) or np.isnan(widened(x.array)).any():
        return None
    is_dyadic = (x.finite * 64 % 1 == 0).all() and (abs(x.finite) < 2**15).all()
    return is_dyadic and quantized(g, x, along_an_axis(g, x), g.between(-4, 1))


@rules.add(2)
def dequantize(g, x):
    dtype = g.pick([twct.float32] * 5 + [twct.float16, twct.bfloat16])
    return x.kind in "iu" and x.dtype.itemsize < 4 and dequantized(g, x, along_an_axis(g, x), dtype)


@rules.add(8)
def layer(g, x):
    """Either on integers with zero points, or as its meaning in floats."""
    if x.dtype not in EIGHT_BIT or not x.ndim:
        return None
    if drawn := g.chance(0.6) and draw_convolution(g, x):
        geometry, shape = drawn
        options, channels = geometry.options | {"groups": geometry.groups}, (shape[0], *[1] * (x.ndim - 1))
        on_integers, on_floats, theirs = twct.conv_integer, twct.conv, geometry.convolve
    else:
        shape = (x.shape[-1], g.side())
        if not fits(g, x, shape[1]) or shape[0] * shape[1] > 8 * g.most_elements:
            return None
        options, channels = {}, shape[1:]
        on_integers, on_floats, theirs = twct.matmul_integer, twct.matmul, np.matmul
    weights, channels = g.weights(shape, factor_type(g, x)), g.pick([(), channels])
    if g.chance(0.3):
        return apart(
            lambda *xs: on_integers(*xs, **options),
            lambda a, w, y, z: theirs(a.astype(np.float64) - y, w.astype(np.float64) - z),
            *(x, weights, zero_point(g, (), x.dtype), zero_point(g, channels, weights.dtype)),
            dtype=twct.int32,
        )
    a, w = dequantized(g, x, ()), dequantized(g, weights, channels)
    # Each term is a multiple of 1/64, so float32 is exact in any order up to this sum.
    if theirs(abs(a.array), abs(w.array)).max(initial=0) >= 2**17:
        return None
    y = apart(lambda a, w: on_floats(a, w, **options), theirs, a, w)
    if g.chance(0.6):
        y = call("add", y, g.weights(per_filter(y) if drawn else y.shape[-1:], y.dtype))
    if g.chance(0.5):
        y = both(lambda xp, a: xp.maximum(a, 0), y)
    exponent = int(np.log2(abs(y.array).max(initial=1))) - g.between(6, 8)
    return quantized(g, y, (), exponent) if g.chance(0.7) else y


@rules.add(1)
def rescale(g, x):
    """By eighths, so that float64 is exact and ties are common."""
    if x.kind not in "iu" or x.dtype.itemsize > 2:
        return None
    factor = g.rng.integers(-20, 20, along_an_axis(g, x)) / 8
    return apart(
        lambda a: twct.rescale(a, *twct.fixed_point(factor)),
        lambda a: np.rint(a * factor),
        x,
        dtype=twct.int32,
    )
