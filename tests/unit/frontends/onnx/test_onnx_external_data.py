"""Tensors in files beside the model."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_models import Stored, one_node, parse
from tensor_checks import assert_same, interpret

import twc
from twc.frontends.onnx.importer import import_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def with_external_data(folder, location, **fields):
    model = one_node("Add", 13, X, Stored(X)).model
    return save_with_external(model, model.graph.initializer[0], folder, location, **fields)


def save_with_external(model, weights, folder, location, **fields):
    weights.ClearField("raw_data")
    weights.ClearField("float_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path):
    (tmp_path / "my weights").write_bytes(b"xyz" + X.tobytes() + b"more")
    path = with_external_data(tmp_path, "my weights", offset=3, length=X.nbytes)
    assert_same(interpret(import_model(path), [X]), 2 * X)


def test_external_data_linked_like_a_hub_cache(tmp_path):
    blob = with_external_data(tmp_path / "blobs", "data")
    (tmp_path / "blobs" / "1f3a").write_bytes(X.tobytes())
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "data").symlink_to(tmp_path / "blobs" / "1f3a")
    assert_same(interpret(import_model(snapshot / "model.onnx"), [X]), 2 * X)


SIX = "float[6] {0, 0, 0, 0, 0, 0}"
BRANCHES = """y = If(c) <then_branch = a () => (float[6] t) <float[6] w = {0, 0, 0, 0, 0, 0}> { t = Identity(w) },
    else_branch = b () => (float[6] e) { e = Identity(x) }>"""
CALL = 'y = local.F(c, x) }\n<domain: "local", opset_import: ["" : 18]> F'
HOLDERS = {
    "initializer": (
        "<float[6] w = {0, 0, 0, 0, 0, 0}> { y = Identity(w) }",
        lambda m: m.graph.initializer[0],
    ),
    "attribute": (f"{{ y = Constant<value = {SIX}>() }}", lambda m: m.graph.node[0].attribute[0].t),
    "subgraph": (f"{{ {BRANCHES} }}", lambda m: m.graph.node[0].attribute[0].g.initializer[0]),
    "subgraph of a function": (
        f"{{ {CALL} (c, x) => (y) {{ {BRANCHES} }}",
        lambda m: m.functions[0].node[0].attribute[0].g.initializer[0],
    ),
    "default of a function": (
        f"{{ {CALL} <v: tensor = {SIX}> (c, x) => (y) {{ y = Constant<value: tensor = @v>() }}",
        lambda m: m.functions[0].attribute_proto[0].t,
    ),
    "sparse initializer": ("{ y = Identity(w) }", lambda m: add_sparse_initializer(m).values),
}


def add_sparse_initializer(model):
    values, indices = numpy_helper.from_array(X.ravel(), "w"), numpy_helper.from_array(np.arange(6))
    return model.graph.sparse_initializer.add(values=values, indices=indices, dims=[6])


def with_external_holder(folder, holder, location):
    text, tensor_of = HOLDERS[holder]
    model = parse(f"g (bool c, float[6] x) => (float[6] y) {text}")
    return save_with_external(model, tensor_of(model), folder, location)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    "location", ["../private", "deeper/../../private", "{}/private", "link", "up/private"]
)
def test_external_data_stays_in_the_folder(tmp_path, location, holder):
    (tmp_path / "private").write_bytes(X.tobytes())
    path = with_external_holder(tmp_path / "model", holder, location.format(tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "private")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(twc.Error, match="is outside the model's folder"):
        twc.lower(path)


@pytest.mark.parametrize("holder", HOLDERS)
def test_changed_external_data_is_compiled_again(tmp_path, holder):
    path = with_external_holder(tmp_path, holder, "data")
    for values in X.ravel(), -X.ravel():
        (tmp_path / "data").write_bytes(values.tobytes())
        assert_same(twc.Runtime().execute(twc.lower(path), np.array(True), 0 * values), values)


def test_the_backend_reads_no_file_from_outside_the_folder(tmp_path):
    (tmp_path / "private").write_bytes(X.tobytes())
    model = one_node("Relu", 13, X).model
    model.graph.initializer.append(numpy_helper.from_array(X, "unused"))
    path = save_with_external(model, model.graph.initializer[0], tmp_path / "model", "../private")
    with pytest.raises(twc.Error, match="is outside the model's folder"):
        twc.onnx.backend.prepare(path)


@pytest.mark.parametrize(
    ("location", "fields", "message"),
    [
        ("absent", {}, "is missing"),
        ("data", {"offset": 1}, "does not hold"),
        ("data", {"length": 4}, "does not hold"),
    ],
)
def test_damaged_external_data(tmp_path, location, fields, message):
    (tmp_path / "data").write_bytes(X.tobytes())
    with pytest.raises(twc.Error, match=message):
        import_model(with_external_data(tmp_path, location, **fields))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(twc.Error, match="pass the model's path"):
        import_model(onnx.load(with_external_data(tmp_path, "data"), load_external_data=False))


def test_a_file_that_shrinks_while_it_is_parsed(tmp_path, monkeypatch):
    weights = [onnx.numpy_helper.from_array(np.ones(1 << 16, np.float32), name) for name in "vw"]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Add", ["v", "w"], ["y"])], "g", [], [], weights)
    onnx.save(onnx.helper.make_model(graph), path := tmp_path / "model.onnx")
    monkeypatch.setattr("twc.frontends.onnx.model.wire.check_node_count", lambda _: os.truncate(path, 100))
    with pytest.raises(twc.Error, match="is damaged"):
        twc.lower(path, cache=False)
