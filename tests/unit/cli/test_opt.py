"""The habits of mlir-opt in twc-opt: nested pipelines, dumps, expected errors and discardable attributes."""

import re

import pytest
from xdsl.dialects.builtin import UnitAttr
from xdsl.passes import ModulePass

import twc
import twc.tensor as twct
from twc.cli.opt import main
from twc.passes.pipeline import passes_to

TWICE = """
func.func private @helper() { func.return }
%unused = tensor.constant(values = Values(f32, [], [2.0])) : tensor<f32>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = tensor.exp(%x) : tensor<4xf32>
  %b = tensor.exp(%x) : tensor<4xf32>
  %c = tensor.add(%a, %b) : tensor<4xf32>
  func.return %c : tensor<4xf32>
}
"""
WRONG = "%m = sim.machine(threads = 0) : !sim.machine"


@pytest.fixture
def opt(tmp_path, capsys, monkeypatch):
    def run(text, *flags):
        (tmp_path / "a.mlir").write_text(text)
        return main(["a.mlir", *flags]), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    "flag",
    [
        "--pass-pipeline=builtin.module(func.func(cse,dce))",
        "-pass-pipeline=builtin.module( set-target{target=simd8}, any(cse), func.func() )",
        "--passes=func.func(cse)",
    ],
)
def test_a_nested_pass_runs_on_the_functions_only(opt, flag):
    status, output, _ = opt(TWICE, flag)
    assert status == 0
    assert re.findall(r"@\w+|%unused|tensor\.exp", output) == ["@helper", "%unused", "@main", "tensor.exp"]


def test_a_users_nested_pass_sees_one_function_at_a_time():
    seen = []

    class ListFunctions(ModulePass):
        name = "list-functions"

        def apply(self, ctx, op):
            seen.append([function.sym_name.data for function in op.ops])

    ir = twc.parse(TWICE).apply("builtin.module(func.func(list-functions,simplify),dce,lower-to-tile)")
    assert (seen, ir.level) == ([["helper"], ["main"]], "tile")


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("builtin.module(func.func(cse)", "builtin.module( lacks its ')'"),
        ("cse)", "')' is unexpected"),
        ("cse dce", "'dce' is unexpected"),
        ("cse,,dce", "',' is unexpected"),
        ("builtin.module(func.fun(cse))", "not on 'func.fun': did you mean 'func.func'?"),
        ("func.func(builtin.module(cse))", "there is no builtin.module inside func.func"),
        ("func.func(canonicalise)", "there is no pass 'canonicalise': did you mean 'canonicalize'?"),
        ("set-target{taget=npu16}", "has no option 'taget': did you mean 'target'?"),
        ("set-target{target=1}", "wrong options for the pass set-target"),
        ("set-target{target=a.toml}", "a path needs quotes"),
        ("set-target{target=npu16", "cannot read the pipeline"),
        ('set-target{target="a),}.toml"}', "a),}.toml"),
        (
            "select-opcodes",
            "works at the scalar level, and the IR is at the tensor level: run lower-to-scalar",
        ),
        ("lower-to-tile,simplify", "works at the tensor level, and the IR is at the tile level"),
        ("lower-to-opcodes,plan-arena", "works at the tile level, and the IR is at the opcode level"),
    ],
)
def test_a_wrong_pipeline_is_explained(pipeline, message):
    with pytest.raises(twc.Error, match=re.escape(message)):
        twc.ir(twct.exp(twct.Placeholder(4))).apply(pipeline)


@pytest.mark.parametrize(
    ("flags", "dumps"),
    [
        ("--print-ir-after-all", ["After cse", "After dce"]),
        ("--mlir-print-ir-after-all --mlir-print-ir-after-change", ["After cse"]),
        ("-print-ir-after-change", ["After cse"]),
        ("--print-ir-after=dce --mlir-print-ir-before=cse", ["Before cse", "After dce"]),
        ("--print-ir-after=dce --print-ir-after-change", []),
        ("--print-ir-before-all", ["Before cse", "Before dce"]),
    ],
)
def test_dumps_go_to_stderr(opt, flags, dumps):
    _, plain, _ = opt(TWICE, "-p", "cse,dce")
    status, output, errors = opt(TWICE, "-p", "cse,dce", *flags.split())
    assert (status, output) == (0, plain)
    headers = re.findall(r"^// -----// IR Dump (\w+) \w+ \((\w+)\) //----- //\nbuiltin", errors, re.MULTILINE)
    assert list(map(" ".join, headers)) == dumps


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        (f"// expected-error @+1 {{{{must be positive}}}}\n{WRONG}", []),
        (f"{WRONG} // expected-error-re {{{{must {{{{[a-z]{{2}}}}}} positive}}}}", []),
        (WRONG, ["1: unexpected error: sim.machine"]),
        (
            f"{WRONG} // expected-error {{{{negative}}}}",
            ["1: unexpected", '1: expected error "negative" was not'],
        ),
        (f"// expected-error {{{{positive}}}}\n{WRONG}", ["2: unexpected", "1: expected error"]),
        (f"{WRONG} // expected-warning {{{{positive}}}}", ["1: unexpected", "1: expected warning"]),
        ("tensor.x() // expected-error {{only in the quoted line}}", ["1:1: unexpected", "1: expected"]),
        (f"// expected-error @below {{{{x}}}}{TWICE}// -----\n{WRONG}", ["1: expected", "11: unexpected"]),
        (f"{WRONG} // expected-error positive", ["1: write this comment as in"]),
    ],
)
def test_expected_errors_are_checked(opt, text, problems):
    status, _, errors = opt(text, "--verify-diagnostics", "--split-input-file")
    assert status == bool(problems)
    for line, problem in zip(errors.splitlines(), problems, strict=True):
        assert line.startswith(f"twc-opt: a.mlir:{problem}")


def test_a_filecheck_test_without_expected_errors_gets_the_error_printed(opt):
    status, output, _ = opt(f"// CHECK: positive\n{WRONG}", "--verify-diagnostics")
    assert (status, output) == (0, "a.mlir:2: sim.machine: 'threads' and 'max_steps' must be positive\n")


def test_a_syntax_error_points_at_its_place(opt):
    status, output, _ = opt("func.func @main() {\n  tensor.expp()\n}", "--parsing-diagnostics")
    assert (status, output.splitlines()[1:]) == (0, ["  tensor.expp()", "  ^"])


# The ops that these passes build anew, although they only move them or change their registers.
KEPT = {
    "decompose": ["tensor.constant"],
    "fuse-loops": ["tensor.generic"],
    **dict.fromkeys(("coalesce-moves", "schedule-opcodes", "allocate-registers"), ("opcode.fma",)),
}


def tagged(ir):
    copy = twc.IR(ir.module.clone())
    for op in copy.module.walk():
        op.attributes["my.tag"] = UnitAttr()
    return copy


@pytest.mark.parametrize("target", ["simd8", "npu16"])
def test_attributes_print_parse_and_survive_at_every_step(target):
    x = twct.Placeholder(6, 20)
    ir = twc.ir(twct.Softmax(twct.Relu(x @ twct.random(20, 8, dtype="float32")) + 1), target)
    for step in passes_to(ir.module, "opcode"):
        before, after = tagged(ir), ir.apply(step)
        result = before.apply(step)
        if str(after) == str(ir):
            assert str(result) == str(before), step.name
        main = next(op for op in result.module.ops if op.name == "func.func" and op.sym_name.data == "main")
        assert "my.tag" in result.module.attributes and "my.tag" in main.attributes, step.name
        if step.name in KEPT:
            kept = [op for op in result.module.walk() if op.name in KEPT[step.name]]
            assert kept and all("my.tag" in op.attributes for op in kept), step.name
        if after.level != ir.level:
            assert str(twc.parse(str(before))).count("my.tag") == len(list(before.module.walk()))
        ir = after
