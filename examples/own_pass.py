"""A pass of your own: replace exp(a) * exp(b) by exp(a + b), which saves an exponential.

Run this file, or use it from a command line:

    twc-opt --load examples/own_pass.py model.mlir -p merge-exponentials --check-passes
    twc run --load examples/own_pass.py model.onnx -p merge-exponentials
"""

from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

import twc.tensor as twct
from twc.ops import tensor
from twc.rewrite import apply_patterns, lift, tensor_rewrite_pattern


class MergeMultiply(RewritePattern):
    @tensor_rewrite_pattern
    def match_and_rewrite(self, op: tensor.MultiplyOp):
        if not all(isinstance(factor.owner, tensor.ExpOp) for factor in op.operands):
            return None
        a, b = (lift(factor.owner.operands[0]) for factor in op.operands)
        return twct.exp(a + b)


class MergeExponentials(ModulePass):
    """Replace exp(a) * exp(b) by exp(a + b)."""

    name = "merge-exponentials"

    def apply(self, ctx, op):
        apply_patterns(op, [MergeMultiply()])


if __name__ == "__main__":
    import numpy as np

    import twc

    a, b = twct.Placeholder(8, 32, name="a"), twct.Placeholder(32, name="b")
    merged = twc.ir(twct.exp(a) * twct.exp(b)).apply("merge-exponentials", check=True)
    print(merged)
    assert str(merged).count("tensor.exp") == 1

    x, y = twct.random(8, 32, dtype="float32", seed=0), twct.random(32, dtype="float32", seed=1)
    for target in ("host", "npu16"):
        result = twc.Runtime().execute(twc.lower(merged, target=target), x, y)
        np.testing.assert_allclose(result, np.exp(x) * np.exp(y), rtol=1e-5)
        print(f"{target}: the result matches NumPy's")
