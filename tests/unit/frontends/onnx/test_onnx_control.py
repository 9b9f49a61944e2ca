"""Branches, loops and functions."""

import numpy as np
import pytest
from onnx_models import by_onnx_runtime, compiled, interpreted, parse
from tensor_checks import assert_same, ops_of

import twc
from twc.frontends.onnx.importer import import_model
from twc.onnx import backend

X = np.arange(6, dtype=np.float32).reshape(3, 2) - 1
YES, NO = np.array(True), np.array(False)

BRANCH = """g (bool c, float[3, 2] x) => (float[3, 2] y) {
    y = If(c) <then_branch = a () => (float[3, 2] t) { t = Relu(x) },
               else_branch = b () => (float[3, 2] e) { e = Neg(x) }> }"""

COUNTED = """g (int64 n, bool c, float[3, 2] x) => (float[3, 2] y) {
    y = Loop(n, c, x) <body = b (int64 i, bool on, float[3, 2] s) => (bool next, float[3, 2] t) {
        next = Identity(on)  f = Cast<to = 1>(i)  u = Add(s, f)  t = Add(u, x) }> }"""

STOPS_EARLY = """g (float[3, 2] x) => (float[3, 2] y) <int64 n = {9}, bool c = {1}, float top = {20}> {
    y = Loop(n, c, x) <body = b (int64 i, bool on, float[3, 2] s) => (bool next, float[3, 2] t) {
        t = Add(s, s)  peak = ReduceMax<keepdims = 0>(t)  next = Less(peak, top) }> }"""

EMITS = """g (float[3, 2] x) => (float[2] y, float[3, 2] rows) <int64 n = {3}, float[2] start = {1, 2}> {
    y, rows = Loop(n, "", start) <body = b (int64 i, bool on, float[2] s) => (bool next, float[2] t, float[2] e) {
        next = Identity(on)  row = Gather(x, i)  t = Add(s, row)  e = Mul(t, row) }> }"""

GROWS = """g (float[3, 2] x) => (float[?, 2] y) <int64 n = {3}> {
    y = Loop(n, "", x) <body = b (int64 i, bool on, float[?, 2] s) => (bool next, float[?, 2] t) {
        next = Identity(on)  t = Concat<axis = 0>(s, x) }> }"""

COUNTS_ITSELF = """g (float[3, 2] x) => (float[3, 2] y) <bool c = {1}, int64 last = {2}> {
    y = Loop("", c, x) <body = b (int64 i, bool on, float[3, 2] s) => (bool next, float[3, 2] t) {
        next = Less(i, last)  t = Add(s, s) }> }"""

SCAN = """g (float[3, 2] x) => (float[3] y, float[3, 2] rows) <float[3] start = {1, 2, 3}> {
    y, rows = Scan(start, x, x) <num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [1, 0],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[3] s, float[3] p, float[3] q) => (float[3] t, float[3] e) { t = Add(s, p)  e = Mul(t, q) }> }"""

FUNCTIONS = """g (float[3, 2] x) => (float[3, 2] y) { t = local.Twice<slope = 0.5>(x)  y = local.Twice(t) }
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Twice <slope: float = 0.25> (a) => (c) { b = local.Leak<s: float = @slope>(a)  c = local.Leak<s: float = @slope>(b) }
<domain: "local", opset_import: ["" : 18]>
Leak <s> (a) => (b) { b = LeakyRelu<alpha: float = @s>(a) }"""

MODELS = {
    "then": (BRANCH, {"c": YES, "x": X}),
    "else": (BRANCH, {"c": NO, "x": X}),
    "count from data": (COUNTED, {"n": np.array(4), "c": YES, "x": X}),
    "negative count": (COUNTED, {"n": np.array(-1), "c": YES, "x": X}),
    "never entered": (COUNTED, {"n": np.array(4), "c": NO, "x": X}),
    "stops early": (STOPS_EARLY, {"x": X}),
    "emits": (EMITS, {"x": X}),
    "grows": (GROWS, {"x": X}),
    "counts itself": (COUNTS_ITSELF, {"x": X}),
    "scan": (SCAN, {"x": X}),
    "functions": (FUNCTIONS, {"x": X}),
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(name, target):
    text, inputs = MODELS[name]
    assert_same(compiled(parse(text), inputs, target), by_onnx_runtime(parse(text), inputs))


@pytest.mark.parametrize("text", [COUNTED, STOPS_EARLY, EMITS, SCAN])
def test_loop_with_fixed_shapes_stays_a_loop(text):
    assert len(ops_of(import_model(parse(text)), "for")) == 1


def test_constant_condition_imports_one_branch():
    model = parse(
        BRANCH.replace("bool c, ", "").replace("y) {", "y) <bool c = {1}> {").replace("Neg(x)", "Neg(z)")
    )
    assert_same(interpreted(model, {"x": X}), np.maximum(X, 0))


def test_branches_of_different_ranks_are_refused():
    with pytest.raises(twc.UnsupportedError, match="'cond' depends on the values of 'c'"):
        import_model(parse(BRANCH.replace("Neg(x)", "ReduceSum<keepdims = 0>(x)")))


def test_a_branch_that_does_not_suit_the_shapes_fails_only_if_the_backend_takes_it():
    prepared = backend.prepare(parse(BRANCH.replace("Neg(x)", "MatMul(x, x)")))
    assert_same(prepared.run([YES, X])[0], np.maximum(X, 0))
    with pytest.raises(twc.Error, match=r"'If_0/MatMul_0' \(MatMul\): matmul"):
        prepared.run([NO, X])


def test_recursive_function_is_refused():
    with pytest.raises(twc.Error, match=r"'Twice_0/Twice_1' \(Twice\): a function cannot be recursive"):
        import_model(parse(FUNCTIONS.replace("c = local.Leak<s: float = @slope>", "c = local.Twice")))


def test_error_in_a_function_names_the_call():
    with pytest.raises(twc.Error, match=r"node 'Twice_0/Leak_0/LeakyRelu_0' \(LeakyRelu\): 'z' is not"):
        import_model(parse(FUNCTIONS.replace("@s>(a)", "@s>(z)")))
