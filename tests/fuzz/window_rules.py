"""Convolutions and pools over one to three spatial axes."""

import math
from typing import NamedTuple

import numpy as np
from drawing import SIZES, Rules, apart
from numpy.lib.stride_tricks import sliding_window_view
from product_rules import MOST_MULTIPLY_ADDS, epilogue, factor_type, product

import twc.tensor as twct

rules = Rules()


class Geometry(NamedTuple):
    window: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    groups: int = 1

    @property
    def spans(self):
        return [(taps - 1) * gap + 1 for taps, gap in zip(self.window, self.dilation, strict=True)]

    @property
    def options(self):
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    def windows(self, a, fill=0):
        """(batch, channel, *position, *position within the window)"""
        padded = np.pad(a, [(0, 0), (0, 0), *self.padding], constant_values=fill)
        every = sliding_window_view(padded, self.spans, range(2, a.ndim))
        return every[:, :, *(slice(None, None, step) for step in (*self.stride, *self.dilation))]

    def convolve(self, a, w):
        found = self.windows(a)
        summed = [1, *range(a.ndim, found.ndim)], range(1, w.ndim)
        pairs = zip(np.split(found, self.groups, 1), np.split(w, self.groups), strict=True)
        return np.moveaxis(np.concatenate([np.tensordot(*pair, summed) for pair in pairs], -1), -1, 1)


def draw_geometry(g, x):
    """None if no window fits."""
    if not (3 <= x.ndim <= 5 and x.size):
        return None

    def each(options):
        return (
            (g.pick(options),) * (x.ndim - 2)
            if g.chance(0.6)
            else tuple(g.pick(options) for _ in x.shape[2:])
        )

    window = each([1, 2, 3, 3, 3, *[4, 5] * (x.ndim < 5)])
    ends = each([0, 1, 1, 2]), each([0, 1, 1, 2])
    padding = tuple((min(a, k // 2), min(b, k // 2)) for a, b, k in zip(*ends, window, strict=True))
    geometry = Geometry(window, each([1, 1, 1, 2, 2, 3]), padding, each([1, 1, 1, 2]))
    sizes = zip(x.shape[2:], padding, geometry.spans, strict=True)
    return geometry if all(size + sum(pair) >= span for size, pair, span in sizes) else None


def draw_convolution(g, x):
    """A geometry with groups, and the shape of its weights. None if they would be too large."""
    if not (geometry := draw_geometry(g, x)):
        return None
    channels = x.shape[1]
    groups = g.pick([1, 1, 1, *(count for count in (2, channels) if channels % count == 0)])
    filters = g.side(SIZES[:17]) if groups == 1 else g.pick(SIZES[:5])
    shape = (groups * filters, channels // groups, *geometry.window)
    work = x.size // channels * math.prod(shape)
    fits = work <= MOST_MULTIPLY_ADDS and x.size // channels * shape[0] <= 8 * g.most_elements
    return (geometry._replace(groups=groups), shape) if fits and math.prod(shape) < 10**6 else None


def per_filter(y):
    return (y.shape[1], *[1] * (y.ndim - 2))


@rules.add(7)
def conv(g, x):
    if not (x.tame and (drawn := draw_convolution(g, x))):
        return None
    geometry, weights = drawn[0], g.weights(drawn[1], factor_type(g, x))
    y = product(
        lambda a, w: twct.conv(a, w, groups=geometry.groups, **geometry.options),
        geometry.convolve,
        x,
        weights,
    )
    return epilogue(g, y, per_filter(y))


@rules.add(2)
def conv_transpose(g, x):
    if not (x.tame and x.size < 10_000 and (drawn := draw_convolution(g, x))):
        return None
    (window, stride, padding, dilation, groups), (filters, *_) = drawn
    extra = [g.between(0, step - 1) for step in stride]
    sizes = zip(x.shape[2:], stride, drawn[0].spans, extra, strict=True)
    whole = [(size - 1) * step + span + more for size, step, span, more in sizes]
    if any(size <= sum(pair) for size, pair in zip(whole, padding, strict=True)):
        return None

    def theirs(a, w):
        out = np.zeros((len(a), filters, *whole), a.dtype)
        grouped = a.reshape(len(a), groups, -1, *a.shape[2:])
        for tap in np.ndindex(window):
            places = zip(tap, dilation, a.shape[2:], stride, strict=True)
            view = out[
                :, :, *(slice(t * gap, t * gap + (n - 1) * step + 1, step) for t, gap, n, step in places)
            ]
            matrices = w[:, :, *tap].reshape(groups, -1, filters // groups)
            view += np.einsum("bgc...,gcf->bgf...", grouped, matrices).reshape(view.shape)
        return out[
            :, :, *(slice(before, n - after) for n, (before, after) in zip(whole, padding, strict=True))
        ]

    weights = g.weights((x.shape[1], filters // groups, *window), factor_type(g, x))
    return product(
        lambda a, w: twct.conv_transpose(a, w, None, stride, padding, extra, groups, dilation),
        theirs,
        x,
        weights,
    )


def with_partial_windows(geometry, space):
    """Padded at the ends only, for the windows that `ceil_mode` adds."""
    ends = []
    for size, span, step, pair in zip(space, geometry.spans, geometry.stride, geometry.padding, strict=True):
        last = math.ceil((size + sum(pair) - span) / step) * step
        last -= step * (last >= size + pair[0])
        ends.append((0, max(last + span - size - sum(pair), 0)))
    return geometry._replace(padding=ends)


@rules.add(3)
def pool(g, x):
    if not (x.exact and x.kind != "b" and (geometry := draw_geometry(g, x))):
        return None
    options, with_padding = geometry.options | {"ceil_mode": g.chance(0.3)}, g.chance(0.5)
    outer = geometry._replace(padding=[(0, 0)] * (x.ndim - 2))
    outer = with_partial_windows(geometry, x.shape[2:]) if options["ceil_mode"] else outer
    within = tuple(range(2 - x.ndim, 0))

    def windows(a, padding, beyond):
        return outer.windows(np.pad(a, [(0, 0), (0, 0), *geometry.padding], constant_values=padding), beyond)

    def average(a):
        counts = windows(np.ones(a.shape), with_padding, 0).sum(within)
        return windows(a.astype(np.float64), 0, 0).sum(within) / counts

    if x.tame and (x.kind == "f" or x.dtype.itemsize == 1) and g.chance(0.5):
        options["count_include_pad"] = with_padding
        return apart(lambda a: twct.avg_pool(a, geometry.window, **options), average, x, exact=False)
    lowest = -np.inf if x.kind == "f" else np.iinfo(x.dtype).min
    return apart(
        lambda a: twct.max_pool(a, geometry.window, **options),
        lambda a: windows(a, lowest, lowest).max(within),
        x,
    )
