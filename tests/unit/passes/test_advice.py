"""The size that a refusal advises is one with which the model compiles."""

import re

import numpy as np
import pytest

import twc
import twc.tensor as twct

X = np.linspace(-0.4, 0.4, 8 * 1024, dtype=np.float32).reshape(8, 1024)
WIDE = twc.Target.load("npu16").replace({"vector.lanes": 256, "vector.registers": 8})


def chain(x, length):
    """Every step is needed again at the end, so they are spilled."""
    steps = [x]
    for _ in range(length):
        steps.append(steps[-1] * steps[-1] + 0.1)
    total = steps[-1]
    for step in reversed(steps):
        total = total * step + 0.1
    return total


def check_chain(length, size):
    program = twc.lower(chain(twct.Placeholder(X.shape), length), WIDE.replace({"scratchpad.bytes": size}))
    np.testing.assert_allclose(twc.Runtime().execute(program, X), chain(X, length), rtol=1e-5)


def advised(lower, *arguments):
    with pytest.raises(twc.TargetError) as refusal:
        lower(*arguments)
    return int(re.search(r"make it at least (\d+)", str(refusal.value))[1])


@pytest.mark.parametrize("length", [12, 20])
def test_a_scratchpad_without_room_for_spills(length):
    least = advised(check_chain, length, 1024)
    for size in (least, least + 1000, 2 * least):
        check_chain(length, size)


def test_a_later_kernel_that_needs_more():
    def products(count):
        return sum(twct.Placeholder(1000) * twct.Placeholder(1000) for _ in range(count))

    def lower(size):
        return twc.lower(model, twc.Target.load("npu16").replace({"scratchpad.bytes": size}))

    model = products(2), products(8)
    assert len(lower(advised(lower, 256)).outputs) == 2


def test_pinned_tiles():
    def lower(size):
        return twc.lower(model, twc.Target.load("npu16").replace({"scratchpad.bytes": size}))

    model = twc.tile.pin(twct.Placeholder(300, 400) + 1, (300, 400))
    assert (twc.Runtime().execute(lower(advised(lower, 4096)), np.ones((300, 400))) == 2).all()
