"""Sizes with ranges, through torch.compile and torch.export, and sizes that depend on data."""

import gc
import random
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch_checks import assert_same, check, check_compiled, export, on_twc, randn

import twc


def ranges(program):
    return [(dim.least, dim.most) for dim in program.dims]


def dynamic(function, **options):
    return torch.compile(function, backend="twc", fullgraph=True, dynamic=True, options=options)


@pytest.mark.long
def test_200_lengths_take_few_programs_and_one_copy_of_the_weights(programs):
    model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256))
    compiled, choices = on_twc(model), random.Random(0)
    with torch.no_grad():
        for length in [5, 9, 1, 17, 65, *(choices.randint(1, 512) for _ in range(194)), 512]:
            assert_close(compiled(x := randn(length, 256)), model(x))
    assert list(map(ranges, programs)) == [[], [(2, 16)], [], [(2, 64)], [(2, 256)], [(2, 512)]]
    kept = [weakref.ref(programs.pop()) for _ in range(len(programs))]
    gc.collect()
    kept_bytes = sum(program().constant_bytes for program in kept if program())
    assert kept_bytes == pytest.approx(sum(x.nbytes for x in model.parameters()), rel=0.05)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 8), nn.Embedding(40, 8)
        self.layers = nn.ModuleList(nn.Linear(8, 24) for _ in range(2))

    def forward(self, token, cache):
        past, grown = cache[0].shape[3], []
        x = self.words(token) + self.places(torch.arange(past, past + 1))
        for layer, old in zip(self.layers, cache, strict=True):
            parts = layer(x).view(1, 1, 3, 2, 4).permute(2, 0, 3, 1, 4)
            grown.append(torch.cat([old, parts[1:]], 3))
            x = x + F.scaled_dot_product_attention(parts[0], *grown[-1]).transpose(1, 2).reshape(1, 1, 8)
        return F.linear(x, self.words.weight), grown


@torch.no_grad()
def test_a_cache_grows_and_weights_are_read_in_place(programs):
    model = Decoder()
    compiled, token, cache = (
        on_twc(model),
        torch.tensor([[3]]),
        [randn(2, 1, 2, 2, 4, seed=i) for i in (0, 1)],
    )
    for _ in range(24):
        assert_close(ours := compiled(token, cache), model(token, cache), check_stride=True)
        token, cache = ours[0].argsort()[..., 20], ours[1]
        if len(programs) > 1:
            model.layers[0].weight.data[3, 3] += 0.1
    assert [ranges(program)[:1] for program in programs] == [[], [(2, 16)], [(2, 64)]]
    model.layers[1].bias.data[-1] += 1
    assert_close(compiled(token, cache), model(token, cache))
    assert len(programs) == 4


def writes(x):
    y = x * 2
    y[:, 1:] += x[:, :-1]
    x[0] = 1
    return y, y.T, x[1:], x[-1]


def numbers(x):
    n = x.shape[0]
    return torch.arange(3, 3 + n) * n, x / n**0.5, (x > n - 5).sum(), torch.full((2, n), n), n // 2 + 1, n > 6


def attention(x):
    x = x.view(1, -1, 2, 2).transpose(1, 2)
    return F.scaled_dot_product_attention(x, x, x, is_causal=True).mean(2), x.var(2)


def strides(x):
    return x.T + 1, x[::2].sin(), torch.cat([x, x]).T.contiguous(), x.T.roll(1, 1), x.expand(2, -1, -1)


@pytest.mark.parametrize(
    ("function", "target"),
    [(writes, "host"), (numbers, "host"), (attention, "host"), (strides, "host"), (writes, "npu16")],
)
def test_one_program_gives_eager_modes_values_and_memory(programs, function, target):
    check_compiled(function, *(lambda n=n: [randn(n, 4)] for n in (5, 6, 16, 9)), target=target)
    assert list(map(ranges, programs)) == [[], [(2, 16)]]


def test_inputs_with_gaps_and_offsets(programs):
    makers = (lambda n=n: [randn(3, n + 4)[1:, n % 3 :][:, :n]] for n in (4, 5, 6, 7, 8))
    check_compiled(lambda x: (x + 1, x[1, 1:]), *makers)
    assert len(programs) <= 3


def test_equal_sizes_share_a_dimension_until_they_differ(programs):
    compiled = on_twc(lambda a, b: a[:, None] * b)
    for m, n in (3, 3), (4, 4), (5, 5), (5, 7), (6, 6), (9, 2):
        assert_close(compiled(randn(m), randn(n)), randn(m)[:, None] * randn(n))
    assert [len(program.dims) for program in programs] == [0, 1, 2]


def test_an_integer_has_a_range(programs):
    compiled = on_twc(lambda x, n: x[:n] + n)
    for n in 2, 3, 4, 9, 0, 1, -2:
        assert_close(compiled(randn(12), n), randn(12)[:n] + n)
    assert [len(program.dims) for program in programs] == [0, 1, 0, 0, 0]


def test_what_cannot_take_a_range_is_compiled_for_each_size(programs):
    compiled = dynamic(lambda x: x.cummax(0)[0])
    for n in 3, 4, 5, 4:
        assert_close(compiled(randn(n)), randn(n).cummax(0)[0])
    assert [program.inputs[0].shape for program in programs] == [(3,), (4,), (5,)]


def test_checks_and_shared_memory_with_ranges():
    lookup = dynamic(lambda table, n: F.embedding(torch.arange(n), table))
    assert_close(lookup(randn(5, 3), 4), randn(5, 3)[:4])
    with pytest.raises(twc.ExecutionError, match="out of range"):
        lookup(randn(5, 3), 6)

    def shared(n):
        x = randn(n + 1)
        return x[1:], x[:-1]

    apart = (lambda n=n: (randn(n), randn(n)) for n in (3, 4))
    check_compiled(lambda a, b: a.add_(1) * b, *apart, lambda: shared(5))


def selections(x):
    y = x.clone()
    y[x > 1] = x[x > 1] * 2
    return x[x > 0], x.nonzero(), x[x[:, 0] > 0].sum(0), x.masked_select(x < 0).numel(), y


def test_masks_on_data_under_torch_compile():
    makers = [
        lambda: [randn(3, 4)],
        lambda: [torch.zeros(3, 4)],
        lambda: [randn(5, 4)],
        lambda: [randn(9, 4)],
    ]
    check_compiled(selections, *makers)


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_masks_on_data_in_an_export(target):
    check(lambda x: (x[x > 0] + 1, torch.where(x > 1)), randn(3, 4), target=target)


def test_what_pytorch_assumes_of_a_size_from_data_is_checked():
    program = twc.lower(export(lambda x: (x[x > 0] + x[x < 0]).max(), torch.tensor([1.0, -2, 3, -4])))
    assert twc.Runtime().execute(program, [5, -1, -1, 2]) == 4
    for x in [1, 2, 3, -1], [0, 0, 0, 0]:
        with pytest.raises(twc.ExecutionError):
            twc.Runtime().execute(program, x)


# Exported programs


class Halves(nn.Module):
    def forward(self, x):
        return x.view(-1, 2).sum(1) if x.shape[0] % 2 == 0 else x


def exported_at(function, x, size):
    return export(function, x, dynamic_shapes=[({0: size},)])


def test_a_bounded_dim_is_a_range():
    model, n = nn.Linear(4, 3), Dim("n", max=20)
    exported = export(
        lambda a, b: model(b).view(a.shape[0], 6).softmax(0) / a.shape[0],
        randn(3),
        randn(6, 4),
        dynamic_shapes=[({0: n}, {0: 2 * n})],
    )
    program = twc.lower(exported)
    assert ranges(program) == [(1, 20)]
    for size in 1, 7, 20:
        inputs = randn(size), randn(2 * size, 4)
        assert_same(twc.Runtime().execute(program, *inputs), exported.module()(*inputs))
    with pytest.raises(twc.Error, match="'n' is from 1 to 20"):
        twc.Runtime().execute(program, randn(21), randn(42, 4))
    assert ranges(twc.lower(exported, shapes={"arguments_1": (range(9, 16), 4)})) == [(5, 7)]
    with pytest.raises(twc.Error, match="exported for 0 to 20, not 2 to 29"):
        twc.lower(exported, shapes={"n": range(2, 30)})


@pytest.mark.parametrize("sizes", [range(4, 12), range(11, 20)])
@pytest.mark.parametrize("deferred", [False, True])
def test_guards_are_checked_at_each_run(sizes, deferred):
    options = {"dynamic_shapes": [{0: Dim.AUTO}], "prefer_deferred_runtime_asserts_over_guards": deferred}
    program = twc.lower(export(Halves(), randn(8), **options), shapes={"x": (sizes,)})
    for x in map(randn, sizes):
        if len(x) % 2 == 0:
            assert_same(twc.Runtime().execute(program, x), Halves()(x))
            continue
        with pytest.raises(twc.ExecutionError, match=None if deferred else r"guard Eq\(Mod\(s\d+, 2\), 0\)"):
            twc.Runtime().execute(program, x)


def test_a_branch_follows_the_size():
    def model(x):
        return torch.cond(x.shape[0] > 4, torch.sin, torch.cos, [x])

    program = twc.lower(exported_at(model, randn(3), Dim("n", max=9)))
    for x in randn(4), randn(5):
        assert_same(twc.Runtime().execute(program, x), model(x))


@pytest.mark.parametrize(
    ("function", "name"), [(lambda x: x.cummax(0)[0], "cummax"), (torch.squeeze, "squeeze")]
)
def test_what_cannot_follow_a_range_is_named(function, name):
    exported = exported_at(function, randn(3), Dim("n", max=9))
    with pytest.raises(twc.UnsupportedError, match=f"aten.{name}.*\n`shapes` can give 'n' one size"):
        twc.lower(exported)
    assert_same(twc.Runtime().execute(twc.lower(exported, shapes={"n": 4}), randn(4)), function(randn(4)))
