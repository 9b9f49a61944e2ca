"""What autograd and PyTorch's global state see of a compiled function."""

import pytest
import torch
from torch.autograd import forward_ad
from torch_checks import on_twc, randn

import twc

on_both = pytest.mark.parametrize("target", ["host", "npu16"])


@pytest.fixture(autouse=True)
def fresh_state():
    torch.compiler.reset()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        yield


def three():
    return torch.tensor([3.0], requires_grad=True)


def without_grad(x):
    with torch.no_grad():
        return x.view(1)


def in_inference_mode(x):
    with torch.inference_mode(), torch.no_grad():
        return x * 1


@on_both
@pytest.mark.parametrize(
    "function", [lambda x: x.detach(), lambda x: x.data[:1], without_grad, in_inference_mode]
)
def test_no_gradient_flows_where_the_function_cuts_it(function, target):
    x = three()
    y = on_twc(function, target=target)(x)
    assert y.requires_grad == function(x).requires_grad and torch.is_grad_enabled()
    (y * x).sum().backward()
    assert x.grad.item() == 3


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: Reversal.apply(x)])
def test_a_gradient_is_never_taken_around_the_function(function):
    x = three()
    with pytest.raises(twc.UnsupportedError, match="no gradients"):
        torch.autograd.grad((on_twc(function)(x) * x).sum(), x)


def test_history_that_the_function_switches_on_or_writes():
    def function(x, total):
        with torch.enable_grad():
            total.add_(x)
            return x * 2

    total = torch.zeros(1)
    with torch.no_grad():
        y = on_twc(function)(three(), total)
    for tensor in y, total:
        with pytest.raises(twc.UnsupportedError, match="no gradients"):
            tensor.sum().backward()
    assert total.item() == 3


def test_a_write_invalidates_what_autograd_saved():
    x, factor = three(), torch.ones(1)
    product = x * factor
    on_twc(lambda factor: factor.add_(1))(factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_result_that_becomes_a_leaf():
    y = torch.compile(lambda x: (x * 2).detach().requires_grad_(), backend="twc")(three())
    (y * 2).sum().backward()
    assert y.grad.item() == 2


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacrev])
def test_gradients_within_the_function_are_refused(transform):
    with pytest.raises(twc.UnsupportedError, match="no gradients"):
        on_twc(lambda x: transform(lambda y: (y * y).sum())(x))(randn(2))


def test_tangents_are_refused():
    with forward_ad.dual_level(), pytest.raises(twc.UnsupportedError, match="forward mode"):
        on_twc(lambda x: x * 2)(forward_ad.make_dual(randn(2), randn(2)))


@on_both
def test_modes_stay_as_the_function_sets_them(target):
    def function(x):
        torch.set_grad_enabled(False)
        with torch.autocast("cpu"):
            y = x @ x
        return y, x @ x

    compiled = on_twc(function, target=target)
    for size in 2, 2, 3:
        y, z = compiled(torch.ones(size, size, requires_grad=True))
        assert (y.dtype, z.dtype, z.requires_grad) == (torch.bfloat16, torch.float32, False)
        assert not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        torch.set_grad_enabled(True)


def test_other_global_state_is_set_by_every_call():
    compiled = on_twc(lambda x: torch.use_deterministic_algorithms(True) or x + 1)
    for _ in range(2):
        compiled(randn(1))
        was_set = torch.are_deterministic_algorithms_enabled()
        torch.use_deterministic_algorithms(False)
        assert was_set
