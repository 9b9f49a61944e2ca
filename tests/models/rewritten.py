"""Models of the zoo as each of ONNX Runtime's tools saves them.

A tool takes the source Model, its kind for the transformer optimizer, and the path to write.
"""

from functools import partial

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer
from zoo import Model, cached, exported, minilm

SOURCES = {
    "minilm": (partial(minilm, "model", tokens=16), "bert"),
    "distilgpt2": (partial(exported, "distilgpt2"), "gpt2"),
}


def _optimize(level, source, kind, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    onnxruntime.InferenceSession(source.path, options)


def _optimize_transformer(source, kind, path):
    optimizer.optimize_model(str(source.path), kind).save_model_to_file(str(path))


def _convert_to_float16(source, kind, path):
    onnx.save(float16.convert_float_to_float16(onnx.load(source.path), keep_io_types=True), path)


def _quantize_dynamic(source, kind, path):
    # ONNX's type inference, which the quantizer relies on, stops at the optimizers' operators.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source.path, path, extra_options=options)


def _quantize_static(source, kind, path):
    rng, shape = np.random.default_rng(2), source.inputs["input_ids"].shape

    class Calibration(quantization.CalibrationDataReader):
        batches = (source.inputs | {"input_ids": rng.integers(1000, 20000, shape)} for _ in range(4))

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(source.path, path, Calibration())


def _quantize_to_4_bits(source, kind, path):
    # The quantizer relabels an older model as opset 21 without converting its nodes.
    model = onnx.version_converter.convert_version(onnx.load(source.path), 21)
    quantizer = MatMulNBitsQuantizer(model, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    onnx.save(quantizer.model.model, path)


TOOLS = {
    "basic": partial(_optimize, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC),
    "extended": partial(_optimize, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED),
    "transformer": _optimize_transformer,
    "float16": _convert_to_float16,
    "dynamic": _quantize_dynamic,
    "static": _quantize_static,
    "4bit": _quantize_to_4_bits,
}


def rewritten(name, tools):
    """One of SOURCES after one of TOOLS, or after several that are joined by "+"."""
    load, kind = SOURCES[name]
    earlier, _, last = tools.rpartition("+")
    source = rewritten(name, earlier) if earlier else load()
    path = cached(f"{name}-{tools}-{onnxruntime.__version__}", partial(TOOLS[last], source, kind))
    return Model(path, source.inputs)
