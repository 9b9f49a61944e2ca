"""Exported programs: their inputs, outputs, shapes, files and refusals."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch_checks import assert_same, export, randn

import twc
from twc.dialects.tensor.ops import ConstantOp
from twc.frontends.torch.importer import import_program


class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(nn.Linear(10, 20), nn.Softmax(-1))

    def forward(self, x, pairs):
        return self.head(x + pairs.reshape(x.shape[0], 2, 10).sum(1)) / x.shape[0]


@pytest.fixture(scope="module")
def pairs():
    torch.manual_seed(0)
    model, batch = Pairs(), Dim("batch", max=8)
    return model, export(model, randn(3, 10), randn(6, 10), dynamic_shapes=({0: batch}, {0: 2 * batch}))


@pytest.mark.parametrize(
    ("shapes", "batch"), [(None, 3), ({"batch": 5}, 5), ({"x": (1, 10)}, 1), ({"pairs": (8, 10)}, 4)]
)
def test_symbolic_dimensions(pairs, shapes, batch):
    model, exported = pairs
    inputs = randn(batch, 10), randn(2 * batch, 10, seed=1)
    assert_same(twc.Runtime().execute(twc.lower(exported, shapes=shapes), *inputs), model(*inputs))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"rows": 2}, "no dimension or input called 'rows'; it has 'batch', 'x', 'pairs'"),
        ({"batch": 9}, "'batch' was exported for 0 to 8, not 9"),
        ({"batch": -1}, "whole numbers"),
        ({"x": (3, 11)}, r"'x' is \[batch, 10\], which \[3, 11\] does not fit"),
        ({"pairs": (7, 10)}, "does not fit"),
        ({"x": (2, 10), "pairs": (6, 10)}, r"'pairs' is \[4, 10\]"),
    ],
)
def test_wrong_shapes(pairs, shapes, message):
    with pytest.raises(twc.Error, match=message):
        twc.lower(pairs[1], shapes=shapes)


def test_files(pairs, tmp_path):
    model, exported = pairs
    torch.export.save(exported, path := tmp_path / "pairs.pt2")
    assert [(dim.least, dim.most) for dim in twc.lower(path).dims] == [(1, 8)]
    inputs = randn(2, 10), randn(4, 10)
    assert_same(twc.Runtime().execute(twc.lower(path, shapes={"x": (2, 10)}), *inputs), model(*inputs))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(twc.Error, match=r"cannot read .*pairs\.pt2"):
        twc.lower(path)


def test_weights_are_not_copied_and_ops_know_their_modules(pairs):
    model, exported = pairs
    module = import_program(exported)
    arrays = [op.values.array for op in module.walk() if isinstance(op, ConstantOp)]
    assert any(np.shares_memory(array, model.head[0].weight.detach().numpy()) for array in arrays)
    places = {op.name: op.location.desc.data for op in module.walk() if op.name.startswith("tensor.")}
    assert (places["tensor.matmul"], places["tensor.softmax"]) == ("head.0", "head.1")


def test_nested_inputs_and_outputs_are_flattened():
    class Nested(nn.Module):
        def forward(self, pair, scale, *, extra):
            return {"total": pair[0] + pair[1] * scale, "nothing": None, "same": extra["z"]}

    a, b, z = randn(2), randn(2, seed=1), randn(3)
    program = twc.lower(torch.export.export(Nested(), ((a, b), 3), {"extra": {"z": z}}))
    assert [spec.name for spec in program.inputs] == ["pair_0", "pair_1", "extra_z"]
    assert [spec.name for spec in program.outputs] == ["total", "same"]
    assert_same(twc.Runtime().execute(program, a, b, z), (a + 3 * b, z))


def test_every_unsupported_operator_is_named():
    def model(x):
        return torch.lgamma(x) @ torch.linalg.cholesky(x) + torch.rand(2), x[0].repeat_interleave(x[1].long())

    with pytest.raises(twc.UnsupportedError) as refusal:
        twc.lower(export(model, torch.eye(2)))
    lines = str(refusal.value).splitlines()[1:]
    assert [line.split(".")[1] for line in lines] == [
        "lgamma",
        "linalg_cholesky",
        "rand",
        "repeat_interleave",
    ]
    assert "random" in lines[2] and "depend on data" in lines[3]


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.Dropout()], ids=["batch_norm", "dropout"])
def test_training_mode_is_refused(layer):
    with pytest.raises(twc.UnsupportedError, match=r"eval\(\).* \(in 0\)"):
        twc.lower(export(nn.Sequential(layer), randn(3, 4)))


@pytest.mark.parametrize("core", [False, True])
def test_a_written_buffer_is_state_and_inputs_stay_as_they_are(core):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.rows = nn.Buffer(torch.ones(1, dtype=torch.int64)), nn.Buffer(randn(4, 6).T)
            self.x, self.scale = nn.Buffer(randn(4)), nn.Buffer(randn(4))

        def forward(self, x):
            self.rows.index_copy_(0, self.calls, x[None])
            self.x = self.x * self.scale + x
            return self.rows * self.calls.add_(1) + self.x

    def lower(model):
        exported = export(model, randn(4))
        return twc.lower(exported.run_decompositions() if core else exported)

    session = twc.Runtime().session(lower(model := Counter()))
    assert list(session.state) == ["calls", "rows", "x"]
    for step in range(3):
        assert_same(session.execute(randn(4) + step), model(randn(4) + step))
    model.scale = model.rows[:4, 0]
    with pytest.raises(twc.UnsupportedError, match="writes 'rows', which shares memory with 'scale'"):
        twc.lower(export(model, randn(4)))
    with pytest.warns(UserWarning, match="writes its input"):
        program = lower(nn.ReLU(inplace=True))
    x = randn(4)
    assert_same(twc.Runtime().execute(program, x), randn(4).relu())
    assert torch.equal(x, randn(4))
