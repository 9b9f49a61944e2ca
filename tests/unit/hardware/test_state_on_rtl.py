"""State on the tiny machine's Verilog, which is reset for each call."""

import numpy as np
import pytest
from hardware_cases import TINY, needs_verilator

import twc
import twc.tensor as twct

pytestmark = [needs_verilator, pytest.mark.usefixtures("simulator", "without_trials")]


def test_a_program_with_a_range_and_state():
    cache, calls = (
        twct.State(2, twct.Dim("past", 6, least=0), 16, dtype="int8"),
        twct.State(dtype="int32", initial=100),
    )
    tokens = twct.Placeholder(2, twct.Dim("new", 4), 16, dtype="int8")
    longer = twct.concatenate([cache, tokens], 1)
    program = twc.lower(tokens @ longer.mT + calls, TINY, updates={cache: longer, calls: calls + 1})
    hardware = twc.Runtime("rtl").session(program)
    kept = np.zeros((2, 0, 16), np.int8)
    for number, count in enumerate((1, 4, 2)):
        x = twct.random(2, count, 16, seed=number)
        kept, measured = np.concatenate([kept, x], 1), hardware.profile(x)
        np.testing.assert_array_equal(measured.outputs, x.astype(int) @ kept.swapaxes(1, 2) + 100 + number)
        np.testing.assert_array_equal(hardware.state["state0"], kept)
        assert measured.from_rtl
        (append,) = (x for x in measured.kernels if x["state_bytes"] > 4 and not x["macs"])
        assert append["dram_written_bytes"] == x.nbytes
