"""The cost model's estimates against simulated cycles. docs/accelerator.md gives the figures."""

import numpy as np
import pytest
from accelerator_cases import CASES, Draw, machine


@pytest.mark.long
@pytest.mark.parametrize(
    ("machines", "median_error", "share"), [("npu16", 0.07, 0.94), ("drawn", 0.12, 0.87)]
)
def test_small_ragged_kernels(estimated_and_simulated, machines, median_error, share):
    kernels = []
    for number, case in enumerate(CASES):
        draw = Draw([3, number], scale=3)
        results, target = case(draw), machine([number, 1]) if machines == "drawn" else machines
        kernels += estimated_and_simulated(results, target, draw.arrays, inputs=draw.placeholders)
    estimated, simulated = np.array(kernels).T
    ratios = estimated / simulated
    assert len(ratios) >= 50
    assert np.median(abs(ratios - 1)) <= median_error
    assert np.mean((ratios >= 0.5) & (ratios <= 2)) >= share
