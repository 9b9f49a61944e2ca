"""The cost model's estimates against simulated cycles on npu16. docs/accelerator.md gives the figures."""

import numpy as np
import pytest
from zoo import ZOO


@pytest.mark.parametrize(
    "name", ["minilm", "minilm-quantized", "resnet50", "resnet50-qdq", "mobilenetv2", "distilgpt2"]
)
def test_the_errors_of_all_kernels_add_up_to_7_percent_at_most(estimated_and_simulated, name):
    model = ZOO[name]()
    kernels = estimated_and_simulated(model.path, "npu16", [model.inputs], shapes=model.shapes)
    estimated, simulated = np.array(kernels).T
    assert abs(estimated - simulated).sum() <= 0.07 * simulated.sum()
