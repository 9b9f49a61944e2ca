"""Whole models on npu16: their values against ONNX Runtime, and their modelled cycles in the same run."""

import os

import numpy as np
import onnxruntime
import pytest
from zoo import ZOO, images

import twc


def onnx_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    # Without this, CPUs that lack VNNI saturate uint8 x int8 products.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model.path, options)
    return np.stack([session.run(None, feed)[0] for feed in feeds])


def on_npu16(model, feeds):
    """The outputs, and the first run's profile."""
    program, runtime = twc.lower(model.path, "npu16", shapes=model.shapes), twc.Runtime()
    profiles = [runtime.profile(program, feed) for feed in feeds]
    assert profiles[0].cycles >= profiles[0].bound_cycles
    return np.stack([profile.outputs for profile in profiles]), profiles[0]


def checked_quantized(name):
    """The profile of a quantized network that is about as close to the float one as ONNX Runtime's run."""
    model, feeds = ZOO[name](), [{"pixel_values": image} for image in images(8, seed=3)[:, None]]
    exact = onnx_runtime(ZOO[name.split("-")[0]](), feeds)
    outputs, profile = on_npu16(model, feeds)
    assert np.linalg.norm(outputs - exact) <= 1.25 * np.linalg.norm(onnx_runtime(model, feeds) - exact)
    return profile


@pytest.mark.parametrize(("name", "utilization"), [("resnet50", 0.85), ("minilm", 0.85), ("vit", 0.85)])
def test_float_models(name, utilization):
    model = ZOO[name]()
    expected = onnx_runtime(model, [model.inputs])
    outputs, profile = on_npu16(model, [model.inputs])
    assert np.abs(outputs - expected).max() <= 1e-4 * np.ptp(expected)
    assert profile.utilization >= utilization


def test_quantized_resnet50():
    assert checked_quantized("resnet50-qdq").utilization >= 0.65


@pytest.mark.parametrize("name", ["mobilenetv2-qdq", "mobilenetv2-qoperator"])
def test_quantized_mobilenetv2(name):
    assert checked_quantized(name).cycles <= 7_000_000


@pytest.mark.parametrize(
    ("changes", "most"),
    [({"scratchpad.bytes": 8 << 20}, 1.15), ({"cores": 4, "shared_memory.bytes": 8 << 20}, 1.25)],
)
def test_quantized_resnet50_moves_little_more_than_its_file_and_input(changes, most):
    model, runtime = ZOO["resnet50-qdq"](), twc.Runtime()
    profile = runtime.profile(twc.lower(model.path, twc.Target.load("npu16").replace(changes)), model.inputs)
    least = os.path.getsize(model.path) + sum(array.nbytes for array in model.inputs.values())
    assert profile.dram_traffic_bytes <= most * least
    assert np.array_equal(profile.outputs, runtime.execute(twc.lower(model.path, "npu16"), model.inputs))
