"""ATen operators against PyTorch, several to a program."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_checks import Function, check, export, randn

import twc

X, Y = randn(3, 5), randn(3, 5, seed=1)
IMAGE = randn(1, 4, 7, 6)
INTEGERS = torch.tensor([[-7, 7, 0, 3, -1], [5, -4, 2, 9, 1], [2, 2, -3, 8, 6]])
INDICES = torch.tensor([[0, 2, 1], [4, 0, 3]])


def test_promotion():
    def mixed(x, n, byte, double):
        return (
            (n + 0.5, n / 2, n * True, n.sqrt(), x * double, byte * double, byte + 200, byte + n[0, 0]),
            (byte + n[0], byte == -1, n < 2.5, (n > 0) + (n > 2), (n > 0).sum(), byte.cumsum(0)),
            (
                torch.where(n > 0, n, x),
                torch.cat([n, x]),
                n.clamp(0.5, 4),
                x.half() * 3 + x.bfloat16(),
                2 ** byte[:2],
            ),
        )

    check(
        mixed, X, INTEGERS, torch.tensor([1, 3, 100, 200, 255], dtype=torch.uint8), torch.tensor(0.1).double()
    )


def test_divisions_and_special_values():
    def divide(n, x):
        return (
            (n // 2, n % -3, n.fmod(3), n.div(-2, rounding_mode="trunc"), x.div(0.3, rounding_mode="floor")),
            (x.round(), x.sign(), x.relu(), x.nan_to_num(), x.signbit(), x.fmax(x.flip(0)), x.max(), 1 - n),
        )

    check(divide, INTEGERS, torch.tensor([0.5, 1.5, -2.5, -0.0, torch.nan, 7]))


def test_activations():
    functions = (
        F.gelu,
        F.silu,
        F.mish,
        F.selu,
        F.celu,
        F.relu6,
        F.softplus,
        F.hardswish,
        F.logsigmoid,
        F.softsign,
    )
    check(lambda x: [*(f(4 * x) for f in functions), F.gelu(x, approximate="tanh"), F.glu(x[:, 1:])], X)


def test_reductions_and_orders():
    def reduce(x):
        return (
            (x.sum(1, keepdim=True), x.mean((0, 1)), x.amax(0), x.min(1), x.var(1), x.std(), x.norm(dim=0)),
            (x.logsumexp(1), (x > 1).any(0), x.sort(descending=True), x.topk(2, 0), x.median(1), x.cummax(1)),
            (x[0, 0].sum(0), x.log_softmax(0), x[:0].sum(0)),
        )

    check(reduce, X)


def test_movement():
    def move(x):
        return (
            (x.permute(0, 2, 3, 1)[..., 1::2], x.chunk(3, 2), x[0, 0].diagonal(1), x.roll((1, -2), (2, 3))),
            (
                F.pad(x, (1, -1, 2, 0), value=3),
                F.pad(x, (2, 1, 1, 2), "reflect"),
                F.pad(x, (1, 1, 1, 0), "circular"),
            ),
            (
                x.unfold(2, 3, 2),
                x.repeat_interleave(2, 1),
                F.pixel_shuffle(x, 2),
                x.triu(1),
                x.view(torch.int32),
            ),
            (
                x.mT.contiguous().mT.as_strided((3, 4), (5, 2), 1),
                torch.linspace(0, 1, 6) * x[0, 0] + torch.eye(7, 6),
            ),
        )

    check(move, IMAGE)


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_indexing(target):
    def index(x, y, i):
        return (
            (
                x[:, i],
                x[i % 3, i],
                x.gather(1, i),
                x.scatter(1, i, y),
                x.scatter_add(1, i, y),
                F.embedding(i, x.T),
            ),
            (
                x.scatter_reduce(0, i % 3, y, "mean", include_self=False),
                x.index_add(1, i[0], y[:, :3], alpha=2),
            ),
            (x.masked_scatter(x > 0, y), F.one_hot(i, 5), torch.bucketize(x, torch.tensor([-1.0, 0, 1]))),
            torch.searchsorted(x.double().sort()[0][0].clamp(min=0.1), 0.1),
            (x[torch.tensor([True, False, True])], F.embedding_bag(i, x.T, mode="max")),
        )

    check(index, X, Y, INDICES, target=target)


@pytest.mark.parametrize("core", [False, True])
def test_writes_reach_every_view(core):
    def write(x, y):
        z = x + 1
        row, earlier = z[1], z * 2
        z[:, ::2] = y[:, :3]
        z.T[1] += 10
        row.relu_()
        z[z < -0.5] = 7
        flipped = y.clone().t_().unsqueeze_(0)
        torch.add(x[0], 1, out=earlier[2])
        return z, row, earlier, flipped, torch.tensor([1.0, 2.0]).add_(x[0, :2])

    check(write, X, Y, core=core)


@pytest.mark.parametrize("core", [False, True])
def test_convolutions_and_normalizations(core):
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(4, 6, 3, 2, 1, groups=2),
        nn.BatchNorm2d(6),
        nn.ReLU(inplace=True),
        nn.ConvTranspose2d(6, 4, 3, 2, 1, 1),
        nn.GroupNorm(2, 4),
        nn.Dropout(),
        nn.Conv2d(4, 4, 3, padding="same", dilation=2),
        nn.InstanceNorm2d(4, affine=True),
        nn.PReLU(4),
        nn.LayerNorm([8, 6]),
        nn.Linear(6, 3),
        nn.RMSNorm(3),
    )
    layers(randn(2, 4, 7, 6))  # moves the running statistics
    check(layers.eval(), IMAGE, core=core)


def test_pooling_and_resampling():
    def resample(x, grid):
        return (
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 2, ceil_mode=True, divisor_override=3),
            (F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool1d(x[0], 4), F.avg_pool1d(x[0], 3, 2, 1)),
            F.interpolate(x, scale_factor=1.7),
            F.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
            F.interpolate(x, (3, 11), mode="bicubic", antialias=True),
            F.grid_sample(x, grid, align_corners=False),
        )

    check(resample, IMAGE, randn(1, 3, 2, 2))


@pytest.mark.parametrize("core", [False, True])
def test_attention_gives_zeros_where_all_is_masked(core):
    def attend(q, k, mask):
        return (
            F.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True),
            F.scaled_dot_product_attention(q, q, q, is_causal=True, scale=0.5),
        )

    check(attend, IMAGE, randn(1, 2, 5, 6), torch.ones(7, 5).tril(-1).bool(), core=core)


@pytest.mark.filterwarnings("ignore:.*(_flat_weights|oneDNN)")
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True, proj_size=3),
        lambda: nn.GRU(6, 5),
        lambda: nn.RNN(6, 5, bias=False, nonlinearity="relu"),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_recurrent_layers(make):
    torch.manual_seed(0)
    check(make(), IMAGE[0])


def test_complex_numbers():
    def rotate(x):
        turns = torch.polar(torch.ones(3), torch.arange(3.0))
        rotated = torch.view_as_real(torch.view_as_complex(x.reshape(4, 7, 3, 2)) * turns[None])
        return rotated, torch.fft.fft2(x).real, torch.fft.irfft(torch.fft.rfft(x)[..., :3].conj(), 5)

    check(rotate, IMAGE)


def test_cond_follows_the_data():
    def choose(x, y):
        return torch.cond(
            x.sum() > 0, lambda x, y: (x @ y.T, x + 1), lambda x, y: (y @ x.T * 2, y - 1), (x, y)
        )

    for sign in (1, -1):
        check(Function(choose), sign * X, Y)


def test_scan():
    from torch._higher_order_ops import scan

    check(lambda x, y: scan(lambda total, row: (total * 0.5 + row, total * y[0]), y[1].clone(), x), X, Y)


def test_numbers_from_data():
    check(lambda x, i: (x[:, i], x / (x.max().item() + 1)), X, torch.tensor(-2))


def test_quantized_products_run_on_integers():
    import torch.ao.quantization.fx._decomposed

    ops, weights = torch.ops.quantized_decomposed, INTEGERS.to(torch.int8)

    def product(x):
        x = ops.dequantize_per_tensor(
            ops.quantize_per_tensor(x, *(form := (0.125, 3, -10, 127, torch.int8))), *form
        )
        return F.linear(x, ops.dequantize_per_channel(weights, Y[:, 0].abs(), None, 0, -127, 127, torch.int8))

    check(product, X)
    assert "xi32>" in str(twc.ir(export(product, X), level="tile"))
