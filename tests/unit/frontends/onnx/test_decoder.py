"""A small decoder whose keys and values are state, against ONNX Runtime, which is handed them each time."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

import twc

HEADS, DEPTH, WORDS, ROOM = 2, 16, 50, 40
WIDTH = HEADS * DEPTH
STATE = {"past_key_values.*": "present.*"}

# The cache grows, as exporters write it; or it has its full size, and the position is an input.
GROWING = """
    pasts = Shape<start = 2, end = 3>("past_key_values.0.key")
    start = Squeeze(pasts)
    length = Add(start, count)
"""
FIXED = """
    start = Squeeze(position)
    length = Identity(room)
"""


def layer(n, cached):
    def heads(name):
        return f"""{name}{n}_rows = MatMul(x{n}, {name}{n}_weights)
            {name}{n}_split = Reshape({name}{n}_rows, by_head)
            {name}{n} = Transpose<perm = [0, 2, 1, 3]>({name}{n}_split)"""

    return f"""{heads("query")} {heads("key")} {heads("value")}
        "present.{n}.key" = {cached.format(f'"past_key_values.{n}.key", key{n}')}
        "present.{n}.value" = {cached.format(f'"past_key_values.{n}.value", value{n}')}
        columns{n} = Transpose<perm = [0, 1, 3, 2]>("present.{n}.key")
        scores{n} = MatMul(query{n}, columns{n})
        masked{n} = Where(visible, scores{n}, lowest)
        shares{n} = Softmax(masked{n})
        mixed{n} = MatMul(shares{n}, "present.{n}.value")
        joined{n} = Transpose<perm = [0, 2, 1, 3]>(mixed{n})
        change{n} = Reshape(joined{n}, by_token)
        x{n + 1} = Add(x{n}, change{n})"""


def decoder(grows):
    def caches(stem, length):
        names = (f"{stem}.{n}.{part}" for n in range(2) for part in ("key", "value"))
        return ", ".join(
            f'float[1, {HEADS}, {length if grows else ROOM}, {DEPTH}] "{name}"' for name in names
        )

    cached = "Concat<axis = 2>({})" if grows else "TensorScatter({}, position)"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 24]>
        decoder (int64[1, new] ids, {"" if grows else "int64[1] position,"} {caches("past_key_values", "past")})
            => (float[1, new, {WORDS}] logits, {caches("present", "total")})
        <int64 zero = {{0}}, int64 one = {{1}}, int64 room = {{{ROOM}}}, float lowest = {{-1e30}},
         int64[1] last = {{-1}}, int64[4] by_head = {{1, -1, {HEADS}, {DEPTH}}},
         int64[3] by_token = {{1, -1, {WIDTH}}}> {{
            counts = Shape<start = 1>(ids)
            count = Squeeze(counts)
            {GROWING if grows else FIXED}
            steps = Range(zero, count, one)
            places = Add(steps, start)
            every = Range(zero, length, one)
            rows = Unsqueeze(places, last)
            visible = LessOrEqual(every, rows)
            x0 = Gather(words, ids)
            {layer(0, cached)} {layer(1, cached)}
            logits = MatMul(x2, head)
        }}""")
    shapes = {"words": (WORDS, WIDTH), "head": (WIDTH, WORDS)}
    shapes |= {f"{name}{n}_weights": (WIDTH, WIDTH) for n in range(2) for name in ("query", "key", "value")}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(numpy_helper.from_array(rng.normal(0, 0.3, shape).astype("f4"), name))
    return model


@pytest.mark.parametrize(
    ("target", "grows", "counts"),
    [
        ("host", True, [7, 1, 1, 8, 3, 1]),
        ("npu16", True, [7, 1, 8, 1]),
        ("npu16", False, [1] * 4),
        ("npu16", False, [8] * 2),
    ],
)
def test_a_step_matches_and_writes_only_its_own_keys_and_values(target, grows, counts):
    model = decoder(grows)
    shapes = {"new": range(1, 9), "past": range(ROOM)} if grows else {"new": counts[0]}
    program, peer = (
        twc.lower(model, target, shapes=shapes, state=STATE),
        onnxruntime.InferenceSession(model.SerializeToString()),
    )
    session, rng, position = twc.Runtime().session(program), np.random.default_rng(1), 0
    cache = session.state
    for count in counts:
        inputs = {"ids": rng.integers(WORDS, size=(1, count))} | (
            {} if grows else {"position": np.array([position])}
        )
        logits, *present = peer.run(None, inputs | cache)
        cache, position, profile = (
            dict(zip(cache, present, strict=True)),
            position + count,
            session.profile(inputs),
        )
        for ours, theirs in zip([profile.outputs, *session.state.values()], [logits, *present], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)
        if program.target.timed:
            writers = [x for x in profile.kernels if x["state_bytes"] and not x["macs"]]
            assert [x["dram_written_bytes"] for x in writers] == [count * WIDTH * 4] * 4
            # All else that it writes is smaller than one layer's keys for each token.
            assert profile.totals["dram_written_bytes"] < count * ROOM * WIDTH * 4


def test_a_cache_that_grows_needs_a_range_from_zero():
    for past, message in (
        (4, "give an axis that grows a range"),
        (range(1, 9), "'past' needs a range from 0"),
    ):
        with pytest.raises(twc.Error, match=message):
            twc.ir(decoder(grows=True), shapes={"new": 1, "past": past}, state=STATE)
