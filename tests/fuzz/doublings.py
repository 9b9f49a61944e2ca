"""Seeded programs and machines, and each machine with twice as much of one resource."""

from functools import partial

from accelerator_cases import CASES, Draw, machine, with_more_keys
from differential import compare
from programs import random_case

import twc
import twc.tensor as twct
from twc.dialects.target.keys import flatten

RESOURCES = (
    *("cores", "scratchpad.bytes", "matrix.accumulator_bytes", "vector.lanes", "vector.registers"),
    *("scalar.registers", "queue_depth", "dma.bytes_per_cycle"),
)


def layer(d):
    """A product with one of the epilogues that models have."""
    m, k, n = (d.pick(d.size(48), 8 << d.size(2, 0) % 5) for _ in range(3))
    if d.pick(0, 1):
        sums = d.input(m, k, dtype="int8") @ d.operand(k, n, dtype="int8")
        return d.pick(lambda x: x % 7, lambda x: (x >> 8).astype("int8"), lambda x: x.max(axis=1))(sums)
    finish = d.pick(twct.Softmax, twct.LayerNorm, twct.Gelu, twct.Relu)
    return finish(d.input(m, k) @ d.operand(k, n) + d.operand(n))


def program(seed):
    """Its results, placeholders and inputs, and a function that checks its outputs."""
    if seed % 3 == 0:
        case = random_case(seed, (3000, 40000)[seed // 12 % 2])
        return *case.build(), lambda found: compare("", case, found if isinstance(found, tuple) else [found])
    draw = Draw([seed, 2], scale=1 + seed // 3 % 3)
    results = (layer if seed % 3 == 1 else draw.pick(*CASES))(draw)
    return results, draw.placeholders, draw.arrays, partial(draw.check, results)


def base_machine(seed):
    """Half are a built-in target with less or more of each resource; the others differ in every key."""
    if seed % 2:
        return with_more_keys(machine([seed, 3]), [seed, 5]) if seed % 4 == 3 else machine([seed, 3])
    draw = Draw([seed, 4])
    built_in = twc.Target.load("micro256" if seed % 4 else "npu16").replace({"floats": True})
    values = dict(flatten(built_in.to_dict()))
    changes = {key: int(values[key] * draw.pick(0.25, 0.5, 1, 1, 2)) for key in RESOURCES}
    return built_in.replace(changes | {"cores": draw.pick(1, 1, 2, 4, 8)})


def doubled(target):
    """The machine with twice as much, for each resource that it has."""
    values = dict(flatten(target.to_dict()))
    return {key: target.replace({key: 2 * values[key]}) for key in RESOURCES if key in values}
