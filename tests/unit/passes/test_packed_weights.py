"""Packed weights through the whole compiler."""

import weakref

import gguf
import numpy as np
import pytest
from bochs import in_bochs
from exported import in_c, needs_arm, needs_cc, on_x86
from packed_cases import GGUF_FORMATS, assert_is_product, check_products, random_rows

import twc
import twc.tensor as twct
from twc.export.cpus import named_cpu

pytestmark = pytest.mark.usefixtures("without_trials")
rng = np.random.default_rng(0)


def bits(array):
    """All NaNs are alike."""
    return np.where(np.isnan(array), np.float32("nan"), array).view(np.uint32)


def stored_bytes(program):
    return sum(part.nbytes for part in program.constant_parts)


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_any_bytes_decode_as_in_gguf(name, target):
    format = twct.FORMATS[name]
    data = rng.integers(0, 256, (11, 512 // format.size * format.nbytes), np.uint8)
    with np.errstate(all="ignore"):
        expected = bits(gguf.quants.dequantize(data, gguf.GGMLQuantizationType[name]))
    weights, ids = twct.unpack(data, name), twct.Placeholder(4, dtype="int32")
    np.testing.assert_array_equal(bits(weights.numpy()), expected)
    picked = np.array([10, -11, 3, -2], np.int32)
    whole, rows = twc.Runtime().execute(twc.lower([weights, weights[ids]], target), picked)
    np.testing.assert_array_equal(bits(whole), expected)
    np.testing.assert_array_equal(bits(rows), expected[picked])


@pytest.mark.parametrize("name", ["BF16", "Q8_0", "Q4_0", "Q5_1", "Q4_K", "Q6_K"])
def test_one_program_multiplies_any_number_of_rows(name):
    xs = [rng.standard_normal((rows, 512), np.float32) for rows in (1, 7, 13)]
    data = random_rows(name, 21, 512, rng)
    check_products(name, data, xs, twct.Dim("rows", 13), "host", rounds=name[0] == "Q")


@pytest.mark.parametrize(
    ("name", "target", "rounds"),
    [("Q4_0", "host", False), ("Q6_K", "simd8", False), ("Q4_K", "scalar", True), ("Q8_0", "npu16", True)],
)
def test_products_on_both_engines(name, target, rounds):
    xs, data = [rng.standard_normal((2, 256), np.float32)], random_rows(name, 9, 256, rng)
    check_products(name, data, xs, 2, target, rounds=rounds, engines=("native", "reference"))


@pytest.mark.parametrize("key", ["dot_bytes", "dot_mixed_bytes", "dot_byte_pairs"])
@pytest.mark.parametrize("name", ["Q8_0", "Q5_0", "Q6_K"])
def test_the_largest_codes_and_activations_overflow_no_sum(name, key):
    data = random_rows(name, 8, 256, rng)
    codes = slice(0, 192) if name == "Q6_K" else slice(2, None)
    for row, byte in enumerate((0xFF, 0x7F, 0x80, 0)):
        data[row].reshape(-1, twct.FORMATS[name].nbytes)[:, codes] = byte
    target, x = twc.Target.load("simd8").replace({f"vector.{key}": True}), np.ones((1, 256), np.float32)
    program = check_products(name, data, [x, -x], 1, target, rounds=True)
    used = {each.opcode.operation.name for each in program.instructions if each.opcode.operation}
    assert (key in used) != ((name, key) == ("Q8_0", "dot_byte_pairs"))  # whose pairs would saturate


@pytest.mark.parametrize("name", ["F16", "Q4_0", "Q4_K"])
def test_tied_weights_are_stored_once_at_their_own_size(name):
    data, ids = random_rows(name, 256, 512, rng), twct.Placeholder(twct.Dim("rows", 5), dtype="int64")
    weights = twct.unpack(data, name)
    program = twc.lower(twct.linear(weights[ids], weights))
    assert data.nbytes <= stored_bytes(program) <= data.nbytes + 1024
    picked, decoded = np.array([255, 0, -3]), weights.numpy()
    assert_is_product(twc.Runtime().execute(program, picked), decoded[picked], decoded)
    with pytest.raises(twc.ExecutionError, match="index 256 is out of range for a size of 256"):
        twc.Runtime().execute(program, np.array([256]))


def test_other_spellings_of_a_product_keep_the_weights_packed():
    weights, x = twct.unpack(random_rows("Q4_1", 40, 64, rng), "Q4_1"), twct.Placeholder(2, 3, 64)
    rounded = twct.round_blocks(x)
    products = [
        (weights @ rounded.mT).mT,
        rounded[1, 2] @ weights[11:30].T,
        twct.einsum("abk,nk->abn", x, weights),
    ]
    generics = [op for op in twc.ir(products).apply("decompose").module.walk() if op.name == "tensor.generic"]
    assert max(np.prod(op.result.type.get_shape()) for op in generics) < weights.size
    values = rng.standard_normal((2, 3, 64), np.float32)
    swapped, sliced, summed = twc.Runtime().execute(twc.lower(products), values)
    assert_is_product(swapped, twct.round_blocks(values).numpy(), weights.numpy())
    assert_is_product(sliced, twct.round_blocks(values).numpy()[1, 2], weights.numpy()[11:30])
    assert_is_product(summed, values, weights.numpy())


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_a_shape_alone_gives_the_same_opcodes(target):
    def listing(data):
        weights, ids = twct.unpack(data, "Q5_0", (40, 96)), twct.Placeholder(3, dtype="int32")
        program = twc.lower(twct.linear(twct.round_blocks(weights[ids]), weights), target)
        return list(program.instructions), stored_bytes(program)

    assert listing(None) == listing(random_rows("Q5_0", 40, 96, rng))


@pytest.mark.parametrize("level", ["tensor", "tile"])
def test_saved_ir_runs(level, tmp_path):
    weights, x = twct.unpack(random_rows("Q4_K", 8, 256, rng), "Q4_K"), twct.Placeholder(1, 256)
    twc.ir(twct.linear(twct.round_blocks(x), weights), level=level).save(tmp_path / "model.mlir")
    values = rng.standard_normal((1, 256), np.float32)
    found = twc.Runtime().execute(twc.lower(tmp_path / "model.mlir"), values)
    assert_is_product(found, twct.round_blocks(values).numpy(), weights.numpy())


def check_emulated(cpu, run):
    cases = [(name, random_rows(name, 40, 256, rng)) for name in ("Q8_0", "Q4_K", "Q6_K")]
    x, values = twct.Placeholder(9, 256), rng.standard_normal((9, 256), np.float32)
    products = [twct.linear(twct.round_blocks(x), twct.unpack(data, name)) for name, data in cases]
    for found, (name, data) in zip(
        run(twc.lower(products, named_cpu(cpu).target), [values]), cases, strict=True
    ):
        assert_is_product(
            found.reshape(9, 40), twct.round_blocks(values).numpy(), twct.FORMATS[name].decode(data)
        )


@needs_cc
@on_x86
def test_vnni_under_bochs(tmp_path):
    cpu = "x86-64-v4+avx512vnni"
    check_emulated(cpu, lambda program, inputs: in_bochs(program, tmp_path, inputs, cpu, "tigerlake"))


@needs_arm
def test_arm_dot_products_under_qemu(tmp_path):
    cpu = "aarch64+dotprod"
    check_emulated(cpu, lambda program, inputs: in_c(program, tmp_path, inputs, cpu=cpu))


def test_planes_are_freed_as_the_program_gets_them(monkeypatch):
    from twc.passes.packed import layout

    planes, make = [], layout.passing
    monkeypatch.setattr(layout, "passing", lambda *x: planes.append(weakref.ref(plane := make(*x))) or plane)
    weights = np.random.default_rng(0).standard_normal((8, 32), np.float32)
    ir = twc.ir(twct.unpack(weights.view(np.uint8), "F32")[twct.Placeholder(dtype="int32")], level="tile")
    assert planes and all(plane() is not None for plane in planes)
    for _ in range(2):  # the IR keeps its values
        assert (twc.Runtime().execute(twc.lower(ir), 5) == weights[5]).all()
        assert all(plane() is None for plane in planes)
