"""A user's passes and dialects, written with xDSL's own means and twc's public API."""

import re

import numpy as np
import pytest
from xdsl.dialects.builtin import UnitAttr, i64
from xdsl.ir import Block, Dialect
from xdsl.irdl import irdl_op_definition, prop_def, traits_def, var_operand_def, var_result_def
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern
from xdsl.traits import Pure

import twc
import twc.tensor as twct
from twc import ops
from twc.cli.main import main as twc_command
from twc.cli.opt import main as twc_opt
from twc.framework.context import DIALECTS, dialect
from twc.rewrite import apply_patterns, constant_of, dtype_of, lift, shape_of, tensor_rewrite_pattern

pytestmark = pytest.mark.usefixtures("no_users_code")

PLUGIN = """
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern

import twc
from twc.ops import tensor

@irdl_op_definition
class TwiceOp(IRDLOperation):
    name = "toy.twice"
    input = operand_def(TensorType)
    output = result_def(TensorType)
    assembly_format = "$input attr-dict `:` type($input) `->` type($output)"

class LowerTwice(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: TwiceOp, rewriter: PatternRewriter):
        rewriter.replace(op, tensor.AddOp(operands=[op.input, op.input], result_types=[op.output.type]))

class LowerToy(ModulePass):
    name = "lower-toy"

    def apply(self, ctx, op):
        PatternRewriteWalker(LowerTwice()).rewrite_module(op)

twc.register_dialect(Dialect("toy", [TwiceOp]), lowering=LowerToy)
"""
TOY = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = toy.twice %x : tensor<2xf32> -> tensor<2xf32>
  func.return %y : tensor<2xf32>
}
%m = sim.machine() : !sim.machine
%x = sim.input(values = [1, 2]) : tensor<2xf32>
%run = sim.run(%m, %x) : !sim.run
sim.expect_output(%run, values = [2, 4])
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "toy.py").write_text(PLUGIN)
    (tmp_path / "toy.mlir").write_text(TOY)
    return tmp_path


def test_a_stock_dialect_works_in_the_commands(toy, capsys):
    assert twc_opt(["toy.mlir"]) == 1
    assert "there is no dialect 'toy'" in capsys.readouterr().err
    assert twc_opt(["--load", "toy.py", "toy.mlir", "-p", "canonicalize,cse,simulate"]) == 0
    assert "%y = toy.twice %x : tensor<2xf32> -> tensor<2xf32>" in capsys.readouterr().out
    assert twc_opt(["--load", "toy.py", "toy.mlir", "-p", "func.func(lower-toy)"]) == 0
    assert "tensor.add(%x, %x)" in capsys.readouterr().out
    assert twc_opt(["--load", "toy.py", "toy.mlir", "-p", "lower-to-tile,simulate", "--check-passes"]) == 0
    assert twc_command(["compile", "--load", "toy.py", "toy.mlir", "-o", "toy.twx"]) == 0
    assert twc.Runtime().execute(twc.load("toy.twx"), [3, 4]).tolist() == [6, 8]


def test_a_stock_op_is_verified(toy):
    twc.load_plugin("toy.py")
    with pytest.raises(twc.VerificationError, match=r"<text>:2: toy\.twice: result 'output'"):
        twc.parse(
            'func.func @main(%x: tensor<f32>) {\n %y = "toy.twice"(%x) : (tensor<f32>) -> f32 func.return }'
        )
    with pytest.raises(twc.Error, match=r"did you mean 'toy\.twice'"):
        twc.parse(TOY.replace("twice", "twise"))


def test_the_cache_does_not_hide_a_changed_lowering(toy):
    for source, expected in ((PLUGIN, [6, 8]), (PLUGIN.replace("AddOp", "MultiplyOp"), [9, 16])):
        exec(source, {"__name__": "notebook"})
        assert twc.Runtime().execute(twc.lower("toy.mlir"), [3, 4]).tolist() == expected


def pair_dialect(name, replace):
    """A dialect of one op with any operands and results, whose lowering gives `replace(*operands)`."""
    members = {"inputs": var_operand_def(), "outputs": var_result_def(), "traits": traits_def(Pure())}
    kind = irdl_op_definition(type("PairOp", (ops.Op,), {"name": f"{name}.pair", **members}))

    class LowerPair(RewritePattern):
        @tensor_rewrite_pattern
        def match_and_rewrite(self, op: kind):
            return replace(*map(lift, op.inputs))

    class LowerPairs(ModulePass):
        name = "lower-pairs"

        def apply(self, ctx, op):
            apply_patterns(op, [LowerPair()])

    return Dialect(name, [kind]), LowerPairs


PAIR = """func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %a, %b = low.pair(%x) : tensor<2xf32>, tensor<2xf32>
  %c, %d = high.pair(%a) : tensor<2xf32>, tensor<2xf32>
  func.return %b, %d : tensor<2xf32>, tensor<2xf32>
}"""


def test_a_dialect_may_lower_to_another():
    low, lowering = pair_dialect("low", lambda x: (x + 1, x * 3))
    high, _ = pair_dialect("high", None)

    class LowerHigh(RewritePattern):
        def match_and_rewrite(self, op, rewriter):
            if op.name == "high.pair":
                rewriter.replace(op, next(low.operations).build(op.operands, op.result_types))

    class LowerHighs(ModulePass):
        name = "lower-highs"

        def apply(self, ctx, op):
            apply_patterns(op, [LowerHigh()])

    twc.register_dialect(low, lowering)
    twc.register_dialect(high, LowerHighs)
    outputs = twc.Runtime().execute(twc.lower(twc.parse(PAIR)), [1, 2])
    assert [output.tolist() for output in outputs] == [[3, 6], [6, 9]]


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (None, "<text>:2: cannot compile low.pair: give its dialect a lowering"),
        (lambda x: None, "<text>:2: cannot compile low.pair: the pass lower-pairs does not replace it"),
        (lambda x: (x, x[:1]), "LowerPair replaces it by another type, tensor<2xf32>, tensor<1xf32>"),
        (lambda x: 1 / 0, "ZeroDivisionError: division by zero"),
    ],
)
def test_a_missing_or_wrong_lowering_is_named(replace, message):
    low, lowering = pair_dialect("low", replace)
    twc.register_dialect(low, lowering if replace else ())
    with pytest.raises(twc.Error, match=re.escape(message)):
        twc.lower(twc.parse(PAIR.replace("high", "low")))


def test_a_dialect_that_cannot_work_is_refused():
    @irdl_op_definition
    class FlagOp(ops.Op):
        name = "my.flag"
        flag = prop_def(UnitAttr)

    for wrong, message in (
        ("my", "must be of type Dialect"),
        (Dialect("tensor"), "twc has a dialect named 'tensor'"),
        (Dialect("other", [FlagOp]), "must begin with its dialect's"),
        (Dialect("my", [FlagOp]), "cannot show the property 'flag'"),
    ):
        with pytest.raises(twc.Error, match=message):
            twc.register_dialect(wrong)


@pytest.mark.parametrize("name", DIALECTS)
def test_every_op_has_a_public_class(name):
    assert set(vars(getattr(ops, name)).values()) == set(dialect(name).operations)


def test_a_misspelled_class_gets_a_suggestion():
    with pytest.raises(AttributeError, match="did you mean 'MatmulOp'"):
        _ = ops.tensor.MatMulOp


def test_build_takes_what_irdl_takes():
    type = twct.Placeholder(2).form.type
    (x,) = Block(arg_types=[type]).args
    exp = ops.tensor.ExpOp.build(operands=[x], result_types=[type], attributes={"my.tag": UnitAttr()})
    assert ops.tensor.NegateOp.build(operands=[exp], result_types=[type]).source is exp.result
    for operands in ([x, x], [[x, x]]):
        concat = ops.tensor.ConcatOp.build(operands, [type], axis=0, attributes=exp.attributes)
        assert (tuple(concat.operands), concat.axis, list(concat.attributes)) == ((x, x), 0, ["my.tag"])


def test_shapes_types_and_constants_at_each_level():
    ir = twc.ir(twct.Placeholder(3, 8) * np.arange(8, dtype="float32"), "simd8")

    def results(level, kind):
        return [op.results[0] for op in twc.ir(ir, level=level).module.walk() if isinstance(op, kind)]

    (product,), (factor,) = results("tensor", ops.tensor.MultiplyOp), results("tensor", ops.tensor.ConstantOp)
    assert (shape_of(product), dtype_of(product), constant_of(product)) == ((3, 8), np.float32, None)
    assert constant_of(factor).tolist() == list(range(8)) and not constant_of(factor).flags.writeable
    buffer = results("tile", ops.tile.ConstantOp)[0]
    assert (shape_of(buffer)[-1], dtype_of(buffer)) == (8, np.float32)
    assert (8,) in map(shape_of, results("scalar", ops.scalar.LoadOp))
    zero = ops.scalar.ConstantOp.build((), [i64], value=0).result
    assert (shape_of(zero), constant_of(zero).dtype, constant_of(zero).tolist()) == ((), np.int64, 0)
