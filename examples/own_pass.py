"""A pass of your own: replace exp(a) * exp(b) by exp(a + b), which saves an exponential.

Run this file, or use it from a command line:

    twc-opt --load examples/own_pass.py model.mlir -p merge-exponentials --check-passes
    twc run --load examples/own_pass.py model.onnx -p merge-exponentials
"""

from dataclasses import dataclass

from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern

from twc.dialects.tensor.ops import ELEMENTWISE_OPS

Add, Exp, Multiply = (ELEMENTWISE_OPS[name] for name in ("add", "exp", "multiply"))


class MergeMultiply(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
        if not (isinstance(op, Multiply) and all(isinstance(factor.owner, Exp) for factor in op.operands)):
            return
        exponents = [factor.owner.operands[0] for factor in op.operands]
        total = Add.build(exponents, op.result_types, location=op.location)
        rewriter.replace(op, [total, Exp.build(total.results, op.result_types, location=op.location)])


@dataclass(frozen=True)
class MergeExponentials(ModulePass):
    """Replace exp(a) * exp(b) by exp(a + b)."""

    name = "merge-exponentials"

    def apply(self, ctx, op):
        PatternRewriteWalker(MergeMultiply()).rewrite_module(op)


if __name__ == "__main__":
    import numpy as np

    import twc
    import twc.tensor as twct

    a, b = twct.Placeholder(8, 32, name="a"), twct.Placeholder(32, name="b")
    merged = twc.ir(twct.exp(a) * twct.exp(b)).apply("merge-exponentials,dce", check=True)
    print(merged)
    assert str(merged).count("tensor.exp") == 1

    x, y = twct.random(8, 32, dtype="float32", seed=0), twct.random(32, dtype="float32", seed=1)
    for target in ("host", "npu16"):
        result = twc.Runtime().execute(twc.lower(merged, target=target), x, y)
        np.testing.assert_allclose(result, np.exp(x) * np.exp(y), rtol=1e-5)
        print(f"{target}: the result matches NumPy's")
