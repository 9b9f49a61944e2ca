"""The example's instruction on a whole quantized model."""

from pathlib import Path

import numpy as np
from zoo import ZOO

import twc

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_it_saves_a_tenth_of_mobilenets_cycles():
    twc.load_plugin(EXAMPLES / "requantize_instruction.py")
    model = ZOO["mobilenetv2-qdq"]()
    before, after = (
        twc.Runtime().profile(twc.lower(model.path, target=target, shapes=model.shapes), model.inputs)
        for target in ("npu16", EXAMPLES / "npu16_requantize.toml")
    )
    np.testing.assert_array_equal(after.outputs, before.outputs)
    assert after.opcode_counts["requantize"] > 0
    assert after.cycles <= 0.9 * before.cycles
