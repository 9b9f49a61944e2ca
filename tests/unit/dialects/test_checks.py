"""Checks at run time, and loops that end early."""

from functools import partial

import numpy as np
import pytest

import twc
import twc.tensor as twct
from twc.dialects.tensor.builder import require, require_in_range, with_checks
from twc.frontends.layers.loops import accumulate

ENDLESS = 2**63 - 1


@pytest.fixture(params=["host", "host-reference", "npu16", "npu16-reference", "scalar"])
def compiled(request):
    target, _, engine = request.param.partition("-")

    def compile(outputs, *inputs):
        program = twc.lower(outputs, target=target, inputs=list(inputs))
        return partial(twc.Runtime(engine or "native").execute, program)

    return compile


def floats(*values):
    return np.array(values, np.float32)


def test_a_failed_check_names_its_line_and_the_next_run_works(compiled):
    x = twct.Placeholder(3)
    run = compiled(twct.check(twct.sqrt(x), x >= 0, "x is negative"), x)
    with pytest.raises(twc.ExecutionError, match=r"test_checks.py:\d+: x is negative"):
        run(floats(1, -1, 4))
    assert run(floats(1, 0, 4)).tolist() == [1, 0, 2]


def test_a_check_in_a_branch_runs_only_there(compiled):
    x = twct.Placeholder(2)
    run = compiled(twct.If(x[0] > 0, lambda: twct.check(x, False, "taken"), lambda: -x), x)
    assert run(floats(-1, 2)).tolist() == [1, -2]
    with pytest.raises(twc.ExecutionError, match="taken"):
        run(floats(1, 2))


def test_a_check_outlives_the_value_that_carries_it(compiled):
    x, y = twct.Placeholder(2), twct.Placeholder(2)
    run = compiled(twct.concatenate([twct.check(x, x > 0, "not positive"), y])[2:], x, y)
    assert run(floats(1, 2), floats(3, 4)).tolist() == [3, 4]
    with pytest.raises(twc.ExecutionError, match="not positive"):
        run(floats(1, 0), floats(3, 4))


def test_what_an_unused_loop_requires_is_checked_on_every_trip(compiled):
    x = twct.Placeholder(3, dtype="int32")

    def step(i, total):
        require_in_range(x[i], 5, "a label")
        return [total + x[i]], [total]

    def build():
        accumulate(3, [twct.constant(0, "int32")], step)
        return [twct.constant(7)]

    run = compiled(with_checks(build)[0], x)
    assert run(np.int32([0, 4, 2])) == 7
    for labels in ([0, 1, 5], [0, -1, 0]):
        with pytest.raises(twc.ExecutionError, match="a label is out of range for a size of 5"):
            run(np.int32(labels))


def test_what_a_branch_requires_stays_in_it(compiled):
    x = twct.Placeholder(2)

    def then():
        require(x[1] > 0, "the second is not positive")
        return x

    run = compiled(with_checks(lambda: [twct.If(x[0] > 0, then, x) * 0 + 1])[0], x)
    assert run(floats(-1, -1)).tolist() == [1, 1]
    with pytest.raises(twc.ExecutionError, match="the second is not positive"):
        run(floats(1, -1))


def test_a_check_that_is_known_to_hold_leaves_nothing():
    x = twct.Placeholder(2)
    assert twct.check(x, twct.arange(3) < 3, "never") is x


def test_a_saved_program_keeps_the_message(tmp_path):
    x = twct.Placeholder(1)
    twc.lower(twct.check(x, x > 0, 'say "no"\n')).save(tmp_path / "a.twx")
    with pytest.raises(twc.ExecutionError, match='say "no"'):
        twc.Runtime().execute(twc.load(tmp_path / "a.twx"), floats(0))


@pytest.mark.parametrize(
    ("count", "limit", "trips"), [(ENDLESS, 7, 7), (3, 7, 3), (ENDLESS, 0, 0), (-1, 7, 0)]
)
def test_a_loop_ends_at_its_count_or_its_flag(compiled, count, limit, trips):
    n, stop = twct.Placeholder(dtype="int64"), twct.Placeholder(dtype="int64")
    total, _ = twct.For(n, (twct.zeros(40), stop > 0), lambda i, x, _: (x + 1, i + 1 < stop), keep_going=1)
    assert compiled(total, n, stop)(np.int64(count), np.int64(limit)).tolist() == [trips] * 40


def test_nested_loops_end_early_on_every_thread():
    x = twct.Placeholder(256, 256)

    def halve(_, go, x):
        x = twct.For(ENDLESS, (x, True), lambda j, x, _: (x + 1, j < 2), keep_going=1)[0] / 2
        return x.max() > 3.5, x

    result = twct.For(ENDLESS, (True, x), halve, keep_going=0)[1]
    program, runtime = twc.lower(result), twc.Runtime(threads=2)
    for _ in range(20):
        assert (runtime.execute(program, np.full((256, 256), 1027, np.float32)) == 3.5).all()


def test_a_constant_loop_ends_early():
    assert twct.For(ENDLESS, (0, True), lambda i, x, _: (x + i, i < 4), keep_going=1)[0].item() == 10


@pytest.mark.parametrize("position", [0, 2, -1, True])
def test_keep_going_must_name_a_bool(position):
    with pytest.raises(twc.Error, match="is not the position of one bool"):
        twct.For(3, (0, True), lambda i, x, go: (x, go), keep_going=position)
