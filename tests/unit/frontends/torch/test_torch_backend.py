"""`torch.compile(model, backend="twc")`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_checks import on_twc, randn

import twc

pytestmark = pytest.mark.usefixtures("programs")


def test_twelve_shapes_take_two_programs(programs):
    model = nn.Linear(4, 3)
    compiled = on_twc(lambda x: model(x).reshape(len(x) * 3) / len(x))
    for rows in [*range(1, 13), *range(3, 13)]:
        assert_close(compiled(randn(rows, 4)), model(randn(rows, 4)).flatten() / rows)
    assert [[(dim.least, dim.most) for dim in program.dims] for program in programs] == [[], [(2, 16)]]


def test_numbers_that_change():
    compiled = on_twc(lambda x, n, scale: x[:n] * scale)
    for n, scale in [(1, 0.5), (2, 1.5), (3, 2.5), (3, -1.0)]:
        assert_close(compiled(randn(4), n, scale), randn(4)[:n] * scale)


def test_a_number_from_data():
    total, scaled = on_twc(lambda x: (x.sum().item(), x * x.max().item()))(torch.tensor([1.0, 3.0]))
    assert (type(total), total, scaled.tolist()) == (float, 4, [3, 9])


def test_changed_weights_are_compiled_again(programs):
    model = nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(300)).eval()
    compiled, x = on_twc(model), randn(2, 300)
    changes = [
        lambda: None,
        lambda: model[0].weight[7, 1].add_(1),
        lambda: model[0].weight.data[7, 2].add_(1),
        lambda: model[0].weight.detach().numpy()[9].sort(),
        lambda: model[0].bias.data[5].fill_(3),
        lambda: model[1].running_mean.add_(1),
        lambda: setattr(model[0], "bias", nn.Parameter(torch.ones(300))),
    ]
    for count, change in enumerate(changes, 1):
        with torch.no_grad():
            change()
            assert_close([compiled(x), compiled(x)], [model(x)] * 2)
        assert len(programs) == count and len(programs[-1].inputs) == 1


def test_without_checksums_only_counted_writes_are_looked_for(programs):
    model = nn.Linear(4, 2)
    compiled = on_twc(model, checksums=False)
    for written, count in (model.bias, 1), (model.bias.data, 1), (model.bias, 2):
        with torch.no_grad():
            written.add_(1)
            compiled(randn(4))
        assert len(programs) == count


def test_instances_of_one_class_keep_their_own_programs(programs):
    apply, models = on_twc(lambda model, x: model(x)), [nn.Linear(4, 2), nn.Linear(4, 2)]
    for model in models * 2:
        assert_close(apply(model, randn(4)), model(randn(4)))
    assert len(programs) == 2


def test_a_buffer_that_keeps_changing_becomes_an_input(programs):
    class Replacing(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(1))

        def forward(self, x):
            self.total = self.total + x
            return self.total * 2

    compiled = on_twc(Replacing())
    assert [compiled(torch.ones(1)).item() for _ in range(7)] == [2, 4, 6, 8, 10, 12, 14]
    assert [len(program.inputs) for program in programs] == [1, 1, 1, 2]


def test_recurrent_layers_reach_the_back_end(programs):
    model = nn.LSTM(3, 2)
    assert_close(torch.compile(model, backend="twc")(randn(4, 3)), model(randn(4, 3)))
    assert len(programs) == 1


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_recurrent_layers_reach_the_back_end_from_any_thread(programs, target):
    model = nn.GRU(3, 2)
    compiled = torch.compile(model, backend="twc", options={"target": target})
    with ThreadPoolExecutor(1) as pool:
        assert_close(pool.submit(compiled, randn(4, 3)).result(), model(randn(4, 3)))
    assert len(programs) == 1


def test_the_simulator(programs):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
    assert_close(on_twc(model, target="npu16")(randn(1, 3, 5, 5)), model(randn(1, 3, 5, 5)))
    assert programs[0].target.name == "npu16"


def test_fused_transformer_layers():
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x, padding = randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        assert_close(on_twc(model)(x, src_key_padding_mask=padding), model(x, src_key_padding_mask=padding))
        attention = model.self_attn
        assert_close(on_twc(attention)(x, x, x, padding), attention(x, x, x, padding))


def test_inputs_and_buffers_are_written(programs):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(3))

        def forward(self, x):
            x[1:] *= 2
            return self.total.add_(x) + 1

    model = Total()
    compiled, x = on_twc(model), torch.ones(3)
    assert [compiled(x).tolist() for _ in range(2)] == [[2, 3, 3], [3, 7, 7]]
    assert (x.tolist(), model.total.tolist(), len(programs)) == ([1, 4, 4], [2, 6, 6], 1)


def test_results_have_pytorchs_strides_and_share_memory_alike():
    def function(x):
        y = x + 1
        return x[1], y, y.T, (x * 2).T, x.bfloat16()

    x = randn(3, 4)
    results = on_twc(function)(x)
    assert_close(results, function(x), check_stride=True)
    results[0].fill_(5), results[1].fill_(6)
    assert (x[1] == 5).all() and (results[2] == 6).all()


def test_training_is_refused():
    loss = on_twc(nn.Linear(4, 2))(randn(4)).sum()
    with pytest.raises(twc.UnsupportedError, match="no gradients"):
        loss.backward()
    with pytest.raises(twc.UnsupportedError, match=r"eval\(\)"):
        on_twc(nn.Sequential(nn.BatchNorm1d(4)))(randn(3, 4))


def test_nothing_falls_back_to_pytorch():
    compiled = torch.compile(lambda x: torch.lgamma(x) + torch.digamma(x), backend="twc")
    with (
        torch._dynamo.config.patch(suppress_errors=True),
        pytest.raises(twc.Error, match=r"lgamma.*\n.*digamma"),
    ):
        compiled(randn(3))


def test_wrong_options():
    with pytest.raises(twc.Error, match="no option 'taget'"):
        on_twc(torch.relu, taget="npu16")(randn(3))
    with pytest.raises(twc.TargetError, match="npu17"):
        on_twc(torch.relu, target="npu17")(randn(3))
