"""What the rules draw from: seeded sizes, data and operands."""

import math

import numpy as np
from cases import Value, is_half, kind, widened

import twc.tensor as twct

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 48, 64, 66, 97, 129)
TYPES = (
    *["float32"] * 10,
    *["int8", "uint8", "int32", "int64"] * 2,
    *["bool", "int16", "uint16", "uint32", "uint64", "float16", "bfloat16", "float64"],
)
LARGE = 400_000
"""A program of up to this many elements starts with a product or convolution that outgrows the caches."""


class Rules(list):
    """A rule takes a Drawing and a value `x`. It gives a new value, or something false if it does not suit `x`."""

    def add(self, weight=1):
        def register(rule):
            self.extend([rule] * weight)
            return rule

        return register


def apart(ours, theirs, *operands, exact=True, dtype=None):
    """`theirs` gets 16-bit floats as float32. Its floats are rounded to `dtype`, by default the first float's."""
    array = np.array(theirs(*(widened(operand.array) for operand in operands)))
    if dtype is None and array.dtype.kind == "f":
        dtype = next((operand.dtype for operand in operands if operand.kind == "f"), twct.float32)
    if dtype is not None:
        array = (array.astype(np.float32) if is_half(dtype) else array).astype(dtype)
    return Value(array, ours, operands, exact and all(operand.exact for operand in operands))


def both(function, *operands, **options):
    """`function(library, *operands)` is spelled the same in both libraries."""
    return apart(lambda *xs: function(twct, *xs), lambda *xs: function(np, *xs), *operands, **options)


def call(name, *operands, exact=True, dtype=None, **keywords):
    """The function that has this name in both libraries."""
    return both(lambda xp, *xs: getattr(xp, name)(*xs, **keywords), *operands, exact=exact, dtype=dtype)


def sum_type(dtype):
    return twct.int32 if kind(dtype) != "f" and dtype.itemsize < 4 else dtype


class Drawing:
    def __init__(self, seed, most_elements):
        self.rng = np.random.default_rng(seed)
        self.most_elements = most_elements
        self.values = []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def between(self, low, high):
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def axis(self, x):
        return self.between(0, x.ndim - 1)

    def axes(self, x):
        return tuple(axis for axis in range(x.ndim) if self.chance(0.5))

    def side(self, options=SIZES):
        """The columns of a product, or the filters of a convolution."""
        if self.most_elements < LARGE or self.chance(0.1):
            return self.pick(options)
        return self.pick([self.between(100, 700), 64 * self.between(2, 12)])

    def shape(self, rank):
        shape = [0 if self.chance(0.01) else self.pick(SIZES) for _ in range(rank)]
        if rank and self.chance(0.15):
            shape[self.rng.integers(rank)] = self.between(1, self.most_elements // 16)
        while math.prod(shape) > self.most_elements:
            shape[self.rng.integers(rank)] = self.pick(SIZES[:9])
        return tuple(shape)

    def data(self, shape, dtype, extreme=0.25):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if kind(dtype) == "f":
            array, extremes = self.rng.integers(-8, 9, shape) / 2, [np.nan, np.inf, -np.inf, -0.0]
        else:
            limits = np.iinfo(dtype)
            array, extremes = self.rng.integers(max(limits.min, -100), 100, shape), [limits.min, limits.max]
        array = np.array(array, dtype)
        if array.size and self.chance(extreme):
            for _ in range(3):
                array.flat[self.rng.integers(array.size)] = self.pick(extremes)
        return array

    def leaf(self, array, constant=0.4):
        """An input or a constant."""
        value = Value(array, (lambda: twct.constant(array)) if self.chance(constant) else None)
        self.values.append(value)
        return value

    def weights(self, shape, dtype):
        """Finite, and more often a constant."""
        return self.leaf(self.data(shape, dtype, 0 if kind(dtype) == "f" else 0.25), 0.6)

    def partner(self, shape, dtype):
        """A tame value of this shape: often one that exists, which makes shared subexpressions."""
        known = [v for v in self.values if (v.shape, v.dtype) == (shape, dtype) and v.tame]
        return self.pick(known) if known and self.chance(0.7) else self.leaf(self.data(shape, dtype))

    def broadcasting(self, shape):
        """A shape that broadcasts to this one."""
        if self.chance(0.6):
            return shape
        return tuple(1 if self.chance(0.3) else size for size in shape[self.between(0, len(shape)) :])

    def broadcast_partner(self, x):
        return self.partner(self.broadcasting(x.shape), x.dtype)
