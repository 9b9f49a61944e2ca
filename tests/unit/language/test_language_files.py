"""Reading GGUF files and checkpoints. Nothing here is compiled."""

import json
import os
import shutil

import gguf
import numpy as np
import pytest
from language_cases import FAMILIES, SMALL, TEXT, save_gguf
from safetensors.numpy import load_file, save_file

import twc
from twc.frontends.language.configuration import architecture_of
from twc.frontends.language.weights import TYPES, Weight, type_in_mix
from twc.language.locating import locate

FUZZ_COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 200))
LLAMA = {**SMALL, "model_type": "llama"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_split_gguf_file_holds_the_model_of_its_checkpoint(family, checkpoint, tmp_path):
    save_gguf(checkpoint(family)[0], tmp_path / "m.gguf", split_max_tensors=9)
    ours, theirs = (locate(path).read() for path in (sorted(tmp_path.iterdir())[1], checkpoint(family)[0]))
    a, b = ours.architecture, theirs.architecture
    assert (a.shapes(), a.windows) == (b.shapes(), b.windows)
    assert (a.epsilon, a.rotary.amplitude) == pytest.approx((b.epsilon, b.rotary.amplitude))
    np.testing.assert_allclose(*(x.rotary.frequencies(x.head_size) for x in (a, b)), rtol=1e-6)
    weights = ours.read_weights()
    assert ours.types == {name: weight.type for name, weight in weights.items()}
    assert all((weights[name].floats() == x.floats()).all() for name, x in theirs.read_weights().items())
    a, b = ours.read_vocabulary(), theirs.read_vocabulary()
    text = f"{TEXT}<|im_end|> x"
    assert a.tokenizer.encode(text).ids == b.tokenizer.encode(text).ids and a[1:] == b[1:]
    assert a.tokenizer.decode([*a.tokenizer.encode(text).ids, 299]) == f"{TEXT} x"


@pytest.mark.parametrize(
    "changes",
    [
        {"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 3}},
        {"rope_scaling": {"type": "yarn", "factor": 8.0, "beta_fast": 8, "truncate": False}},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "mscale": 2.0, "mscale_all_dim": 0.5}},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, "attention_factor": 1.5}},
        {"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}},
        {"rope_scaling": None, "head_dim": None, "num_key_value_heads": None},
    ],
)
def test_rotary_settings_mean_what_they_do_to_transformers(changes):
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaRotaryEmbedding

    rotary = architecture_of({**LLAMA, **changes}).rotary
    expected = LlamaRotaryEmbedding(LlamaConfig(**{**SMALL, **json.loads(json.dumps(changes))}))
    np.testing.assert_allclose(rotary.frequencies(16), expected.inv_freq, rtol=1e-6)
    assert rotary.amplitude == pytest.approx(expected.attention_scaling)


@pytest.mark.parametrize(
    ("changes", "windows"),
    [
        ({"model_type": "mistral"}, (4096, 4096)),
        ({"model_type": "mistral", "sliding_window": None}, (None, None)),
        ({"model_type": "qwen2", "sliding_window": 5, "max_window_layers": 0}, (None, None)),
        (
            {"model_type": "qwen2", "sliding_window": 5, "max_window_layers": 1, "use_sliding_window": True},
            (None, 5),
        ),
        (
            {
                "model_type": "qwen2",
                "use_sliding_window": True,
                "layer_types": ["sliding_attention", "full_attention"],
            },
            (4096, None),
        ),
        ({"model_type": "mistral", "layer_types": ["full_attention", "sliding_attention"]}, (None, 4096)),
        ({"architectures": ["LlamaForCausalLM"], "sliding_window": 5}, (None, None)),
    ],
)
def test_which_layers_have_a_window(changes, windows):
    assert architecture_of({**SMALL, **changes}).windows == windows


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, "config.json: the architecture 'gemma' .* is not supported"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "gelu"}, "the activation 'gelu'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "the rotary scaling 'longrope'"),
        ({"rope_parameters": {"rope_type": "dynamic"}}, "'dynamic' is supported up to a context of 256"),
        ({"is_causal": False}, "attention that is not causal"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantized by gptq"),
        ({"hidden_size": "64"}, "hidden_size must be a whole number"),
        ({"vocab_size": None}, "vocab_size is missing"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be a whole number from 1 to 1,024"),
        ({"num_key_value_heads": 3}, "4 heads cannot share 3"),
        ({"num_hidden_layers": 3}, "the tensor model.layers.2.input_layernorm.weight is missing"),
        ({"mlp_bias": False}, "mlp.\\w+_proj.bias' has no place"),
        ({"intermediate_size": 64}, r"gate_proj.weight is \[96, 64\], and the settings make it \[64, 64\]"),
    ],
)
def test_a_configuration_is_refused_by_name(changes, message, checkpoint, tmp_path):
    path = shutil.copytree(checkpoint("llama")[0], tmp_path / "m") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(twc.Error, match=message):
        twc.LanguageModel(path.parent)


def test_missing_and_damaged_files_are_named(checkpoint, tmp_path):
    def refusal(source, **options):
        with pytest.raises(twc.Error) as caught:
            twc.LanguageModel(source, **options)
        return str(caught.value)

    folder = shutil.copytree(checkpoint("llama")[0], tmp_path / "m")
    assert "weights must be one of F32" in refusal(folder, weights="Q3_K")
    assert "gives only cycles" in refusal(folder / "config.json")
    shard = min(folder.glob("*.safetensors"))
    assert "name its folder" in refusal(shard)
    shard.write_bytes(shard.read_bytes()[:-10])
    assert f"{shard}: the file is truncated" in refusal(folder)
    shard.write_text("version https://git-lfs.github.com/spec/v1")
    assert "git lfs pull" in refusal(folder)
    shard.unlink()
    assert f"cannot read {shard}" in refusal(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../other.safetensors"}}')
    assert "files in its own folder" in refusal(folder)
    (folder / "config.json").write_text("{")
    assert "config.json: not valid JSON" in refusal(folder / "config.json")
    assert "has no config.json" in refusal(tmp_path)
    assert "there is no such file" in refusal("models/missing.gguf")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type_of": lambda _: "MXFP4"}, "has the type MXFP4; twc reads F32"),
        (
            {
                "change": lambda x: (
                    x.kv_data[0].pop("general.architecture") and x.add_string("general.architecture", "phi3")
                )
            },
            "the architecture 'phi3'",
        ),
        ({"change": lambda x: x.add_expert_count(8)}, "mixture of experts"),
        ({"change": lambda x: x.add_tensor("blk.0.attn_q_norm.weight", np.ones(4, "f"))}, "attn_q_norm"),
        ({"change": lambda x: x.add_causal_attention(False)}, "attention that is not causal"),
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
        ({"pre": "chameleon"}, "the pre-tokenizer 'chameleon'"),
    ],
)
def test_a_gguf_file_is_refused_by_name(options, message, checkpoint, tmp_path):
    with pytest.raises(twc.UnsupportedError, match=f"m.gguf: .*{message}"):
        locate(save_gguf(checkpoint("qwen2")[0], tmp_path / "m.gguf", **options)).read().read_vocabulary()


def test_a_truncated_or_damaged_gguf_file_gives_only_errors(checkpoint, tmp_path):
    data = save_gguf(checkpoint("llama")[0], path := tmp_path / "m.gguf", lambda _: "Q4_0").read_bytes()
    rng, header = np.random.default_rng(0), gguf.GGUFReader(path).data_offset
    for size in (2, 7, 30, header - 40, header, len(data) - 40):
        (path := tmp_path / f"{size}.gguf").write_bytes(data[:size])
        with pytest.raises(twc.Error, match="gguf: the file is truncated"):
            twc.LanguageModel(path)
    refused = 0
    for _ in range(FUZZ_COUNT):
        damaged = bytearray(data)
        damaged[rng.integers(rng.choice([900, header]))] = rng.choice([0, 1, 255, rng.integers(256)])
        path.unlink()
        path.write_bytes(damaged)
        try:
            stored = locate(path).read()
            stored.read_weights(), stored.read_vocabulary().tokenizer.encode(TEXT)
        except twc.Error:
            refused += 1
    assert refused > FUZZ_COUNT // 4


@pytest.mark.parametrize(("type", "most"), [("Q4_K", 0.073), ("Q5_K", 0.037), ("Q6_K", 0.0182)])
def test_the_k_formats_are_as_close_as_llama_cpps(type, most):
    """Its quantizer's errors on such numbers are 0.071, 0.036 and 0.0176."""
    x = np.random.default_rng(0).standard_normal((64, 1024), np.float32)
    x[0], x[1], x[2], x[3, 32:] = 0, -1.5, 1.5, 0
    back = Weight("F32", x.view(np.uint8)).converted(type).floats()
    assert (
        np.std(back[4:] - x[4:]) < most and np.allclose(back[:3], x[:3], atol=0.01) and not back[3, 32:].any()
    )


@pytest.mark.parametrize("type", [type for type in TYPES if type not in ("F32", "BF16")])
def test_weights_that_a_type_cannot_hold_are_refused(type):
    x = np.linspace(-1, 1, 256, dtype=np.float32)[None]
    assert not Weight("F32", (x * 1e-38).view(np.uint8)).converted(type).floats().any()
    with pytest.raises(twc.Error, match=f"{type} cannot hold"):
        Weight("F32", (x * 1e12).view(np.uint8)).converted(type)


def test_a_mix_spends_more_bits_where_llama_cpp_does():
    sizes = {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "tie_word_embeddings": True,
    }
    model = architecture_of(LLAMA | sizes)
    types = {name: type_in_mix("Q4_K_M", name, shape, model) for name, shape in model.shapes().items()}
    assert [i for i in range(30) if types[f"blk.{i}.ffn_down.weight"] == "Q6_K"] == [
        *(0, 1, 2, 5, 8, 11, 14, 17, 20, 23, 26, 27, 28, 29)
    ]
    names = "token_embd", "blk.0.attn_v", "blk.3.attn_v", "blk.3.ffn_down", "output_norm"
    assert [types[f"{name}.weight"] for name in names] == ["Q8_0", "Q8_0", "Q5_0", "Q4_K", "F32"]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_head_that_differs_from_the_embeddings_is_not_tied(factor, checkpoint, tmp_path):
    path = shutil.copytree(checkpoint("qwen2")[0], tmp_path / "m") / "model.safetensors"
    tensors = load_file(path)
    head = tensors["model.embed_tokens.weight"].copy()
    head[-1] *= factor
    save_file(tensors | {"lm_head.weight": head}, path)
    stored = locate(path.parent).read()
    assert stored.architecture.is_tied == (factor == 1)
    assert (
        stored.read_weights()["output.weight" if factor > 1 else "token_embd.weight"].floats() == head
    ).all()


def test_a_hub_model_without_safetensors_is_refused(checkpoint, tmp_path, monkeypatch):
    config = shutil.copy(checkpoint("qwen2")[0] / "config.json", tmp_path)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: config)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tmp_path)
    with pytest.raises(twc.Error, match="owner/name has no weights"):
        locate("owner/name")
    assert not locate("owner/name", needs_weights=False).weights
