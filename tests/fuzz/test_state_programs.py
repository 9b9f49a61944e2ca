"""Random programs with state, over several calls, against NumPy. Integers make every result exact."""

import os

import numpy as np
import pytest
from differential import random_machine

import twc
import twc.tensor as twct
from twc.dialects.core.interpreter import MachineSettings
from twc.framework.context import CompilerContext
from twc.passes.sim.run import run

COUNT = max(int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 80, 10)


class InNumpy:
    concatenate = np.concatenate

    def put(x, index, values, how="set"):
        x = x.copy()
        x[index] = values + x[index] * (how == "add")
        return x

    def branch(condition, first, second):
        return first() if condition else second()

    def repeat(count, step, *values):
        for _ in range(count):
            values = step(*values)
        return values

    def sum(x, axis):
        return x.sum(axis, np.int32, keepdims=True)


class InTensorLang:
    concatenate, branch = twct.concatenate, twct.If

    def put(x, index, values, how="set"):
        return getattr(x.at[index], how)(values)

    def repeat(count, step, *values):
        return twct.For(count, values, lambda _, *carried: step(*carried))

    def sum(x, axis):
        return x.sum(axis, keepdims=True).astype("int32")


# Each makes a matrix from two others of its shape, and a row number.
RULES = [
    lambda xp, a, b, i: a + b,
    lambda xp, a, b, i: a * 3 - 1,
    lambda xp, a, b, i: a[::-1] + b,
    lambda xp, a, b, i: a - xp.sum(b, 1),
    lambda xp, a, b, i: a - xp.sum(b, 0),
    lambda xp, a, b, i: a + (b @ a.T) @ b,
    lambda xp, a, b, i: xp.concatenate([a[1:], b[:1]]),
    lambda xp, a, b, i: xp.put(a, i, b[0]),
    lambda xp, a, b, i: xp.put(a, i, b[i] + 1),
    lambda xp, a, b, i: xp.put(a, i, a[-1], "add"),
    lambda xp, a, b, i: xp.put(a, slice(1, None), a[:-1]),
    lambda xp, a, b, i: xp.put(a, (slice(None), 0), b[:, -1]),
    lambda xp, a, b, i: xp.put(a.T, (slice(None), i), b[0]).T,
    lambda xp, a, b, i: xp.branch(i % 2 == 0, lambda: xp.put(a, i, b[0]), lambda: a),
    lambda xp, a, b, i: xp.branch(a[0, 0] > b[0, 0], lambda: xp.put(a, i, 5) + a, lambda: b),
    lambda xp, a, b, i: xp.repeat(i % 3, lambda x, y: (xp.put(x, i, y[0], "add"), y + x), a, b)[0],
    lambda xp, a, b, i: xp.repeat(i % 3, lambda x, y: (y + a, x), a, b)[0],
]


def draw_step(rng, states):
    """A function of the state and the inputs, which gives the outputs and the next state."""
    known, steps, latest = states + 1, [], list(range(states))
    for _ in range(rng.integers(1, 7)):
        chosen = rng.integers(states)
        first = latest[chosen] if rng.random() < 0.7 else rng.integers(known)
        steps.append((RULES[rng.integers(len(RULES))], first, rng.integers(known)))
        if rng.random() < 0.7:
            latest[chosen] = known
        known += 1
    updated = [x if rng.random() < 0.85 else rng.integers(known) for x in latest]
    shown = [(rng.integers(known), rng.random() < 0.3) for _ in range(rng.integers(1, 4))]

    def step(xp, state, x, row):
        values = [*state, x]
        for rule, a, b in steps:
            values.append(rule(xp, values[a], values[b], row))
        return [values[i] if whole else xp.sum(values[i], 0) for i, whole in shown], [
            values[i] for i in updated
        ]

    return step


def assert_equal(actual, expected):
    for found, wanted in zip(actual if isinstance(actual, tuple) else [actual], expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_program_with_state(seed, without_trials):
    rng = np.random.default_rng([seed, 17])
    shape = [(2, 3), (5, 8), (17, 33), (70, 130)][rng.integers(4)]
    is_small, target = shape[0] < 10, random_machine(rng)

    def data():
        return rng.integers(-9, 10, shape, np.int32)

    initial = [data() * np.int32(rng.random() < 0.6) for _ in range(rng.integers(1, 4))]
    step, state = draw_step(rng, len(initial)), [twct.State(initial=values) for values in initial]
    inputs = [twct.Placeholder(shape, dtype="int32"), twct.Placeholder(dtype="int64")]
    outputs, updated = step(InTensorLang, state, *inputs)
    ir = twc.ir(outputs, target, inputs=inputs, updates=dict(zip(state, updated, strict=True)), level="tile")
    calls = [(data(), np.array(rng.integers(shape[0]))) for _ in range(4)]
    if is_small:
        outcome = run(CompilerContext(), ir.module, MachineSettings(), calls[0])
        assert_equal(outcome.outputs, [x for side in step(InNumpy, initial, *calls[0]) for x in side])

    program = twc.lower(twc.parse(str(ir)) if seed % 4 == 0 else ir)
    for engine in ("native", "reference") if is_small else ("native",):
        session, kept = twc.Runtime(engine, threads=3).session(program), initial
        for call in calls:
            expected, kept = step(InNumpy, kept, *call)
            assert_equal(session.execute(*call), expected)
            assert_equal(tuple(session.state.values()), kept)


# Each makes the next value of a state of [batch, length, width] from it and the new rows.
GROWTHS = [
    lambda xp, old, new: xp.concatenate([old, new], 1),
    lambda xp, old, new: xp.concatenate([xp.concatenate([old, new * 2], 1), new[:, :1] + xp.sum(old, 1)], 1),
    lambda xp, old, new: xp.concatenate([old, new + xp.sum(old, 1), new], 1),
    lambda xp, old, new: xp.concatenate([new, old], 1),
    lambda xp, old, new: xp.concatenate([old, new], 1)[:, -5:],
    lambda xp, old, new: xp.concatenate([old + 1, new], 1),
    lambda xp, old, new: new,
    lambda xp, old, new: xp.branch(new[0, 0, 0] > -6, lambda: xp.concatenate([old, new], 1), lambda: new + 1),
    lambda xp, old, new: xp.branch(
        new[0, 0, 0] > 0, lambda: new[:, :1], lambda: xp.concatenate([new, old], 1)
    ),
]


@pytest.mark.parametrize("seed", range(COUNT * 3 // 4))
def test_random_state_with_ranges(seed, without_trials):
    rng = np.random.default_rng([seed, 18])
    most, width, longest = (int(rng.choice(x)) for x in ([1, 8, 33, 130], [1, 3, 16, 20], [1, 2, 9, 17]))
    batch = twct.Dim("batch", 3, int(rng.choice([1, 3])))
    grow, is_last = GROWTHS[seed % len(GROWTHS) if seed % 3 else 0], rng.random() < 0.3
    target = random_machine(rng)

    def step(xp, state, total, x):
        """The state's growing axis is its last one, or the one before."""
        old = state.swapaxes(1, 2) if is_last else state
        longer = grow(xp, old, x)
        if is_last and grow is GROWTHS[0]:
            longer = xp.concatenate([state, x.swapaxes(1, 2)], 2).swapaxes(1, 2)
        mixed = (x @ longer.swapaxes(1, 2)) @ longer
        return [mixed + total, xp.sum(old, 1), longer[:, -1]], [stored(longer), total + xp.sum(mixed, 1)]

    def stored(x):
        return x.swapaxes(1, 2) if is_last else x

    past = twct.Dim("past", most, 0)
    shape = (batch, width, past) if is_last else (batch, past, width)
    # The initial value fills the room past the length, where no result may see it.
    state = [
        twct.State(shape, dtype="int32", initial=99),
        twct.State(batch, 1, width, dtype="int32", initial=1),
    ]
    outputs, updated = step(
        InTensorLang, *state, twct.Placeholder(batch, twct.Dim("new", longest), width, dtype="int32")
    )
    ir = twc.ir(outputs, target, updates=dict(zip(state, updated, strict=True)))
    program, is_small = twc.lower(twc.parse(str(ir)) if seed % 4 == 0 else ir), most * width * longest < 100

    for engine in ("native", "native", "reference")[: 2 + is_small]:
        session, rows = (
            twc.Runtime(engine, threads=3).session(program),
            batch if batch == 3 else rng.integers(1, 4),
        )
        kept = [stored(np.zeros((rows, 0, width), np.int32)), np.ones((rows, 1, width), np.int32)]
        for number in range(30 if engine == "native" else 3):
            x = rng.integers(
                -9, 10, (rows, rng.choice([1, longest, rng.integers(longest) + 1]), width), np.int32
            )
            if stored(kept[0]).shape[1] > most:
                with pytest.raises(twc.Error, match="the dimension 'past' is from 0"):
                    session.execute(x)
                break
            expected, kept = step(InNumpy, *kept, x)
            assert_equal(session.execute(x), expected)
            assert_equal(tuple(session.state.values()), kept)
            if engine == "reference" and not number:
                lowered = twc.ir(ir, level=("tensor", "tile", "scalar")[seed % 3]).module
                assert_equal(run(CompilerContext(), lowered, MachineSettings(), [x]).outputs, expected + kept)
