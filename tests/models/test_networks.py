"""Whole models through ONNX, against PyTorch and ONNX Runtime."""

from functools import cache

import numpy as np
import pytest
import torch
from references import assert_close, onnx_runtime_session
from zoo import NETWORKS, ZOO, images, torch_model

import twc

TARGETS = ["host", "npu16"]


def compile_model(model, target):
    program, runtime = twc.lower(model.path, target, shapes=model.shapes), twc.Runtime()
    return lambda inputs: runtime.execute(program, inputs)


@cache
def by_pytorch(name):
    module, arguments = torch_model(name)
    with torch.no_grad():
        return module(*arguments).numpy()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", NETWORKS)
def test_exported_network_matches_pytorch(name, target):
    model = ZOO[name]()
    assert_close(compile_model(model, target)(model.inputs), by_pytorch(name))


def varied_inputs(model):
    if "pixel_values" in model.inputs:
        return [{"pixel_values": image[None]} for image in images(8, seed=3)]
    rng, ids = np.random.default_rng(3), model.inputs["input_ids"]
    return [model.inputs | {"input_ids": rng.integers(1000, 20000, ids.shape)} for _ in range(8)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", [name for name in ZOO if "-" in name])
def test_quantized_network_is_as_near_the_float_one_as_onnx_runtime(name, target):
    model, source = ZOO[name](), ZOO[name.partition("-")[0]]()
    batches = varied_inputs(model)
    exact, theirs = (
        np.stack([session.run(None, inputs)[0] for inputs in batches])
        for session in map(onnx_runtime_session, (source.path, model.path))
    )
    ours = np.stack(list(map(compile_model(model, target), batches)))
    assert np.linalg.norm(ours - exact) <= 1.25 * np.linalg.norm(theirs - exact)
