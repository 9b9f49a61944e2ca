"""A real model through the whole chain: all-MiniLM-L6-v2, from its hub."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from spills import spills_in_innermost_loops

import twc


@pytest.fixture(scope="module")
def model():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def sentences(*lengths):
    """A batch that is padded to its longest sentence."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    tokens = np.random.default_rng(0).integers(1000, 20000, mask.shape) * mask
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def check(found, model, inputs):
    expected = onnxruntime.InferenceSession(model).run(None, inputs)[0]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def twc_command(folder, *arguments):
    subprocess.run([Path(sys.executable).with_name("twc"), *arguments], cwd=folder, check=True)


def test_one_long_sentence(model):
    ir = twc.ir(model, shapes={"batch_size": 1, "sequence_length": 128}, level="opcode")
    program = twc.lower(ir)
    check(twc.Runtime().execute(program, sentences(128)), model, sentences(128))
    assert program.workspace_bytes <= 2_000_000
    assert spills_in_innermost_loops(ir.module) == {}


@pytest.mark.long
def test_a_padded_batch_from_the_command_line(model, tmp_path):
    inputs = sentences(37, 5, 20)
    for name, array in inputs.items():
        np.save(tmp_path / f"{name}.npy", array)
    twc_command(
        tmp_path, "compile", model, "--shape=batch_size=3", "--shape=sequence_length=37", "-o", "m.twx"
    )
    twc_command(
        tmp_path, "run", "m.twx", *(f"--input={name}={name}.npy" for name in inputs), "--output=y.npz"
    )
    check(np.load(tmp_path / "y.npz")["last_hidden_state"], model, inputs)


@pytest.fixture(scope="module")
def direct_result(model):
    return twc.Runtime().execute(twc.lower(model, shapes={"input_ids": (1, 128)}), sentences(128))


@pytest.mark.parametrize("level", ["tensor", "tile", "scalar", "opcode"])
@pytest.mark.long
def test_emitted_ir_compiles_to_the_same_results(model, direct_result, level, tmp_path):
    twc_command(tmp_path, "compile", model, "--shape=input_ids=1,128", "--emit", level, "-o", "m.mlir")
    program = twc.lower(tmp_path / "m.mlir", cache=False)
    np.testing.assert_array_equal(twc.Runtime().execute(program, sentences(128)), direct_result)
