"""Random Scalar Lang programs against their lazy meaning. TWC_FUZZ_COUNT sets how many."""

import os
import random

import pytest
from scalar_programs import ARGUMENTS, WORDS, Generator, Trap, build, evaluate

import twc
import twc.scalar as sl

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 120))
TARGETS = ("scalar", twc.Target.load("simd8").replace({"scalar.registers": 8}), "npu16")
ONCE_FAILED = {True: (), False: (5584,)}  # a branch in a loop was merged with one outside it
NUMBERS = (0, 0, 1, 2, 3, 5, 6, -1, -7, 2**40)


def allowed_results(program, arguments):
    """A loop may compute all that it carries, and a value that changes nothing need not be computed."""
    allowed = [evaluate(program, arguments), evaluate(program, arguments, strict_loops=True)]
    guesses = {evaluate(program, arguments, stand_in=guess) for guess in (0, 1, 2, -(2**50) - 3)}
    return allowed + list(guesses) if len(guesses) == 1 else allowed


def run(engine, compiled, program, arguments):
    try:
        end = twc.Runtime(engine=engine).execute(compiled, *arguments)
    except twc.ExecutionError:
        return Trap
    return end.status if program.sort == "value" else tuple(end.memory.tolist())


@pytest.mark.parametrize(("linear", "least_share_compiled"), [(True, 0.99), (False, 0.5)])
def test_random_programs(linear, least_share_compiled):
    seeds, compiled_count = [*range(linear, COUNT, 2), *ONCE_FAILED[linear]], 0
    for seed in seeds:
        program, draw = Generator(seed, linear).program(), random.Random(seed)
        result, inputs = build(program)
        try:
            compiled = sl.lower(result, draw.choice(TARGETS), inputs=inputs, words=WORDS)
        except twc.Error as error:
            assert "two versions of memory" in str(error), f"seed {seed}"
            continue
        compiled_count += 1
        for _ in range(4):
            arguments = [draw.choice(NUMBERS) for _ in range(ARGUMENTS)]
            allowed = allowed_results(program, arguments)
            for engine in ("reference", "native") if seed % 8 < 2 else ("reference",):
                assert run(engine, compiled, program, arguments) in allowed, (
                    f"seed {seed}, {engine}, {arguments}"
                )
    assert compiled_count >= least_share_compiled * len(seeds)
