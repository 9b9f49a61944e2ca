"""Draws the parts of random TFLite models: shapes, scales, samples and options."""

import math

import numpy as np
from tflite_models import Tensor, constant

CASES = {}
"""By operator and type, a function from a `Draw` to an operator or to graphs."""

REAL = "int8 int16 float32"
SAME, VALID = 0, 1


def case(kinds, types):
    def register(function):
        CASES.update({(kind, dtype): function for kind in kinds.split() for dtype in types.split()})
        return function

    return register


class Draw:
    def __init__(self, kind, dtype, seed):
        self.kind, self.dtype, self.random = kind, dtype, np.random.default_rng([seed, *kind.encode()])
        self.is_quantized = dtype in ("int8", "int16")
        self.is_extreme = seed % 3 == 2
        self.reach = 2**15 if dtype == "int16" else 2**7

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def flag(self):
        return bool(self.int(0, 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, low=1, high=4):
        return [*(self.int(1, 5) for _ in range(self.int(low, high) - 1)), self.pick(1, 2, 7, 16, 37)]

    def near(self, scale, octaves=1):
        """Powers of two make ties in rounding common."""
        exponent = math.log2(scale) + self.random.uniform(-1, 1) * (octaves + 9 * self.is_extreme)
        return float(np.float32(2.0 ** (exponent if self.int(0, 3) else round(exponent))))

    def numbers(self, shape, dtype=None):
        dtype = dtype or self.dtype
        if dtype in ("float32", "bool"):
            return (
                np.asarray(self.random.normal(0, 3, shape), "float32")
                if dtype != "bool"
                else self.random.random(shape) < 0.7
            )
        low, high = (
            (np.iinfo(dtype).min, np.iinfo(dtype).max) if np.dtype(dtype).itemsize < 4 else (-999, 999)
        )
        values = self.random.integers(low, high + 1, shape) >> self.random.choice([0, 0, 0, 3, 6], shape)
        ends = self.random.choice([low, high], shape)
        return np.where(self.random.random(shape) < 0.05, ends, values).astype(dtype)

    def tensor(self, shape, scale=None, dtype=None):
        """One with a sample, and a scale near the given one."""
        dtype = dtype or self.dtype
        x = Tensor(shape, dtype, sample=np.asarray(self.numbers(shape, dtype)))
        if dtype in ("int8", "uint8", "int16"):
            x.scale = self.near(scale or 6 / self.reach)
        if dtype in ("int8", "uint8"):
            x.zero_point = self.pick(-128, 127, 0, *self.random.integers(-128, 128, 4).tolist()) + 128 * (
                dtype == "uint8"
            )
        return x

    def also(self, x, shape):
        """Another input with the same scale and zero point."""
        return Tensor(shape, x.dtype, x.scale, x.zero_point, sample=np.asarray(self.numbers(shape)))

    def broadcasting(self):
        """Two inputs, of which the second may be a constant, and their result's shape."""
        whole = self.shape()
        shapes = [
            whole if self.flag() else [self.pick(n, 1) for n in whole[self.int(0, len(whole) - 1) :]]
            for _ in "ab"
        ]
        a, b = map(self.tensor, shapes)
        b.values = self.pick(None, None, b.sample)
        return a, b, np.broadcast_shapes(*shapes)

    def activation(self):
        return {"fused_activation_function": self.int(0, 3)}

    def layer(self, x, shape, axis, output_shape, depth, weight_type=None):
        """Weights, a bias or None, and an output. A "hybrid" weight type means int8 for a float input."""
        channels = shape[axis]
        if not self.is_quantized:
            weights = constant(self.numbers(shape) / depth, "float32")
            return (
                weights,
                self.pick(None, constant(self.numbers([channels]), "float32")),
                x.like(output_shape),
            )
        scales = np.array([self.near(0.01) for _ in range(self.pick(1, channels))], "float32")
        values = self.numbers(shape, "int8") >> 4 * (weight_type == "int4")
        weights = constant(values, weight_type or "int8", scales, axis=axis)
        out = self.tensor(output_shape, x.scale * scales.max() * 60 * math.sqrt(depth))
        # Micro's sums must not overflow when they are shifted to the left.
        out.scale = max(out.scale, x.scale * float(scales.max()) * (1 if self.dtype == "int16" else 1 / 64))
        bias_type = "int64" if self.dtype == "int16" and self.flag() else "int32"
        bias = constant(
            self.numbers([channels], "int32") * self.reach // 16, bias_type, scales * np.float32(x.scale)
        )
        return weights, self.pick(None, bias, bias), out

    def windows(self, dilates=True):
        """Options, and the height and width of the input, the window and the output."""
        padding, options, sizes = self.pick(SAME, VALID), {}, []
        for axis in "hw":
            taps, step, gap = (
                self.pick(1, 2, 3, 3, 5),
                self.pick(1, 1, 2, 3),
                self.pick(1, 1, 2, 7) if dilates else 1,
            )
            span = (taps - 1) * gap + 1
            length = self.int(1, 11) + (span - 1) * (padding == VALID)
            sizes.append((length, taps, -(-(length - (span - 1) * (padding == VALID)) // step)))
            options |= {f"stride_{axis}": step} | ({f"dilation_{axis}_factor": gap} if dilates else {})
        return {"padding": padding, **options, **self.activation()}, *zip(*sizes, strict=True)
