"""Indices and other values that ONNX calls errors stop the run."""

import numpy as np
import pytest
from onnx_models import compiled, ints, one_node, parse
from tensor_checks import ops_of

import twc
from twc.frontends.onnx.importer import import_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def ones(*shape):
    return np.ones(shape, np.float32)


def recurrent(name, gates):
    weights = ones(1, gates, 1)
    return lambda n: one_node(name, 14, ones(2, 1, 1), weights, weights, None, np.int32([n]), hidden_size=1)


def targets(name, **attributes):
    return lambda i: one_node(name, 13, X, np.array([0, i]), **attributes)


# A model for a value; the last value that is allowed; those that are not.
CASES = {
    "Gather": (lambda i: one_node("Gather", 13, X, np.array([i])), -2, [-3, 2, 2**32]),
    "GatherElements": (lambda i: one_node("GatherElements", 13, X, np.int32([[i]]), axis=1), 2, [3, -4]),
    "GatherND": (lambda i: one_node("GatherND", 13, X, np.array([[0, i]])), 2, [3, -4]),
    "ScatterElements": (
        lambda i: one_node("ScatterElements", 13, X, np.array([[i]]), ones(1, 1)),
        1,
        [2, -3],
    ),
    "ScatterND": (lambda i: one_node("ScatterND", 13, X, np.array([[0, i]]), ones(1)), 2, [3, -4]),
    "loss": (targets("NegativeLogLikelihoodLoss"), 2, [-1, 3]),
    "loss with ignore_index": (targets("SoftmaxCrossEntropyLoss", ignore_index=-100), -100, [-1, 3]),
    "ReverseSequence": (lambda n: one_node("ReverseSequence", 10, X, np.array([1, 1, n])), 2, [-1, 3]),
    "GRU": (recurrent("GRU", 3), 2, [-1, 3]),
    "LSTM": (recurrent("LSTM", 4), 0, [3]),
    "Div": (lambda d: one_node("Div", 14, np.array([4, 4]), np.array([1, d])), -1, [0]),
    "Mod": (lambda d: one_node("Mod", 13, np.uint8([4]), np.uint8([d])), 1, [0]),
    "MaxUnpool": (
        lambda i: one_node("MaxUnpool", 11, ones(1, 1, 1), np.array([[[i]]]), kernel_shape=[2]),
        1,
        [-1, 2],
    ),
    "TensorScatter": (
        lambda i: one_node("TensorScatter", 24, ones(1, 4, 1), ones(1, 2, 1), np.array([i])),
        2,
        [-1, 3],
    ),
    "RotaryEmbedding": (
        lambda i: one_node("RotaryEmbedding", 23, ones(1, 1, 1, 2), ones(4, 1), ones(4, 1), np.array([[i]])),
        3,
        [-1, 4],
    ),
    "RoiAlign": (
        lambda i: one_node("RoiAlign", 16, ones(2, 1, 2, 2), ones(1, 4), np.array([i]), sampling_ratio=1),
        1,
        [-1, 2],
    ),
    "Attention": (
        lambda n: one_node("Attention", 24, *[ones(1, 1, 2, 1)] * 3, None, None, None, np.array([n])),
        2,
        [-1, 3],
    ),
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", CASES)
def test_a_value_out_of_range_stops_the_run(name, target):
    example, allowed, errors = CASES[name]
    program, runtime = twc.lower(example(allowed).model, target, cache=False), twc.Runtime()
    runtime.execute(program, example(allowed).inputs)
    for value in errors:
        with pytest.raises(twc.ExecutionError, match="node"):
            runtime.execute(program, example(value).inputs)


DIVIDE = "q = Div(n, d)"
BODIES = {
    "If": f"""c = Cast<to = 9>(n)  y = If(c) <then_branch = a () => (int64 q) {{ {DIVIDE} }},
        else_branch = b () => (int64 e) {{ e = Identity(n) }}>""",
    "If with a constant divisor": """c = Cast<to = 9>(n)  y = If(c) <else_branch = b () => (int64 e) { e = Neg(n) },
        then_branch = a () => (int64 q) <int64 zero = {0}> { q = Div(n, zero) }>""",
    "Loop": f"""y = Loop(n, "", n) <body = b (int64 i, bool on, int64 s) => (bool next, int64 t) {{
        next = Identity(on)  {DIVIDE}  t = Add(s, q) }}>""",
    "If in a Scan": f"""axis = Constant<value_ints = [0]>()  all = Unsqueeze(n, axis)
        y = Scan(all) <num_scan_inputs = 1, body = b (int64 m) => (int64 r) {{ c = Cast<to = 9>(m)
            r = If(c) <then_branch = a () => (int64 q) {{ {DIVIDE} }},
                       else_branch = b () => (int64 e) {{ e = Identity(m) }}> }}>""",
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", BODIES)
def test_a_subgraph_checks_only_when_it_runs(name, target):
    program = twc.lower(
        parse(f"g (int64 n, int64 d) => (int64[] y) {{ {BODIES[name]} }}"), target, cache=False
    )
    assert twc.Runtime().execute(program, np.array(0), np.array(0)) == 0
    with pytest.raises(twc.ExecutionError, match="integer division by zero"):
        twc.Runtime().execute(program, np.array(1), np.array(0))


def test_valid_constants_cost_no_check():
    assert ops_of(import_model(one_node("ReverseSequence", 10, X, np.array([1, 1, 2])).model), "check")
    assert not ops_of(import_model(one_node("ReverseSequence", 10, X, ints(1, 1, 2)).model), "check")


@pytest.mark.parametrize("name", ["Gather", "NegativeLogLikelihoodLoss"])
def test_an_invalid_constant_is_an_error_too(name):
    with pytest.raises(twc.ExecutionError):
        compiled(*one_node(name, 13, X, ints(0, -3)))


@pytest.mark.parametrize("name", ["ScatterElements", "ScatterND"])
def test_updates_are_not_broadcast(name):
    with pytest.raises(twc.Error, match="needs updates of shape"):
        import_model(one_node(name, 13, X, np.array([[0], [1]]), ones(1, 1)).model)
