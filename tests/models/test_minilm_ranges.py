"""One MiniLM program for batches of 1 to 8 and 1 to 512 tokens, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from zoo import minilm

import twc

RANGES = {"batch_size": range(1, 9), "sequence_length": range(1, 513)}


def sentences(rng, batch, tokens):
    mask = (np.arange(tokens) < rng.integers(1, tokens + 1, (batch, 1))).astype(np.int64)
    ids = rng.integers(1000, 20000, mask.shape) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def sizes(target, rng):
    if target == "npu16":
        return [(2, 70), (1, 1), (1, 33), (8, 5)]
    larger = [(rng.integers(1, 5), rng.integers(71, 513)) for _ in range(3)]
    return [(1, 512), *larger, (8, 40), *((1, tokens) for tokens in range(70, 0, -1))]


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_it_matches_at_every_size(target):
    path, rng = minilm("model").path, np.random.default_rng(0)
    program, session = twc.lower(path, target, shapes=RANGES), onnxruntime.InferenceSession(path)
    for batch, tokens in sizes(target, rng):
        feed = sentences(rng, batch, tokens)
        found, expected = twc.Runtime().execute(program, feed), session.run(None, feed)[0]
        np.testing.assert_allclose(found, expected, 0, 1e-4, err_msg=f"{batch} x {tokens}", strict=True)
