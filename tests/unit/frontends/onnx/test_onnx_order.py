"""Graphs whose nodes are not listed in the order in which they run."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import compiled, parse
from tensor_checks import assert_same

import twc
from twc.frontends.onnx.importer import import_model

X = np.array([-2, 1, 3], np.float32)

UNSORTED = {
    "casts at the end": (
        """g (float[3] x) => (float[3] y) {
            y = Cast<to = 1>(r)  r = Relu(h)  h = Cast<to = 10>(x) }""",
        [0, 1, 3],
    ),
    "a branch reads a later node": (
        """g (float[3] x) => (float[3] y) <float zero = {0}> {
            y = If(c) <then_branch = a () => (float[3] t) { t = Abs(u)  u = Add(n, n) },
                       else_branch = b () => (float[3] e) { e = Identity(x) }>
            c = Greater(s, zero)  s = ReduceSum<keepdims = 0>(x)  n = Neg(x) }""",
        [4, 2, 6],
    ),
    "a body reuses a later name": (
        """g (float[3] x) => (float[3] y) <int64 n = {2}> {
            z = Loop(n, "", x) <body = b (int64 i, bool on, float[3] y) => (bool next, float[3] t) {
                t = Add(u, y)  u = Mul(y, y)  next = Identity(on) }>
            y = Neg(z) }""",
        [-6, -6, -156],
    ),
    "a function": (
        """g (float[3] x) => (float[3] y) { y = local.F(t)  t = local.F(x) }
        <domain: "local", opset_import: ["" : 18]>
        F (a) => (c) { c = Add(b, a)  b = Relu(a) }""",
        [-2, 4, 12],
    ),
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", UNSORTED)
def test_nodes_are_sorted(name, target):
    text, expected = UNSORTED[name]
    assert_same(compiled(parse(text), {"x": X}, target), np.float32(expected))


def test_a_long_chain_listed_backwards():
    model = parse("g (float[3] x) => (float[3] v3000) { v0 = Neg(x) }")
    model.graph.node.extend(
        helper.make_node("Identity", [f"v{i - 1}"], [f"v{i}"]) for i in range(3000, 0, -1)
    )
    assert_same(compiled(model, {"x": X}), -X)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(x, y)",
        "y = Add(x, t)  t = Neg(y)",
        """y = If(c) <then_branch = a () => (float[3] t) { t = Neg(y) },
                      else_branch = b () => (float[3] e) { e = Neg(x) }>""",
    ],
)
def test_a_cycle_is_refused(nodes):
    with pytest.raises(twc.Error, match=r"has a cycle: node '\w+_0' depends on its own output 'y'"):
        import_model(parse(f"g (float[3] x, bool c) => (float[3] y) {{ {nodes} }}"))
