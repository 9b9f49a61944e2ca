"""Vocabularies, streams of text, chat templates and sampling."""

import json
import shutil

import numpy as np
import pytest
from language_cases import SMALL, TEXT

import twc
from twc.frontends.language.architecture import Settings
from twc.frontends.language.gguf_vocabulary import vocabulary_of
from twc.frontends.language.model_files import Vocabulary
from twc.language.chat import rendered
from twc.language.locating import locate
from twc.language.sampling import Sampler
from twc.language.text import continuation_of, pieces_of, until

PIECES = {"▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0, "ab": -2.0, "bc": -1.0, "▁a": -3.0, "▁▁": -4.0}


def sentence_piece(**changes):
    values = {
        "ggml.model": "llama",
        "ggml.tokens": ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *PIECES],
        "ggml.scores": [0.0] * 259 + list(PIECES.values()),
        "ggml.token_type": [2, 3, 3] + [6] * 256 + [1] * len(PIECES),
    }
    return vocabulary_of(Settings(values | {f"ggml.{key}": value for key, value in changes.items()}))


def test_sentence_piece_joins_the_best_pair_first_and_falls_back_on_bytes():
    tokenizer, stop_tokens, _, special = sentence_piece()
    ids = tokenizer.encode("abc ab  é</s>a").ids
    expected = ["<s>", "▁a", "bc", "▁", "ab", "▁▁", "<0xC3>", "<0xA9>", "</s>", "▁a"]
    assert list(map(tokenizer.id_to_token, ids)) == expected and tokenizer.decode(ids) == "abc ab  é a"
    assert stop_tokens == {2} and special == {"bos_token": "<s>", "eos_token": "</s>"}
    assert sentence_piece(add_space_prefix=False, add_bos_token=False).tokenizer.encode("a").tokens == ["a"]


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_stream_never_splits_a_character(kind, checkpoint):
    vocabulary = (
        sentence_piece() if kind == "pieces" else locate(checkpoint("qwen2")[0]).read().read_vocabulary()
    )
    tokenizer = vocabulary.tokenizer
    prompt, ids = tokenizer.encode("ab").ids, tokenizer.encode(f"ab {TEXT}").ids
    pieces = list(pieces_of(ids[len(prompt) :], tokenizer, prompt))
    assert "".join(pieces) == f" {TEXT}" and pieces[-2:] == ["🦙", "!"]
    assert "".join(pieces_of(ids[-5:-2], tokenizer, prompt)).strip("\ufffd") == ""


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_a_stream_may_start_after_any_byte(kind, checkpoint):
    vocabulary = (
        sentence_piece() if kind == "pieces" else locate(checkpoint("qwen2")[0]).read().read_vocabulary()
    )
    tokenizer, text = vocabulary.tokenizer, "北海道の夏"
    ids = tokenizer.encode(f"a{text}").ids
    for given in range(15):
        cut = len(ids) - 15 + given
        assert list(pieces_of(ids[cut:], tokenizer, ids[:cut])) == list(text[given // 3 :])


def test_text_that_follows_other_text_gains_no_space(checkpoint):
    for vocabulary in sentence_piece(), locate(checkpoint("qwen2")[0]).read().read_vocabulary():
        tokenizer = vocabulary.tokenizer
        for text in "bc", " ab", "\na", "é", "":
            assert (
                tokenizer.decode(tokenizer.encode("a").ids + continuation_of(text, tokenizer)) == f"a{text}"
            )


def test_a_tokenizer_has_the_settings_that_transformers_gives_it(checkpoint, tmp_path):
    from transformers import AutoTokenizer

    folder = shutil.copytree(checkpoint("mistral")[0], tmp_path / "m")
    (folder / "config.json").write_text(json.dumps({**SMALL, "model_type": "llama"}))
    (tokenizer := sentence_piece().tokenizer).post_processor = None
    tokenizer.save(str(folder / "tokenizer.json"))
    tokens = {"0": "<unk>", "1": "<s>", "2": "</s>", "267": "<|end|>"}
    added = {id: {"content": x, "special": True, "normalized": False} for id, x in tokens.items()}
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": False, "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"added_tokens_decoder": added}))
    (folder / "generation_config.json").write_text('{"eos_token_id": null}')
    (folder / "model.safetensors").unlink()
    ours, theirs = locate(folder).read().read_vocabulary(), AutoTokenizer.from_pretrained(folder)
    for text in "ab</s>a", " abc<|end|>\na":
        assert ours.tokenizer.encode(text).ids == theirs(text).input_ids
    assert ours.stop_tokens == {2, 267}


def test_text_ends_before_a_stop_that_spans_pieces():
    assert list(until(["a <", "e", "x <en", "d> b", "c"], ["<end>", "c"])) == ["a ", "<ex "]
    assert list(until(["a <", "e"], ["<end>"])) == ["a ", "<e"]


def render(template):
    return rendered([{"role": "user", "content": "{{ é }}"}], Vocabulary(None, frozenset(), template, {}))


def test_a_template_has_what_transformers_gives_it():
    template = "{% for m in messages %}\n  {% generation %}{{ m | tojson }}{% endgeneration %}{% break %}{% endfor %}"
    assert render(template) == '{"role": "user", "content": "{{ é }}"}'
    assert render("{{ strftime_now('%Y') | length }}{{ '=' * 2 }}{{ tools is none }}") == "4==True"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ strftime_now.__globals__['time'] }}", "unsafe"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{{ 'x' * 10 ** 12 }}", "too large"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "takes more than"),
        ("{% if %}", "chat template failed"),
    ],
)
def test_a_template_stays_in_its_sandbox(template, message, monkeypatch):
    monkeypatch.setattr("twc.language.chat._MOST_SECONDS", 0.2)
    with pytest.raises(twc.Error, match=message):
        render(template)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((None, None, None), [0, 1, 0, 0]),
        ((1e-320, None, None), [0, 1, 0, 0]),
        ((1, None, None), [0.1, 0.4, 0.2, 0.3]),
        ((0.5, None, None), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ((None, 2, None), [0, 4 / 7, 0, 3 / 7]),
        ((None, None, 0.75), [0, 4 / 9, 2 / 9, 3 / 9]),
        ((None, 3, 0.75), [0, 4 / 7, 0, 3 / 7]),
    ],
)
def test_tokens_are_drawn_as_often_as_they_are_likely(options, expected):
    sampler, logits = Sampler(*options, seed=0), np.log([0.1, 0.4, 0.2, 0.3], dtype=np.float32) + 50
    shares = np.bincount([sampler.choose(logits) for _ in range(1500)], minlength=4) / 1500
    assert np.allclose(shares, expected, atol=0.04) and ((shares > 0) == (np.array(expected) > 0)).all()


def test_logits_that_are_not_numbers_are_an_error():
    with pytest.raises(twc.ExecutionError, match="a logit is nan"):
        Sampler(None, None, None, None).choose(np.array([1, np.nan, 2]))
