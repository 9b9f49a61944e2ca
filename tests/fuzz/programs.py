"""Seeded random tensor programs, each with the results that NumPy gives.

Sums may be reordered, so float arithmetic gets only "tame" operands, small multiples of one half, on which any
order gives the same bits. Results of exp, softmax and the like are inexact: they are compared with a tolerance
and never reach an op that could magnify a last-bit difference, such as a comparison.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import twc.tensor as twct

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 48, 64, 66, 97, 129)
TYPES = (
    *["float32"] * 8,
    *["int8", "uint8", "int32", "int64"] * 2,
    *["bool", "int16", "uint16", "uint32", "uint64", "float16", "float64"],
)


@dataclass(eq=False)
class Value:
    array: np.ndarray
    build: Callable | None = None
    """Makes the tensor from its operands' tensors. None for an input."""
    operands: tuple["Value", ...] = ()
    exact: bool = True

    @property
    def kind(self):
        return self.array.dtype.kind

    @property
    def tame(self):
        if self.kind != "f":
            return self.exact
        finite = self.array[np.isfinite(self.array)]
        return bool(self.exact and (abs(finite) <= 64).all() and (finite * 2 % 1 == 0).all())


class Generator:
    """Each `rule_` method gives a new value from `x`, or None if it does not suit `x`."""

    def __init__(self, seed, most_elements):
        self.rng = np.random.default_rng(seed)
        self.most_elements = most_elements
        self.values = []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, rank):
        shape = [0 if self.chance(0.01) else self.pick(SIZES) for _ in range(rank)]
        if rank and self.chance(0.15):
            shape[self.rng.integers(rank)] = int(self.rng.integers(1, self.most_elements // 16))
        while math.prod(shape) > self.most_elements:
            shape[self.rng.integers(rank)] = self.pick(SIZES[:9])
        return tuple(shape)

    def data(self, shape, dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "f":
            array, extremes = self.rng.integers(-8, 9, shape) / 2, [np.nan, np.inf, -np.inf, -0.0]
        else:
            limits = np.iinfo(dtype)
            array, extremes = self.rng.integers(max(limits.min, -100), 100, shape), [limits.min, limits.max]
        array = np.array(array, dtype)
        if array.size and self.chance(0.25):
            for _ in range(3):
                array.flat[self.rng.integers(array.size)] = self.pick(extremes)
        return array

    def leaf(self, array):
        """An input or a constant."""
        value = Value(array, (lambda: twct.constant(array)) if self.chance(0.4) else None)
        self.values.append(value)
        return value

    def partner(self, shape, dtype):
        """A tame value of this shape: often one that exists, which makes shared subexpressions."""
        known = [v for v in self.values if (v.array.shape, v.array.dtype) == (shape, dtype) and v.tame]
        return self.pick(known) if known and self.chance(0.7) else self.leaf(self.data(shape, dtype))

    def broadcast_partner(self, x):
        shape = x.array.shape
        if self.chance(0.4):
            shape = tuple(
                1 if self.chance(0.3) else size for size in shape[self.rng.integers(len(shape) + 1) :]
            )
        return self.partner(shape, x.array.dtype)

    def both(self, function, *operands, exact=True):
        """`function(library, *operands)` is spelled the same in both libraries."""
        return self.apart(
            lambda *xs: function(twct, *xs), lambda *xs: function(np, *xs), *operands, exact=exact
        )

    def apart(self, ours, theirs, *operands, exact=True):
        array = np.array(theirs(*(operand.array for operand in operands)))
        return Value(array, ours, operands, exact and all(operand.exact for operand in operands))

    def axis(self, x):
        return int(self.rng.integers(x.array.ndim))

    def rule_binary(self, x):
        names = ["minimum", "maximum", "less", "equal", "greater_equal", "not_equal"]
        names += ["add", "subtract", "multiply"] * 3 * (x.kind != "b" and x.tame)
        names += ["bitwise_and", "bitwise_or", "bitwise_xor"] * (x.kind != "f")
        name = self.pick(names)
        return x.exact and self.both(lambda xp, a, b: getattr(xp, name)(a, b), x, self.broadcast_partner(x))

    def rule_divide(self, x):
        if x.kind == "b" or not x.tame:
            return None
        name, divisor = (
            self.pick(["floor_divide", "mod", "fmod"]),
            self.data(x.array.shape[-1:], x.array.dtype),
        )
        divisor[(divisor == 0) | ~np.isfinite(divisor)] = 3
        return self.both(lambda xp, a, b: getattr(xp, name)(a, b), x, self.leaf(divisor))

    def rule_unary(self, x):
        by_kind = {
            "b": ["invert"],
            "f": ["abs", "negative", "floor", "ceil", "round", "trunc", "isnan", "sign"],
        }
        name = self.pick(by_kind.get(x.kind, ["abs", "negative", "invert", "sign"]))
        return x.exact and self.both(lambda xp, a: getattr(xp, name)(a), x)

    def rule_tame(self, x):
        return x.exact and x.kind == "f" and self.both(lambda xp, a: xp.floor(xp.clip(a, -9, 9)), x)

    def rule_where(self, x):
        if x.exact:
            return self.both(lambda xp, a, b: xp.where(a > b, a, b), x, self.broadcast_partner(x))
        return self.both(lambda xp, c, a: xp.where(c, a, 0), self.partner(x.array.shape, "bool"), x)

    def rule_cast(self, x):
        dtype = np.dtype(self.pick(TYPES))
        if x.kind == "f" and dtype.kind in "iu":  # NumPy leaves values out of range undefined
            return x.exact and self.both(
                lambda xp, a: xp.where(a < 99, xp.clip(a, 0, 99), 0).astype(dtype), x
            )
        return x.exact and self.both(lambda xp, a: a.astype(dtype), x)

    def rule_function(self, x):
        name = self.pick(["exp", "tanh", "sqrt", "log", "sin"])
        suits = x.kind == "f" and x.tame and x.array.itemsize > 2
        return suits and self.both(lambda xp, a: getattr(xp, name)(a), x, exact=False)

    def rule_normalize(self, x):
        if not (x.array.dtype == np.float32 and x.tame and x.array.ndim and x.array.size):
            return None
        axis = self.pick([-1, -1, self.axis(x)])

        def softmax(a):
            raised = np.exp(a - a.max(axis, keepdims=True))
            return raised / raised.sum(axis, keepdims=True)

        def layer_norm(a):
            wide = a.astype(np.float64)
            centred = wide - wide.mean(axis, keepdims=True)
            return (centred / np.sqrt(wide.var(axis, keepdims=True) + 1e-5)).astype(np.float32)

        if self.chance(0.5):
            return self.apart(lambda a: twct.Softmax(a, axis=axis), softmax, x, exact=False)
        # Where a row is constant, the division by sqrt(epsilon) magnifies the rounding of its mean.
        varies = not (x.array.astype(np.float64).var(axis) < 0.1).any()
        return varies and self.apart(lambda a: twct.LayerNorm(a, axis=axis), layer_norm, x, exact=False)

    def rule_reduce(self, x):
        axes = tuple(axis for axis in range(x.array.ndim) if self.chance(0.5))
        options = {"axis": axes, "keepdims": self.chance(0.6)}
        if x.tame and x.array.dtype != np.float16 and x.kind in "if" and self.chance(0.5):
            dtype = np.int32 if x.array.itemsize < 4 else x.array.dtype
            return self.apart(lambda a: twct.sum(a, **options), lambda a: a.sum(dtype=dtype, **options), x)
        name = self.pick(["max", "min", "any", "all"])
        return x.exact and x.array.size and self.both(lambda xp, a: getattr(xp, name)(a, **options), x)

    def rule_recentre(self, x):
        """Row reductions between elementwise steps, which fuse into one nest with several live tiles."""
        if not (x.tame and x.array.ndim and x.array.size and x.kind != "b" and x.array.dtype != np.float16):
            return None
        options = {"axis": self.pick([-1, self.axis(x)]), "keepdims": True}

        def recentre(xp, a, b):
            first = xp.maximum(a, b) + b
            second = abs(first - xp.max(first, **options))
            return second - xp.min(second, **options) + first

        return self.both(recentre, x, self.broadcast_partner(x))

    def rule_scan(self, x):
        if not (x.tame and x.array.ndim and 0 < x.array.size < 500):
            return None
        axis, name = self.axis(x), self.pick(["argmax", "argmin", "cumsum"])
        suits = name != "cumsum" or x.array.dtype in (np.float32, np.int64)
        return suits and self.both(lambda xp, a: getattr(xp, name)(a, axis=axis), x)

    def rule_matmul(self, x):
        dtype = x.array.dtype
        is_bounded = x.tame or (x.kind == "f" and (abs(x.array) <= 1).all())
        if (
            x.array.ndim == 0
            or not is_bounded
            or dtype.name not in ("float32", "float64", "int8", "uint8", "int32")
        ):
            return None
        batch = x.array.shape[:-2] if self.chance(0.4) else ()
        depth, columns, wide = x.array.shape[-1], self.pick(SIZES), np.int32 if dtype.itemsize == 1 else dtype
        if depth * columns * math.prod(batch) > 8 * self.most_elements:
            return None
        if self.chance(0.3):
            other = self.both(
                lambda xp, b: xp.swapaxes(b, -1, -2), self.partner((*batch, columns, depth), dtype)
            )
        else:
            other = self.partner((*batch, depth, columns), dtype)
        if not x.exact and not np.isfinite(other.array).all():
            return None
        return self.apart(lambda a, b: a @ b, lambda a, b: a.astype(wide) @ b.astype(wide), x, other)

    def rule_windows(self, x):
        if x.array.ndim != 4 or x.array.dtype != np.float32 or not x.tame or not x.array.size:
            return None
        size, step, edge = self.pick([1, 2, 3]), self.pick([1, 1, 2]), self.pick([0, 1])
        if min(x.array.shape[2:]) + 2 * edge < size or 2 * edge > size:
            return None

        def windows(a, fill):
            padded = np.pad(a, [(0, 0), (0, 0), (edge, edge), (edge, edge)], constant_values=fill)
            return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::step, ::step]

        if self.chance(0.25):
            return self.apart(
                lambda a: twct.max_pool(a, size, step, edge), lambda a: windows(a, -np.inf).max((4, 5)), x
            )
        channels = x.array.shape[1]
        groups = self.pick([1, 1, *(count for count in (2, channels) if channels % count == 0)])
        filters = self.pick(SIZES[: 17 if groups == 1 else 5])
        weights = self.leaf(
            np.nan_to_num(
                self.data((groups * filters, channels // groups, size, size), "float32"), False, 0, 1, -1
            )
        )

        def convolve(a, w):
            found = windows(a, 0)
            found = found.reshape(len(a), groups, -1, *found.shape[2:])
            summed = np.einsum("bgcyxij,gfcij->bgfyx", found, w.reshape(groups, filters, -1, size, size))
            return summed.reshape(len(a), -1, *summed.shape[3:])

        return self.apart(lambda a, w: twct.conv(a, w, None, step, edge, groups=groups), convolve, x, weights)

    def rule_transpose(self, x):
        order = tuple(map(int, self.rng.permutation(x.array.ndim)))
        return self.both(lambda xp, a: xp.transpose(a, order), x)

    def rule_reshape(self, x):
        shape, rest = [], x.array.size
        for _ in range(self.rng.integers(4)):
            shape.append(self.pick([size for size in range(1, 130) if rest % size == 0]))
            rest //= shape[-1]
        shape.insert(self.rng.integers(len(shape) + 1), rest)
        return self.both(lambda xp, a: a.reshape(shape), x)

    def rule_slice(self, x):
        def cut(size):
            start, stop = sorted(map(int, self.rng.integers(0, size + 1, 2)))
            steps = [
                slice(start, stop + 1),
                slice(start // 2, None, 2),
                slice(None, None, -1),
                min(start, size - 1),
            ]
            return self.pick(steps) if size and self.chance(0.5) else slice(None)

        index = tuple(map(cut, x.array.shape))
        return self.both(lambda xp, a: a[index], x)

    def rule_concatenate(self, x):
        if not x.array.ndim:
            return None
        axis, shape = self.axis(x), list(x.array.shape)
        shape[axis] = self.pick([shape[axis], *SIZES[:9]])
        parts = [x, self.partner(tuple(shape), x.array.dtype), *[x] * self.chance(0.2)]
        return self.both(lambda xp, *xs: xp.concatenate(xs, axis), *parts[:: self.pick([1, -1])])

    def rule_pad(self, x):
        widths = [(self.pick([0, 0, 1, 3]), self.pick([0, 0, 1, 2])) for _ in x.array.shape]
        mode = self.pick(["constant", "constant", "edge", "wrap"]) if x.array.size else "constant"
        return x.array.ndim and self.both(lambda xp, a: xp.pad(a, widths, mode=mode), x)

    def rule_gather(self, x):
        if not (x.array.ndim and x.array.size):
            return None
        axis = self.axis(x)
        size = x.array.shape[axis]
        if self.chance(0.3):
            indices = self.leaf(self.rng.integers(-size, size, x.array.shape))
            return self.both(lambda xp, a, i: xp.take_along_axis(a, i, axis), x, indices)
        shape = [self.pick(SIZES[:13]) for _ in range(self.rng.integers(3))]
        indices = self.leaf(np.array(self.rng.integers(-size, size, shape), self.pick(["int32", "int64"])))
        return self.both(lambda xp, a, i: xp.take(a, i, axis), x, indices)

    def rule_scatter(self, x):
        if not (x.array.ndim and x.array.size and x.tame and x.kind != "b" and x.array.dtype != np.float16):
            return None
        indices = self.leaf(self.rng.integers(-len(x.array), len(x.array), self.pick(SIZES[:9])))
        updates = self.partner((*indices.array.shape, *x.array.shape[1:]), x.array.dtype)
        combiner = self.pick([None, "add"])

        def scatter(a, i, u):
            a = a.copy()
            np.add.at(a, i, u) if combiner else a.__setitem__(i, u)
            return a

        return self.apart(lambda a, i, u: twct.scatter(a, [i], u, 0, combiner), scatter, x, indices, updates)

    def rule_control(self, x):
        if not x.tame or x.kind == "b":
            return None
        other, count = self.partner(x.array.shape, x.array.dtype), self.leaf(np.array(self.rng.integers(4)))
        if self.chance(0.5):
            return self.apart(
                lambda n, a, b: twct.If(n > 1, a + b, b),
                lambda n, a, b: a + b if n > 1 else b,
                count,
                x,
                other,
            )

        def repeated(n, a, b):
            for _ in range(n):
                a, b = a + b, a
            return b

        return self.apart(
            lambda n, a, b: twct.For(n, (a, b), lambda _, p, q: (p + q, p))[1], repeated, count, x, other
        )

    def outputs(self):
        rules = [getattr(self, name) for name in dir(self) if name.startswith("rule_")]
        rules += [self.rule_matmul] * 4 + [self.rule_windows] * 4 + [self.rule_binary]
        computed = [
            self.leaf(self.data(self.shape(self.pick([0, 1, 2, 2, 2, 3, 3, 4, 4])), self.pick(TYPES)))
        ]
        length = self.rng.integers(2, 12)
        with np.errstate(all="ignore"):
            while len(computed) < length:
                x = computed[-1] if self.chance(0.8) else self.pick(computed)
                if (value := self.pick(rules)(x)) and value.array.size <= 4 * self.most_elements:
                    computed.append(value)
                    self.values.append(value)
        return [computed[-1], *(value for value in computed if self.chance(0.15))]


@dataclass
class Case:
    outputs: list[Value]
    given: frozenset[Value] = frozenset()
    """Computed values that are fed as inputs instead, once shrinking has cut the program there."""

    def reachable(self):
        order = {}

        def visit(value):
            for operand in () if value in self.given or value in order else value.operands:
                visit(operand)
            order[value] = None

        for output in self.outputs:
            visit(output)
        return list(order)

    def build(self):
        """The result tensors, their placeholders and the arrays to feed those."""
        tensors, inputs = {}, []
        for value in self.reachable():
            if value.build is None or value in self.given:
                tensors[value] = twct.Placeholder(*value.array.shape, dtype=value.array.dtype)
                inputs.append(value)
            else:
                tensors[value] = value.build(*(tensors[operand] for operand in value.operands))
        return (
            tuple(tensors[v] for v in self.outputs),
            [tensors[v] for v in inputs],
            [v.array for v in inputs],
        )

    def smaller(self):
        computed = [value for value in self.reachable() if value.operands and value not in self.given]
        yield from (Case([value], self.given) for value in computed if [value] != self.outputs)
        if len(self.outputs) > 1:
            yield from (
                Case(self.outputs[:i] + self.outputs[i + 1 :], self.given) for i in range(len(self.outputs))
            )
        yield from (
            Case(self.outputs, self.given | {value}) for value in computed if value not in self.outputs
        )


def random_case(seed, most_elements):
    return Case(Generator(seed, most_elements).outputs())
