"""Each way that a CPU blocks, packs and transposes, at sizes that divide by nothing."""

import numpy as np
import pytest
from tensor_checks import trace

import twc
import twc.tensor as twct

SMALL_CACHES = twc.Target.load("simd8").replace({"cores": 3, "cache.l1_bytes": 4096, "cache.l2_bytes": 65536})
TARGETS = pytest.mark.parametrize("target", ["host", SMALL_CACHES], ids=["host", "small caches"])


def whole_numbers(*shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def run(function, arrays, target):
    (result,), inputs = trace(function, arrays)
    return twc.Runtime().execute(twc.lower(result, target, inputs=inputs), *arrays)


def tile_ir(function, arrays, target="simd8"):
    (result,), inputs = trace(function, arrays)
    return str(twc.ir(result, target, inputs=inputs, level="tile"))


@TARGETS
@pytest.mark.parametrize("rows", [1, 5, 301])
@pytest.mark.parametrize("columns", [37, 531])
def test_products_of_run_time_operands(target, rows, columns):
    a, b = whole_numbers(2, rows, 701), whole_numbers(2, 701, columns)
    np.testing.assert_array_equal(run(lambda a, b: a @ b, [a, b], target), a @ b)


@TARGETS
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_transposed_operand_that_many_tiles_read(target, batch):
    def peaks(a, b):
        return twct.max(a @ twct.swapaxes(b, -1, -2), axis=-1)

    a, b = whole_numbers(2, 1031, 64), whole_numbers(*batch, 1009, 64)
    assert tile_ir(peaks, [a, b]).count("parallel = true") == 2
    np.testing.assert_array_equal(run(peaks, [a, b], target), (a @ b.swapaxes(-1, -2)).max(-1))


@pytest.mark.parametrize(("tokens", "size"), [(1500, 64), (2048, 128)])
def test_long_attention_never_holds_all_its_scores(tokens, size):
    q, k, v = (twct.Placeholder(8, tokens, size) for _ in range(3))
    program = twc.lower(twct.Softmax(q @ k.transpose(0, 2, 1)) @ v, "simd8")
    assert program.workspace_bytes < 8 * tokens * tokens * 4 / 6


@TARGETS
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_transposes_of_rows_a_power_of_two_apart(target, dtype):
    def mixed(x, y):
        return x[:, :, :203].transpose(0, 2, 1) + y

    x, y = whole_numbers(2, 131, 4096, dtype=dtype), whole_numbers(203, 131, dtype=dtype)
    assert "tile.copy" in tile_ir(mixed, [x, y])
    np.testing.assert_array_equal(run(mixed, [x, y], target), mixed(x, y))


@TARGETS
@pytest.mark.parametrize(("filters", "groups"), [(37, 37), (1, 1), (3, 1)])
def test_constant_filters_that_fill_no_panel(target, filters, groups):
    x, weights = whole_numbers(1, 37, 9, 8), whole_numbers(filters, 37 // groups, 3, 2)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (2, 3))
    expected = (
        np.einsum("nchwij,cij->nchw", windows, weights[:, 0])
        if groups > 1
        else np.einsum("nchwij,fcij->nfhw", windows, weights)
    )
    np.testing.assert_array_equal(run(lambda x: twct.conv(x, weights, groups=groups), [x], target), expected)


def test_16_bit_products_are_register_blocked():
    assert "tile.matmul" in tile_ir(lambda a, b: a @ b, [whole_numbers(40, 40, dtype=np.float16)] * 2)


def test_depthwise_filters_are_stored_channels_last():
    weights = whole_numbers(32, 1, 3, 3)
    text = tile_ir(lambda x: twct.conv(x, weights, groups=32), [whole_numbers(1, 32, 9, 9)])
    assert "!tile.buffer<1x1x1x3x3x32xf32>" in text


def test_a_reader_does_not_cut_a_products_columns_short():
    def shuffled(a, b):
        return (a @ b).reshape(64, 8, 3).transpose(1, 0, 2) + 1

    text = tile_ir(shuffled, [whole_numbers(64, 256), whole_numbers(256, 24)])
    assert "!tile.buffer<256x24xf32>" in text and "256x3xf32" not in text


def test_a_cache_line_of_one_element_makes_no_transpose():
    x, target = whole_numbers(90001), SMALL_CACHES.replace({"cache.line_bytes": 4})
    np.testing.assert_array_equal(run(lambda x: x + 1, [x], target), x + 1)
    assert "tile.copy" not in tile_ir(lambda x: x + 1, [x], target)


@TARGETS
def test_sums_go_straight_to_the_result_of_their_epilogue(target):
    def centred(a, b):
        product = a @ b + 1
        return product - twct.max(product, axis=-1, keepdims=True)

    a, b = whole_numbers(131, 3001), whole_numbers(3001, 53)
    expected = a @ b - (a @ b).max(-1, keepdims=True)
    np.testing.assert_array_equal(run(centred, [a, b], target), expected)


@TARGETS
def test_sums_spare_an_input_whose_buffer_the_result_takes_over(target):
    def residual(x, first, second):
        return (x @ first + x @ second) @ first

    x, first, second = whole_numbers(131, 53), whole_numbers(53, 53), whole_numbers(53, 53)[::-1].copy()
    np.testing.assert_array_equal(run(residual, [x, first, second], target), residual(x, first, second))


@pytest.mark.parametrize(("rows", "steps"), [(8, 2), (8192, 4)])
def test_only_hot_products_are_unrolled_further(rows, steps):
    program = twc.lower(twct.Placeholder(rows, 512) @ whole_numbers(512, 24), "simd8")
    assert str(program).count("Fma.f32x24") == 4 * steps


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, np.int64])
def test_transposes_with_ragged_edges(dtype):
    x = whole_numbers(2, 71, 135, dtype=dtype)
    np.testing.assert_array_equal(run(lambda x: x[:, ::-1].mT, [x], "host"), x[:, ::-1].mT)


@pytest.mark.parametrize("columns", [5, 7, 14])
def test_the_last_columns_of_a_transpose_go_in_a_whole_block(columns):
    x, y = whole_numbers(48, columns), whole_numbers(columns, 48)
    np.testing.assert_array_equal(run(lambda x: x.T + 1, [x], "simd8"), x.T + 1)

    def in_place(x, y):
        total = twct.cumsum(y, 0)
        return total + x.T

    np.testing.assert_array_equal(run(in_place, [x, y], "simd8"), y.cumsum(0) + x.T)
    program = twc.lower(twct.Placeholder(48, columns).T + 1, "simd8")
    stores = sum("Store" in each.opcode.name for each in program.instructions)
    assert stores == 2 * 4  # the loop over whole blocks, and the last one


@pytest.mark.parametrize(("width", "stride", "dilation"), [(14, 1, 1), (29, 2, 1), (75, 2, 2), (5, 1, 1)])
def test_a_depthwise_convolution_of_channels_first_data(width, stride, dilation):
    image, filters = whole_numbers(2, 19, 9, width), whole_numbers(19, 1, 3, 3)

    def layer(x):
        return twct.conv(x, filters, None, stride, 1, dilation, groups=19)

    np.testing.assert_array_equal(run(layer, [image], "simd8"), layer(twct.constant(image)).numpy())


def test_wide_depthwise_filters_go_a_few_channels_at_a_time():
    image, filters = whole_numbers(1, 5, 6, 333), whole_numbers(333, 1, 5, 5)

    def layer(x):
        return twct.conv(x.transpose(0, 3, 1, 2), filters, padding=2, groups=333)

    np.testing.assert_array_equal(run(layer, [image], SMALL_CACHES), layer(twct.constant(image)).numpy())


@pytest.mark.parametrize("channels", [3, 21])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_many_lookups_that_all_channels_share(channels, dtype):
    x, places = whole_numbers(2, channels, 500), np.random.default_rng(0).integers(-500, 500, 3001, dtype)
    (result,), inputs = trace(lambda x, places: twct.take(x, places, -1), [x, places])
    program = twc.lower(result, "simd8", inputs=inputs)
    np.testing.assert_array_equal(twc.Runtime().execute(program, x, places), x[..., places])
    places[2000] = -501
    with pytest.raises(twc.ExecutionError, match="index -501 is out of range for a size of 500"):
        twc.Runtime().execute(program, x, places)


@pytest.mark.parametrize("combiner", [None, "add"])
@pytest.mark.parametrize(
    ("shape", "places", "axis", "is_shared"),
    [
        ((7, 100), (400, 100), 0, True),
        ((7, 100), (400, 1), 0, True),
        ((100, 7), (100, 400), 1, True),
        ((7,), (40_000,), 0, False),
    ],
)
def test_a_scatter_on_several_cores_keeps_the_order_of_equal_indices(
    shape, places, axis, is_shared, combiner
):
    rng = np.random.default_rng(0)
    x, indices = np.zeros(shape, np.float32), rng.integers(-7, 7, places)
    updates = rng.standard_normal((*shape[:axis], places[axis], *shape[axis + 1 :]), np.float32)
    arrays = [x, indices, updates]
    (result,), inputs = trace(lambda *own: twct.put_along_axis(*own, axis, combiner), arrays)
    program = twc.lower(result, SMALL_CACHES, inputs=inputs)
    schedule = twc.Runtime().profile(program, *arrays).kernels[-1]["schedule"]
    assert schedule.startswith("100 in tiles") == is_shared
    expected = twct.put_along_axis(*arrays, axis, combiner).numpy()
    np.testing.assert_array_equal(twc.Runtime(threads=3).execute(program, *arrays), expected)
