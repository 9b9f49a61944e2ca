"""Real models with ranges, each as one program, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from references import assert_close, onnx_runtime_session
from rewritten import rewritten
from zoo import ZOO, cached_decoder, images, minilm

import twc

SENTENCES = {"batch_size": range(1, 9), "sequence_length": range(1, 513)}


def sentences(batch, length):
    """The first has all its tokens, and the others are padded."""
    rng = np.random.default_rng([batch, length])
    mask = (np.arange(length) < np.array([length, *rng.integers(1, length + 1, batch - 1)])[:, None]) * 1
    return {
        "input_ids": rng.integers(1000, 20000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros_like(mask),
    }


def test_minilm_at_every_length():
    path = minilm("model").path
    program, session, runtime = twc.lower(path, shapes=SENTENCES), onnx_runtime_session(path), twc.Runtime()
    larger = np.random.default_rng(0).integers((1, 71), (9, 513), (3, 2))
    for batch, length in [*((1 + (n % 7 == 0), n) for n in range(1, 71)), *larger, (8, 3), (1, 512)]:
        inputs = sentences(batch, length)
        found, expected = runtime.execute(program, inputs), session.run(None, inputs)[0]
        np.testing.assert_allclose(found, expected, 0, 1e-4, strict=True)
    with pytest.raises(twc.Error, match="'sequence_length' is from 1 to 512"):
        runtime.execute(program, sentences(1, 513))


@pytest.mark.parametrize("tools", ["extended", "transformer", "4bit"])
def test_minilm_as_onnx_runtime_saves_it(tools):
    path = rewritten("minilm", tools).path
    program, session = twc.lower(path, shapes=SENTENCES), onnx_runtime_session(path, optimize=True)
    for inputs in (sentences(1, 1), sentences(3, 37)):
        assert_close(twc.Runtime().execute(program, inputs), session.run(None, inputs)[0], 2e-5)


@pytest.mark.parametrize("tools", [None, "transformer+dynamic"])
def test_quantized_minilm_differs_by_less_than_its_quantization_does(tools):
    path = (rewritten("minilm", tools) if tools else minilm("model_quantized")).path
    program = twc.lower(path, shapes=SENTENCES)
    sessions = [onnx_runtime_session(each, optimize=True) for each in (path, minilm("model").path)]
    for inputs in (sentences(3, 37), sentences(1, 5)):
        theirs, exact = (session.run(None, inputs)[0] for session in sessions)
        ours = twc.Runtime().execute(program, inputs)
        assert np.linalg.norm(ours - theirs) <= np.linalg.norm(theirs - exact)


def test_distilgpt2_with_a_past():
    path = cached_decoder()
    program = twc.lower(path, shapes={"sequence_length": range(1, 17), "past_sequence_length": range(64)})
    session, past, length = onnx_runtime_session(path), [np.zeros((1, 12, 0, 64), np.float32)] * 12, 0
    for new in (5, 1, 16, 1):
        length += new
        inputs = [np.arange(1000 + length, 1000 + length + new)[None], np.ones((1, length), np.int64), *past]
        expected = session.run(None, {x.name: y for x, y in zip(program.inputs, inputs, strict=True)})
        _, *past = results = twc.Runtime().execute(program, *inputs)
        for found, wanted in zip(results, expected, strict=True):
            assert_close(found, wanted, 2e-5)


def test_whispers_merged_decoder():
    path = hf_hub_download("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx")
    ranges = {
        "batch_size": 1,
        "decoder_sequence_length": range(1, 5),
        "past_decoder_sequence_length": range(448),
        "encoder_sequence_length / 2": 1500,
        "encoder_sequence_length_out": range(1501),
    }
    program, session = twc.lower(path, shapes=ranges), onnx_runtime_session(path)
    inputs = {x.name: np.zeros((1, 6, 0, 64), np.float32) for x in program.inputs}
    inputs["encoder_hidden_states"] = np.random.default_rng(0).standard_normal((1, 1500, 384), np.float32)
    for step, tokens in enumerate([[50258, 50259, 50359], [50363], [440]]):
        inputs |= {"input_ids": np.array([tokens]), "use_cache_branch": np.array([step > 0])}
        results = twc.Runtime().execute(program, inputs)
        for spec, found, wanted in zip(program.outputs, results, session.run(None, inputs), strict=True):
            assert found.shape == wanted.shape
            if found.size:
                assert_close(found, wanted, 1e-4)
                if spec.name.startswith("present"):
                    inputs[spec.name.replace("present", "past_key_values")] = found


def test_an_image_network_with_ranges_of_batches_and_heights():
    model = onnx.load(ZOO["mobilenetv2"]().path)
    model.graph.ClearField("value_info")
    axes = model.graph.input[0].type.tensor_type.shape.dim
    axes[0].dim_param, axes[2].dim_param = "batch", "height"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    # The export has its one batch in the shape that it flattens to.
    (flatten,) = (node for node in model.graph.node if node.op_type == "Reshape")
    flatten.op_type = "Flatten"
    del flatten.input[1:], flatten.attribute[:]
    program = twc.lower(model, shapes={"batch": range(1, 5), "height": range(32, 225)})
    session = onnx_runtime_session(model.SerializeToString())
    for batch, height in [(1, 224), (3, 97)]:
        inputs = {"pixel_values": images(batch, 0)[:, :, :height]}
        assert_close(twc.Runtime().execute(program, inputs), session.run(None, inputs)[0], 1e-4)
