"""The files and the public surface of every release still work."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from released import INPUT, expected_output, expected_scores, surface

import twc

FIXTURES = Path(__file__).parents[1] / "fixtures"

REMOVED = {"pass scalar-fold", "pass scalar-cse", "pass scalar-dce"}
"""What was taken out on purpose. CHANGELOG.md gives the upgrade step for each."""


@pytest.fixture(params=sorted(path.name for path in FIXTURES.iterdir()))
def release(request):
    return FIXTURES / request.param


def check(program, engine="native"):
    output = twc.Runtime(engine).execute(program, {"x": INPUT})
    np.testing.assert_allclose(output, expected_output(), rtol=1e-4)


def test_this_release_has_its_fixtures():
    assert (FIXTURES / twc.__version__).is_dir(), "run tests/tools/make_fixtures.py"


@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("target", ["simd8", "npu16"])
def test_programs_run(release, target, engine):
    program = twc.load(release / f"{target}.twx")
    assert program.target.name == target
    check(program, engine)


@pytest.mark.parametrize("form", ["mlir", "generic.mlir"])
@pytest.mark.parametrize("level", ["tensor", "tile", "scalar", "opcode"])
def test_ir_compiles(release, level, form, without_trials):
    ir = twc.ir(release / f"{level}.{form}")
    assert (ir.level, ir.target.name) == (level, "npu16")
    check(twc.lower(ir))


def test_a_target_file_serves(release, without_trials):
    program = twc.lower(release / "tensor.mlir", release / "target.toml", cache=False)
    assert (program.target.cores, program.target.matrix.rows) == (2, 8)
    check(program)


def stored(pattern):
    return [pytest.param(x, id=f"{x.parent.name}/{x.name}") for x in sorted(FIXTURES.glob(f"*/{pattern}"))]


@pytest.mark.parametrize("path", stored("decoder.*.twx") + stored("decoder.*.mlir"))
def test_state_ranges_and_packed_weights(path, without_trials):
    session = twc.Runtime("reference").session(twc.lower(path))
    session.execute(np.array([3, 39, 0], np.int32))
    np.testing.assert_array_equal(session.execute(np.array([7], np.int32))[0], expected_scores([3, 39, 0, 7]))
    assert session.sizes == {"past": 4}


@pytest.mark.parametrize("path", stored("*.toml"))
def test_a_target_file_keeps_every_value(path):
    def within(old, new):
        return all(within(x, new[key]) if isinstance(x, dict) else x == new[key] for key, x in old.items())

    assert within(tomllib.loads(path.read_text()), twc.Target.load(path).to_dict())


def test_nothing_public_is_gone(release):
    current, broken = surface(), []
    for line in (release / "api.txt").read_text().splitlines():
        heading, _, listed = line.partition(":")
        if heading in REMOVED:
            assert heading not in current
            continue
        words, now = listed.split(), current.get(heading)
        in_order = heading.startswith("parameters")
        if now is None or not (now[: len(words)] == words if in_order else set(words) <= set(now)):
            broken.append(f"{line} -> {now}")
    assert broken == []
