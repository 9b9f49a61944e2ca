"""The random opcodes of test_random.py catch bugs in the Verilog."""

import re

import pytest
from hardware_cases import TINY, check_sequence, needs_verilator

from twc.engines.rtl.build import build
from twc.hardware.generate import generate
from twc.support.progress import Progress

pytestmark = needs_verilator

BUGS = {
    "a read passes a write to main memory": ("dma.writing", "holds_block"),
    "the units ignore each other's accesses on chip": ("core.issue.hazards", r"waits\[2:0\]"),
}
"""Each is a module, and the signal there that is stuck at 0."""


@pytest.fixture(scope="module")
def files():
    return generate(TINY)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_leaves_wrong_memory(files, bug):
    module, signal = BUGS[bug]
    assignment = rf"(module \\twc_machine\.machine\.{module} (?:(?!endmodule).)*?assign {signal} = )[^;]*"
    verilog, count = re.subn(assignment, r"\g<1>0", files["twc_machine.v"], flags=re.DOTALL)
    assert count == 1
    simulator = build(files | {"twc_machine.v": verilog}, False, Progress())
    with pytest.raises(AssertionError, match="bytes differ"):
        for seed in range(100):
            check_sequence(seed, TINY, simulator)
