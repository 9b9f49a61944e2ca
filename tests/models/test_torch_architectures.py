"""Small seeded versions of many architectures, through torch.export and torch.compile."""

import pytest
import torch
import transformers
from references import assert_close

import twc

LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = LAYERS | {"vocab_size": 99, "pad_token_id": 0}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
SEQUENCES = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "use_cache": False}
SEQUENCES |= {
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
}


def text():
    return {"input_ids": torch.randint(3, 99, (2, 11)), "attention_mask": torch.ones(2, 11).tril(9).long()}


def image():
    return {"pixel_values": torch.randn(1, 3, 32, 32)}


def decoding(inputs):
    return lambda: inputs() | {"decoder_input_ids": torch.randint(3, 99, (2, 5))}


ARCHITECTURES = {
    "llama": (DECODER, text),
    "gemma2": (DECODER | {"sliding_window": 4}, text),
    "mixtral": (DECODER | {"num_local_experts": 4}, text),
    "bloom": ({"vocab_size": 99, "use_cache": False}, text),
    "opt": (TEXT | {"ffn_dim": 48, "use_cache": False}, text),
    "deberta-v2": (TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}, text),
    "mpnet": (TEXT, text),
    "fnet": (TEXT, lambda: {"input_ids": text()["input_ids"]}),
    "mamba": (TEXT | {"state_size": 4, "use_cache": False}, text),
    "t5": (
        {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "vocab_size": 99, "use_cache": False},
        decoding(text),
    ),
    "whisper": (
        SEQUENCES | {"num_mel_bins": 8, "max_source_positions": 15},
        decoding(lambda: {"input_features": torch.randn(2, 8, 30)}),
    ),
    "wav2vec2": (
        LAYERS | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
        lambda: {"input_values": torch.randn(1, 3000)},
    ),
    "swin": (
        {"image_size": 32, "embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4},
        image,
    ),
    "convnext": (
        {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2, "layer_scale_init_value": 1.0},
        image,
    ),
    "dinov2": (LAYERS | {"image_size": 48, "patch_size": 8}, image),
    "segformer": ({"depths": [1] * 4, "hidden_sizes": [8, 16, 20, 32]}, image),
}


def seeded(name):
    torch.manual_seed(0)
    settings, inputs = ARCHITECTURES[name]
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings)).eval()
    inputs = inputs()
    with torch.no_grad():
        return model, inputs, model(**inputs)[0].numpy()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_exported(name):
    model, inputs, expected = seeded(name)
    results = twc.Runtime().execute(twc.lower(torch.export.export(model, (), inputs)), inputs)
    assert_close(results[0] if isinstance(results, tuple) else results, expected)


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", ["llama", "convnext"])
def test_compiled(name, target):
    model, inputs, expected = seeded(name)
    compiled = torch.compile(model, backend="twc", fullgraph=True, options={"target": target})
    with torch.no_grad():
        assert_close(compiled(**inputs)[0].numpy(), expected)


@pytest.mark.parametrize("name", ["llama", "gemma2", "bloom", "opt", "mpnet", "t5"])
def test_exported_with_a_range_of_lengths(name):
    model, inputs, _ = seeded(name)
    shapes = {key: None if "decoder" in key else {1: torch.export.Dim.DYNAMIC} for key in inputs}
    exported = torch.export.export(model, (), inputs, dynamic_shapes=shapes)
    program = twc.lower(exported, shapes={"input_ids": (2, range(5, 41))})
    for length in 5, 17, 40:
        mask = torch.ones(2, length).tril(length - 2).long()
        inputs |= {"input_ids": torch.randint(3, 99, (2, length)), "attention_mask": mask}
        results = twc.Runtime().execute(program, inputs)
        with torch.no_grad():
            assert_close(results[0] if isinstance(results, tuple) else results, model(**inputs)[0].numpy())


def test_a_padded_batch_generates_with_a_cache(programs):
    settings = transformers.AutoConfig.for_model("llama", **DECODER | {"use_cache": True})
    model = transformers.AutoModelForCausalLM.from_config(settings).eval()
    inputs = text() | {"attention_mask": torch.ones(2, 11).triu().long()}
    options = {"do_sample": False, "min_new_tokens": 20, "max_new_tokens": 20}
    options |= {"output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(**inputs, **options)
    model.forward = torch.compile(model.forward, backend="twc", fullgraph=True)
    ours = model.generate(**inputs, **options)
    assert_close(torch.stack(ours.logits).numpy(), torch.stack(expected.logits).numpy())
    assert len(programs) <= 4
