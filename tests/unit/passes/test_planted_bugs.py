"""Valid tile IR with one number changed loses no check that it needs. TWC_FUZZ_COUNT sets how many are tried.

Two oracles check every access: the tile interpreter against its buffer, the reference engine against its memory.
"""

import os
import random
import re
from collections import Counter
from functools import cache, partial

import numpy as np
import pytest

import twc
import twc.tensor as twct
import twc.tile as tl
from twc.dialects.core.interpreter import MachineSettings
from twc.dialects.sim.data import random_array
from twc.framework.context import CompilerContext
from twc.passes.sim.run import run as interpret

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 80))
MAX_STEPS = 50_000
TARGETS = {
    "cpu": twc.Target.load("simd8").replace({"cores": 2, "cache.l1_bytes": 1024, "cache.l2_bytes": 4096}),
    "accelerator": twc.Target.load("npu16").replace({"cores": 2, "scratchpad.bytes": 4096}),
}
NUMBER = re.compile(r"(?<![\w%.#-])-?\d+(?=x|[,\])])|(?<=\dx)\d+(?=x)")
HUGE = [2**31, 2**32 + 1, 2**57, 2**61, 2**62, 2**63 - 1, -(2**61), -(2**63)]
SWAPS = [
    ("minimum", "maximum"),
    ("less(", "less_equal("),
    ("scalar.add", "scalar.subtract"),
    ("[1]>", "[-1]>"),
]
SWAPS += [("scalar.check_index", "scalar.minimum"), ("scalar.and", "scalar.or"), ("less_equal(", "less(")]


def product():
    weights = np.linspace(-1, 1, 20 * 19, dtype=np.float32).reshape(20, 19)
    return twct.Relu(twct.Placeholder(23, 20) @ weights)


def lookups():
    table, ids = twct.Placeholder(9, 12), twct.Placeholder(5, dtype="int64")
    return twct.take(table[::-1] * 2, ids % 9, 0), table.T.sum(1)


def pipeline():
    return tl.pin(twct.Placeholder(21, 27) + twct.Placeholder(27), tile=(4, 16))


def run_time_sizes():
    @twc.custom_op("planted", shape=lambda a, b, _: (a.shape, a.dtype))
    def planted(out, a, b, count):
        @tl.schedule(out.shape[:1], tile=(4,), edges="mask", parallel=True)
        def tiles(rows):
            sums = tl.alloc((rows, 8), a.dtype)
            tl.matmul(sums, tl.stage(a[rows]), tl.stage(b))
            tl.copy(out[rows], sums)

        tiles.run()
        for row in tl.loop(tl.minimum(tl.load(count) % 16, 10)):
            tl.copy(out[row], tl.stage(a[9 - row]))

    return planted(twct.Placeholder(10, 8), twct.Placeholder(8, 8), twct.Placeholder(dtype="int64"))


@cache
def original(model, target):
    return str(twc.ir(model(), TARGETS[target], level="tile"))


def plant(text, rng):
    lines = text.splitlines(keepends=True)
    while True:
        line = lines[number := rng.randrange(len(lines))]
        if not re.search(r"scalar\.|tile\.(view|for|alloc)|Lookup", line):
            continue
        swaps, places = [pair for pair in SWAPS if pair[0] in line], list(NUMBER.finditer(line))
        if swaps and rng.random() < 0.5:
            lines[number] = line.replace(*rng.choice(swaps), 1)
        elif places:
            old = int((place := rng.choice(places))[0])
            new = rng.choice([old + 1, old + 1, old - 1, old * 2, -old - 1, old + 1000, rng.choice(HUGE)])
            if line[place.end()] == "x" and "tile.view" in line:  # an op's buffers must have one shape
                resized = partial(re.sub, rf"(?<=[<x]){old}x", f"{abs(new)}x")
                return "".join(resized(each) if "tile.view" in each else each for each in lines)
            lines[number] = f"{line[: place.start()]}{new}{line[place.end() :]}"
        else:
            continue
        return "".join(lines)


def attempt(function, *arguments, **options):
    try:
        return function(*arguments, **options), ""
    except twc.Error as error:
        return None, str(error)


def execute(engine, program, inputs):
    """Into outputs that are full of what an earlier run might have left."""
    out = tuple(np.full(spec.shape, 77, spec.dtype) for spec in program.outputs)
    runtime = twc.Runtime(engine, threads=2, max_steps=MAX_STEPS)
    return out, attempt(runtime.execute, program, *inputs, out=out if len(out) > 1 else out[0])[1]


def judge(text):
    ir, _ = attempt(twc.parse, text)
    # Without plan-arena, so that the addresses stay as they are written.
    program = ir and attempt(lambda: twc.lower(ir.apply("prove-initialized,check-bounds,tile-to-scalar")))[0]
    if not program or program.workspace_bytes > 1 << 24:
        return "refused"
    inputs = [random_array(spec.shape, spec.dtype, 0) for spec in program.inputs]
    expected, complaint = execute("reference", program, inputs)
    if re.search(r"of bytes .* is outside|, which is read-only, at \d+ (?!Check)", complaint):
        assert "checked=True" in complaint
    if "max_steps" in complaint:
        return "too long"
    outputs, error = execute("native", program, inputs)
    if "collide" in complaint:
        return "collides"
    assert bool(error) == bool(complaint), (error, complaint)
    if not error:
        for actual, wanted in zip(outputs, expected, strict=True):
            assert not (actual == 77).any()
            np.testing.assert_array_equal(actual, wanted)
    if any(each.checked for each in program.instructions):
        return "checked throughout"
    try:
        interpret(CompilerContext(), ir.module, MachineSettings(max_steps=MAX_STEPS), inputs)
    except (twc.Error, ValueError) as verdict:  # NumPy refuses buffers whose run-time sizes differ
        assert error or "reaches positions" not in str(verdict), verdict
    else:
        # A size that comes near 2^58 is refused as well, even one so negative that its view is empty.
        assert "outside its buffer" not in error or re.search(r"value = -?\d{18}", text)
    return "caught" if error else "harmless"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("model", [product, lookups, pipeline, run_time_sizes])
def test_no_needed_check_is_lost(model, target):
    text, outcomes = original(model, target), Counter()
    assert judge(text) == "harmless"
    for seed in range(COUNT):
        if outcomes.total() - outcomes["refused"] >= COUNT // 8 and outcomes["caught"]:
            break
        damaged = plant(text, random.Random(seed))
        try:
            outcomes[judge(damaged)] += 1
        except Exception as error:
            changed = set(damaged.splitlines()) - set(text.splitlines())
            error.add_note(f"With seed {seed}, these lines changed: {changed}")
            raise
    assert outcomes["caught"]


def test_a_size_that_folds_to_a_negative_number_counts_as_0():
    assert judge(original(run_time_sizes, "cpu").replace("value = 4)", "value = -5)", 1)) == "harmless"


def test_a_parallel_loop_whose_count_of_trips_overflows_is_caught():
    assert judge(original(product, "cpu").replace("value = 0)", f"value = {-(2**63)})", 1)) == "caught"
