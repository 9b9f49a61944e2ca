"""Whole quantized networks on a target without floats. docs/integer-only.md gives the figures."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import by_onnx_runtime, without_float_ends
from zoo import images, quantized

import twc


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("name", ["mobilenetv2", "resnet50"])
def test_as_near_to_onnx_runtime_as_with_floats(name, form):
    model = onnx.load(quantized(name, form).path)
    (first,) = (node for node in model.graph.node if "pixel_values" in node.input)
    constants = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    scale, zero = (constants[each] for each in first.input[1:])
    limits = np.iinfo(zero.dtype)
    batch = np.clip(np.rint(images(8, seed=3) / scale) + zero, limits.min, limits.max).astype(zero.dtype)
    model = without_float_ends(model)
    expected = np.stack([by_onnx_runtime(model, {first.output[0]: x[None]})[0] for x in batch]).astype(int)

    def steps(floats):
        program = twc.lower(model, twc.Target.load("host").replace({"floats": floats}))
        return np.abs(np.stack([twc.Runtime().execute(program, x[None]) for x in batch]) - expected)

    without, usual = steps(floats=False), steps(floats=True)
    print(f"mean {without.mean():.2f}, most {without.max()}; with floats {usual.mean():.2f}, {usual.max()}")
    assert without.mean() <= 1.25 * usual.mean() + 0.05
