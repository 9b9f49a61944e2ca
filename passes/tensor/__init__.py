"""The tensor level: from named ops to a few structured ones."""

from twc.passes.tensor.decompose import Decompose
from twc.passes.tensor.fold_constants import FoldConstants
from twc.passes.tensor.fold_scales import FoldScales
from twc.passes.tensor.fuse_requantization import FuseRequantization
from twc.passes.tensor.inline_calls import InlineCalls
from twc.passes.tensor.keep_quantized import KeepQuantized
from twc.passes.tensor.merge_duplicates import MergeDuplicates
from twc.passes.tensor.multiply_integers import MultiplyIntegers
from twc.passes.tensor.simplify import Simplify

PASSES = (
    InlineCalls(),
    FoldConstants(keep_quantized=True),
    Simplify(),
    KeepQuantized(),
    MultiplyIntegers(),
    FoldConstants(),
    FoldScales(),
    FuseRequantization(),
    MergeDuplicates(),
    Decompose(),
)
