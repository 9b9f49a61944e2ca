"""More hardware is not slower. docs/accelerator.md gives the method and the figure."""

import os
from functools import partial

import numpy as np
import pytest
from accelerator_cases import Draw
from doublings import base_machine, doubled, program

import twc
import twc.tensor as twct

PROGRAMS = max(2, int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 300)
FIRST_SEED = 2000


def cycles(results, placeholders, arrays, check, target):
    profile = twc.Runtime().profile(twc.lower(results, target, inputs=placeholders), *arrays)
    check(profile.outputs)
    return profile.cycles


@pytest.mark.long
def test_doubling_a_resource_rarely_costs_3_percent_and_never_10():
    ratios = {}
    for seed in range(FIRST_SEED, FIRST_SEED + PROGRAMS):
        drawn, target = program(seed), base_machine(seed)
        before = cycles(*drawn, target)
        ratios |= {(seed, key): cycles(*drawn, x) / before for key, x in doubled(target).items()}
    slower = {case: ratio for case, ratio in ratios.items() if ratio > 1.03}
    print(
        f"{len(slower)} of {len(ratios)} doublings cost over 3%; the worst ratio is {max(ratios.values()):.3f}"
    )
    assert len(slower) <= max(1, len(ratios) // 100), slower
    assert max(ratios.values()) <= 1.10, slower


def product_and_remainder(d):
    return (d.input(50, 30, dtype="int8") @ d.input(30, 37, dtype="int8")) % 7


def product_and_remainder_by_an_input(d):
    sums = d.input(50, 30, dtype="int8") @ d.input(30, 37, dtype="int8")
    return sums % d.input(50, 37, dtype="int32", low=1)


def product_and_softmax(d):
    return twct.Softmax(d.input(64, 128) @ d.input(128, 128))


@pytest.mark.long
@pytest.mark.parametrize(
    ("case", "key", "amounts"),
    [
        (product_and_remainder, "vector.registers", (16, 32)),
        (product_and_remainder_by_an_input, "vector.registers", (16, 32)),
        (product_and_softmax, "cores", (4, 8, 16)),
    ],
)
def test_more_of_a_resource_is_no_slower(case, key, amounts):
    draw, npu16 = Draw(0), twc.Target.load("npu16")
    results = case(draw)
    drawn = results, draw.placeholders, draw.arrays, partial(draw.check, results)
    found = [cycles(*drawn, npu16.replace({key: amount})) for amount in amounts]
    assert (found <= 1.03 * np.minimum.accumulate(found)).all(), found
