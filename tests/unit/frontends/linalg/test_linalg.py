"""Upstream MLIR that is written by hand. tests/models has what torch-mlir writes."""

import math
import operator
import random
import re

import numpy as np
import pytest
from command_line import run
from linalg_cases import CASES, Case, generic

import twc


def execute(text, *inputs, target=None):
    return twc.Runtime().execute(twc.lower(twc.parse(text), target), *inputs)


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", CASES)
def test_meaning(name, target, without_trials):
    case = CASES[name]
    found = execute(case.text, *case.inputs, target=target)
    np.testing.assert_allclose(found, case.meaning(*case.inputs), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("unsigned matmul", r"matmul.*\n"),
        ("quantized matmul", r"tensor.matmul\(%\w+, %\w+\) : tensor<5x3xi32>"),
        ("convolution", "tensor.conv"),
        ("quantized convolution", "tensor.conv"),
        ("depthwise convolution", "groups = 3"),
        ("pool of a padded image", "tensor.pool"),
    ],
)
def test_products_and_windows_are_found(name, op):
    assert re.search(op, str(twc.parse(CASES[name].text)))


SPECIAL = np.float32([np.nan, -np.inf, -1, -0.0, 0, 1, np.inf])
RELATIONS = {name: getattr(operator, name) for name in ("eq", "gt", "ge", "lt", "le", "ne")}


@pytest.mark.parametrize("predicate", [kind + name for kind in "ou" for name in RELATIONS])
def test_comparisons_and_clamps_keep_nan_and_the_sign_of_zero(predicate):
    body = f"""%zero = arith.constant dense<0.0> : A
    %0 = arith.cmpf {predicate}, %a, %zero : A
    %1 = arith.select %0, %a, %zero : tensor<7xi1>, A
    %2 = arith.select %0, %zero, %a : tensor<7xi1>, A
    %y = tensor.concat dim(0) %1, %2 : (A, A) -> Y"""
    holds = np.where(np.isnan(SPECIAL), predicate[0] == "u", RELATIONS[predicate[1:]](SPECIAL, 0))
    expected = np.concatenate([np.where(holds, SPECIAL, 0), np.where(holds, 0, SPECIAL)])
    assert execute(Case("7xf32 14xf32", body, None).text, SPECIAL).tobytes() == expected.tobytes()


ARGMAX = (
    generic(
        "i, j -> i, j; i; i",
        "pr",
        "ins(%a : A) outs(%b, %c : B, C)",
        """^bb0(%x: f32, %best: f32, %at: i64):
    %j = linalg.index 1 : index
    %k = arith.index_cast %j : index to i64
    %0 = arith.maximumf %x, %best : f32
    %1 = arith.cmpf ogt, %x, %best : f32
    %2 = arith.select %1, %k, %at : i64
    linalg.yield %0, %2 : f32, i64""",
    )
    .replace("%y =", "%v, %y =")
    .replace("-> Y", "-> (B, C)")
)


def with_shapes(folder, types, body, **shapes):
    (path := folder / "m.mlir").write_text(Case(types, body, None).text)
    return twc.ir(path, shapes=shapes)


@pytest.mark.parametrize("length", [4, range(1, 9)])
def test_the_position_of_the_best_is_found_without_a_loop(tmp_path, length):
    ir = with_shapes(tmp_path, "4x?xf32 4xf32 4xi64 4xi64", ARGMAX, a=[4, length])
    x = np.float32([[1, 5, 5, 2], [1, 2, math.nan, 9], [math.nan, 1, 2, 3], [1, 2, 3, 4]])
    assert twc.Runtime().execute(twc.lower(ir), x, [-math.inf] * 3 + [4], [-1] * 4).tolist() == [1, 1, -1, -1]
    assert "tensor.for" not in str(ir)


def test_a_range_may_be_the_sum_of_others_and_pass_through_a_narrow_integer(tmp_path):
    body = """%0 = tensor.concat dim(0) %b, %c : (B, C) -> A
    %1 = linalg.add ins(%0, %a : A, A) outs(%a : A) -> A
    %c0 = arith.constant 0 : index
    %one = arith.constant 1 : i32
    %n = tensor.dim %1, %c0 : A
    %m = arith.index_cast %n : index to i32
    %shape = tensor.from_elements %one, %m : tensor<2xi32>
    %y = tensor.reshape %1(%shape) : (A, tensor<2xi32>) -> Y"""
    ir = with_shapes(tmp_path, "?xf32 ?xf32 ?xf32 ?x?xf32", body, **{x: [range(1, 9)] for x in "abc"})
    assert twc.Runtime().execute(twc.lower(ir), [1, 2, 3], [10], [20, 30]).tolist() == [[11, 22, 33]]


def test_the_entry_is_the_function_that_no_other_calls():
    text = CASES["a trait, comments and a call in a region"].text.replace("@main", "@forward")
    assert len(twc.lower(twc.parse(text)).inputs) == 1
    with pytest.raises(twc.Error, match="it has @forward, @other"):
        twc.parse(text + "func.func @other(%a: f32) -> f32 { return %a : f32 }")


GENERIC_SYNTAX = """#map = affine_map<(d0) -> (d0)>
"builtin.module"() ({
  "func.func"() <{function_type = (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>, sym_name = "forward"}> ({
  ^bb0(%x: tensor<?xf32> loc("a.py":1:2), %w: tensor<?xf32>):
    %0 = "arith.constant"() <{value = dense_resource<scale.float32> : tensor<f32>}> : () -> tensor<f32>
    %1 = "func.call"(%0) <{callee = @element}> : (tensor<f32>) -> f32 loc(#loc3)
    %2 = "linalg.generic"(%x, %w) <{indexing_maps = [#map, #map], iterator_types = [#linalg.iterator_type<parallel>],
        operandSegmentSizes = array<i32: 1, 1>}> ({
    ^bb0(%a: f32, %b: f32):
      %3 = "arith.cmpf"(%a, %1) <{fastmath = #arith.fastmath<none>, predicate = 4 : i64}> : (f32, f32) -> i1
      "cf.assert"(%3) <{msg = "x is \\22large\\22"}> : (i1) -> ()
      %4 = "math.fma"(%a, %1, %b) : (f32, f32, f32) -> f32
      "linalg.yield"(%4) : (f32) -> ()
    }) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    "func.return"(%2) : (tensor<?xf32>) -> ()
  }) : () -> ()
  func.func private @element(%t: tensor<f32>) -> f32 {
    %0 = tensor.extract %t[] : tensor<f32>  // a comment
    return %0 : f32
  }
}) : () -> ()
#loc3 = loc(callsite("f" at fused["a.py":3:0, unknown]))
{-#
  dialect_resources: { builtin: { scale.float32: "0x0400000000002041" } }
#-}
"""


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_the_generic_syntax_with_ranges_calls_and_an_assertion(tmp_path, saved):
    (path := tmp_path / "m.mlir").write_bytes(saved(GENERIC_SYNTAX).encode())
    program = twc.lower(path, shapes={"x": [range(1, 9)], "w": [range(1, 9)]})
    assert len(program.dims) == 1 and twc.Runtime().execute(program, [1, 2], [3, 4]).tolist() == [13, 24]
    with pytest.raises(twc.ExecutionError, match=r'm\.mlir:7.*x is "large"'):
        twc.Runtime().execute(program, [10], [1])
    with pytest.raises(twc.Error, match=r"'x' is a tensor<\?xf32>: give its sizes, as in --shape x=N"):
        twc.lower(path)


def test_a_sweep_gives_shapes_to_it_and_not_to_twcs_own_ir(tmp_path):
    (upstream := tmp_path / "upstream.mlir").write_text(GENERIC_SYNTAX)
    twc.parse(CASES["matmul"].text).save(own := tmp_path / "own.mlir")
    rows = twc.sweep([upstream, own], {"vector.lanes": [8]}, shapes={"x": [4], "w": [4]}, workers=1)
    assert [row["cycles"] > 0 for row in rows] == [True, True]


def test_the_commands_take_it(tmp_path, capsys):
    (path := tmp_path / "m.mlir").write_text(CASES["matmul"].text)
    assert "tensor.matmul" in run(capsys, "opt", path).out
    assert "m.mlir:2" in run(capsys, "profile", path, "--target", "npu16").out


def test_all_that_is_lacked_is_listed_with_its_lines():
    body = """%0 = math.ctlz %a : A
    %1 = scf.for %i = %lo to %hi step %s iter_args(%x = %0) -> (A) {
      %2 = "tosa.abs"(%x) : (A) -> A
      scf.yield %2 : A
    }
    %y = math.ctlz %1 : A"""
    with pytest.raises(twc.UnsupportedError) as caught:
        twc.parse(Case("4xi32 4xi32", body, None).text)
    listed = ["math.ctlz: lines 2, 7", "scf.for: line 3", "tosa.abs: line 4", "scf.yield: line 5"]
    assert [line.strip() for line in str(caught.value).splitlines()[1:5]] == listed


@pytest.mark.parametrize(
    ("types", "body", "message"),
    [
        ("4xi4 4xi4", "%y = arith.addi %a, %a : A", "the type tensor<4xi4>: lines 1, 2"),
        ("4xf32 4xf32", "%y = arith.addf %a, %q : A", "<text>:2: %q is not defined"),
        ("4xf32 4xf32", "%y = arith.addf %a %a : A", "<text>:2: expected ':'"),
        ("4xf32 5xf32", "%y = math.exp %a : Y", r"<text>:2: math.exp: it gives float32\[4\]"),
        ("4xf32 4xf32", "%y = arith.constant dense<[1.0, 2.0]> : Y", "2 numbers do not make a tensor<4xf32>"),
        ("4xf32 4xf32", "%y = arith.constant dense_resource<__elided__> : Y", "without eliding"),
        ("4xf32 4xf32", "%y = tensor.extract_slice %a[1] [4] [1] : A to Y", "reaches outside"),
        ("4xi32 4xi32", "%y = linalg.map { math.ctlz } ins(%a : A) outs(%a : A)", "ctlz is not supported"),
        (
            "5xf32 3xf32 7xf32 7xf32",
            CASES["sums that overlap, as pp"].body.replace("addf", "subf"),
            "points may share an element",
        ),
        (
            "4x6xf32 4xf32 4x6xf32",
            CASES["outputs with different loops"].body.replace("exp %x", "exp %sum"),
            "depends on one with other loops",
        ),
        ("5x7xf32 6x3xf32 5x3xf32 5x3xf32", CASES["matmul"].body, "d2 both 7 and 6 steps"),
        ("1x6x7x3xf32 3x2x3x4xf32 1x3x5x4xf32 1x3x5x4xf32", CASES["convolution"].body, "reaches outside"),
    ],
)
def test_mistakes(types, body, message):
    with pytest.raises(twc.Error, match=message):
        twc.parse(Case(types, body, None).text)


def test_a_huge_splat_takes_no_memory():
    body = "%0 = arith.constant dense<1.5> : A\n%y = arith.addf %a, %0 : A"
    assert "tensor.add" in str(twc.parse(Case("100000x100000xbf16 100000x100000xbf16", body, None).text))


def test_a_damaged_text_gives_a_result_or_an_error():
    rng, texts, refused = (
        random.Random(0),
        [GENERIC_SYNTAX.replace("?", "3"), *(x.text for x in CASES.values())],
        0,
    )
    for _ in range(1000):
        words = re.findall(r"\w+|\s+|.", rng.choice(texts))
        words[rng.randrange(len(words))] = rng.choice(["", rng.choice(words)])
        try:
            twc.parse("".join(words))
        except twc.Error:
            refused += 1
    assert refused > 300
