"""Sequences and optional values inside a model."""

import numpy as np
import pytest
from onnx_models import by_onnx_runtime, compiled, parse
from tensor_checks import assert_same, ops_of

import twc
from twc.frontends.onnx.importer import import_model
from twc.onnx import backend

INPUTS = {"x": np.arange(30, dtype=np.float32).reshape(2, 5, 3), "k": np.array(-2), "c": np.array(False)}


def model_of(nodes):
    return parse(f"""g (float[2, 5, 3] x, int64 k, bool c) => (float[] y) <int64 zero = {{0}}, int64 one = {{1}},
        int64 two = {{2}}, int64 nine = {{9}}, int64 back = {{-1}}, int64 many = {{1100}}, int64[3] sizes = {{1, 0, 4}}>
        {{ {nodes} }}""")


def looping(count, start, body, join="new_axis = 1"):
    return f"""parts = SplitToSequence<axis = 1, keepdims = 0>(x)  n = SequenceLength(parts)  start = {start}
        all = Loop({count}, "", start) <body = b (int64 i, bool on, seq(float[]) s) => (bool next, seq(float[]) t) {{
            next = Identity(on)  {body} }}>
        y = ConcatFromSequence<axis = -1, {join}>(all)"""


EMPTY = "SequenceEmpty<dtype = 1>()"
APPENDING = looping("many", EMPTY, "j = Mod(i, n)  e = SequenceAt(parts, j)  t = SequenceInsert(s, e)")

NODES = {
    "unbind": "s = SplitToSequence<axis = -2, keepdims = 0>(x)  y = SequenceAt(s, two)",
    "PyTorch's unbind": "s = SplitToSequence<keepdims = 0>(x, one)  y = SequenceAt(s, one)",
    "slices of one": "s = SplitToSequence<axis = 2>(x)  y = SequenceAt(s, back)",
    "a shorter last chunk": "s = SplitToSequence<axis = 1>(x, two)  y = SequenceAt(s, back)",
    "one short chunk": "s = SplitToSequence<axis = 1>(x, nine)  y = SequenceAt(s, zero)",
    "listed sizes": "s = SplitToSequence<axis = 1>(x, sizes)  y = SequenceAt(s, two)",
    "position from data": "s = SplitToSequence<axis = 1>(x)  y = SequenceAt(s, k)",
    "insert and erase": """s = SplitToSequence<axis = 1>(x, two)  t = SequenceInsert(s, x, one)
        u = SequenceErase(t, two)  v = SequenceInsert(u, x, back)  w = SequenceErase(v)
        y = ConcatFromSequence<axis = 1>(w)""",
    "stack": "n = Neg(x)  s = SequenceConstruct(x, n)  y = ConcatFromSequence<axis = -1, new_axis = 1>(s)",
    "map": """s = SplitToSequence<axis = 1>(x, two)  y = ConcatFromSequence<axis = 1>(t)
        t = SequenceMap(s, k) <body = b (float[] p, int64 q) => (float[] r) { f = Cast<to = 1>(q)  r = Mul(p, f) }>""",
    "chosen by data": """n = Neg(x)  y = SequenceAt(s, one)
        s = If(c) <then_branch = a () => (seq(float[]) t) { t = SequenceConstruct(x, x) },
                   else_branch = b () => (seq(float[]) e) { e = SequenceConstruct(x, n) }>""",
    "appended in a long loop": APPENDING,
    "appended twice": looping(
        "n",
        "Identity(parts)",
        "e = SequenceAt(parts, i)  f = Neg(e)  u = SequenceInsert(s, e)  t = SequenceInsert(u, f)",
        "new_axis = 0",
    ),
    "read while it grows": looping(
        "two", "Identity(parts)", "e = SequenceAt(s, back)  f = Add(e, e)  t = SequenceInsert(s, f)"
    ),
    "prepended": looping("n", EMPTY, "e = SequenceAt(parts, i)  t = SequenceInsert(s, e, zero)"),
    "an optional with a value": "o = Optional(x)  y = OptionalGetElement(o)",
    "an empty optional": """o = Optional<type = float[]>()  has = OptionalHasElement(o)
        y = If(has) <then_branch = a () => (float[] t) { t = OptionalGetElement(o) },
                     else_branch = b () => (float[] e) { e = Neg(x) }>""",
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", NODES)
def test_agrees_with_onnx_runtime(name, target):
    model = model_of(NODES[name])
    results = compiled(model, INPUTS, target)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert_same(results, by_onnx_runtime(model, INPUTS))


def test_a_sequence_as_an_output():
    model = parse("""g (float[2, 5, 3] x) => (seq(float[]) y, seq(float[]) none, float[] z) <int64 three = {3}> {
        y = SplitToSequence<axis = 1>(x, three)  none = SequenceEmpty()  z = Neg(x) }""")
    x = INPUTS["x"]
    assert [spec.name for spec in twc.lower(model).outputs] == ["y[0]", "y[1]", "z"]
    y, none, z = backend.run_model(model, [x])
    assert none == []
    assert_same((*y, z), (x[:, :3], x[:, 3:], -x))


def test_a_loop_that_only_appends_stays_a_loop():
    assert len(ops_of(import_model(model_of(APPENDING)), "for")) == 1


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = SequenceAt(s, nine)", "position 9 is outside a sequence of length 3"),
        ("t = SequenceErase(s, nine)", "position 9 is outside"),
        ("t = SequenceInsert(s, x, nine)", "position 9 is outside"),
        ("t = SequenceInsert(s, k)", "a sequence of float32 cannot hold int64"),
        ("y = SequenceAt(s, k)", "'position' depends on the values of 'k'"),
        ("y = SequenceAt(x, one)", "cannot take float32 for 'input_sequence'"),
        ("y = Neg(s)", "cannot take a sequence for 'X'"),
        ("t = SplitToSequence(x, sizes)", r"cannot split axis 0 of \(2, 5, 3\) into the sizes \[1, 0, 4\]"),
        ("t = SplitToSequence(x, zero)", "'split' must be positive"),
        (f"t = {EMPTY}  y = ConcatFromSequence<axis = 0>(t)", "cannot join an empty sequence"),
        ("o = Optional<type = float[]>()  y = OptionalGetElement(o)", "its input is empty"),
        ("y = Optional<type = float[]>()", "output 'y': an empty optional value is not supported"),
    ],
)
def test_refusals(nodes, message):
    with pytest.raises(twc.Error, match=message):
        import_model(model_of(f"s = SplitToSequence<axis = 1>(x, two)  {nodes}"))
