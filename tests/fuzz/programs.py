"""Seeded random tensor programs: chains of the rules in the `*_rules.py` files."""

import warnings

import elementwise_rules
import movement_rules
import numpy as np
import product_rules
import quantized_rules
import reduction_rules
import window_rules
from cases import Case
from drawing import LARGE, TYPES, Drawing

from twc.dialects.core.elements import is_float

RULE_FILES = (
    elementwise_rules,
    movement_rules,
    reduction_rules,
    product_rules,
    window_rules,
    quantized_rules,
)
RULES = [rule for file in RULE_FILES for rule in file.rules]


def small_start(g, floats):
    types = [dtype for dtype in TYPES if floats or not is_float(np.dtype(dtype))]
    return g.leaf(g.data(g.shape(g.pick([0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5])), g.pick(types)), 0.15)


def large_start(g):
    """A product or a convolution with several hundred elements on each side."""
    dtype = g.pick(["float32"] * 6 + ["int8", "uint8", "uint8", "float16", "bfloat16", "float64"])
    while True:
        if g.chance(0.6):
            rows, depth = g.pick([g.side(), g.side(), g.between(1, 40)]), g.side() * g.pick([1, 1, 1, 4])
            rule, shape = product_rules.matmul, (*[2] * g.chance(0.2), rows, depth)
        else:
            channels, size = g.pick([(3, 150), (g.between(16, 96), 50), (g.side(), 20)])
            rule, shape = window_rules.conv, (1, channels, g.between(7, size), g.between(7, size))
        x = g.leaf(g.data(shape, dtype), 0)
        if g.chance(0.3):
            x = (
                g.pick([elementwise_rules.binary, movement_rules.transpose, reduction_rules.normalize])(g, x)
                or x
            )
        if value := (g.chance(0.7) and quantized_rules.layer(g, x)) or rule(g, x):
            return value


def has_floats(value):
    return any(is_float(x.dtype) for x in Case([value]).reachable())


def random_case(seed, most_elements, floats=True):
    g = Drawing(seed, most_elements)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        is_large = most_elements >= LARGE
        computed = [large_start(g) if is_large else small_start(g, floats)]
        length = g.between(1, 4) if is_large else g.between(2, 9)
        while len(computed) < length:
            x = computed[-1] if g.chance(0.8) else g.pick(computed)
            if (value := g.pick(RULES)(g, x)) and value.size <= 4 * most_elements and value.ndim <= 6:
                if not floats and has_floats(value):
                    continue
                computed.append(value)
                g.values.append(value)
    return Case([computed[-1], *(value for value in computed if g.chance(0.15))])
