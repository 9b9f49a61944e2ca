"""Sizing a machine for a language model."""

import json

import pytest
from command_line import run, save_model
from language_cases import SMALL

import twc
from twc.support.model_kinds import is_language_model

FLAGS = "--prompt", 5, "--context", 8, "--weights", "Q8_0"


@pytest.fixture
def config(tmp_path):
    (folder := tmp_path / "tiny").mkdir()
    (folder / "config.json").write_text(json.dumps({**SMALL, "model_type": "llama", "num_hidden_layers": 1}))
    return folder / "config.json"


@pytest.mark.long
def test_a_profile_and_a_sweep_of_a_configuration_agree(config, capsys, tmp_path, monkeypatch):
    from twc.language import compiling

    programs, compile_model = [], compiling._compile
    monkeypatch.setattr(
        compiling, "_compile", lambda *x: programs.append(programs or compile_model(*x)) or programs[0]
    )
    ended = run(capsys, "profile", config, "--target", "npu16", *FLAGS, "--json", tmp_path / "p.json")
    assert "tokens a second" in ended.out and "(cycles without values)" in ended.out, ended.err
    totals = json.loads((tmp_path / "p.json").read_text())
    assert totals["tokens_per_second"] == pytest.approx(1e9 / totals["cycles"]) and not totals["has_values"]
    assert totals["first_token_cycles"] > totals["cycles"] and totals["bytes_per_token"] > 300 * 64

    (row,) = twc.sweep(twc.LanguageWorkload(config, 5, 8, "Q8_0"), {"cores": [1]}, workers=1, cache=False)
    fields = "cycles", "first_token_seconds", "tokens_per_second", "bytes_per_token", "has_values"
    assert row["model"] == "tiny" and [row[x] for x in fields] == [totals[x] for x in fields]

    model = twc.LanguageModel(config.parent, "npu16", 8, "Q8_0")
    assert model.profile([1, 2]).outputs is None and model.tokens == [1, 2]
    with pytest.raises(twc.Error, match="read without weights"):
        model.feed([1])


def test_flags_that_do_not_apply_are_refused(config, capsys, tmp_path):
    for arguments, message in [
        (("profile", save_model(tmp_path / "m.onnx"), "--prompt", 3), "--prompt is for a language model"),
        (("profile", config, "--shape", "batch=1"), "--shape does not apply"),
        (("profile", config), "takes a timed target"),
        (("profile", config, "--target", "npu16", "--json", config), "it is the model"),
        (("sweep", config, "--vary", "cores=1,2", "--prompt", 2048), "no room for 2,048 and one more"),
        (("run", tmp_path / "m.gguf"), "use twc generate"),
    ]:
        assert message in run(capsys, *arguments).err


def test_a_mistyped_file_is_not_taken_for_a_hub_name():
    names = "Qwen/Qwen2.5-0.5B", "mistralai/Mistral-7B-v0.1", "owner/name/q4/m.gguf", "owner/name/config.json"
    assert all(map(is_language_model, names))
    assert not any(
        map(is_language_model, ("models/net.pt", "models/net.onnx", "./a/b", "/a/b", "a/b/c", "a"))
    )
