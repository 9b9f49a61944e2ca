"""What torch-mlir writes, against PyTorch; and the hand-written cases, as upstream's own tools rewrite them."""

import numpy as np
import pytest
import torch
from linalg_cases import CASES
from linalg_models import linalg_of, mixed, resnet18, small_bert
from torch import nn
from torch.nn import functional as F
from torch_mlir import ir, passmanager

import twc


def texts_of(linalg):
    return str(linalg), linalg.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)


def check(program, model, inputs):
    with torch.no_grad():
        expected = model(*inputs)
    found = twc.Runtime().execute(program, *(x.numpy() for x in inputs))
    for ours, theirs in zip(*(x if isinstance(x, tuple) else [x] for x in (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("make", [resnet18, small_bert, mixed])
def test_a_model_is_right_and_takes_about_the_cycles_of_its_export(make):
    model, inputs = make()
    custom, generic = map(twc.parse, texts_of(linalg_of(model, inputs)))
    check(twc.lower(generic), model, inputs)
    check(on_chip := twc.lower(custom, "npu16"), model, inputs)
    direct = twc.lower(torch.export.export(model, inputs), "npu16")
    ours, theirs = (twc.Runtime().profile(x, *(x.numpy() for x in inputs)).cycles for x in (on_chip, direct))
    print(f"{make.__name__}: {ours:,} cycles, {ours / theirs:.2f} of torch.export's")
    assert ours <= 1.25 * theirs


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, i):
        return self.function(x) if isinstance(self.function, nn.Module) else self.function(x, i)


OPERATORS = {
    "extremes": lambda x, i: (x.argmax(1), x.max(2)[0], x.argmin(), x.amin((1, 2)), x.cumsum(1)),
    "moves": lambda x, i: (x.flip(1, 3).roll(2, 2), F.pixel_shuffle(x, 2), x.repeat(1, 2, 1, 1), x.tril()),
    "resizes": lambda x, i: (F.interpolate(x, scale_factor=2), F.interpolate(x, (9, 11), mode="bilinear")),
    "gathers": lambda x, i: (
        x[:, i],
        x.index_select(1, i[0]),
        F.grid_sample(x, x[..., :2], align_corners=True),
    ),
    "scatters": lambda x, i: x.index_put((i[0] % 2,), torch.ones(3, 4, 6, 6), accumulate=True),
    "pads": lambda x, i: (F.pad(x, (1, 2, 2, 1), "reflect"), F.pad(x, (1, 2, 2, 1), "replicate")),
    "pools": lambda x, i: (F.adaptive_avg_pool2d(x, (4, 3)), *F.max_pool2d(x, 2, return_indices=True)),
    "activations": lambda x, i: (
        F.gelu(x),
        F.elu(x),
        F.softplus(x),
        x.log_softmax(1),
        x**3,
        x.round(),
        x % 2,
    ),
    "integers": lambda x, i: (i // 2, i % 3, (i > 1) & (i < 3), i.float() / 2, (i > 0).sum(), i << 2, ~i),
    "attention": lambda x, i: F.scaled_dot_product_attention(x, x * 2, x + 1, is_causal=True),
    "vectors": lambda x, i: (x[0, 0] @ x[0, 0, 0], x[0, 0, 0] @ x[0, 0, 1], x.double().sum(0), x.var(1)),
    "norms": nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.RMSNorm(6), nn.InstanceNorm2d(4)),
    "convolutions": nn.Sequential(nn.ConvTranspose2d(4, 6, 3, 2, 1), nn.Conv2d(6, 12, 3, groups=6)),
    "one axis": nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 6, 3, 2, 1), nn.MaxPool1d(2), nn.AvgPool1d(2)),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    torch.manual_seed(0)
    model, inputs = Function(OPERATORS[name]).eval(), (torch.randn(2, 4, 6, 6), torch.randint(4, (2, 3)))
    for text, target in zip(texts_of(linalg_of(model, inputs)), ("host", "npu16"), strict=True):
        check(twc.lower(twc.parse(text), target), model, inputs)


def test_long_attention_runs_in_blocks():
    model, inputs = Function(OPERATORS["attention"]), (torch.randn(1, 2, 4000, 16), torch.zeros(1))
    check(program := twc.lower(twc.parse(str(linalg_of(model, inputs)))), model, inputs)
    assert program.workspace_bytes < 4000 * 4000


def test_a_range(tmp_path):
    model = nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6), nn.Softmax(-1), nn.Flatten(0, 1))
    dims = {"input": {0: torch.export.Dim("batch", max=9)}}
    (path := tmp_path / "m.mlir").write_text(
        str(linalg_of(model, [torch.randn(2, 4, 6)], dynamic_shapes=dims))
    )
    program = twc.lower(path, shapes={"arg0": (range(1, 10), 4, 6)})
    for batch in (1, 9, 4):
        check(program, model, [torch.randn(batch, 4, 6)])


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.is_plain])
def test_upstream_takes_each_hand_written_case_and_means_the_same(name):
    case = CASES[name]
    with ir.Context():
        module = ir.Module.parse(case.text)
        texts = texts_of(module)
        passmanager.PassManager.parse("builtin.module(linalg-generalize-named-ops)").run(module.operation)
    for text in (*texts, str(module)):
        found = twc.Runtime().execute(twc.lower(twc.parse(text)), *case.inputs)
        np.testing.assert_allclose(found, case.meaning(*case.inputs), 1e-5, 1e-5)
