"""Loops as exporters write them: long, with counters in their state, or ended by their condition."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_models import by_onnx_runtime, compiled, interpreted, parse
from tensor_checks import assert_same, ops_of

import twc
from twc.frontends.onnx.importer import import_model
from twc.onnx import backend

MOST = 2**63 - 1
X = np.array([1, 2], np.float32)
STEPS = np.sin(np.arange(2200, dtype=np.float32)).reshape(1100, 2)
YES, NO = np.array(True), np.array(False)

ROW = "row = Gather(data, time)"
WINDOW = """a = Unsqueeze(time, axis)  b = Unsqueeze(later, axis)  window = Slice(data, a, b)
    row = Squeeze(window, axis)"""


def keras(count="most", row=ROW, length="1100"):
    """Two counters, the length and the data all go through the state."""
    return f"""g (float[1100, 2] x) => (int32 steps, float[2] y, float[?, 2] rows)
        <int64 most = {{{MOST}}}, int64 all = {{1100}}, int64 few = {{5}}, int32 zero = {{0}}, int32 one = {{1}},
         int32 length = {{{length}}}, float[2] start = {{0, 0}}, int64[1] axis = {{0}}> {{
        c = Less(zero, length)
        steps, last, n, same, y, rows = Loop({count}, c, zero, zero, length, x, start) <body = b
            (int64 i, bool on, int32 counter, int32 time, int32 limit, float[1100, 2] data, float[2] h)
            => (bool next, int32 counted, int32 later, int32 limit2, float[1100, 2] data2, float[2] t, float[2] e) {{
            counted = Add(counter, one)  later = Add(time, one)  limit2 = Identity(limit)  data2 = Identity(data)
            {row}  u = Sub(row, h)  t = Tanh(u)  e = Identity(t)
            p = Less(counted, limit)  q = Less(later, limit)  next = And(p, q) }}> }}"""


def doubling(count, inputs="", stored=""):
    """Stops after 7 steps."""
    return f"""g ({inputs} bool c, float[2] x) => (float[2] y) <{stored} float top = {{200}}> {{
        y = Loop({count}, c, x) <body = b (int64 i, bool on, float[2] s) => (bool next, float[2] t) {{
            t = Add(s, s)  peak = ReduceMax<keepdims = 0>(t)  next = Less(peak, top) }}> }}"""


NESTED = """g (int64 n, bool c, float[2] x) => (float[2] y) <float top = {200}, int64 last = {2}> {
    y = Loop(n, c, x) <body = a (int64 j, bool outer, float[2] r) => (bool again, float[2] sum) {
        z = Loop(n, c, x) <body = b (int64 i, bool on, float[2] s) => (bool next, float[2] t) {
            t = Add(s, s)  peak = ReduceMax<keepdims = 0>(t)  next = Less(peak, top) }>
        sum = Add(r, z)  again = Less(j, last) }> }"""

DUMMY_START = """g (float[1100, 2] x) => (float[2] y, float[?, 2] rows) <int64 n = {1100}, float start = {0}> {
    y, rows = Loop(n, "", start) <body = b (int64 i, bool on, float[] s) => (bool next, float[] t, float[2] e) {
        next = Identity(on)  e = Gather(x, i)  t = Max(s, e) }> }"""

FIRST_STEP_DIFFERS = """g (float[2] x) => (float[] y) <int64 n = {4}, float[3] dummy = {0, 0, 0}> {
    y = Loop(n, "", dummy) <body = b (int64 i, bool on, float[?] s) => (bool next, float[?] t) {
        next = Identity(on)  later = Cast<to = 9>(i)
        t = If(later) <then_branch = p () => (float[?] u) { u = Add(s, x) },
                       else_branch = q () => (float[?] v) { v = Neg(x) }> }> }"""

COUNTER_GIVES_A_SHAPE = """g (float[2] x) => (float[?] y) <bool[1] c = {1}, int64[1] one = {1}, int64[1] last = {3}> {
    n, z = Loop("", c, one, x) <body = b (int64[1] i, bool[1] on, int64[1] k, float[2] s)
        => (bool[1] next, int64[1] m, float[2] t) { m = Add(k, i)  next = Less(m, last)  t = Add(s, s) }>
    y = Tile(z, n) }"""


def windows(count, size, step):
    return f"""g (float[1100, 2] x) => (float[2] y) <int64 n = {{{count}}}, int64[1] size = {{{size}}},
        int64[1] step = {{{step}}}, int64[1] axis = {{0}}, int64[1] hop = {{-400}}, float[2] start = {{0, 0}}> {{
        y = Loop(n, "", start) <body = b (int64 i, bool on, float[2] s) => (bool next, float[2] t) {{
            next = Identity(on)  a = Mul(i, hop)  from = Add(a, hop)  to = Add(from, size)
            w = Slice(x, from, to, axis, step)  m = ReduceSum<keepdims = 0>(w, axis)  t = Add(s, m) }}> }}"""


# Each with the number of loops that remain in the program.
MODELS = {
    "keras": (keras(), {"x": STEPS}, 1),
    "keras without a count": (keras('""'), {"x": STEPS}, 1),
    "keras with its length as the count": (keras("all"), {"x": STEPS}, 1),
    "keras cut short by its count": (keras("few"), {"x": STEPS}, 1),
    "keras with Slice": (keras(row=WINDOW), {"x": STEPS}, 1),
    "keras without steps": (keras(length="0"), {"x": STEPS}, 0),
    "huge count from data": (doubling("n", "int64 n,"), {"n": np.array(MOST), "c": YES, "x": X}, 1),
    "huge count, false at once": (doubling("n", "int64 n,"), {"n": np.array(MOST), "c": NO, "x": X}, 1),
    "count ends first": (doubling("n", "int64 n,"), {"n": np.array(3), "c": YES, "x": X}, 1),
    "huge constant count": (doubling("n", stored=f"int64 n = {{{MOST}}},"), {"c": YES, "x": X}, 1),
    "no count": (doubling('""'), {"c": YES, "x": X}, 1),
    "nested huge counts": (NESTED, {"n": np.array(MOST), "c": YES, "x": X}, 2),
    "the first step sets the shape": (DUMMY_START, {"x": STEPS}, 1),
    "the first step ignores the state": (FIRST_STEP_DIFFERS, {"x": X}, 1),
    "a counter gives a shape": (COUNTER_GIVES_A_SHAPE, {"x": X}, 1),
    "windows backwards": (windows(2, -7, -2), {"x": STEPS}, 1),
    "the last window is cut": (windows(3, 150, 3), {"x": STEPS}, 0),
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(name, target):
    text, inputs, loops = MODELS[name]
    assert len(ops_of(import_model(parse(text)), "for")) == loops
    assert_same(compiled(parse(text), inputs, target), by_onnx_runtime(parse(text), inputs))


def test_the_backend_takes_the_count_of_scan_outputs_from_an_input():
    model = parse(keras("count", length="7").replace("x) =>", "x, int64 count) =>", 1))
    inputs = {"x": STEPS, "count": np.array(MOST)}
    assert_same(tuple(backend.run_model(model, inputs)), by_onnx_runtime(model, inputs))


def test_scan_outputs_of_a_loop_that_stops_on_data_are_refused():
    text = keras().replace("next = And(p, q)", "m = ReduceMax<keepdims = 0>(t)  next = Cast<to = 9>(m)")
    with pytest.raises(twc.UnsupportedError, match=r"\(Loop\): a loop that runs until data tells it to stop"):
        import_model(parse(text))


def test_counters_are_run_ahead_only_so_far(monkeypatch):
    monkeypatch.setattr("twc.frontends.onnx.conversion.repetition.MOST_RUN_AHEAD", 50)
    with pytest.raises(twc.UnsupportedError, match="whose counters decide a shape runs at most 50 times"):
        import_model(parse(keras()))


def test_an_endless_loop_is_refused():
    text = doubling('""', stored="bool yes = {1},").replace("Less(peak, top)", "Identity(on)")
    with pytest.raises(twc.Error, match="it never ends"):
        import_model(parse(text.replace('"", c', '"", yes')))


def test_deeply_nested_loops_are_each_imported_once():
    def value(name, kind=TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, None)

    node = helper.make_node("Neg", ["s0"], ["t0"])
    for depth in range(24):
        inputs = [value("i", TensorProto.INT64), value("on", TensorProto.BOOL), value(f"s{depth}")]
        body = helper.make_graph([node], "body", inputs, [inputs[1], value(f"t{depth}")])
        node = helper.make_node("Loop", ["n", "", f"s{depth + 1}"], [f"t{depth + 1}"], body=body)
    model = parse("g (float[2] s24) => (float[2] t24) <int64 n = {1}> { t24 = Neg(s24) }")
    model.graph.node[0].CopyFrom(node)
    assert_same(interpreted(model, {"s24": X}), -X)


def test_scan_of_nothing():
    model = parse("""g (float[0, 2] x, float[2] s) => (float[2] y, float[0, 2] rows) {
        y, rows = Scan(s, x) <num_scan_inputs = 1,
            body = b (float[2] p, float[2] q) => (float[2] t, float[2] e) { t = Add(p, q)  e = Neg(t) }> }""")
    assert_same(compiled(model, {"x": STEPS[:0], "s": X}), (X, STEPS[:0]))
