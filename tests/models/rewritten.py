"""Models of the zoo as each of ONNX Runtime's tools saves them.

A tool takes the source Model, its kind for the transformer optimizer, and the path to write.
"""

from functools import partial

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer
from onnxruntime.transformers import float16, optimizer
from zoo import Model, cached, exported, minilm

SOURCES = {
    "minilm": (partial(minilm, "model", tokens=16), "bert"),
    "distilgpt2": (partial(exported, "distilgpt2"), "gpt2"),
}


def other_tokens(model, count, seed):
    rng, ids = np.random.default_rng(seed), model.inputs["input_ids"]
    return [model.inputs | {"input_ids": rng.integers(1000, 20000, ids.shape)} for _ in range(count)]


def _optimize(level, source, kind, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    onnxruntime.InferenceSession(source.path, options)


def _optimize_transformer(source, kind, path):
    optimizer.optimize_model(str(source.path), kind).save_model_to_file(str(path))


def _convert_to_float16(source, kind, path):
    onnx.save(float16.convert_float_to_float16(onnx.load(source.path), keep_io_types=True), path)


def _quantize_dynamic(source, kind, path):
    quantization.quantize_dynamic(source.path, path)


def _quantize_static(form, source, kind, path):
    class Calibration(quantization.CalibrationDataReader):
        batches = iter(other_tokens(source, 4, seed=2))

        def get_next(self):
            return next(self.batches, None)

    # Left to quantize every operator, it gives the mask's -3e38 a scale and so erases the attention scores.
    products = ["MatMul", "Gemm", "Gather"]
    quantization.quantize_static(source.path, path, Calibration(), form, op_types_to_quantize=products)


def _quantize_to_4_bits(form, source, kind, path):
    # The quantizer relabels an older model as opset 21 without converting its nodes.
    model = onnx.version_converter.convert_version(onnx.load(source.path), 21)
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        model, block_size=32, quant_format=form, op_types_to_quantize=("MatMul", "Gather")
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


TOOLS = {
    "basic": partial(_optimize, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC),
    "extended": partial(_optimize, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED),
    "transformer": _optimize_transformer,
    "float16": _convert_to_float16,
    "dynamic": _quantize_dynamic,
    "static": partial(_quantize_static, quantization.QuantFormat.QDQ),
    "4bit": partial(_quantize_to_4_bits, quantization.QuantFormat.QOperator),
}


def rewritten(name, tool):
    """The model, with its example inputs in the types that the tool has left."""
    load, kind = SOURCES[name]
    source = load()
    path = cached(f"{name}-{tool}-{onnxruntime.__version__}", partial(TOOLS[tool], source, kind))
    return Model(path, source.inputs)
