"""State, from Tensor Lang through sessions, files and test vectors."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import twc
import twc.tensor as twct

pytestmark = pytest.mark.usefixtures("without_trials")
STEP = np.arange(4, dtype=np.int32)


def running_total(target="host", lower=twc.lower, **options):
    total, step = twct.State(4, dtype="int32", name="total", **options), twct.Placeholder(4, dtype="int32")
    return lower(total + step, target, updates={total: total + step})


def cache_of(rows, target, update=lambda cache, row, token: cache.at[:, row].set(token)):
    """Two heads of `rows` rows. It shows a sum of the old values and one of the new."""
    cache = twct.State(2, rows, 16, dtype="int8", name="cache")
    row, token = twct.Placeholder(dtype="int32"), twct.Placeholder(2, 16, dtype="int8")
    new = update(cache, row, token)
    return twc.lower((new.max(), cache.max()), target, inputs=[row, token], updates={cache: new})


def token(value):
    return np.full((2, 16), value, np.int8)


@pytest.fixture(scope="module")
def total():
    return running_total(initial=[1, 1, 1, 100])


@pytest.mark.parametrize("engine", ["native", "reference"])
def test_a_session_carries_the_state_and_execute_starts_afresh(total, engine):
    runtime = twc.Runtime(engine)
    session, other = runtime.session(total), runtime.session(total)
    results = [session.execute(STEP) for _ in range(3)]
    assert [x[3] for x in results] == [103, 106, 109]
    assert [other.execute(STEP)[3], runtime.execute(total, STEP)[3], runtime.execute(total, STEP)[3]] == [
        103
    ] * 3
    assert session.state["total"].tolist() == [1, 4, 7, 109]
    session.reset()
    assert session.execute(STEP, out=results[0])[3] == 103


def test_state_can_be_given_and_sessions_copied(total):
    session = twc.Runtime().session(total)
    session.reset({"total": (given := STEP.copy())})
    given[:] = session.state["total"][:] = -1
    twin = copy.copy(session)
    assert [each.execute(STEP)[3] for each in (session, session, twin)] == [6, 9, 6]
    for state, message in (({"totl": STEP}, "no state 'totl'; it has total"), ({"total": [1]}, "the shape")):
        with pytest.raises(twc.Error, match=message):
            session.reset(state)
    assert session.execute(STEP)[3] == 12


def test_threads_lose_no_update(total):
    runtime = twc.Runtime(threads=1)
    shared = runtime.session(total)

    def work(_):
        own = runtime.session(total)
        return [(shared.execute(STEP)[1], own.execute(STEP)[1]) for _ in range(50)]

    with ThreadPoolExecutor(4) as pool:
        seen = np.array(list(pool.map(work, range(4))))
    assert sorted(seen[..., 0].flat) == list(range(2, 202))
    assert (seen[..., 1] == np.arange(2, 52)).all()


def test_a_refusal_keeps_the_state_and_a_fault_asks_for_a_reset():
    session = twc.Runtime().session(cache_of(8, "host"))
    session.execute(1, token(5))
    with pytest.raises(twc.Error, match="must have the shape"):
        session.execute(2, token(9)[0])
    assert session.execute(2, token(3)) == (5, 5)
    with pytest.raises(twc.ExecutionError):
        session.execute(8, token(9))
    for use in (lambda: session.execute(0, token(1)), lambda: session.state, lambda: copy.copy(session)):
        with pytest.raises(twc.Error, match="must be reset"):
            use()
    session.reset()
    assert session.execute(0, token(1)) == (1, 0)


def test_an_interruption_asks_for_a_reset(total, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    runtime = twc.Runtime("reference")
    session = runtime.session(total)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runtime.executable(total), "run_cores", interrupt)
        session.execute(STEP)
    with pytest.raises(twc.Error, match="must be reset"):
        session.execute(STEP)


@pytest.mark.parametrize(
    ("rows", "update", "tokens_written"),
    [
        (8, lambda cache, row, x: cache.at[:, row].set(x), 1),
        (4000, lambda cache, row, x: cache.at[:, row].set(x), 1),
        (4000, lambda cache, row, x: cache.at[:, row].set(x).at[:, 0].set(cache[:, 9]), 3),
        (4000, lambda cache, row, x: cache.at[:, row].set(x).at[:, 0].set(x + cache[:, row]), 4),
        (4000, lambda cache, row, x: twct.If(row > 0, lambda: cache.at[:, row].set(x), lambda: cache), 1),
        (4000, lambda cache, row, x: twct.For(2, cache, lambda i, c: c.at[:, row + i].set(x)), 2),
    ],
)
def test_an_update_writes_only_what_changes(rows, update, tokens_written):
    program = cache_of(rows, "npu16", update)
    session = twc.Runtime().session(program)
    session.execute(3, token(4))
    profile = session.profile(5, token(7), timeline=10)
    assert profile.outputs == (7, 4)
    assert 32 <= profile.totals["dram_written_bytes"] <= 32 * tokens_written + 64
    assert program.workspace_bytes < 1000
    assert profile.totals["state_bytes"] == 32 * rows and "bytes of state" in str(profile)
    assert {"name": "state0", "memory": "main"}.items() <= next(
        x for x in profile.buffers if x["bytes"] == 32 * rows
    ).items()


def test_an_elementwise_update_is_in_place():
    state = twct.State(5000, dtype="int32")
    program = twc.lower((), "npu16", updates={state: state * 2 + 1})
    session = twc.Runtime().session(program)
    assert session.execute() == ()
    assert session.profile(timeline=10).totals["dram_written_bytes"] == 20000
    assert program.workspace_bytes == 0 and (session.state["state0"] == 3).all()


@pytest.mark.parametrize("level", ["tensor", "tile", "scalar", "opcode", "twx", "pickle"])
def test_state_is_stored(level, tmp_path):
    first = np.arange(100, dtype=np.float32)
    a, zeros, same = twct.State(initial=first), twct.State(100, 1000), twct.State(100, 1000, initial=-0.0)
    first[:] = 0
    ir = twc.ir(a + zeros[0, 0], updates={a: a * 2, zeros: zeros + 1, same: same})
    if level == "pickle":
        program = pickle.loads(pickle.dumps(twc.lower(ir)))
    elif level == "twx":
        twc.lower(ir).save(tmp_path / "a.twx", native=False)
        program = twc.load(tmp_path / "a.twx")
    else:
        twc.ir(ir, level=level).save(tmp_path / "a.mlir")
        program = twc.lower(tmp_path / "a.mlir")
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 50_000
    session = twc.Runtime().session(program)
    assert [session.execute()[5] for _ in range(3)] == [5, 11, 22]
    assert np.signbit(session.state["state2"]).all()
    assert "state (state0: f32[100], " in repr(program)


def test_only_a_file_with_state_needs_a_newer_reader(total, tmp_path):
    for program, version in ((total, 2), (twc.lower(twct.Placeholder(2) + 1), 1)):
        program.save(tmp_path / "a.twx", native=False)
        assert (tmp_path / "a.twx").read_bytes()[8] == version


def test_vectors_hold_the_state_before_and_after(tmp_path):
    session = twc.Runtime().session(running_total("npu16", initial=7))
    session.execute(STEP)
    twc.write_vectors(session, tmp_path, STEP)
    (state,) = json.loads((tmp_path / "map.json").read_text())["state"]
    before, after = (
        np.fromfile(tmp_path / f"{name}.bin", np.int32, 4, offset=state["address"]).tolist()
        for name in ("initial", "expected")
    )
    assert (state["name"], before, after) == ("total", [7, 8, 9, 10], [7, 9, 11, 13])
    assert session.state["total"].tolist() == before


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s, x: twc.lower(s, updates={x: s}), "the keys of updates= are States"),
        (lambda s, x: twc.lower(s, updates=[s]), "takes a dict from each State"),
        (lambda s, x: twc.lower(s, updates={s: x}), r"cannot be updated with .*f"),
        (lambda s, x: twc.lower(s, updates={s: s[:2]}), "cannot be updated with"),
        (lambda s, x: twc.lower(s, updates={s: 0.5}), "int32 cannot hold"),
        (lambda s, x: twc.lower(s, updates={s: s, s.named("i"): s}), "twice"),
        (lambda s, x: twc.lower(s, state={s: s}), "a State goes in updates="),
        (lambda s, x: twc.lower(s, inputs=[s]), "a list of placeholders"),
        (lambda s, x: twc.lower(twc.ir(s), updates={s: s}), "updates= is for a Tensor Lang program"),
        (lambda s, x: twc.lower(s + twct.State(4, name="s")), "two states are named 's'"),
        (lambda s, x: twct.State(4, initial=x), "takes a constant that broadcasts"),
        (lambda s, x: twct.State(4, initial=[1, 2]), "takes a constant that broadcasts"),
        (lambda s, x: twc.lower(twct.State(4, name="f"), "micro256"), "the state 'f' is float32"),
    ],
)
def test_misuse_is_refused(build, message):
    with pytest.raises(twc.Error, match=message):
        build(twct.State(4, dtype="int32", name="s"), twct.Placeholder(4))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[Values(i32, [], [3]), none]", "[none]", "needs Values or none for every state"),
        ("[Values(i32, [], [3]), none]", "[Values(i32, [3], [1, 2, 3]), none]", "cannot fill 'a'"),
        ('TensorSpec("b"', 'TensorSpec("a"', "gives two states the same name"),
        ('TensorSpec("b", [4]', 'TensorSpec("b", [5]', "does not match its type"),
    ],
)
def test_the_verifier_checks_state(old, new, message):
    text = str(twc.ir(twct.State(4, dtype="int32", initial=3, name="a") + twct.State(4, name="b")))
    with pytest.raises(twc.Error, match=message):
        twc.parse(text.replace(old, new))
