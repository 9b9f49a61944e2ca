"""Reductions, scans and normalizations."""

import numpy as np
from cases import is_half
from drawing import Rules, apart, both, call, sum_type

import twc.tensor as twct

rules = Rules()


def softmax(a, axis):
    raised = np.exp(a - a.max(axis, keepdims=True))
    return raised / raised.sum(axis, keepdims=True)


def logsumexp(a, **options):
    return np.logaddexp.reduce(a, **options)


def log_softmax(a, axis):
    shifted = a - a.max(axis, keepdims=True)
    return shifted - logsumexp(shifted, axis=axis, keepdims=True)


def layer_norm(a, axis):
    return (a - a.mean(axis, keepdims=True)) / np.sqrt(a.var(axis, keepdims=True) + 1e-5)


def rms_norm(a, axis):
    return a / np.sqrt((a * a).mean(axis, keepdims=True) + 1e-5)


NORMALIZATIONS = [
    *[(twct.Softmax, softmax), (twct.LayerNorm, layer_norm)] * 2,
    (twct.log_softmax, log_softmax),
    (twct.rms_norm, rms_norm),
]


def inexact(ours, theirs, x, **options):
    suits = x.size and x.tame and (x.kind == "f" or x.dtype.itemsize == 1)
    return suits and apart(
        lambda a: ours(a, **options), lambda a: theirs(a.astype(np.float64), **options), x, exact=False
    )


def accumulated(name, x, **options):
    wide = np.float64 if x.kind == "f" else sum_type(x.dtype)
    return x.tame and apart(
        lambda a: getattr(twct, name)(a, **options), lambda a: getattr(np, name)(a, dtype=wide, **options), x
    )


@rules.add(3)
def reduce(g, x):
    options = {"axis": g.axes(x), "keepdims": g.chance(0.6)}
    if x.tame and g.chance(0.5):
        return accumulated("sum", x, **options)
    return x.exact and x.size and call(g.pick(["max", "min"] * 2 + ["any", "all"]), x, **options)


@rules.add()
def statistic(g, x):
    name, options = g.pick(["mean", "mean", "var", "std"]), {"axis": g.axes(x), "keepdims": g.chance(0.5)}
    if g.chance(0.2):
        return x.ndim and inexact(twct.logsumexp, logsumexp, x, axis=g.axis(x))
    return inexact(getattr(twct, name), getattr(np, name), x, **options)


@rules.add()
def multiply_along(g, x):
    if not (x.ndim and x.exact and x.shape[axis := g.axis(x)] < 500):
        return None
    if x.kind == "f":  # products of other floats round, or overflow, by their order
        x = call("sign", x)
    return accumulated(g.pick(["prod", "prod", "cumprod"]), x, axis=axis)


@rules.add()
def scan(g, x):
    if not (x.exact and x.ndim and x.size and x.shape[axis := g.axis(x)] < 500):
        return None
    if g.chance(0.3):
        return accumulated("cumsum", x, axis=axis)
    return call(g.pick(["argmax", "argmin"]), x, axis=axis)


@rules.add(3)
def recentre(g, x):
    """Row reductions between elementwise steps, which fuse into one nest with several live tiles."""
    if not (x.tame and x.ndim and x.size and x.kind != "b" and not is_half(x.dtype)):
        return None
    options = {"axis": g.pick([-1, g.axis(x)]), "keepdims": True}

    def formula(xp, a, b):
        first = xp.maximum(a, b) + b
        second = abs(first - xp.max(first, **options))
        return second - xp.min(second, **options) + first

    return both(formula, x, g.broadcast_partner(x))


@rules.add(3)
def normalize(g, x):
    if not (x.ndim and x.size):
        return None
    axis, (ours, theirs) = g.pick([-1, -1, g.axis(x), g.axes(x) or -1]), g.pick(NORMALIZATIONS)
    # Where a row is constant, the division by sqrt(epsilon) magnifies the rounding of its mean.
    if theirs is layer_norm and (x.array.astype(np.float64).var(axis) < 0.1).any():
        return None
    return inexact(ours, theirs, x, axis=axis)


@rules.add()
def batch_norm(g, x):
    if not (x.ndim > 1 and x.kind == "f" and x.tame):
        return None
    mean, weight, bias = (g.weights(x.shape[1:2], x.dtype) for _ in range(3))
    variance = g.leaf((g.rng.integers(8, 64, x.shape[1]) / 2).astype(x.dtype), 0.8)

    def theirs(a, *parameters):
        mean, variance, weight, bias = (p.reshape(len(p), *[1] * (a.ndim - 2)) for p in parameters)
        return (a.astype(np.float64) - mean) / np.sqrt(variance + 1e-5) * weight + bias

    return apart(twct.batch_norm, theirs, x, mean, variance, weight, bias, exact=False)
