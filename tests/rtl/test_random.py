"""Random opcodes and random integer programs leave the same memory on the Verilog as on the reference engine."""

import itertools
import os
from contextlib import suppress

import numpy as np
import pytest
from accelerator_cases import INTEGER_CASES, Draw, product
from hardware_cases import MACHINES, check_sequence, needs_verilator
from programs import random_case

import twc
from twc.engines.rtl.build import simulator_of
from twc.engines.rtl.engine import RtlExecutable

pytestmark = needs_verilator

SEEDS = int(os.environ.get("TWC_RTL_SEEDS", 100))


@pytest.fixture(scope="module", params=MACHINES)
def built(request):
    return MACHINES[request.param], simulator_of(MACHINES[request.param], has_waves=False)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_opcodes(built, seed):
    check_sequence(seed, *built)


def integer_program(seed, target):
    """A layer of a network, or a chain of any tensor ops that needs no floats. Gives its inputs too."""
    if seed % 4 < 2:
        for attempt in itertools.count():
            draw = Draw([seed, attempt])
            with suppress(twc.UnsupportedError):
                return draw.lower(draw.pick(*INTEGER_CASES, product)(draw), target), draw.arrays
    for attempt in itertools.count():
        case = random_case([seed, attempt], 400)
        if all(value.kind != "f" for value in case.reachable()):
            results, placeholders, arrays = case.build()
            with suppress(twc.UnsupportedError):
                return twc.lower(results, target, inputs=placeholders), arrays


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_random_programs(built, seed, without_trials):
    target, simulator = built
    program, arrays = integer_program(seed, target)
    expected = twc.Runtime("reference").execute(program, *arrays)
    found = [np.empty(spec.shape, spec.dtype) for spec in program.outputs]
    options = {"garbage": seed} | ({"stalls": seed} if seed % 2 else {})
    RtlExecutable(program, simulator).simulate(
        list(map(np.ascontiguousarray, arrays)), found, (), None, options
    )
    for one, other in zip(found, expected if isinstance(expected, tuple) else [expected], strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
