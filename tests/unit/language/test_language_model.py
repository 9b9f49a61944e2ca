"""twc.LanguageModel and twc generate, on small seeded models."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from command_line import run
from language_cases import TEXT, error_of, logits_of, rounded, save_gguf

import twc

CONTEXT = 150
IDS = np.random.default_rng(0).integers(0, 300, CONTEXT).tolist()


@pytest.fixture(scope="module")
def compiled(checkpoint):
    make = cache(lambda family: twc.LanguageModel(checkpoint(family)[0], context=CONTEXT, threads=2))
    with pytest.MonkeyPatch.context() as patch:  # other tests' plug-ins would turn the cache off
        patch.setattr("twc.compiler.cache.has_users_code", lambda: False)
        yield make


@pytest.fixture
def lm(compiled):
    compiled("qwen2").reset()
    return compiled("qwen2")


@pytest.mark.parametrize("family", ["mistral", "qwen2"])  # tests/models has every family
def test_the_logits_are_those_of_transformers(family, checkpoint, compiled):
    model, expected = compiled(family), logits_of(checkpoint(family)[1], IDS)
    model.reset()
    for end in (1, 5, 6, 149, 150):  # one is longer than a chunk
        logits = model.feed(IDS[len(model.tokens) : end])
        assert logits.shape == (300,) and error_of(logits, expected[end - 1]) < 1e-4
    stored = sum(path.stat().st_size for path in checkpoint(family)[0].glob("*.safetensors"))
    assert model.program.constant_bytes < 1.15 * stored + 25_000


def test_greedy_text_is_that_of_transformers(lm, checkpoint):
    import torch

    ids = lm.encode(TEXT)
    expected = checkpoint("qwen2")[1].generate(torch.tensor([ids]), max_new_tokens=20, do_sample=False)
    text = lm.generate(TEXT, tokens=20)
    assert lm.tokens == expected[0].tolist() and text == lm.decode(lm.tokens[len(ids) :])


def test_generating_goes_on_where_it_ended(lm):
    lm.generate("Once", tokens=12)
    whole, logits = lm.tokens, lm.feed([7])
    lm.reset()
    lm.generate("Once", tokens=0), lm.generate("", tokens=5), lm.generate("", tokens=7)
    assert lm.tokens == whole and error_of(lm.feed([7]), logits) < 1e-5
    lm.reset(keep=4)
    assert error_of(lm.feed([*whole[4:], 7]), logits) < 1e-5


def test_a_seed_repeats_a_sample(lm):
    def sample(seed):
        lm.reset()
        return lm.generate("Once", tokens=20, temperature=1.5, top_p=0.9, seed=seed), lm.tokens

    assert sample(1) == sample(1) != sample(2)


def test_it_stops_where_it_is_told_to_and_when_the_context_is_full(lm):
    lm.generate(IDS[:9], tokens=6)
    tokens = lm.tokens
    lm.reset()
    assert lm.generate(IDS[:9], stop=tokens[9]) == "" and lm.tokens == tokens[:10]
    lm.reset()
    lm.generate(IDS[:-3], tokens=None)
    assert len(lm.tokens) == CONTEXT + 1
    with pytest.raises(twc.Error, match="the context of 150 tokens has no room"):
        lm.generate("")


def test_a_conversation_computes_only_what_is_new(lm, monkeypatch):
    first = [{"role": "user", "content": "Hello"}]
    lm.generate("Hello", tokens=3, chat=True)
    assert lm.tokens[:-3] == lm.encode(first) and lm.tokens[:2] == [0, 1]
    messages = [*first, {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Why?"}]
    starts, run_calls = [], lm._executable.run
    monkeypatch.setattr(lm._executable, "run", lambda *call: starts.append(call[0][1]) or run_calls(*call))
    text = lm.generate(messages, tokens=5)
    assert starts[0] >= len(lm.encode(first))
    lm.reset()
    assert lm.generate(messages, tokens=5) == text


def test_a_stream_is_lazy_and_notices_other_use(lm):
    pieces = lm.stream(IDS[:4], tokens=100)
    assert lm.tokens == IDS[:4] and next(pieces) and len(lm.tokens) < 20
    lm.feed([1])
    with pytest.raises(twc.Error, match="given other tokens"):
        list(pieces)


def test_a_stream_goes_on_after_its_tokens_were_given_again(lm):
    whole = lm.generate(IDS[:4], tokens=20)
    lm.reset()
    first, tokens = next(pieces := lm.stream(IDS[:4], tokens=20)), lm.tokens
    lm.reset()
    lm.feed(tokens)
    assert first + "".join(pieces) == whole


def test_a_special_token_stops_it_by_its_text(lm, monkeypatch):
    monkeypatch.setattr("twc.language.sampling.Sampler.choose", lambda *_: 1)
    assert lm.generate(IDS[:4], stop="<|im_start|>") == "" and lm.tokens == [*IDS[:4], 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.feed([1, 300]), "the token 300 is outside the vocabulary, which is from 0 to 299"),
        (lambda lm: lm.feed([-1]), "the token -1 is outside"),
        (lambda lm: lm.feed([1 << 32]), "the token 4294967296 is outside"),
        (lambda lm: lm.feed([]), "no tokens"),
        (lambda lm: lm.feed([1.5]), "whole numbers, not float64"),
        (lambda lm: lm.feed([[1], [2]]), "one sequence"),
        (lambda lm: lm.feed("text"), "whole numbers"),
        (lambda lm: lm.feed(IDS), "the context of 150 tokens has no room for 150 after 5"),
        (lambda lm: lm.profile(IDS), "no room"),
        (lambda lm: lm.profile(IDS[:140], timeline=9), "at most 128 tokens"),
        (lambda lm: lm.generate("x y " * 200), "no room"),
        (lambda lm: lm.generate("x y " * 200, chat=True), "no room"),
        (lambda lm: lm.generate("x" * 10**7), "no room for 10,000,000 characters"),
        (lambda lm: lm.generate("x" * 10**6, chat=True), "no room for 1,000,0.. characters"),
        (lambda lm: lm.generate([1, 2], chat=True), "chat=True takes text"),
        (lambda lm: lm.generate("\ud800"), "not valid Unicode"),
        (lambda lm: lm.generate([{"content": "x"}]), "a list of messages"),
        (lambda lm: lm.generate("x", tokens=-1), "tokens"),
        (lambda lm: lm.generate("x", temperature=float("nan")), "temperature"),
        (lambda lm: lm.generate("x", top_p=0), "top_p"),
        (lambda lm: lm.generate("x", stop=[""]), "stop takes"),
        (lambda lm: lm.reset(keep=6), "keep"),
    ],
)
def test_a_refusal_leaves_the_cache_as_it_was(lm, checkpoint, call, message):
    lm.feed(IDS[:5])
    with pytest.raises(twc.Error, match=message):
        call(lm)
    assert error_of(lm.feed(IDS[5:6]), logits_of(checkpoint("qwen2")[1], IDS[:6])[-1]) < 1e-4


def test_so_does_an_interruption_between_chunks(lm, checkpoint, monkeypatch):
    def interrupted(*call):
        run_call(*call)
        raise KeyboardInterrupt

    lm.feed(IDS[:5])
    run_call = lm._executable.run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(lm._executable, "run", interrupted)
        lm.feed([9] * 140)
    assert error_of(lm.feed(IDS[5:7]), logits_of(checkpoint("qwen2")[1], IDS[:7])[-1]) < 1e-4


def test_a_profile_adds_up_its_chunks(lm):
    parts = [lm.profile(IDS[:128]), lm.profile(IDS[128:140])]
    lm.reset()
    whole = lm.profile(IDS[:140])
    assert whole.macs == sum(x.macs for x in parts) and (whole.outputs == parts[1].outputs).all()
    assert whole.totals["opcodes"] == sum(x.totals["opcodes"] for x in parts)


def test_mixed_types_in_a_gguf_file_stay_packed(checkpoint, tmp_path):
    def type_of(name):
        return "F16" if "down" in name else "Q5_1" if "attn_v" in name or "v_proj" in name else "Q8_0"

    folder, reference = checkpoint("llama")
    path = save_gguf(folder, tmp_path / "m.gguf", type_of)
    model = twc.LanguageModel(path, target="simd8", context=40)  # panels are filled up to the lanes
    expected = logits_of(rounded(reference, type_of), IDS[:40])
    assert error_of(model.feed(IDS[:39]), expected[38]) < 0.02
    assert error_of(model.feed(IDS[39:40]), expected[39]) < 0.02
    assert model.program.constant_bytes < 1.15 * path.stat().st_size
    assert {spec.dtype.name for spec in model.program.state} == {"float16"}


def test_the_command_streams_from_a_warm_cache_without_the_compiler(lm, checkpoint):
    arguments = [
        "generate",
        str(checkpoint("qwen2")[0]),
        "-",
        "--context=150",
        "-n9",
        "--top-k=5",
        "--seed=3",
    ]
    code = (
        f"import sys; from twc.cli.main import main; assert main({arguments}) == 0\n"
        "assert not {'xdsl', 'torch', 'transformers', 'onnx'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", code], input=TEXT.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.decode() == lm.generate(TEXT, tokens=9, top_k=5, seed=3) + "\n"


def test_the_command_chats_and_says_what_is_wrong(lm, checkpoint, capsys):
    model = checkpoint("qwen2")[0], "--context", CONTEXT
    ended = run(capsys, "generate", *model, "Hello", "--system", "Be brief", "--tokens", 4, "--stats")
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello"}]
    assert ended.out == lm.generate(messages, tokens=4) + "\n" and "tokens a second" in ended.err
    assert "is full" in run(capsys, "generate", *model, "1" * 147).err
    ended = run(capsys, "generate", *model, "1" * 200)
    assert ended == (1, "", "twc: the context of 150 tokens has no room for 201\n")


def test_changed_weights_or_options_are_compiled_again(checkpoint, compiled, tmp_path, monkeypatch):
    program, compilations = compiled("qwen2").program, []
    monkeypatch.setattr("twc.language.compiling._compile", lambda *_: compilations.append(1) or program)
    path = save_gguf(checkpoint("qwen2")[0], tmp_path / "m.gguf")
    for options in (
        {},
        {},
        {"context": 9},
        {"weights": "q8_0"},
        {"weights": "Q8_0"},
        {"cache_type": "float16"},
    ):
        twc.LanguageModel(path, **options)
    assert len(compilations) == 4
    np.memmap(path, np.uint8)[-300] ^= 1
    twc.LanguageModel(path)
    assert len(compilations) == 5
