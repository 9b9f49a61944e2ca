"""The walk that every pattern pass uses."""

import pytest
from xdsl.pattern_rewriter import RewritePattern, op_type_rewrite_pattern

import twc
import twc.tensor as twct
from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.tensor.ops import ELEMENTWISE_OPS

Abs, Exp, Negate = (ELEMENTWISE_OPS[name] for name in ("abs", "exp", "negate"))


class DropNegationUnderAbs(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: Abs, rewriter):
        if isinstance(inner := op.source.owner, Negate):
            rewriter.replace(op, Abs(operands=[inner.source], result_types=op.result_types))


class RefuseExp(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: Exp, rewriter):
        raise twc.Error("no exponentials")


def test_new_ops_get_the_matched_location_and_dead_ones_go():
    module = twc.ir(abs(-twct.Placeholder(2))).module
    (location,) = (op.location for op in module.walk() if isinstance(op, Abs))
    assert apply_patterns(module, [RefuseExp(), DropNegationUnderAbs()])
    assert [(type(op), op.location) for op in module.walk() if op.results] == [(Abs, location)]
    assert not apply_patterns(module, [DropNegationUnderAbs()])


def test_a_refusal_comes_without_a_print_of_the_module():
    with pytest.raises(twc.Error, match="no exponentials") as caught:
        apply_patterns(twc.ir(twct.exp(twct.Placeholder(2))).module, [RefuseExp()])
    assert not hasattr(caught.value, "__notes__")
