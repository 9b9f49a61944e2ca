"""What quantized layers cost on micro256, in the cycles that each unit is busy."""

import pytest
from accelerator_cases import Draw

import twc
import twc.tensor as twct

pytestmark = pytest.mark.usefixtures("without_trials")


def layer(d, x, filters, side, groups=1, stride=1):
    """Channels last, with a scale for each and the zero point of a ReLU."""
    weights = d.constant(filters, x.shape[3] // groups, side, side, dtype="int8")
    sums = twct.conv_integer(x.transpose(0, 3, 1, 2), weights, -128, 0, stride, groups=groups)
    factors = twct.fixed_point(d.rng.uniform(0.001, 0.004, filters))
    steps = twct.rescale(sums.transpose(0, 2, 3, 1) + d.constant(filters, dtype="int32"), *factors, "twice")
    return twct.elementwise("saturate", twct.clip(steps + -128, -128, 127), dtype="int8")


def profile(d, result, target="micro256"):
    found = twc.Runtime().profile(d.lower(result, target), *d.arrays)
    assert (found.outputs == d.expected(result)[0]).all()
    return found


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "stride", "blocks"),
    [(8, 8, 8, 1, 3), (4, 4, 4, 2, 2.25), (4, 4, 1, 1, 1.5)],
)
def test_few_filters_share_the_columns_with_the_next_pixels(channels, filters, groups, stride, blocks):
    d, side = Draw(0), 31 * stride + 3
    result = layer(d, d.input(1, side, side, channels, dtype="int8"), filters, 3, groups, stride)
    # With a stride, the narrow bus would limit the layer, and the larger weights would not pay.
    found = profile(d, result, twc.Target.load("micro256").replace({"dma.bytes_per_cycle": 8 * stride**2}))
    assert found.busy_cycles["matrix"] <= 1.2 * blocks * 32 * 32
    assert found.macs == 32 * 32 * filters * 9 * channels // groups


def test_an_epilogue_is_short_and_covers_several_pixels():
    d = Draw(1)
    found = profile(d, layer(d, layer(d, d.input(1, 32, 32, 16, dtype="int8"), 16, 1), 16, 1))
    # A load, a sum, a rescale, a saturation and a quarter of a store; the last layer adds its zero point too.
    assert found.busy_cycles["vector"] <= 1.1 * (4.25 + 5.25) * 1024
    assert found.busy_cycles["scalar"] <= 2.5 * 2 * 1024


def test_sums_are_narrowed_before_they_meet_another_layer():
    d = Draw(2)
    a, b = (layer(d, d.input(1, 64, 64, 32, dtype="int8"), 32, 1).astype("int32") for _ in "ab")
    found = profile(d, (a + b >> 1).astype("int8"))
    assert found.totals["dram_written_bytes"] <= 2 * 64 * 64 * 32


@pytest.mark.parametrize(
    "then",
    [
        lambda d, x: layer(d, twct.pad(twct.minimum(x, 50), {1: 1, 2: 2}, constant_values=-7), 4, 3),
        lambda d, x: twct.max_pool(x, 3, 2, 1).astype("int32") * 3,
        lambda d, x: twct.conv(x, d.constant(2, 6, 3, 3, dtype="uint8"), padding=1, fill=5),
        lambda d, x: x.reshape(-1, 4)[::2] @ d.constant(2, 4, 3, dtype="int8"),
        lambda d, x: x.max(1).sum((1, 2)),
    ],
)
def test_the_lowest_zero_point_moves_into_what_follows(then):
    d = Draw(3)
    result = then(d, layer(d, d.input(1, 6, 5, 8, dtype="int8"), 4, 1))
    program = d.lower(result, "simd8")
    assert "to=ui8" in str(program)
    assert (twc.Runtime().execute(program, *d.arrays) == d.expected(result)[0]).all()
