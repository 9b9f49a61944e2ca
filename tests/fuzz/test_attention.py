"""Attention in blocks gives what its ops mean, whatever the mask, the sizes and the stray infinities."""

import os

import pytest
from attention_cases import check

COUNT = max(2, int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 400)


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("seed", range(COUNT))
def test_random_attention(seed, target):
    check(seed + (1 if target == "host" else 1003), target)
