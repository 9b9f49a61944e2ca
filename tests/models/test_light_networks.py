"""The networks that ship with onnx, against ONNX Runtime.

As shipped, all of a layer's weights are equal and the outputs are constant, so they get seeded weights here.
"""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from references import assert_close, onnx_runtime_session
from zoo import images

import twc
from twc.frontends.onnx.model.inputs import run_time_inputs

FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NAMES = ["bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet"]
NAMES += ["squeezenet", "vgg19", "zfnet512"]


def seeded_weights(rng, shape, user):
    """Of a size that keeps the activations near 1. `user` is the operator and the input that they are for."""
    if user in (("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1)):
        return rng.uniform(0.8, 1.2, shape).astype(np.float32)
    fan_in = math.prod(shape[1:]) if user[0] == "Conv" else shape[-1]
    spread = math.sqrt(2 / fan_in) if user in (("Conv", 1), ("Gemm", 1)) else 0.02
    return rng.standard_normal(shape, np.float32) * np.float32(spread)


def seeded_network(name):
    """Without its last Softmax."""
    model, rng = onnx.load(FOLDER / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    users = {}
    for node in reversed(graph.node):
        for position, value in enumerate(node.input):
            passes_on = node.op_type in ("Reshape", "Unsqueeze") and node.output[0] in users
            users[value] = users[node.output[0]] if passes_on else (node.op_type, position)
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    shapes = {n.output[0]: stored[n.input[0]].tolist() for n in graph.node if n.op_type == "ConstantOfShape"}
    shapes |= {value: x.shape for value, x in stored.items() if x.dtype == np.float32 and value in users}
    stored |= {value: seeded_weights(rng, shape, users[value]) for value, shape in shapes.items()}
    initializers = [numpy_helper.from_array(x, value) for value, x in stored.items()]
    output = nodes.pop().input[0] if nodes[-1].op_type == "Softmax" else graph.output[0].name
    outputs = [helper.make_empty_tensor_value_info(output)]
    seeded = helper.make_graph(nodes, name, run_time_inputs(graph), outputs, initializers)
    return helper.make_model(seeded, opset_imports=model.opset_import, ir_version=10)


@pytest.mark.parametrize("name", NAMES)
def test_matches_onnx_runtime(name):
    model, image = seeded_network(name), images(1, seed=0)
    session = onnx_runtime_session(model.SerializeToString())
    expected, blank = (session.run(None, {model.graph.input[0].name: x})[0] for x in (image, 0 * image))
    assert np.abs(expected - blank).max() > 0.1 * np.ptp(expected), "the output must depend on the image"
    assert_close(twc.Runtime().execute(twc.lower(model, cache=False), image), expected)
