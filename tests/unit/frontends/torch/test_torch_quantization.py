"""PyTorch's quantizers give the same bits as in eager mode, on ties too."""

import numpy as np
import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves
from torch_checks import check, export, randn

import twc
from twc.frontends.torch.aten.arrays import as_array

TARGETS = pytest.mark.parametrize("target", ["host", "npu16"])
FLOATS = pytest.mark.parametrize(
    ("dtype", "target"),
    [(torch.float32, "host"), (torch.float32, "npu16"), (torch.float16, "host"), (torch.bfloat16, "npu16")],
)
ops = torch.ops.quantized_decomposed

TIES = ((torch.arange(-150, 150) + 0.5) * 0.3).reshape(3, 100)
SCALES, ZEROS = torch.tensor([0.3, 0.1, 0.9]), torch.tensor([3, 0, 7], dtype=torch.int32)
BYTES = (-128, 127, torch.int8)


def assert_identical(function, *inputs, target="host"):
    results = tree_leaves(twc.Runtime().execute(twc.lower(export(function, *inputs), target), *inputs))
    for number, (ours, theirs) in enumerate(zip(results, tree_leaves(function(*inputs)), strict=True)):
        np.testing.assert_array_equal(ours, as_array(theirs), f"result {number}", strict=True)


@FLOATS
def test_fake_quantization(dtype, target):
    def fake(x, scales, zeros):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.3, 3, -128, 127),
            torch.fake_quantize_per_tensor_affine(x, 0.3, 8, 0, 15),
            torch.fake_quantize_per_tensor_affine(x, 0.003, -5, -(2**15), 2**15 - 1),
            torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[0], 0, 255),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -128, 127),
            torch.fake_quantize_per_channel_affine(x.T, SCALES, ZEROS, 1, 0, 255),
            torch.fake_quantize_per_channel_affine(x, scales, zeros + 0.25, 0, -128, 127),
        )

    assert_identical(fake, TIES.to(dtype), SCALES, ZEROS, target=target)


@TARGETS
def test_fake_quantization_of_what_is_not_finite(target):
    x = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30])
    assert_identical(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.5, 3, -8, 7), x, target=target)


def test_learned_fake_quantization():
    def fake(x, scales, zeros):
        return (
            torch._fake_quantize_learnable_per_tensor_affine(x, scales[:1], zeros[:1], 0, 255),
            torch._fake_quantize_learnable_per_channel_affine(x, scales, zeros, 0, 0, 255),
        )

    assert_identical(fake, TIES, SCALES, torch.tensor([2.6, -4, 300]))


@TARGETS
def test_zero_point_outside_the_range_is_an_error(target):
    exported = export(lambda x, z: torch.fake_quantize_per_channel_affine(x, SCALES, z, 0, 0, 7), TIES, ZEROS)
    with pytest.raises(twc.ExecutionError, match="zero_point"):
        twc.Runtime().execute(twc.lower(exported, target), TIES, ZEROS + 1)


@TARGETS
def test_fake_quantized_layer(target):
    weights = randn(3, 100)

    def layer(x):
        x = torch.fake_quantize_per_tensor_affine(x, 0.05, 128, 0, 255)
        return F.linear(
            x, torch.fake_quantize_per_channel_affine(weights, SCALES / 20, 0 * ZEROS, 0, -127, 127)
        )

    x = randn(4, 100, seed=1)
    check(layer, x, target=target)
    assert "4x3xi32>" in str(twc.ir(export(layer, x), level="tile"))


@FLOATS
def test_quantizing_decides_ties_as_pytorch_does(dtype, target):
    def quantize(x, scales, zeros):
        groups = scales.repeat(2)[:, None], zeros.repeat(2)[:, None]
        tokens = scales[:, None], zeros[:, None]
        return (
            ops.quantize_per_tensor(x, 0.3, 3, *BYTES),
            ops.quantize_per_tensor.tensor(x, scales[0], zeros[0], 0, 100, torch.uint8),
            ops.quantize_per_channel(x, scales, zeros, 0, *BYTES),
            ops.quantize_per_channel(x, scales.double(), zeros + 0.5, 0, *BYTES),
            ops.dequantize_per_token(
                ops.quantize_per_token(x, *tokens, *BYTES), *tokens, *BYTES, torch.float32
            ),
            ops.quantize_per_channel_group(x, *groups, *BYTES, 50),
        )

    assert_identical(quantize, TIES.to(dtype), SCALES, ZEROS, target=target)


@FLOATS
def test_choosing_parameters(dtype, target):
    def choose(x):
        return [
            (
                parameters := ops.choose_qparams.tensor(y, -128, 127, 1e-7, torch.int8),
                ops.choose_qparams_symmetric.tensor(y, 0, 255, 1e-7, torch.uint8),
                ops.choose_qparams_per_token_asymmetric(y, torch.int8),
                ops.quantize_per_tensor.tensor(y, *parameters, *BYTES),
            )
            for y in (x, x * 0)
        ]

    assert_identical(choose, randn(5, 9).to(dtype), target=target)


@TARGETS
def test_dynamic_quantization_under_torch_compile(target):
    def round_trips(x):
        whole = ops.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8)
        tokens = ops.choose_qparams_per_token(x, torch.int8)
        return (
            ops.dequantize_per_tensor.tensor(
                ops.quantize_per_tensor.tensor(x, *whole, *BYTES), *whole, *BYTES
            ),
            ops.dequantize_per_token(
                ops.quantize_per_token(x, *tokens, *BYTES), *tokens, *BYTES, torch.float32
            ),
            torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -128, 127),
        )

    x = randn(5, 9)
    compiled = torch.compile(round_trips, backend="twc", fullgraph=True, options={"target": target})
    torch.testing.assert_close(compiled(x), round_trips(x))
