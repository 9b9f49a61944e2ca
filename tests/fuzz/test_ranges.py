"""A seeded slice of the random programs with ranges. `make fuzz` runs more."""

import os

import pytest
from ranges import check_seed

COUNT = max(int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 30, 12)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_program_with_ranges(seed):
    check_seed(seed)
