"""The driver times small programs with other choices than the cost model's, and keeps the fastest."""

import pytest
from accelerator_cases import Draw

import twc
import twc.tensor as twct
from twc.compiler import trials
from twc.passes.schedule.accelerator import search

NPU = twc.Target.load("npu16")


@pytest.fixture
def timings(monkeypatch):
    """The cycles of each trial."""
    found, timed = [], trials._timed

    def noted(program):
        kernels = timed(program)
        found.append(kernels.total())
        return kernels

    monkeypatch.setattr(trials, "_timed", noted)
    return found


def cycles(draw, results, program):
    profile = twc.Runtime().profile(program, *draw.arrays)
    draw.check(results, profile.outputs)
    return profile.cycles


def layer(draw):
    return twct.Relu(draw.input(40, 48) @ draw.constant(48, 64))


def test_timing_makes_up_for_a_wrong_estimate(timings, monkeypatch):
    schedule_of = search.schedule_of

    def fond_of_small_tiles(plan):
        schedule = schedule_of(plan)
        return schedule._replace(cycles=schedule.cycles / (3 if plan.grid.tile[0] < 8 else 1))

    monkeypatch.setattr(search, "schedule_of", fond_of_small_tiles)
    draw = Draw(0)
    results = layer(draw)
    assert cycles(draw, results, draw.lower(results, NPU)) == min(timings) < 0.9 * timings[0]


def test_ir_on_the_way_has_the_same_choices(timings):
    draw = Draw(0)
    results = twct.Softmax(draw.input(24, 20) @ draw.constant(20, 40))
    direct = cycles(draw, results, draw.lower(results, NPU))
    assert len(timings) > 1
    assert cycles(draw, results, twc.lower(twc.ir(results, NPU, level="tile"))) == direct


def test_a_tiny_program_is_not_timed(timings):
    draw = Draw(0)
    draw.lower(twct.Relu(draw.input(4, 8) @ draw.constant(8, 4)), NPU)
    assert not timings


def test_a_program_that_fails_on_any_made_up_inputs_keeps_the_estimated_choices(timings):
    draw = Draw(0)
    x = draw.input(60, 100, dtype="int32", low=2)
    results = x // (x * (x - 1))
    assert cycles(draw, results, draw.lower(results, NPU)) > 0
    assert timings == [0]


@pytest.mark.long
def test_a_chain_of_short_kernels_takes_no_longer_on_a_machine_with_more_cores():
    draw = Draw(0)
    x = draw.input(20, 24)
    for _ in range(3):
        x = twct.cumsum(x.T, axis=0)
    alone, shared = (cycles(draw, x, draw.lower(x, NPU.replace({"cores": n}))) for n in (1, 4))
    assert shared <= alone
