"""A .tflite file works wherever a model does, and what twc cannot take is refused in a few words."""

import json

import numpy as np
import pytest
from command_line import run
from tflite_models import Graph, Op, Tensor, constant, model_bytes, run_micro, save

import twc

X = np.arange(-12, 12, dtype="int8").reshape(3, 8)


def dense(**changes):
    x = Tensor(
        **{
            "shape": [1, 8],
            "dtype": "int8",
            "scale": 0.5,
            "zero_point": -3,
            "signature": [-1, 8],
            "name": "x",
            **changes,
        }
    )
    weights = constant(np.arange(32).reshape(4, 8) - 9, "int8", 0.125)
    y = Tensor([1, 4], "int8", 0.75, 5, name="y", signature=[-1, 4])
    return Graph(Op("FULLY_CONNECTED", [x, weights, None], y, "FullyConnected"))


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "dense.tflite", dense())


def refusal(tmp_path, *graphs, **options):
    with pytest.raises(twc.Error) as caught:
        twc.ir(save(tmp_path / "m.tflite", *graphs), **options)
    return str(caught.value)


def test_scales_and_zero_points_survive_files_and_text(model, tmp_path):
    program = twc.lower(model, "micro256")
    program.save(tmp_path / "dense.twx")
    text = str(twc.ir(model, "micro256", level="tile"))
    assert "Quantization(0.5, -3)" in text
    for each in (program, twc.load(tmp_path / "dense.twx"), twc.lower(twc.parse(text))):
        assert each.inputs == (("x", (1, 8), np.int8),)
        assert [(q.scale, q.zero_point) for q in each.input_quantization + each.output_quantization] == [
            (0.5, -3),
            (0.75, 5),
        ]


def test_floats_have_no_quantization_and_channels_have_their_own(tmp_path):
    x = Tensor([3, 2], "int8", [0.5, 2], [1, -1], axis=1)
    twc.lower(save(tmp_path / "m.tflite", Graph(Op("DEQUANTIZE", [x], Tensor([3, 2]))))).save(
        tmp_path / "m.twx"
    )
    program = twc.load(tmp_path / "m.twx")
    assert (program.input_quantization, program.output_quantization) == ((((0.5, 2), (1, -1), 1),), (None,))
    assert twc.Runtime().execute(program, np.full((3, 2), 3, "int8")).tolist() == [[1, 8]] * 3


def test_an_open_axis_takes_a_range(model):
    program = twc.lower(model, "micro256", shapes={"x": (range(1, 5), 8)})
    expected = [run_micro(model, [row[None]])[0][0].tolist() for row in X]
    assert [twc.Runtime().execute(program, X[:n]).tolist() for n in (3, 1)] == [expected, expected[:1]]


def test_a_reshape_follows_the_shape_of_an_input_with_a_range(tmp_path):
    x = Tensor((1, 2, 3), "float32", name="x", signature=(-1, 2, 3))
    sizes, rows, shape = Tensor((3,), "int32"), Tensor((), "int32"), Tensor((2,), "int32")
    y = Tensor((1, 6), "float32", signature=(-1, 6))
    operators = [
        Op("SHAPE", [x], [sizes]),
        Op(
            "STRIDED_SLICE",
            [sizes, *map(constant, ([0], [1], [1]))],
            [rows],
            "StridedSlice",
            shrink_axis_mask=1,
        ),
        Op("PACK", [rows, constant(6)], [shape]),
        Op("RESHAPE", [x, shape], [y]),
    ]
    path = save(tmp_path / "m.tflite", Graph(*operators))
    program, values = twc.lower(path, shapes={"x": (range(1, 5), 2, 3)}), np.arange(18.0)
    assert twc.Runtime().execute(program, values.reshape(3, 2, 3)).tolist() == values.reshape(3, 6).tolist()


def test_an_open_axis_takes_another_size(model):
    y = twc.Runtime().execute(twc.lower(model, shapes={"x": (3, 8)}), X)
    assert y.tolist() == [run_micro(model, [row[None]])[0][0].tolist() for row in X]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": (1, 9)}, "input 'x' has the shape [?, 8], which [1, 9] does not fit"),
        ({"x": 8}, "which [8] does not fit"),
        ({"x": (-1, 8)}, "must be whole numbers"),
        ({"z": 1}, "no dimension or input called 'z'; it has 'x'"),
    ],
)
def test_other_shapes_are_refused(shapes, message, tmp_path):
    assert message in refusal(tmp_path, dense(), shapes=shapes)


def test_the_commands_take_it(model, tmp_path, capsys):
    np.save(tmp_path / "x.npy", X)
    assert (
        "y: int8[3, 4], scale 0.75, zero point 5"
        in run(capsys, "run", model, "--input", f"x={tmp_path}/x.npy").out
    )
    profile = run(capsys, "profile", model, "--target", "micro256")
    assert "FULLY_CONNECTED_0" in profile.out and "x (scale 0.5, zero point -3)" in profile.err
    assert run(capsys, "vectors", model, "--target", "micro256", "-o", tmp_path / "vectors").status == 0
    description = tmp_path / "vectors" / "map.json"
    assert json.loads(description.read_text())["inputs"][0]["quantization"] == {
        "scale": 0.5,
        "zero_point": -3,
        "axis": None,
    }


def test_a_sweep_takes_it_with_shapes(model):
    few, many = (
        twc.sweep([model], {"vector.lanes": [16]}, "micro256", shapes={"x": (rows, 8)}, workers=1)[0]
        for rows in (1, 64)
    )
    assert few["cycles"] < many["cycles"]


def test_the_cache_goes_by_the_files_contents(model, no_users_code, monkeypatch):
    twc.lower(model)
    with monkeypatch.context() as patch:
        patch.delattr("twc.frontends.tflite.importer.import_model")
        assert twc.lower(model).input_quantization[0].scale == 0.5
    assert twc.lower(save(model, dense(scale=0.25))).input_quantization[0].scale == 0.25


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    x, small = Tensor([2]), Tensor([2], "uint8", 0.5)
    ops = [Op(kind, [x], x.like()) for kind in ("GELU", "GELU", "RNN", "Mine")]
    ops += [Op("ADD", [small, small], small.like()), Op("RESHAPE", [Tensor([2], "string")], x.like())]
    with pytest.raises(twc.UnsupportedError) as caught:
        twc.lower(save(tmp_path / "m.tflite", Graph(*ops), Graph(Op("TOPK_V2", [x], x.like()))))
    for part in (
        "GELU (2 times)",
        "RNN",
        "'Mine'",
        "ADD on uint8",
        "type string",
        "TOPK_V2",
    ):
        assert part in str(caught.value)


def test_a_machine_without_floats_names_the_operator_that_needs_them(tmp_path):
    x = Tensor([4], "int8", 0.5)
    with pytest.raises(twc.Error, match="DEQUANTIZE_0"):
        twc.lower(save(tmp_path / "m.tflite", Graph(Op("DEQUANTIZE", [x], Tensor([4])))), "micro256")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": None}, "operator FULLY_CONNECTED_0: the tensor 'x' has no scale"),
        ({"scale": np.nan}, "is damaged: tensor 'x': a scale is negative or not finite"),
        ({"scale": 1e30}, "which 32 bits cannot hold"),
        ({"zero_point": 200}, "a zero point is outside int8"),
        ({"scale": [1, 2, 3], "axis": 1}, "3 scales and 3 zero points do not suit axis 1 of [1, 8]"),
        ({"shape": [2**30, 2**30]}, "beyond the limit"),
        ({"shape": [1, 7]}, "operator FULLY_CONNECTED_0: "),
        ({"values": np.zeros(3, "int8")}, "takes 8 bytes, and it has 3"),
    ],
)
def test_a_bad_tensor_is_named(changes, message, tmp_path):
    assert message in refusal(tmp_path, dense(**changes))


def test_results_must_be_what_the_model_declares(tmp_path):
    x = Tensor([2], name="x")
    assert "comes out as float32[2], and the model declares float32[3]" in refusal(
        tmp_path, Graph(Op("EXP", [x], x.like([3])))
    )
    assert "'x' is used before anything computes it" in refusal(
        tmp_path, Graph(Op("EXP", [x], x.like()), inputs=[])
    )


def test_a_subgraph_may_not_call_itself(tmp_path):
    flag = Tensor([1], "bool")
    assert "subgraphs call themselves" in refusal(tmp_path, Graph(Op("IF", [flag, flag], flag.like(), "If")))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"a page of text", "is not a TFLite model"),
        (model_bytes(dense())[:200], "truncated"),
    ],
    ids=["empty", "text", "truncated"],
)
def test_what_is_no_model_is_refused(data, message, tmp_path):
    (tmp_path / "m.tflite").write_bytes(data)
    with pytest.raises(twc.Error, match=message):
        twc.lower(tmp_path / "m.tflite")
