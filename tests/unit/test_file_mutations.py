"""Damaged IR, target and .twx files work or raise twc.Error. TWC_FUZZ_COUNT sets how many of each are tried."""

import contextlib
import os
import random
import re

import numpy as np
import pytest

import twc
import twc.tensor as twct
from twc.dialects.sim.data import random_array

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 400))
LEVELS = ["tensor", "tile", "scalar", "opcode"]

TOKEN = re.compile(r'"[^"\n]*"|[%@^#!]?[A-Za-z_][\w.]*|%\d+|-?\d+|\s+|.', re.DOTALL)
NUMBERS = ["0", "1", "2", "-1", "3", "17", "65536", "4294967296", "9" * 30, "0.5", "true"]
NUMBERS += [str(number) for number in (2**31 - 1, 2**62, 2**63 - 1, -(2**63), 2**63)]
WORDS = ["none", "true", "false", "nan", "[]", "{}", '""', "i1", "f16", "i64", "\0", "é", "(", "}"]


def kind(token):
    return "0" if token.lstrip("-").isdigit() else token[0] if not token[0].isalpha() else "." in token


def mutate(text, rng):
    """Mostly a token changed for another of its kind, so that the text gets past the parser."""
    lines, tokens = text.splitlines(keepends=True), TOKEN.findall(text)
    if rng.random() < 0.15:
        line = lines.pop(rng.randrange(len(lines)))
        for _ in range(rng.randrange(3)):
            lines.insert(rng.randrange(len(lines)), line)
        return "".join(lines)
    for _ in range(rng.choice([1, 1, 1, 2])):
        places = [i for i, token in enumerate(tokens) if token[-1:].isalnum() or rng.random() < 0.03]
        token = tokens[place := rng.choice(places)] or " "
        alike = (
            NUMBERS
            if kind(token) == "0"
            else [other for other in tokens if other and kind(other) == kind(token)]
        )
        tokens[place] = rng.choice([*WORDS, ""] if rng.random() < 0.15 or not alike else alike)
    return "".join(tokens)


def network():
    x, ids = twct.Placeholder(3, 6), twct.Placeholder(2, dtype=twct.int64)
    scores = x @ np.linspace(-1, 1, 30, dtype=np.float32).reshape(6, 5)
    return twct.Relu(scores).sum(1), twct.take(scores.T, ids, 0)


def run(program, engine):
    if sum(spec.nbytes for spec in (*program.inputs, *program.outputs)) + program.workspace_bytes < 1 << 24:
        inputs = [random_array(spec.shape, spec.dtype, 0) for spec in program.inputs]
        return twc.Runtime(engine, threads=2, max_steps=5000).execute(program, *inputs)


@contextlib.contextmanager
def only_twc_errors(text, outcomes):
    try:
        yield
        outcomes.add("worked")
    except twc.Error as error:
        assert len(str(error)) < 1000
        outcomes.add("refused")
    except Exception as error:
        error.add_note(f"The input was:\n{text}")
        raise


@pytest.mark.parametrize("target", ["simd8", "npu16"])
@pytest.mark.parametrize("level", LEVELS)
def test_mutated_ir(level, target):
    original, outcomes = str(twc.ir(network(), target, level=level)), set()
    for seed in range(COUNT // 8):
        text = mutate(original, random.Random(seed))
        with only_twc_errors(text, outcomes):
            run(twc.lower(twc.parse(text)), "reference" if seed % 8 else "native")
    assert outcomes == {"worked", "refused"}


def test_mutated_targets(tmp_path):
    tables = {"base": "npu16", "energy": {"mac_pj": {"int8": 0.5}}, "cache": {"l1_bytes": 2048}}
    original = re.sub(" *#.*", "", twc.Target.from_dict(tables).to_toml())
    result, inputs = network(), (twct.random(3, 6, dtype="float32", seed=0), [4, -1])
    runtime, path, outcomes, seen = twc.Runtime("reference"), tmp_path / "target.toml", set(), set()
    expected = runtime.execute(twc.lower(result, "scalar"), *inputs)
    for seed in range(COUNT):
        path.write_text(text := mutate(original, random.Random(seed)), encoding="utf-8")
        with only_twc_errors(text, outcomes):
            if (target := twc.Target.load(path)) not in seen and seed % 4 == 0:
                seen.add(target)
                for actual, wanted in zip(
                    runtime.execute(twc.lower(result, target), *inputs), expected, strict=True
                ):
                    np.testing.assert_allclose(actual, wanted, atol=1e-5, err_msg=text)
    assert outcomes == {"worked", "refused"}


def test_mutated_programs_are_all_refused(tmp_path):
    path = tmp_path / "program.twx"
    twc.lower(network()).save(path)
    original = path.read_bytes()
    for seed in range(COUNT):
        rng, data = random.Random(seed), bytearray(original)
        start = rng.randrange(rng.choice([32, 1000, len(data)]))
        data[start : start + rng.choice([0, 1, 1, 8, len(data)])] = rng.randbytes(rng.choice([0, 1, 1, 8]))
        if data != original:
            path.unlink()
            path.write_bytes(data)
            with pytest.raises(twc.Error, match=r"program\.twx: "):
                twc.load(path)
