"""Tensor Lang against NumPy and PyTorch: as named ops, decomposed, folded, and compiled.

With TWC_FUZZ_COUNT set, each case is compiled for every target rather than one.
"""

import pytest
from tensor_cases import CASES
from tensor_checks import AT_TENSOR_LEVEL, COMPILED, assert_same, with_targets


@pytest.mark.parametrize("way", AT_TENSOR_LEVEL)
@pytest.mark.parametrize("name", CASES)
def test_at_the_tensor_level(name, way):
    case = CASES[name]
    assert_same(AT_TENSOR_LEVEL[way](case.function, case.arrays), case.expected)


@pytest.mark.parametrize(("name", "target"), with_targets(CASES))
def test_compiled(name, target, without_trials):
    case = CASES[name]
    assert_same(COMPILED[target](case.function, case.arrays), case.expected)
