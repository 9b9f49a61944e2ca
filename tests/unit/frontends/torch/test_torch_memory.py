"""Storages, offsets, strides and aliases, against PyTorch's eager mode."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch_checks import assert_same, check, check_both, check_compiled, export, on_twc, randn

import twc

on_both = pytest.mark.parametrize("target", ["host", "npu16"])


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def channels_last():
    return (torch.arange(24.0).reshape(2, 3, 2, 2).contiguous(memory_format=torch.channels_last),)


@on_both
def test_operators_that_return_their_operand(target):
    returning = [
        lambda h: F.dropout(h, training=False),
        lambda h: F.dropout(h, 0.0, training=True),
        lambda h: F.alpha_dropout(F.feature_alpha_dropout(F.dropout1d(h, training=False))),
        lambda h: h.contiguous().to(torch.float32).type_as(h).float().cpu(),
        lambda h: h.reshape(4).flatten().conj_physical().positive().reshape(2, 2),
        lambda h: torch.einsum("ij->ji", h),
    ]
    copying = [lambda h: h.T.reshape(4).view(2, 2), lambda h: h.roll(0, 0), lambda h: F.pad(h, (0, 0))]

    def function(x):
        return [torch.relu_(f(h)) + h for f in returning + copying for h in [x * 2]]

    check_both(function, lambda: (torch.tensor([[-2.0, -1], [0, 1]]),), target)


def test_dropout_in_place_writes_nothing():
    check(nn.Sequential(nn.Dropout(inplace=True), nn.Tanh()).eval(), randn(3))


@on_both
def test_offsets_count_from_the_start_of_the_storage(target):
    def function(x):
        scattered = x.as_strided_scatter(x[:2] * -1, (2,), (1,), 4)
        return x.as_strided((2,), (1,), 4), x[1:].as_strided((2, 2), (1, 2)), scattered

    check_both(function, lambda: (torch.arange(12.0)[4:10],), target)


def test_offsets_survive_in_files(tmp_path):
    x = torch.arange(12.0)[4:10]
    torch.export.save(export(lambda x: x.as_strided((2,), (1,), 4), x), tmp_path / "model.pt2")
    assert twc.Runtime().execute(twc.lower(tmp_path / "model.pt2"), x).tolist() == [4, 5]


@on_both
def test_each_call_has_its_own_offset_and_surroundings(target):
    def function(x):
        x.as_strided((2,), (1,), 0).add_(x[:2])
        return x.as_strided((3,), (2,), 3) * 2

    makers = [lambda start=start: (torch.arange(12.0)[start : start + 6],) for start in (4, 2)]
    check_compiled(function, *makers, target=target)


def test_gaps_are_read_from_the_storage():
    check_compiled(lambda x: x.as_strided((4,), (1,)) + 1, lambda: (torch.arange(12.0)[2::2],))


def test_an_exported_program_has_only_the_elements_of_its_inputs():
    x = torch.arange(12.0)[4:10]
    with pytest.raises(twc.UnsupportedError, match="outside its tensor's elements"):
        twc.lower(export(lambda x: x.as_strided((2,), (1,), 0), x))
    resizable = export(lambda x: x.as_strided((2,), (1,), 4), x, dynamic_shapes=[({0: Dim.AUTO},)])
    with pytest.raises(twc.UnsupportedError, match="does not tell where its elements lie"):
        twc.lower(resizable, shapes={"arguments_0": (7,)})


@on_both
def test_results_have_the_strides_of_the_cpu_kernels(target):
    def function(x):
        results = x.roll(1, 1), x.flip(1), x.cumsum(1), x.tril(), F.pad(x, (1, 1)), x.softmax(1), x.sort(1)[0]
        return results, [y.as_strided((4,), (1,)) for y in results]

    check_both(function, channels_last, target)


def test_strides_decide_whether_reshape_copies():
    def function(x):
        y = x.roll(1, 1)
        y.reshape(-1).add_(1), y.permute(0, 2, 3, 1).reshape(-1).mul_(2)
        return y

    check_both(function, channels_last, "host")


@on_both
def test_inputs_that_share_memory(target):
    def function(a, b):
        a.mul_(2)
        return a + b, b.add_(1)

    def arguments(first, second):
        return lambda: ((x := torch.arange(9.0))[first], x[second])

    separate = arguments(slice(0, 4), slice(4, 8))
    overlapping = [arguments(slice(0, 4), slice(start, start + 4)) for start in (0, 2)]
    check_compiled(function, separate, *overlapping, separate, target=target)


def test_an_input_that_shares_memory_with_a_weight_or_as_another_type():
    def function(x, weight, bits):
        x.add_(1)
        return weight * 2, bits + 1

    def arguments():
        x = torch.arange(4.0)
        return x, nn.Parameter(x[1:], requires_grad=False), x.view(torch.int16)

    check_compiled(function, arguments, arguments)


def test_writing_part_of_an_expanded_input():
    check_compiled(lambda x: x[0].add_(1) + x, lambda: (torch.arange(3.0).expand(2, 3),))


def test_overlap_between_two_storages_is_refused():
    memory = np.ones(4, np.float32)
    with pytest.raises(twc.UnsupportedError, match="shares memory"):
        on_twc(lambda a, b: a.add_(1) + b)(torch.from_numpy(memory[1:]), torch.from_numpy(memory[:3]))


def test_results_that_are_views():
    def function(x):
        y = x + 1
        views = (
            x[1:],
            x.detach(),
            F.dropout(x, training=False),
            x.view(torch.int16),
            x[x[0, :3].argmax().item()],
        )
        return views, y[1:, ::2], y.view(torch.uint8), (x * 2)[:1].expand(5, 4), x.roll(0, 0), x.clone()

    makers = [lambda start=start: (randn(9, 4, seed=start)[start : start + 3],) for start in (0, 5)]
    check_compiled(function, *makers)


@on_both
def test_views_as_types_of_other_widths(target):
    def function(x):
        y = x.clone()
        y.view(torch.uint8)[:, 3::4] ^= 128  # the signs
        wide = y.view(torch.int64)
        return (
            y,
            wide,
            x.view(torch.int16)[:, 1::2].contiguous().view(torch.bfloat16),
            (x > 0).view(torch.int32),
        )

    check_both(function, lambda: (randn(3, 4),), target)


def test_writes_through_complex_views():
    def function(x):
        z = torch.view_as_complex(x.clone())
        conjugate = z.conj()
        z.imag.mul_(2)
        conjugate[0] = z[1] * 3
        return torch.view_as_real(z), conjugate.imag + 0

    check_both(function, lambda: (randn(3, 2),), "host")


@on_both
def test_a_row_that_data_chooses_is_a_view(target):
    def function(x, i):
        y = x.clone()
        row = y.select(0, (i + 0).item())
        row.add_(10)
        y.mul_(2)
        return y, row + 1

    check_both(function, lambda: (randn(3, 4), torch.tensor(-2)), target)


def test_overlapping_writes_whose_order_does_not_matter():
    def function(x):
        y, z = x.clone(), x.clone()
        y[:, :-1] = y[:, 1:]
        y[:] = y[0]
        z[0].unfold(0, 2, 1).fill_(3)
        return y, z.mul_(z)

    check_both(function, lambda: (randn(3, 4),), "host")


@pytest.mark.parametrize(
    "write",
    [lambda y: y.add_(y.T), lambda y: y[:, 1:].copy_(y[:, :-1]), lambda y: y[0].unfold(0, 2, 1).add_(1)],
    ids=["transposed", "shifted", "windows"],
)
def test_overlapping_writes_whose_order_matters_are_refused(write):
    with pytest.raises(twc.UnsupportedError, match="clone"):
        twc.lower(export(lambda x: write(x + 1), randn(3, 3)))


def test_an_exported_program_loses_no_write():
    with pytest.raises(twc.UnsupportedError, match="writes its input 'arguments_0', which a program cannot"):
        twc.lower(export(lambda cache, x: cache.add_(x).sum(), randn(3), randn(3)))
    x = randn(4)
    with pytest.raises(twc.UnsupportedError, match="shares memory with 'arguments_1'"):
        twc.lower(export(lambda a, b: (a.add_(1), b * 2), x[1:], x[:3]))


@pytest.mark.parametrize("checksums", [True, False])
def test_weights_whose_memory_moves(checksums):
    model, x = nn.Linear(300, 300), randn(300)
    compiled = on_twc(model, checksums=checksums)
    changes = [
        lambda: None,
        model.share_memory,
        lambda: setattr(model.weight, "data", model.weight.data.T),
        lambda: model.bias.set_(torch.ones(300)),
    ]
    with torch.no_grad():
        for change in changes:
            change()
            torch.testing.assert_close(compiled(x), model(x))
        model.weight.untyped_storage().resize_(0)
        with pytest.raises(twc.Error, match="was freed"):
            compiled(x)


@on_both
def test_inputs_results_and_weights_can_still_be_resized(target):
    model, x = nn.Linear(4, 4).requires_grad_(False), randn(4)
    program = twc.lower(export(model, x), target)
    y, expected = on_twc(model, target=target)(x), model(x)
    twc.Runtime().execute(program, x)
    for tensor in x, y, model.weight:
        tensor.resize_(100).zero_()
    assert_same(twc.Runtime().execute(program, randn(4)), expected)


def test_an_input_whose_storage_was_freed():
    program, x = twc.lower(export(torch.relu, randn(4))), randn(4)
    x.untyped_storage().resize_(0)
    with pytest.raises(twc.Error, match="not an array on the CPU"):
        twc.Runtime().execute(program, x)


def test_ir_keeps_the_weights_that_it_was_made_with():
    model, x = nn.Linear(30, 30).requires_grad_(False), randn(30)
    ir, expected = twc.ir(export(model, x)), model(x)
    model.weight.zero_()
    model.share_memory()
    assert_same(twc.Runtime().execute(twc.lower(ir), x), expected)
