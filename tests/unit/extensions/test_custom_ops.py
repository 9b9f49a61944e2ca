"""Custom ops in Python, in IR, in ONNX models, on the command line and in saved programs."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest

import twc
import twc.tensor as twct
import twc.tile as tl
from twc.dialects.tile.lang.registry import KERNELS

X = np.arange(12, dtype=np.float32).reshape(3, 4)

PLUGIN = """
import twc, twc.tile as tl

@twc.custom_op("Scale", shape=lambda x, *, by: x, onnx_domain="example")
def scale(out, x, *, by):
    tl.map(lambda a: a * by, out, x)
"""


@pytest.fixture(autouse=True)
def forget_kernels():
    with mock.patch.dict(KERNELS, clear=True):
        yield


def define_scale(offset=0):
    @twc.custom_op("scale", shape=lambda x, *, by: x)
    def scale(out, x, *, by):
        tl.map(lambda a: a * by + offset, out, x)

    return scale


def execute(result, target="simd8"):
    return twc.Runtime().execute(twc.lower(result, target), X)


def test_it_prints_parses_and_runs_at_every_level():
    result = define_scale()(twct.Placeholder(3, 4) + 1, by=2.5) - 1
    text = str(twc.ir(result, "npu16"))
    assert 'op = "scale", options = [["by", 2.5]]' in text
    twc.parse(text).apply("lower-to-opcodes", check=True)
    for level in ("tensor", "tile", "scalar"):
        reread = twc.parse(str(twc.ir(result, "npu16", level=level)))
        np.testing.assert_array_equal(execute(reread, "npu16"), (X + 1) * 2.5 - 1)


def test_several_results_from_scalar_lang():
    @twc.custom_op("corners", shape=lambda x: [((), x.dtype), ((), "int32")], language="scalar")
    def corners(memory, first, last, x):
        return last.store(first.store(memory, (), x.load(memory, (0, 1))), (), x.load(memory, (-1, -1)))

    results = corners(twct.Placeholder(3, 4))
    twc.ir(results).apply("lower-to-opcodes", check=True)
    assert execute(results) == (1.0, 11)


def test_defining_it_again_replaces_it():
    result = define_scale()(twct.Placeholder(3, 4), by=2)
    define_scale(offset=7)
    np.testing.assert_array_equal(execute(result), X * 2 + 7)


def test_a_kernel_for_one_target():
    scale = define_scale()
    twc.kernel_for(scale, target="scalar")(lambda out, x, *, by: tl.fill(out, by))
    result = scale(twct.Placeholder(3, 4), by=3)
    np.testing.assert_array_equal(execute(result), X * 3)
    np.testing.assert_array_equal(execute(result, "scalar"), np.full_like(X, 3))


def test_a_built_in_kernel_is_replaced_where_asked():
    @twc.kernel_for("tensor.softmax", when=lambda x, *, axes: axes == (0,))
    def marked(out, x, *, axes):
        tl.fill(out, 42)

    x = twct.Placeholder(3, 4)
    down, across = execute((twct.Softmax(x, axis=0), twct.Softmax(x, axis=1)))
    assert (down == 42).all()
    np.testing.assert_allclose(across.sum(1), 1, rtol=1e-6)


def test_mistakes_are_named():
    x = twct.Placeholder(3, 4)
    result = define_scale()(x, by=2)
    with pytest.raises(twc.Error, match="the option 'by' is a dict"):
        define_scale()(x, by={})
    with pytest.raises(twc.Error, match="must give"):
        twc.custom_op("odd", shape=lambda x: 3)(print)(x)
    with pytest.raises(twc.Error, match="the shape rule of 'scale' must be a function of 2 arguments and by"):
        define_scale()(x, x, by=2)
    with pytest.raises(twc.Error, match="a kernel and its `when` are functions"):
        twc.kernel_for("tensor.abs", when=True)(print)
    with pytest.raises(twc.Error, match="there is no op 'softmax'"):
        twc.kernel_for("softmax")
    KERNELS.clear()
    with pytest.raises(twc.Error, match=r"no kernel of 'scale' suits simd8.*--load"):
        twc.lower(result, "simd8")


def test_an_onnx_node_is_served_and_the_saved_program_needs_no_source(tmp_path):
    text = """<ir_version: 9, opset_import: ["" : 17, "example" : 1]>
        g (float[3, 4] x) => (float[3, 4] y) { t = example.Scale <by = 3.0> (x) y = Neg(t) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    (tmp_path / "plugin.py").write_text(PLUGIN)
    np.save(tmp_path / "x.npy", X)
    command = Path(sys.executable).with_name("twc")
    subprocess.run(
        [command, "compile", "model.onnx", "--load", "plugin.py", "-o", "m.twx"], cwd=tmp_path, check=True
    )
    (tmp_path / "plugin.py").unlink()
    subprocess.run(
        [command, "run", "m.twx", "--input", "x=x.npy", "--output", "y.npz"], cwd=tmp_path, check=True
    )
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], X * -3)
