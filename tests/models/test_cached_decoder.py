"""distilgpt2 with its keys and values as state, against ONNX Runtime, which is handed them each time."""

import numpy as np
import onnxruntime
import pytest
import zoo

import twc

SHAPES = {"sequence_length": range(1, 33), "past_sequence_length": range(256)}
TOKEN_BYTES = 6 * 2 * 768 * 4
"""The keys and values of one token in all layers."""


def session_for(target):
    program = twc.lower(zoo.cached_decoder(), target, shapes=SHAPES, state={"past_key_values.*": "present.*"})
    return twc.Runtime().session(program)


def inputs(session, ids):
    total = session.sizes["past_sequence_length"] + ids.size
    return {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}


@pytest.mark.parametrize(("target", "steps"), [("host", 20), ("npu16", 2)])
def test_greedy_decoding_matches(target, steps):
    session, peer = session_for(target), onnxruntime.InferenceSession(zoo.cached_decoder())
    cache, ids = session.state, zoo.token_ids(9)
    for _ in range(steps):
        given = inputs(session, ids)
        (expected, *present), logits = peer.run(None, given | cache), session.execute(given)
        np.testing.assert_allclose(logits, expected, atol=1e-4 * np.abs(expected).max())
        cache, ids = dict(zip(cache, present, strict=True)), logits[:, -1:].argmax(-1)
        assert ids == expected[0, -1].argmax()


def test_a_step_on_npu16_writes_only_the_new_keys_and_values():
    session, written = session_for("npu16"), []
    for length in (8, 250):
        session.reset({x.name: np.ones((1, 12, length, 64), np.float32) for x in session.program.state})
        profile = session.profile(inputs(session, zoo.token_ids(1)))
        appending = [x for x in profile.kernels if x["state_bytes"] and not x["macs"]]
        assert sum(x["dram_written_bytes"] for x in appending) == TOKEN_BYTES
        written.append(profile.totals["dram_written_bytes"])
    # Only masks and scores grow with the cache.
    assert written[1] - written[0] < 0.03 * (250 - 8) * TOKEN_BYTES
