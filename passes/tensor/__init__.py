"""The tensor level: from named ops to a few structured ones."""

from twc.passes.tensor.decompose import Decompose
from twc.passes.tensor.fold_constants import FoldConstants
from twc.passes.tensor.fold_scales import FoldScales
from twc.passes.tensor.merge_duplicates import MergeDuplicates
from twc.passes.tensor.simplify import Simplify

PASSES = (
    FoldConstants(),
    Simplify(),
    FoldScales(),
    MergeDuplicates(),
    Decompose(),
)
