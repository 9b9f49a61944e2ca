import numpy as np
import pytest

import twc
import twc.tensor as twct
from twc.engines.native.cpu import Cpu
from twc.engines.native.translate import Translation, Variant


@pytest.mark.parametrize("has_loop", [False, True])
def test_only_an_entry_that_goes_straight_through_is_left_unoptimized(has_loop, monkeypatch):
    monkeypatch.setattr("twc.engines.native.code.OPCODES_WORTH_A_MODULE", 0)
    x, values = twct.Placeholder(8, 8), np.eye(8, dtype=np.float32) * 2
    program = twc.lower(twct.For(3, x, lambda _, y: y @ x) if has_loop else x @ x @ x @ x, cache=False)
    texts = [write() for write in Translation(program, Cpu.host(), Variant()).apart().values()]
    assert len(texts) > 1 and sum("optnone" in text for text in texts) == (not has_loop)
    np.testing.assert_array_equal(twc.Runtime().execute(program, values), values * 8)
