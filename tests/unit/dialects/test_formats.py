"""Declaring formats of packed weights, and what is refused."""

import gguf
import numpy as np
import pytest

import twc
import twc.tensor as twct
from twc.passes.packed.affine import affine_form
from twc.support.plugins import load_plugin
from twc.tensor import Bits, Field, Format

SCALE, CODES = Field.of("float16", Bits(0, 16)), Field.of("uint8", Bits(16, 4, (32,), (4,)))
ROWS = np.zeros((2, 18), np.uint8)


def declared(*fields, size=32, decode=lambda *entries: entries[0]):
    return Format.of("mine", size, 18, fields, decode)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: declared(), "a format takes a name, two integers, a list of Fields and a function"),
        (
            lambda: declared(SCALE, size=24),
            "has blocks of 24 weights; it needs a divisor or a multiple of 32",
        ),
        (lambda: declared(SCALE, decode=lambda a, b: a), "must be a function of 1 argument"),
        (lambda: declared(SCALE, decode=lambda d: 1 // d.astype("int32")), "may divide an integer by zero"),
        (lambda: declared(Field.of("int8")), "field 0 of the format mine needs Bits of two integers"),
        (lambda: declared(Field.of("int8", Bits(0, 4, (2,)))), "a stride for each size"),
        (lambda: declared(Field.of("int8", Bits(0, 4), CODES.pieces[0])), "as many entries in each of its"),
        (
            lambda: declared(SCALE, Field.of("int8", Bits(140, 8))),
            "field 1 .* reaches bits 140 to 147 of 144",
        ),
        (lambda: declared(Field.of("float16", Bits(0, 12))), "cannot be 12 bits of float16"),
        (lambda: declared(Field.of("int32", Bits(0, 4))), "cannot be 4 bits of int32"),
        (lambda: declared(Field.of("int8", Bits(0, 4, (3,), (4,)))), "has 3 entries, which must each cover"),
        (lambda: twct.unpack(ROWS, "Q4"), "there is no weight format 'Q4'; use one of F32, F16"),
        (lambda: twct.unpack(ROWS, "Q8_0"), "a row of 18 bytes is not made of Q8_0's blocks of 34"),
        (lambda: twct.unpack(ROWS[0], "Q4_0"), r"needs uint8 \[rows, bytes\], not uint8\[18\]"),
        (lambda: twct.unpack(ROWS, "Q4_0", (2, 64)), r"holds \(2, 32\) weights, not \(2, 64\)"),
        (lambda: twct.unpack(None, "Q4_0"), "takes data, or a shape"),
        (lambda: twct.unpack(None, "Q4_K", (8, 576)), "not rows of Q4_K's blocks of 256 weights"),
        (lambda: twct.unpack(None, "Q4_0", (2**20, 2**20)), "the weights would take .* the limit is"),
        (lambda: twct.unpack(twct.Placeholder(2, 18, dtype="uint8"), "Q4_0"), "takes a constant"),
        (lambda: twct.round_blocks(twct.Placeholder(2, 40)), "last axis is a fixed multiple of 32"),
        (lambda: twct.round_blocks(twct.Placeholder(32, dtype="float16")), "needs float32"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(twc.Error, match=message):
        attempt()


def test_the_body_says_whether_a_format_is_affine():
    form = affine_form(declared(SCALE, CODES, decode=lambda d, q: 1 - (7 - q) * d))
    scale, offset = (body.evaluate([np.float32(3), None]) for body in (form.scale, form.offset))
    assert (form.code, form.group, scale, form.zero, offset) == (1, 32, 3, 7, 1)
    assert affine_form(declared(SCALE, CODES, decode=lambda d, q: d * q * q)) is None
    assert affine_form(declared(SCALE, CODES, decode=lambda d, q: (d * q).astype("float16"))) is None


def test_a_plug_in_defines_a_format_that_runs_on_integers(tmp_path, no_users_code):
    (tmp_path / "ternary.py").write_text(
        "from twc.tensor import Bits, Field, define_format\n"
        "codes = Field.of('uint8', Bits(0, 2, (2, 4, 32), (256, 2, 8)))\n"
        "define_format('TQ2_0', 256, 66, [codes, Field.of('float16', Bits(512, 16))], lambda q, d: d * (q - 1))\n"
    )
    load_plugin(tmp_path / "ternary.py")
    kind, x = gguf.GGMLQuantizationType.TQ2_0, twct.random(1, 256, dtype="float32", seed=0)
    data = gguf.quants.quantize(twct.random(16, 256, dtype="float32", seed=1), kind)
    program = twc.lower(twct.round_blocks(twct.Placeholder(1, 256)) @ twct.unpack(data, "TQ2_0").T)
    profile = twc.Runtime().profile(program, x)
    expected = twct.round_blocks(x).numpy() @ gguf.quants.dequantize(data, kind).T
    np.testing.assert_allclose(twc.Runtime().execute(program, x), expected, atol=1e-4)
    assert sum(kernel["macs"] for kernel in profile.kernels) == 16 * 256
    assert any(each.opcode.name.startswith("Dot") for each in program.instructions)


def test_rounding_of_zeros_tiny_values_and_infinities():
    x = np.zeros((5, 32), np.float32)
    x[1, :2], x[2, :3], x[3, 0], x[4, 5] = (1e-42, -1e-40), (254, -3, 2.9), np.inf, np.nan
    found = twc.Runtime().execute(twc.lower(twct.round_blocks(twct.Placeholder(5, 32))), x)
    np.testing.assert_array_equal(found, twct.round_blocks(x).numpy())
    assert not found[:2].any() and np.isnan(found[3:]).all() and found[2, :3].tolist() == [254, -4, 2]
