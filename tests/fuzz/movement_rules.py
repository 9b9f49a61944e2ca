"""Views, joins, gathers and scatters."""

import numpy as np
from cases import is_half
from drawing import SIZES, Rules, apart, both, call
from numpy.lib.stride_tricks import sliding_window_view

import twc.tensor as twct

rules = Rules()
COMBINERS = {"add": np.add, "multiply": np.multiply, "minimum": np.minimum, "maximum": np.maximum}


@rules.add(2)
def transpose(g, x):
    if x.ndim and g.chance(0.3):
        name, axes = g.pick(["swapaxes", "moveaxis"]), (g.axis(x), g.axis(x))
        return both(lambda xp, a: getattr(xp, name)(a, *axes), x)
    return call("transpose", x, axes=tuple(map(int, g.rng.permutation(x.ndim))))


@rules.add(2)
def reshape(g, x):
    if g.chance(0.2):
        return call("squeeze", x) if 1 in x.shape else call("expand_dims", x, axis=g.between(0, x.ndim))
    shape, rest = [], x.size
    for _ in range(g.between(0, 3)):
        shape.append(g.pick([size for size in range(1, 130) if rest % size == 0]))
        rest //= shape[-1]
    shape.insert(g.between(0, len(shape)), rest)
    return both(lambda xp, a: xp.reshape(a, shape), x)


@rules.add(2)
def subscript(g, x):
    def cut(size):
        start, stop = sorted((g.between(0, size), g.between(0, size)))
        ranges = [slice(start, stop + 1), slice(start // 2, None, 2), slice(None, None, g.pick([-1, -1, -3]))]
        return g.pick([*ranges, min(start, size - 1)]) if size and g.chance(0.5) else slice(None)

    index = tuple(map(cut, x.shape))
    return both(lambda xp, a: a[index], x)


@rules.add(3)
def rearrange(g, x):
    if not x.ndim:
        return call("broadcast_to", x, shape=g.shape(2))
    axis, count = g.axis(x), g.between(1, 3)
    size, axes = x.shape[axis], g.axes(x)
    cuts, window = sorted((g.between(0, size), g.between(0, size))), min(count, size)
    spread = (*[count] * (x.ndim < 5), *(g.pick(SIZES[:12]) if n == 1 else n for n in x.shape))
    options = [
        lambda xp, a: xp.broadcast_to(a, spread),
        lambda xp, a: xp.flip(a, axes),
        lambda xp, a: xp.tile(a, [count if i in axes else 1 for i in range(x.ndim)]),
        lambda xp, a: xp.repeat(a, count, axis),
        lambda xp, a: xp.roll(a, cuts[0] - count, axis),
        lambda xp, a: xp.split(a, cuts, axis)[count - 1],
        lambda xp, a: (twct.sliding_window_view if xp is twct else sliding_window_view)(a, window, axis),
        *[lambda xp, a: xp.tril(a, count - 2), lambda xp, a: xp.triu(a, count - 2)] * (x.ndim > 1),
    ]
    return np.prod(spread) < 50 * g.most_elements and both(g.pick(options), x)


@rules.add()
def join(g, x):
    if not x.ndim or g.chance(0.2):
        axis = g.between(0, x.ndim)
        return both(lambda xp, *xs: xp.stack(xs, axis), x, g.partner(x.shape, x.dtype))
    axis, shape = g.axis(x), list(x.shape)
    shape[axis] = g.pick([shape[axis], *SIZES[:9]])
    parts = [x, g.partner(tuple(shape), x.dtype), *[x] * g.chance(0.2)]
    return both(lambda xp, *xs: xp.concatenate(xs, axis), *parts[:: g.pick([1, -1])])


@rules.add()
def pad(g, x):
    widths = [(g.pick([0, 0, 1, 3]), g.pick([0, 0, 1, 2])) for _ in x.shape]
    options = {"constant_values": g.pick([0, 0, 1])}
    if x.size and g.chance(0.5):
        options = {"mode": g.pick(["edge", "wrap", "reflect", "symmetric"])}
    return x.ndim and call("pad", x, pad_width=widths, **options)


def indices(g, size, shape):
    return g.leaf(np.array(g.rng.integers(-size, size, shape), g.pick(["int32", "int64"])))


@rules.add(2)
def gather(g, x):
    if not (x.ndim and x.size):
        return None
    axis, shape = g.axis(x), [g.pick(SIZES[:13]) for _ in range(g.between(0, 2))]
    if g.chance(0.3):
        return call("take_along_axis", x, indices(g, x.shape[axis], x.shape), axis=axis)
    if axis + 1 < x.ndim and g.chance(0.4):
        pair = indices(g, x.shape[axis], shape), indices(g, x.shape[axis + 1], shape[1:])
        return apart(lambda a, *i: twct.gather(a, i, axis), lambda a, *i: a[*[np.s_[:]] * axis, *i], x, *pair)
    return call("take", x, indices(g, x.shape[axis], shape), axis=axis)


@rules.add()
def one_hot(g, x):
    classes = g.pick(SIZES[:15])
    return x.kind in "iu" and apart(
        lambda a: twct.one_hot(a, classes), lambda a: a[..., None] == np.arange(classes), x, dtype="float32"
    )


@rules.add(2)
def scatter(g, x):
    if not (x.ndim and x.size and x.tame):
        return None
    combiners = [None, "minimum", "maximum"] + ["add"] * 2 * (not is_half(x.dtype))
    combiner, axis = g.pick(combiners + ["multiply"] * (x.kind != "f")), g.axis(x)

    def updated(a, index, updates):
        a = a.copy()
        COMBINERS[combiner].at(a, index, updates) if combiner else a.__setitem__(index, updates)
        return a

    if g.chance(0.2):
        index = np.s_[*[np.s_[:]] * axis, g.between(0, x.shape[axis] - 1) :: g.pick([1, 2, -1])]
        method = {None: "set", "minimum": "min", "maximum": "max"}.get(combiner, combiner)
        updates = g.partner(x.array[index].shape, x.dtype)
        return apart(
            lambda a, u: getattr(a.at[index], method)(u), lambda a, u: updated(a, index, u), x, updates
        )
    shape = (*x.shape[:axis], g.pick(SIZES[:9]), *x.shape[axis + 1 :])
    updates = g.partner(shape, x.dtype)
    if g.chance(0.3):
        others = np.indices(shape, sparse=True)
        return apart(
            lambda a, i, u: twct.put_along_axis(a, i, u, axis, combiner),
            lambda a, i, u: updated(a, (*others[:axis], i, *others[axis + 1 :]), u),
            *(x, indices(g, x.shape[axis], shape), updates),
        )
    return apart(
        lambda a, i, u: twct.scatter(a, [i], u, axis, combiner),
        lambda a, i, u: updated(a, (*[np.s_[:]] * axis, i), u),
        *(x, indices(g, x.shape[axis], shape[axis]), updates),
    )
