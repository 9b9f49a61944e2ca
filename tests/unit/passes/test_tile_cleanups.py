"""xDSL's canonicalize, cse and dce keep what the compiler's own tile IR computes."""

import pytest
from accelerator_cases import CASES, Draw

import twc

TO_NESTS = "fold-constants,decompose,fuse-elementwise,fuse-loops,bufferize"


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("target", "passes"), [("simd8", TO_NESTS), ("npu16", "lower-to-tile")])
def test_values_stay(case, target, passes):
    draw = Draw([1, CASES.index(case)], 1)
    results = case(draw)
    cleaned = twc.ir(results, target, inputs=draw.placeholders, passes=f"{passes},canonicalize,cse,dce")
    draw.check(results, twc.Runtime().execute(twc.lower(twc.parse(str(cleaned))), *draw.arrays))
