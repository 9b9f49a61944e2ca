"""What the tensor passes promise about memory, and that random chains of views keep their values."""

import math
import random

import numpy as np
import pytest
from tensor_cases import CASES, data
from tensor_checks import assert_same, decomposed, interpret, lowered, ops_of, run_passes

import twc
import twc.tensor as twct
from twc.dialects.core.elements import STORAGE_ONLY
from twc.framework.ir_text import parse_module, print_module

STRUCTURED = {"constant", "reshape", "generic", "overwrite", "assemble", "if", "for", "yield"}


def random_step(rng, shape):
    """A function that works alike on NumPy arrays and on tensors of this shape."""
    rank = len(shape)
    order, axis = rng.sample(range(rank), rank), rng.randrange(rank)
    index = tuple(slice(rng.choice([None, 1]), None, rng.choice([1, 1, 2, -1])) for _ in shape)
    size = math.prod(shape)
    first = rng.choice([n for n in range(1, 13) if size % n == 0])
    second = rng.choice([n for n in range(1, 7) if size // first % n == 0])
    pads = [(rng.randrange(2), rng.randrange(2)) for _ in shape]
    picks = np.array(
        [rng.randrange(shape[axis]) for _ in range(rng.randint(1, 3) if shape[axis] else 0)], int
    )
    return rng.choice(
        [
            lambda m, x: m.transpose(x, order),
            lambda m, x: x[index],
            lambda m, x: x.reshape(first, second, size // first // second),
            lambda m, x: (
                m.broadcast_to(m.expand_dims(x, axis), (*shape[:axis], 2, *shape[axis:])) if rank < 4 else x
            ),
            lambda m, x: m.pad(x, pads, constant_values=3),
            lambda m, x: m.concatenate([x, m.flip(x, axis)], axis),
            lambda m, x: m.take(x, picks, axis),
            lambda m, x: x - m.sum(x, axis, keepdims=True),
            lambda m, x: x @ m.swapaxes(x, -1, -2),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_of_views(seed):
    rng = random.Random(seed)
    for _ in range(15):
        expected = source = data(*rng.choices([1, 2, 3, 4, 6], k=3), dtype="int64")
        steps = []
        for _ in range(6):
            steps.append(random_step(rng, expected.shape))
            expected = steps[-1](np, expected)

        def function(x, steps=steps):
            for step in steps:
                x = step(twct, x)
            return x

        assert_same(decomposed(function, [source]), expected)


@pytest.mark.parametrize("name", CASES)
def test_only_structured_ops_are_left(name):
    module = lowered(CASES[name].function, CASES[name].arrays)
    assert {
        op.name.removeprefix("tensor.") for op in module.walk() if op.dialect_name() == "tensor"
    } <= STRUCTURED
    for op in ops_of(module, "generic"):
        assert 1 not in op.extents
        dtypes = [*op.body.inputs, *(step.dtype for step in op.body.steps)]
        on_halves = [s.operation for s in op.body.steps if any(dtypes[i] in STORAGE_ONLY for i in s.operands)]
        assert set(on_halves) <= {"convert", "select"} and not (op.combiner and op.body.dtype in STORAGE_ONLY)


@pytest.mark.parametrize("name", ["network", "loop", "run-time-scatter", "attention", "padding"])
def test_printed_ir_parses_and_can_be_lowered_again(name):
    case = CASES[name]
    module = lowered(case.function, case.arrays)
    assert_same(interpret(run_passes(parse_module(print_module(module))), case.arrays), case.expected)


def test_transposed_weights_are_not_copied():
    weights = data(300, 200)
    module = lowered(lambda x: x @ twct.constant(weights, copy=False).T, [data(4, 200)])
    (constant,) = ops_of(module, "constant")
    assert constant.values.array.flags.c_contiguous and np.shares_memory(constant.values.array, weights)


def test_small_constants_are_not_expanded():
    def function(x):
        return x + twct.ones(4096, 4096) * 3 + (twct.arange(4096)[:, None] < twct.arange(4096))

    module = lowered(function, [np.broadcast_to(np.float32(0), (4096, 4096))])
    assert max(op.values.array.size for op in ops_of(module, "constant")) == 4096


def test_attention_heads_are_split_without_a_copy():
    def scores(q, k):
        q, k = (x.reshape(10, 4, 8).transpose(1, 0, 2) for x in (q, k))
        return q @ k.mT

    assert len(ops_of(lowered(scores, [data(10, 32), data(10, 32)]), "generic")) == 1


def test_the_channel_layout_is_chosen_once():
    def network(x):
        for padding in (1, 0, 1):
            y = twct.Relu(twct.conv(x, data(4, 4, 3, 3), data(4), padding=padding))
            x = twct.concatenate([twct.max_pool(y, 3, 1, 1)[:, :2], y[:, 2:] * 2], 1)
        return x

    generics = ops_of(lowered(network, [data(1, 4, 9, 9)]), "generic")
    reordering = [op for op in generics if op.inputs and not op.combiner and op.reads[0].strides[-1] != 1]
    assert len(reordering) == 2  # the input and the result


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(1500):
            x = x + 1
        return x

    assert_same(decomposed(chain, [np.zeros(2, "int32")]), np.full(2, 1500, "int32"))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1_000_000, 3), 0), ((100_003, 2), 0), ((2, 1_000_003), 1), ((300, 3, 401, 2), (0, 2))],
)
def test_long_sums_keep_their_digits(shape, axes):
    x, tenths = twct.Placeholder(*shape), np.full(shape, 0.1, np.float32)
    program = twc.lower((x.sum(axes), twct.full(shape, 0.1).sum(axes)))
    expected = tenths.sum(axes, dtype=np.float64)
    for sums in (*twc.Runtime().execute(program, tenths), twct.constant(tenths).sum(axes).numpy()):
        np.testing.assert_allclose(sums, expected, rtol=1e-5)
