"""Random nodes whose inputs have ranges, against ONNX Runtime. TWC_FUZZ_COUNT sets how many are drawn."""

import os
import re

import microsoft_nodes
import numpy as np
import onnx_nodes
import pytest
from onnx_models import by_onnx_runtime
from onnx_nodes import Draw
from tensor_checks import as_tuple, interpret, run_passes

import twc
from twc.frontends.onnx.importer import import_model

KINDS = onnx_nodes.KINDS | onnx_nodes.WITH_SIZES_FROM_DATA | microsoft_nodes.KINDS
COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 500
ALWAYS_FOLLOW = {
    *("clipping", "indexing", "padding", "ranking", "reduction", "selection", "slicing", "softmax"),
    *("splitting", "suppression", "unsqueezing", "fused_gemm", "fused_matmul", "gelu", "layer_normalization"),
}
"""The other kinds have axes that need one size, such as a convolution's channels."""


def with_ranges(example, d):
    """Opens the axes of some lengths, and gives each dimension's range and its length in the example."""
    lengths = sorted({n for x in example.inputs.values() for n in x.shape})
    chosen, is_shared = {d.pick(*lengths) for _ in range(2) if lengths}, d.int(0, 3)
    ranges, sizes = {}, {}
    for value in example.model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if (n := dim.dim_value) in chosen:
                dim.dim_param = name = f"size{n}" if is_shared else f"size{n}_{value.name}_{axis}"
                ranges.setdefault(name, range(min(n, d.pick(0, 1, 1, n)), n + d.pick(1, 2, 12)))
                sizes[name] = n
    return ranges, sizes


def resized(example, sizes):
    """The inputs, cut or repeated to these sizes."""
    inputs = dict(example.inputs)
    for value in example.model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_param and (x := inputs[value.name]).size:
                inputs[value.name] = x.take(range(sizes[dim.dim_param]), axis, mode="wrap")
    return inputs


def assert_agrees(kind, seed, prepare):
    """Gives the reason of a refusal, which must name the node and a dimension."""
    example = KINDS[kind](d := Draw(seed))
    expected = by_onnx_runtime(*example)
    ranges, sizes = with_ranges(example, d)
    context = f"seed {seed}, {ranges}: {example.model.graph.node[0]}"
    try:
        run = prepare(example.model, ranges)
    except twc.UnsupportedError as error:
        if kind not in ALWAYS_FOLLOW and re.match(r"node 'node' .*\bsize\d", str(error)):
            return str(error)
        raise
    assert_close(kind, run(example.inputs), expected, context)
    # At other sizes the node may be invalid, which ONNX Runtime does not always notice. A fixed program does.
    for _ in range(2):
        others = {name: max(d.pick(ends[0], ends[-1], sizes[name]), 1) for name, ends in ranges.items()}
        inputs = resized(example, others if 0 not in sizes.values() else sizes)
        shapes = {name: x.shape for name, x in inputs.items()}
        try:
            expected = interpret(import_model(example.model, shapes), list(inputs.values()))
        except twc.Error:
            continue
        assert_close(kind, run(inputs), expected, f"{shapes}, {context}")
    return None


def assert_close(kind, results, wanted, context):
    for result, expected in zip(results, wanted, strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), context
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, 1e-4, 1e-4, err_msg=context)
        else:
            steps = 1 if kind == "quantized_layer" else 0
            np.testing.assert_allclose(result.astype(int), expected, 0, steps, err_msg=context)


def interpreter(model, ranges):
    module = run_passes(import_model(model, ranges))
    return lambda inputs: interpret(module, list(inputs.values()))


def compiler(target):
    def prepare(model, ranges):
        program = twc.lower(model, target, shapes=ranges, cache=False)
        return lambda inputs: as_tuple(twc.Runtime().execute(program, *inputs.values()))

    return prepare


@pytest.mark.parametrize("kind", KINDS)
def test_imported_node_follows_its_ranges(kind):
    for seed in range(COUNT or 2):
        assert_agrees(kind, seed, interpreter)


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("kind", KINDS if COUNT else ["slicing", "pooling"])
def test_compiled_node_follows_its_ranges(kind, target):
    for seed in range(max(COUNT // 20, 1)):
        assert_agrees(kind, seed, compiler(target))
