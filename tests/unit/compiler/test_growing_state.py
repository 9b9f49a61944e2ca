"""State whose shape has a range."""

import copy
import json
import pickle

import numpy as np
import pytest

import twc
import twc.tensor as twct

PAST, NEW, BATCH = twct.Dim("past", 6, least=0), twct.Dim("new", 4), twct.Dim("batch", 3)


def appending(target="host", batch=BATCH, past=PAST):
    """It gives the sums of the cache where a mask, which covers old and new rows, lets it."""
    cache = twct.State(batch, past, 16, dtype="int8", name="cache")
    tokens = twct.Placeholder(batch, NEW, 16, dtype="int8", name="tokens")
    longer = twct.concatenate([cache, tokens], 1)
    mask = twct.Placeholder(past + NEW, dtype="int8", name="mask")
    return twc.lower(mask @ longer, target, updates={cache: longer})


def call(count, value, total, batch=2):
    return np.full((batch, count, 16), value, np.int8), np.ones(total, np.int8)


@pytest.fixture(scope="module")
def program():
    return appending()


def test_the_session_keeps_the_length_and_refuses_by_name(program):
    assert program.state[0].shape == (BATCH, PAST, 16)
    session = twc.Runtime().session(pickle.loads(pickle.dumps(program)))
    assert session.sizes == {"batch": 0, "past": 0} and session.state["cache"].shape == (0, 0, 16)
    assert session.execute(*call(4, 1, 4))[1, 0] == 4
    for inputs, message in (
        (call(1, 9, 4), r"'new \+ past': it is 5 by 'tokens' and the state, and 4 in axis 0 of 'mask'"),
        (call(1, 9, 5, batch=3), "'batch' is 2 in the state, and 3 in the input 'tokens'"),
        (call(5, 9, 9), "'new' is from 1 to 4"),
    ):
        with pytest.raises(twc.Error, match=message):
            session.execute(*inputs)
    assert [session.execute(*call(2, 10, 6))[1, 0], session.execute(*call(4, 20, 10))[1, 0]] == [24, 104]
    with pytest.raises(twc.Error, match="'past' is from 0 to 6, and the state has grown to 10"):
        session.execute(*call(1, 9, 11))
    assert copy.copy(session).sizes == session.sizes == {"batch": 2, "past": 10}
    session.reset()
    assert session.execute(*call(1, 7, 1, batch=3)).tolist() == [[7] * 16] * 3
    assert twc.Runtime().execute(program, *call(2, 3, 2))[0, 0] == 6


def test_a_session_goes_on_from_a_given_cache(program):
    session = twc.Runtime().session(program)
    session.reset({"cache": np.ones((2, 5, 16))})
    for shape, message in (((2, 11, 16), "room for 10 along 'past'"), ((2, 5, 15), "must have the shape")):
        with pytest.raises(twc.Error, match=message):
            session.reset({"cache": np.zeros(shape)})
    assert session.execute(*call(1, 3, 6))[0, 0] == 8


def test_vectors_have_the_sizes_of_the_next_call(program, tmp_path):
    session = twc.Runtime().session(program)
    session.execute(*call(3, 1, 3))
    twc.write_vectors(session, tmp_path, *call(1, 1, 4))
    described = json.loads((tmp_path / "map.json").read_text())
    assert described["sizes"] == {"batch": 2, "new": 1, "past": 3}
    assert described["state"][0]["shape"] == [3, 10, 16] and session.sizes["past"] == 3


def test_an_append_on_npu16_writes_only_the_new_rows(without_trials):
    session, total = twc.Runtime().session(appending("npu16")), 0
    for count in (1, 4, 2):
        profile = session.profile(*call(count, 1, total := total + count))
        assert (profile.outputs == total).all()
        (append,) = (x for x in profile.kernels if x["state_bytes"] and not x["macs"])
        assert append["dram_written_bytes"] == append["state_bytes"] == 2 * count * 16


def test_a_branch_appends_in_place_and_the_other_starts_again(without_trials):
    """As in a merged decoder."""
    cache, tokens = twct.State(2, twct.Dim("past", 500, least=0), 16), twct.Placeholder(2, NEW, 16)

    def with_sum(x):
        return x.sum(1), x

    total, longer = twct.If(
        twct.Placeholder(dtype=bool),
        lambda: with_sum(twct.concatenate([cache, tokens], 1)),
        lambda: with_sum(tokens),
    )
    session = twc.Runtime().session(twc.lower(total, "npu16", updates={cache: longer}))
    for count, goes_on, length in ((3, False, 3), (1, True, 4), (4, True, 8), (2, False, 2), (1, True, 3)):
        profile = session.profile(np.ones((2, count, 16)), goes_on)
        assert (profile.outputs == length).all() and session.sizes == {"past": length}
        assert profile.totals["dram_written_bytes"] < 1500  # the cache has room for 64,512


def test_the_next_size_may_depend_on_data():
    kept, count = twct.State(PAST, name="kept"), twct.Placeholder(dtype="int64")
    longer = twct.concatenate([kept, twct.arange(1.0, 5.0)[: twct.bounded(count, 4)]])
    session = twc.Runtime().session(twc.lower((), updates={kept: longer}))
    for count in (2, 0, 3):
        session.execute(count)
    assert session.state["kept"].tolist() == [1, 2, 1, 2, 3]


def test_sizes_that_must_agree_are_checked():
    first, second = twct.State(PAST, BATCH), twct.State(PAST, 1)
    x, y = twct.Placeholder(NEW, twct.Dim("wide", 3)), twct.Placeholder(twct.Dim("other", 4), 1)
    updates = {first: twct.concatenate([first, x]), second: twct.concatenate([second, y])}
    program = twc.lower(twct.Placeholder(BATCH), updates=updates)
    twc.Runtime().execute(program, np.ones((2, 3)), np.ones((2, 1)), np.ones(3))
    for shapes, message in (
        ([(2, 3), (1, 1), 3], "the states disagree"),
        ([(2, 2), (2, 1), 3], "cannot join"),
    ):
        with pytest.raises(twc.ExecutionError, match=message):
            twc.Runtime().execute(program, *map(np.ones, shapes))


@pytest.mark.parametrize(
    ("size", "message"),
    [(NEW, "its dimension 'new' needs a range from 0"), (PAST + 1, "must be a number or one dimension")],
)
def test_bad_ranges_are_refused(size, message):
    state = twct.State(size)
    with pytest.raises(twc.Error, match=message):
        twc.lower(state, updates={state: twct.concatenate([state, state[:1]])})


def test_the_verifier_wants_the_next_sizes():
    state = twct.State(PAST)
    text = str(twc.ir(state.sum(), updates={state: twct.concatenate([state, twct.ones(1)])}))
    with pytest.raises(twc.Error, match="a number, or a dimension in next_sizes"):
        twc.parse(text.replace('next_sizes = [[Dim("past"', 'next_sizes = [[Dim("post"'))
