"""More hardware is not slower. docs/accelerator.md gives the figure for TWC_FUZZ_COUNT=10000."""

import os

import numpy as np
import pytest
from accelerator_cases import Draw
from doublings import base_machine, doubled, program

import twc
import twc.tensor as twct

PROGRAMS = max(2, int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 250)
FIRST_SEED = 1000


def profile(results, placeholders, arrays, target):
    return twc.Runtime().profile(twc.lower(results, target, inputs=placeholders), *arrays)


def test_doubling_a_resource_rarely_costs_3_percent_and_never_10():
    ratios = {}
    for seed in range(FIRST_SEED, FIRST_SEED + PROGRAMS):
        drawn, target = program(seed), base_machine(seed)
        before = profile(*drawn, target).cycles
        ratios |= {(seed, key): profile(*drawn, x).cycles / before for key, x in doubled(target).items()}
    slower = {case: ratio for case, ratio in ratios.items() if ratio > 1.03}
    print(
        f"{len(slower)} of {len(ratios)} doublings cost over 3%; the worst ratio is {max(ratios.values()):.3f}"
    )
    assert len(slower) <= len(ratios) // 100, slower
    assert max(ratios.values()) <= 1.10, slower


def product_and_remainder(d):
    return (d.input(50, 30, dtype="int8") @ d.input(30, 37, dtype="int8")) % 7


def product_and_remainder_by_an_input(d):
    sums = d.input(50, 30, dtype="int8") @ d.input(30, 37, dtype="int8")
    return sums % d.input(50, 37, dtype="int32", low=1)


def product_and_softmax(d):
    return twct.Softmax(d.input(64, 128) @ d.input(128, 128))


@pytest.mark.parametrize(
    ("case", "key", "amounts"),
    [
        (product_and_remainder, "vector.registers", (16, 32)),
        (product_and_remainder_by_an_input, "vector.registers", (16, 32)),
        (product_and_softmax, "cores", (4, 8, 16)),
    ],
)
def test_more_of_a_resource_is_no_slower(case, key, amounts):
    draw, cycles = Draw(0), []
    results = case(draw)
    for amount in amounts:
        found = profile(
            results, draw.placeholders, draw.arrays, twc.Target.load("npu16").replace({key: amount})
        )
        draw.check(results, found.outputs)
        cycles.append(found.cycles)
    assert (cycles <= 1.03 * np.minimum.accumulate(cycles)).all(), cycles
