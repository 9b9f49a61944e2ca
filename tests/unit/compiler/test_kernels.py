"""Kernels are lowered one by one, in any process or from the cache, to the code of the whole pipeline."""

import ast
import os
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from accelerator_cases import CASES, Draw, machine

import twc
import twc.tensor as twct
from twc.compiler import cache, kernels, trials
from twc.dialects.opcode.assemble import assemble
from twc.engines.native import jit
from twc.passes.schedule.accelerator import search
from twc.passes.schedule.cpu import cache_model, tile_loops
from twc.runtime import twx

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 0))
CPU = twc.Target.load("simd8").replace({"cores": 2, "scalar.registers": 8, "vector.registers": 8})
ROOMY = twc.Target.load("npu16")
NPU = ROOMY.replace({"scalar.registers": 8})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_users_code):
    monkeypatch.setenv("TWC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TWC_COMPILE_JOBS", "1")
    monkeypatch.setattr("twc.support.version.IMPORTED_AT", time.time_ns() * 2)
    monkeypatch.setattr(cache, "_SECONDS_WORTH_KEEPING", 0)
    return tmp_path / "cache"


@pytest.fixture
def work(monkeypatch):
    """Counts what this process does that the cache could have saved."""
    counts = Counter()

    def count(name, owner, attribute):
        original = getattr(owner, attribute)
        monkeypatch.setattr(
            owner, attribute, lambda *args, **named: counts.update([name]) or original(*args, **named)
        )

    count("kernels", kernels, "_lower")
    count("tiles", tile_loops.TileNest, "schedule")
    count("routines", jit, "_compile")
    count("searches", search._Search, "climb")
    count("searches", cache_model._Model, "best")
    count("plans", search._Search, "plan")
    count("trials", trials, "_simulated")
    return counts


def network(*widths, rows=128):
    x = twct.Placeholder(rows, widths[0])
    for width in widths[1:]:
        x = twct.Relu(x @ np.random.default_rng(width).standard_normal((x.shape[1], width), np.float32))
    return twct.Softmax(x)


def stored(program):
    """All of its file, machine code included."""
    if not program.target.timed:
        twc.Runtime().execute(program, *(np.ones(x.shape, x.dtype) for x in program.inputs))
    return twx.to_bytes(program), {k: v for k, v in program.sections.items() if k.endswith("program")}


def by_whole_passes(model, target, **options):
    ir = twc.ir(model, target, level="opcode", **options)
    return twc.Program(assemble(ir.module), ir.target)


@pytest.mark.long
@pytest.mark.parametrize("target", [CPU, NPU], ids=["cpu", "npu"])
def test_an_edited_model_compiles_only_what_changed(target, work, monkeypatch, without_trials):
    stored(twc.lower(network(96, 64, 48, 80, 32, 24), target))
    cold, edited = work.copy(), network(96, 64, 48, 80, 32, 40)
    work.clear()
    again = stored(program := twc.lower(edited, target))
    assert 0 < work["kernels"] <= 2 < cold["kernels"] and 0 < work["searches"] < cold["searches"]
    assert target.timed or work["tiles"] == work["kernels"]
    assert target.timed or 0 < work["routines"] <= 3 < cold["routines"]
    assert "spill" in str(twc.ir(edited, target, level="opcode")) and len(program.assembly.functions) > 5
    assert again == stored(by_whole_passes(edited, target))

    forks, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(1) or fork())
    monkeypatch.setattr(kernels, "_WORK_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(kernels, "_WORK_WORTH_COLLECTING", 1)
    monkeypatch.setenv("TWC_COMPILE_JOBS", "3")
    assert again == stored(twc.lower(edited, target, cache=False)) and len(forks) == 2


@pytest.mark.parametrize("seed", range(max(6, COUNT // 400)))
def test_drawn_programs_get_the_code_of_the_whole_pipeline(seed, without_trials):
    draw = Draw(seed)
    results = CASES[seed * 7 % len(CASES)](draw)
    target = [machine([seed, 1]), twc.Target.load("host"), CPU.replace({"cores": 1})][seed % 3]
    expected = twx.to_bytes(by_whole_passes(results, target))
    assert twx.to_bytes(twc.lower(results, target)) == twx.to_bytes(twc.lower(results, target)) == expected


def test_the_outline_of_a_kernel_keeps_each_of_its_arguments(monkeypatch):
    outlines, leave = [], kernels.leave_outline
    monkeypatch.setattr(kernels, "leave_outline", lambda *args: outlines.append(args[1]) or leave(*args))
    square, wide = (twct.constant(np.ones((256, n), np.float32)) for n in (256, 1000))
    x = twct.Placeholder(256, 256)
    model = (twct.Relu(x @ square + square) @ square + x, twct.Softmax(twct.Placeholder(197, 256) @ wide))
    assert twx.to_bytes(twc.lower(model, CPU)) == twx.to_bytes(by_whole_passes(model, CPU))
    assert any(len(set(x.packs)) < len(x.packs) for x in outlines), "no constant is packed twice"
    assert any(view.base not in x.dropped for x in outlines for view, _ in x.packs), (
        "none is also read as it is"
    )
    assert any(x.memory.private for x in outlines)


def test_further_calls_change_a_cached_kernel_only_if_they_make_it_hot(work):
    def kernels_lowered(calls):
        x = twct.Placeholder(128, 128)
        for seed in range(calls):
            x = x @ np.full((128, 128), seed, np.float32)
        work.clear()
        program, count = twc.lower(x, CPU), work["kernels"]
        assert twx.to_bytes(program) == twx.to_bytes(by_whole_passes(x, CPU))
        return count

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("twc.passes.to_scalar.tile_to_scalar._HOT_MACS", 1 << 22)
        counts = list(map(kernels_lowered, (1, 9, 10, 1)))
    assert counts == [1, 1, 0, 0]


def test_a_kernel_that_cannot_be_tiled_apart_stays_with_its_module(monkeypatch):
    tile_apart, failures = kernels.tile_apart, iter([True, False] * 9)
    monkeypatch.setattr(kernels, "tile_apart", lambda *args: 1 / 0 if next(failures) else tile_apart(*args))
    model = network(96, 64, 48, 80, 32)
    assert twx.to_bytes(twc.lower(model, CPU)) == twx.to_bytes(by_whole_passes(model, CPU))
    assert len(list(failures)) <= 15


def test_a_program_with_ranges_and_one_without_work_for_a_second_core():
    ranged = twct.Softmax(twct.Placeholder(twct.Dim("rows", 200), 64) @ np.ones((64, 24), np.float32))
    for model in (ranged, twct.Placeholder(3) + 1):
        assert twx.to_bytes(twc.lower(model, CPU)) == twx.to_bytes(by_whole_passes(model, CPU))


def test_a_small_program_forks_nothing(monkeypatch):
    monkeypatch.setenv("TWC_COMPILE_JOBS", "8")
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("forked"))
    twc.lower(network(96, 64), CPU)


def test_only_keys_that_the_compiler_reads_make_it_work_again(work):
    model = twct.Relu(twct.Placeholder(40, 48) @ np.ones((48, 64), np.float32))
    twc.lower(model, NPU)
    assert work["trials"] > 1
    work.clear()
    other = NPU.replace({"name": "other", "clock_mhz": 123, "energy.static_mw": 5})
    program = twc.lower(model, other)
    assert not (work["kernels"] or work["trials"])
    assert twx.to_bytes(program) == twx.to_bytes(twc.lower(model, other, cache=False))
    work.clear()
    twc.lower(model, NPU.replace({"vector.latency": 9}))
    assert work["kernels"] and work["searches"]


def measured(model, target, **options):
    program = twc.lower(model, target, **options)
    profile = twc.Runtime().profile(program, *(np.ones(x.shape, x.dtype) for x in program.inputs))
    return twx.to_bytes(program), profile.totals, [kernel["cycles"] for kernel in profile.kernels]


def test_neighbouring_machines_share_kernels_estimates_and_machine_code(work, without_trials):
    model, larger = network(96, 64, 48, 32, rows=32), ROOMY.replace({"scratchpad.bytes": 1 << 22})
    measured(model, ROOMY)
    cold = work.copy()
    work.clear()
    shared = measured(model, larger)
    assert work["kernels"] == 0 and work["routines"] <= 1 < cold["routines"]
    assert work["plans"] < cold["plans"] / 3
    assert shared == measured(model, larger, cache=False)

    work.clear()
    slower = ROOMY.replace({"dma.latency": ROOMY.dma.latency + 1})
    shared = measured(model, slower)
    assert work["kernels"] < cold["kernels"] and work["routines"] < cold["routines"]
    assert shared == measured(model, slower, cache=False) and shared[1] != measured(model, ROOMY)[1]


def test_a_measured_routine_counts_right_at_another_place_in_a_program(work, without_trials, monkeypatch):
    last, machine = network(64, 48, 32, rows=32), ROOMY.replace({"cores": 2})
    measured(last, machine)
    work.clear()
    shared = measured(longer := (network(40, 24, rows=16), last), machine)
    assert work["routines"] == work["kernels"] + 1 < len(twc.lower(longer, machine).assembly.functions)
    monkeypatch.setattr("twc.engines.native.code.OPCODES_WORTH_A_MODULE", 1 << 30)
    assert shared == measured(longer, machine, cache=False)


def test_estimates_from_other_scratchpads_change_no_choice(without_trials):
    model, programs = network(200, 136, rows=150), set()
    for size in (24576, 4096, 1 << 20, 12288):
        target = ROOMY.replace({"scratchpad.bytes": size})
        program = twc.lower(model, target)
        assert twx.to_bytes(program) == twx.to_bytes(by_whole_passes(model, target))
        programs.add(program.instructions.code)
    assert len(programs) > 2


def test_no_pass_reads_a_key_that_the_cache_ignores():
    ignored, root = set(twc.Target.NOT_COMPILED) - {"name"}, Path(twc.__file__).parent
    files = [
        x for name in ("passes", "dialects") for x in (root / name).rglob("*.py") if "target" not in x.parts
    ]
    for path in (x for x in files if any(f".{key}" in x.read_text() for key in ignored)):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr in ignored:
                assert ast.unparse(node) in ("self.area", "slot.area", "other.area"), path


def test_trials_share_the_kernels_that_stay_the_same(work, monkeypatch):
    asked, kernels_of = [], kernels._kernels_of
    monkeypatch.setattr(kernels, "_kernels_of", lambda module: asked.extend(x := kernels_of(module)) or x)
    twc.lower((network(48, 64, rows=40), twct.Placeholder(4) + 1), NPU, cache=False)
    assert work["trials"] > 1 and work["kernels"] <= len(asked) - (work["trials"] - 1)


def test_a_fault_in_a_cached_kernel_names_its_own_place(work):
    def failure(name, *widths):
        scope = {"twct": twct}
        exec(compile("y = twct.Placeholder(512, 512, dtype='int32')\ny = 7 // y", name, "exec"), scope)
        program = twc.lower((network(*widths), scope["y"]), CPU)
        inputs = [np.zeros(x.shape, x.dtype) for x in program.inputs]
        with pytest.raises(twc.ExecutionError) as error:
            twc.Runtime().execute(program, *inputs)
        message, _, opcode = str(error.value).partition(", at ")
        position = int(opcode.split()[0])
        assert program.instructions[position].opcode.name in ("Divide", "Remainder")
        return message, position

    first, at = failure("first.py", 96, 64, 48)
    work.clear()
    second, moved = failure("second.py", 96, 64, 48, 48)
    assert (first, second) == tuple(f"{x}.py:2: integer division by zero" for x in ("first", "second"))
    assert at != moved and work["kernels"] <= 2


def test_a_kernel_that_fails_gives_the_error_of_the_whole_pipeline():
    model, target = twct.Placeholder(64, 64, dtype="float64") + 1, CPU.replace({"cores": 1})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("twc.passes.opcode.allocate_registers.MOST_REGISTERS_IN_GROUP", 0)
        with pytest.raises(twc.TargetError, match=r"test_kernels.py:\d+: vector.lanes = 8") as whole:
            by_whole_passes(model, target)
        with pytest.raises(twc.TargetError) as apart:
            twc.lower(model, target)
    assert str(apart.value) == str(whole.value)


def test_the_cache_is_left_alone_when_it_is_off(folder, work, monkeypatch):
    model = network(96, 64, 48, 32)
    stored(twc.lower(model, CPU, cache=False))
    assert not folder.exists()
    cold = work.copy()
    stored(twc.lower(model, CPU))
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}
    for has_users_code in (False, True):
        monkeypatch.setattr("twc.support.plugins._has_definitions", has_users_code)
        work.clear()
        stored(twc.lower(model, CPU, cache=has_users_code))
        assert work["kernels"] == cold["kernels"] and work["routines"] > 3


def test_a_damaged_shelf_is_rebuilt_and_a_full_one_drops_its_oldest(folder, work, monkeypatch):
    def kernels_lowered(*widths):
        work.clear()
        twc.lower(network(*widths), CPU)
        return work["kernels"]

    assert kernels_lowered(96, 64) and not kernels_lowered(96, 64)
    (shelf,) = folder.iterdir()
    size = shelf.stat().st_size
    shelf.write_bytes(shelf.read_bytes()[:-1])
    assert kernels_lowered(96, 64) and not kernels_lowered(96, 64)
    monkeypatch.setattr(cache, "_SHELF_BYTES", 1)
    assert kernels_lowered(88, 56) and not kernels_lowered(88, 56) and kernels_lowered(96, 64)
    monkeypatch.setenv("TWC_CACHE_BYTES", str(size // 8))
    shelf.unlink()
    assert kernels_lowered(96, 64) and not list(folder.iterdir())


def test_a_process_whose_twc_has_changed_on_disk_takes_no_kernels(work, monkeypatch):
    twc.lower(network(96, 64), CPU)
    monkeypatch.setattr("twc.support.version.IMPORTED_AT", 0)
    work.clear()
    twc.lower(network(96, 64), CPU)
    assert work["kernels"]
