"""The guards, ranges and assertions of PyTorch's programs."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch_checks import assert_same, check_both, export, on_twc, randn

import twc

on_both = pytest.mark.parametrize("target", ["host", "npu16"])
AUTO = {0: Dim.AUTO}


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


class Parity(nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] % 2 == 0 else x - 1


@pytest.fixture(params=["program", "strict", "decomposed", "file"])
def prepared(request, tmp_path):
    def prepare(model, *arguments, **options):
        program = torch.export.export(model, *arguments, **options, strict=request.param == "strict")
        if request.param == "file":
            torch.export.save(program, path := tmp_path / "model.pt2")
            return path
        return program.run_decompositions() if request.param == "decomposed" else program

    return prepare


def test_sizes_that_break_a_guard(prepared):
    program = prepared(Parity(), (randn(8),), dynamic_shapes=[AUTO])
    for target in "host", "npu16":
        with pytest.raises(twc.Error, match=r"guard \(x.size\(\)\[0\] % 2\) == 0, but x is \[5\]"):
            twc.lower(program, target, shapes={"x": (5,)})
        assert_same(
            twc.Runtime().execute(twc.lower(program, target, shapes={"x": (6,)}), randn(6)), randn(6) + 1
        )


def test_guards_between_nested_inputs(prepared):
    class Nested(nn.Module):
        def forward(self, table, *rest, key):
            a, b, c = table["a"], rest[0], key
            return a + 1 if b.shape[0] > c.shape[0] and a.shape[0] != 7 else a

    shapes = {"table": {"a": AUTO}, "rest": (AUTO,), "key": AUTO}
    program = prepared(Nested(), ({"a": randn(8)}, randn(5)), {"key": randn(3)}, dynamic_shapes=shapes)
    names = [spec.name for spec in twc.lower(program).inputs]
    assert twc.lower(program, shapes={names[1]: (4,)}).inputs[1].shape == (4,)
    for name, size in zip(names, (7, 3, 6), strict=True):
        with pytest.raises(twc.Error, match=f"guard .*{name} is \\[{size}\\]"):
            twc.lower(program, shapes={name: (size,)})


def test_a_guard_that_fixes_a_size():
    program = export(lambda x: x + 1 if len(x) % 2 == 0 else x - 1, randn(8), dynamic_shapes=[(AUTO,)])
    with pytest.raises(twc.Error, match=r"guard arguments_0.size\(\)\[0\] == 8"):
        twc.lower(program, shapes={"arguments_0": (5,)})


def test_a_guard_on_a_number():
    program = export(lambda x, n: x * n if n % 3 else x, randn(2), 4, dynamic_shapes=[(None, Dim.AUTO)])
    with pytest.raises(twc.Error, match=r"guard .*% 3.* is 6"):
        twc.lower(program, shapes={"arguments_1": 6})


def test_sizes_below_the_exported_range():
    program = export(lambda x: x + 1 if x.shape[0] > 1 else x - 1, randn(8), dynamic_shapes=[(AUTO,)])
    with pytest.raises(twc.Error, match="exported for 2 to any size, not 1"):
        twc.lower(program, shapes={"arguments_0": (1,)})


def test_guards_that_became_assertions():
    program = export(
        Parity(), randn(8), dynamic_shapes=[AUTO], prefer_deferred_runtime_asserts_over_guards=True
    )
    with pytest.raises(twc.Error, match=r"Mod\(s\d+, 2\)|% 2"):
        twc.lower(program, shapes={"x": (5,)})


plain_assert = {}  # from text, because pytest rewrites the assert statements of this file
exec("def function(x):\n    assert (x > 0).all(), 'positive'\n    return x + 1", plain_assert)


def asynchronous(x):
    torch._assert_async(x.min() > 0, "positive")
    return x + 1


def on_a_number(x):
    torch._check(x.min().item() > 0)
    return x + 1


def on_all_elements(x):
    torch._check_tensor_all(x > 0)
    return x + 1


def on_a_range(x):
    torch.sym_constrain_range(x.min().long().item(), min=1, max=5)
    return x + 1


def in_a_branch(x):
    torch.cond(x[0] > 0, asynchronous, lambda x: x - 1, (x,))
    return x + 1


def in_a_loop(x):
    return torch.while_loop(lambda y: y[0] < 5, lambda y: (asynchronous(y),), (x,))[0]


ASSERTING = [asynchronous, on_a_number, on_all_elements, on_a_range, in_a_branch, in_a_loop]
GOOD, BAD = torch.tensor([1.0, 2]), torch.tensor([1.0, -1])


@on_both
@pytest.mark.parametrize("function", [plain_assert["function"], *ASSERTING])
def test_compiled_assertions(function, target):
    compiled = on_twc(function, target=target)
    assert torch.equal(compiled(GOOD), GOOD + (4 if function is in_a_loop else 1))
    with pytest.raises(twc.ExecutionError):
        compiled(BAD)


@on_both
@pytest.mark.parametrize("function", ASSERTING)
def test_exported_assertions(function, target):
    program = twc.lower(export(function, GOOD), target)
    assert_same(twc.Runtime().execute(program, GOOD), GOOD + (4 if function is in_a_loop else 1))
    with pytest.raises(twc.ExecutionError):
        twc.Runtime().execute(program, BAD)


def test_a_branch_that_is_not_taken_asserts_nothing():
    assert torch.equal(on_twc(in_a_branch)(-GOOD), 1 - GOOD)


@on_both
def test_a_graph_that_only_asserts(target):
    compiled = on_twc(lambda x: torch._assert_async(x.min() > 0, "positive"), target=target)
    assert compiled(GOOD) is None
    with pytest.raises(twc.ExecutionError, match="positive"):
        compiled(BAD)


@on_both
def test_loops_and_branches_that_carry_numbers(target):
    def function(x):
        count, y = torch.while_loop(lambda i, y: y.sum() < 100, lambda i, y: (i + 1, y * x), (0, x.clone()))
        return y, x * count, x * torch.cond(x[0] > 1, lambda: 3, lambda: 4, ())

    check_both(function, lambda: (torch.tensor([2.0, 3]),), target)


def test_a_branch_cannot_write_its_operand():
    compiled = on_twc(lambda x: torch.cond(x[0] > 0, lambda x: x.add_(1) * 2, lambda x: x - 1, (x,)))
    with torch.no_grad(), pytest.raises(twc.UnsupportedError, match="writes a tensor from outside"):
        compiled(randn(2))
