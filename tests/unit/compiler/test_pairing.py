"""Inputs and outputs that `state=` pairs."""

import numpy as np
import onnx
import onnx.parser
import pytest
from command_line import run

import twc

MODEL = """
<ir_version: 10, opset_import: ["": 18]>
delay (float[2] past_a, float[2] x, float[2] past_b) => (float[2] next_b, float[2] y, float[2] next_a, float z) {
    next_a = Identity(x)
    next_b = Add(past_a, past_b)
    y = Neg(past_b)
    z = ReduceSum<keepdims = 0>(x)
}"""


@pytest.fixture
def model(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "delay.onnx")
    return tmp_path / "delay.onnx"


def names(specs):
    return [spec.name for spec in specs]


@pytest.mark.parametrize("state", [{"past_b": "next_b", "past_a": "next_a"}, {"past_*": "next_*"}])
def test_pairs_become_state(model, state):
    assert not twc.lower(model).state  # the cache keeps the two apart
    program = twc.lower(model, state=state)
    assert [*map(names, (program.inputs, program.outputs, program.state))] == [
        ["x"],
        ["y", "z"],
        ["past_a", "past_b"],
    ]
    session = twc.Runtime().session(program)
    assert [session.execute(np.float32([x, 0]))[0][0] for x in (1, 2, 4, 8)] == [0, 0, -1, -3]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"pasta": "next_a"}, "no input 'pasta'.*past_a"),
        ({"past_*": "nxt_*"}, "no output 'nxt_a'.*next_a"),
        ({"past_*": "next_*", "past_a": "y"}, "'past_a' is paired with both 'next_a' and 'y'"),
        ({"x": "z"}, r"'x' is float32\[2\], and the output 'z' that would replace it is float32\[\]"),
        (["x"], "takes a dict from names of inputs"),
    ],
)
def test_bad_pairs_are_refused(model, state, message):
    with pytest.raises(twc.Error, match=message):
        twc.lower(model, state=state)


def test_the_flag(model, tmp_path, capsys):
    saved = tmp_path / "delay.twx"
    assert run(capsys, "compile", model, "--state", "past_*=next_*", "-o", saved).status == 0
    assert names(twc.load(saved).state) == ["past_a", "past_b"]
    assert "y: float32[2]" in run(capsys, "run", saved).out
    assert "compiled already" in run(capsys, "run", saved, "--state", "x=y").err
    assert "write an input and an output" in run(capsys, "run", model, "--state", "x").err
