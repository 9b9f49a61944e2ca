"""Small ONNX models for tests, and ways to run them."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from tensor_checks import as_tuple, interpret, run_passes

import twc
from twc.frontends.onnx.importer import import_model


class Stored(NamedTuple):
    """An input that is an initializer."""

    array: np.ndarray


def ints(*values):
    return Stored(np.array(values, np.int64))


def floats(*values):
    return Stored(np.array(values, np.float32))


class Example(NamedTuple):
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]

    def with_stored_inputs(self):
        """The same model with its inputs as initializers, so that all of it is folded."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        model.graph.ClearField("input")
        model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in self.inputs.items())
        return Example(model, {})


def one_node(op_type, opset, /, *inputs, outputs=1, domain="", **attributes):
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: x for name, x in zip(names, inputs, strict=True) if isinstance(x, np.ndarray)}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, "node", domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [
            numpy_helper.from_array(x.array, n)
            for n, x in zip(names, inputs, strict=True)
            if type(x) is Stored
        ],
    )
    opsets = [helper.make_opsetid(*pair) for pair in {domain: 1, "": opset}.items()]
    return Example(helper.make_model(graph, opset_imports=opsets, ir_version=10), arrays)


def parse(text, opset=18):
    """A graph in ONNX's text syntax, and any functions of the domain `local` after it."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{text}')


def interpreted(model, inputs):
    """The importer and the tensor passes alone, which is quick enough for thousands of models."""
    module = run_passes(import_model(model, {name: x.shape for name, x in inputs.items()}))
    return tuple(map(np.asarray, interpret(module, list(inputs.values()))))


def compiled(model, inputs, target="host"):
    program = twc.lower(model, target, shapes={name: x.shape for name, x in inputs.items()}, cache=False)
    return as_tuple(twc.Runtime().execute(program, *inputs.values()))


def by_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def without_float_ends(model):
    """A quantized model without the nodes that quantize its inputs and dequantize its outputs."""
    graph = model.graph
    types = {x.name: x.data_type for x in graph.initializer}
    for value in graph.input:
        (node,) = (node for node in graph.node if value.name in node.input)
        value.name, value.type.tensor_type.elem_type = node.output[0], types[node.input[2]]
        graph.node.remove(node)
    for value in graph.output:
        (node,) = (node for node in graph.node if value.name in node.output)
        value.name, value.type.tensor_type.elem_type = node.input[0], types[node.input[2]]
        graph.node.remove(node)
    return model
