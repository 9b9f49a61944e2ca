"""Runs random programs on random machines, at every level and on both engines, against NumPy.

As a script: `differential.py FIRST_SEED COUNT`. A failure is shrunk and written as an .mlir test.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from accelerator_cases import with_more_keys, without_floats
from cases import widened
from drawing import LARGE
from programs import random_case

import twc
from twc.dialects.core.interpreter import MachineSettings
from twc.dialects.core.types import tensor_type
from twc.dialects.core.values import Values
from twc.dialects.sim import ops as sim
from twc.dialects.verifier import verify_module
from twc.framework.context import CompilerContext
from twc.passes.sim.run import run

SMALL = 400
"""The interpreters and the reference engine are slow, so they get programs of up to about this many elements."""


def random_machine(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    kind = pick("host", "host", "simd8", "scalar", "cpu", "cpu", "npu16", "accelerator", "accelerator")
    registers = {"scalar.registers": pick(8, 12, 32), "vector.registers": pick(8, 12, 16, 32, 64)}
    common = {"cores": pick(1, 2, 3, 4), "vector.lanes": pick(4, 8, 16, 32), **registers}
    if kind == "cpu":
        caches = {"cache.l1_bytes": pick(1024, 4096), "cache.l2_bytes": pick(4096, 16384, 65536)}
        return twc.Target.load("simd8").replace(common | caches)
    if kind == "accelerator":
        matrix = {"matrix.rows": pick(4, 6, 16, 32), "matrix.columns": pick(4, 10, 16, 64)}
        target = twc.Target.load("npu16").replace(common | matrix | {"scratchpad.bytes": pick(16384, 65536)})
        return with_more_keys(target, rng.spawn(1)[0])
    return twc.Target.load(kind)


def compare(where, case, outputs):
    for number, (expected, actual) in enumerate(zip(case.outputs, outputs, strict=True)):
        message = f"output {number} {where}"
        assert actual.dtype == expected.dtype, f"{message} is {actual.dtype}, not {expected.dtype}"
        arrays = widened(actual), widened(expected.array)
        if expected.exact:
            np.testing.assert_array_equal(*arrays, message, strict=True)
        else:
            allowed = expected.tolerance * abs(expected.finite).max(initial=1)
            np.testing.assert_allclose(*arrays, 0, allowed, err_msg=message, strict=True)


def check(case, target):
    results, placeholders, arrays = case.build()
    kept = [array.copy() for array in arrays]
    is_small = all(value.size <= SMALL for value in case.reachable())
    ir = twc.ir(results, target, inputs=placeholders)
    for level in ("tensor", "tile", "scalar"):
        ir = twc.ir(ir, level=level)
        verify_module(ir.module)
        if is_small or level == "tensor":
            compare(
                f"at the {level} level",
                case,
                run(CompilerContext(), ir.module, MachineSettings(), arrays).outputs,
            )
    program, cycles = twc.lower(ir), set()
    for engine in ("native", "reference") if is_small else ("native",):
        runtime = twc.Runtime(engine, threads=3)
        outputs = runtime.execute(program, *arrays)
        compare(f"on the {engine} engine", case, outputs if isinstance(outputs, tuple) else [outputs])
        if target.timed:
            profile = runtime.profile(program, *arrays)
            assert profile.cycles >= profile.bound_cycles
            cycles.add(profile.cycles)
    assert len(cycles) < 2, f"the engines count {cycles} cycles"
    for array, before in zip(arrays, kept, strict=True):
        assert array.tobytes() == before.tobytes(), "an input was modified"


def failure(case, target):
    try:
        check(case, target)
    except Exception as error:
        return error
    return None


def shrink(case, target):
    while smaller := next(
        (
            x
            for x in case.smaller()
            if len(x.reachable()) + len(x.outputs) < len(case.reachable()) + len(case.outputs)
            and failure(x, target)
        ),
        None,
    ):
        case = smaller
    return case


def write_test(case, target, path):
    """The program with its inputs and expected values, as a lit test."""
    results, placeholders, arrays = case.build()
    ir = twc.ir(results, target, inputs=placeholders)
    machine = sim.MachineOp.build((), [sim.MachineType()], engine="native")
    inputs = [sim.InputOp.build((), [tensor_type(x.shape, x.dtype)], values=Values(x)) for x in arrays]
    ran = sim.RunOp.build([machine.result, *(op.result for op in inputs)], [sim.RunType()])
    expected = [
        sim.ExpectOutputOp.build([ran.result], values=Values(x.array), index=i, tolerance=x.tolerance)
        for i, x in enumerate(case.outputs)
    ]
    ir.module.body.block.add_ops([machine, *inputs, ran, *expected])
    ir.save(path)
    path.write_text("// RUN: twc-opt %s -p lower-to-opcodes,simulate\n" + path.read_text())


def draw(seed):
    rng = np.random.default_rng([seed, 1])
    most_elements = int(rng.choice([100, 3000, 40000, LARGE], p=[0.35, 0.37, 0.2, 0.08]))
    target = twc.Target.load("host") if most_elements == LARGE and rng.random() < 0.6 else random_machine(rng)
    if most_elements < LARGE and rng.random() < 0.15:
        target = without_floats(target)
    return random_case(seed, most_elements, target.floats), target


def check_seed(seed, folder):
    case, target = draw(seed)
    if failure(case, target):
        case, path = shrink(case, target), Path(folder, f"seed-{seed}.mlir")
        write_test(case, target, path)
        raise AssertionError(f"seed {seed} fails; the smallest failing program is {path}") from failure(
            case, target
        )


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    found, failed = tempfile.mkdtemp(prefix="twc-fuzz-"), 0
    for number in range(first, first + count):
        try:
            check_seed(number, found)
        except AssertionError as problem:
            failed += 1
            print(problem, " ".join(repr(problem.__cause__).split())[:300], sep="\n    ", flush=True)
    print(f"{failed} of {count} programs failed")
    sys.exit(failed > 0)
