"""A small model, and a way to run the commands without starting a process."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from twc.cli import main, opt


def weights(seed=0):
    return np.random.default_rng(seed).standard_normal((20, 16)).astype(np.float32)


def save_model(path, seed=0, node_name="product", **options):
    """file = Relu(x @ weights), for x of [batch, 20]. NumPy's savez cannot take that output's name."""
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["p"], node_name), helper.make_node("Relu", ["p"], ["file"])],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 20])],
        [helper.make_tensor_value_info("file", TensorProto.FLOAT, ["batch", 16])],
        [numpy_helper.from_array(weights(seed), "w")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path, **options)
    return path


def expected(x, seed=0):
    return np.maximum(x @ weights(seed), 0)


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def run(capsys, command, *arguments):
    capsys.readouterr()
    entry, arguments = (opt.main, arguments) if command == "opt" else (main.main, (command, *arguments))
    return Ended(entry([str(argument) for argument in arguments]), *capsys.readouterr())
