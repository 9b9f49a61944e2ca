"""A model beyond the limits is refused before any of its nodes is imported."""

import onnx
import pytest
from onnx import GraphProto, helper
from onnx_models import parse

import twc
from twc.dialects.core.limits import MAX_OPS
from twc.frontends.onnx.model.loading import load_model
from twc.onnx import backend

MAIN = "g (float[2] x) => (float[2] y) { y = local.F0(x) }"


@pytest.fixture(autouse=True)
def no_node_is_imported(monkeypatch):
    monkeypatch.setattr(
        "twc.frontends.onnx.conversion.graph.Scope._run_node", lambda *_: pytest.fail("a node was imported")
    )


def many_nodes(count):
    one = GraphProto(node=[helper.make_node("Neg", ["x"], ["y"])])
    return GraphProto.FromString(one.SerializeToString() * count)


def functions(count, body):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    calls = (f"{header} F{i} (a) => (c) {{ {body.format(f'local.F{i + 1}')} }}" for i in range(count))
    return parse("\n".join([MAIN, *calls, f"{header} F{count} (a) => (c) {{ c = Neg(a) }}"]))


@pytest.mark.long
def test_too_many_nodes(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.MergeFrom(many_nodes(MAX_OPS))
    with pytest.raises(twc.Error, match="at most 1,000,000 nodes"):
        backend.prepare(model)
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(twc.Error, match="at most 1,000,000 nodes"):
        load_model(tmp_path / "model.onnx")


def test_subgraphs_count(monkeypatch):
    monkeypatch.setattr("twc.frontends.onnx.model.size.MAX_OPS", 100)
    model = parse("g (bool x) => (bool y) { y = Not(x) }")
    branches = {"then_branch": many_nodes(50), "else_branch": many_nodes(50)}
    model.graph.node[0].CopyFrom(helper.make_node("If", ["x"], ["y"], **branches))
    with pytest.raises(twc.Error, match="at most 100 nodes"):
        twc.lower(model)


def test_every_call_of_a_function_counts():
    with pytest.raises(twc.Error, match="at most 1,000,000 nodes once its functions are expanded"):
        twc.lower(functions(30, "b = {0}(a)  c = {0}(b)"))


def test_a_long_chain_of_calls():
    with pytest.raises(twc.Error, match="nest at most 32 deep"):
        twc.lower(functions(2000, "c = {0}(a)"))
