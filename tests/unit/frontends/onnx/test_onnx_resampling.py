"""Resize, Upsample, GridSample and RoiAlign read the positions that ONNX Runtime reads."""

import itertools

import numpy as np
import pytest
from onnx_models import by_onnx_runtime, compiled, floats, interpreted, ints, one_node

import twc
from twc.frontends.layers.positions import ONNX_COORDINATES, ONNX_ROUNDINGS

TARGETS = pytest.mark.parametrize("target", ["host", "npu16"])
FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def counting(*shape, dtype=np.float32):
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_agrees(example, run=interpreted, tolerance=1e-5):
    np.testing.assert_allclose(
        run(*example)[0], by_onnx_runtime(*example)[0], 0, tolerance, err_msg=str(example.model), strict=True
    )


@TARGETS
def test_a_third_picks_every_third_element(target):
    example = one_node("Resize", 19, counting(9), None, floats(1 / 3), **FLOOR)
    assert compiled(*example, target)[0].tolist() == [0, 3, 6]


SENSITIVE = {
    "two thirds": one_node("Resize", 13, counting(18, dtype=np.uint8), None, floats(2 / 3), **FLOOR),
    "a tie": one_node("Resize", 19, counting(20), None, floats(0.3), nearest_mode="round_prefer_ceil"),
    "sizes": one_node("Resize", 19, counting(14), None, None, ints(46), **FLOOR),
    "opset 10": one_node("Resize", 10, counting(1, 1, 10, 20), floats(1, 1, 0.7, 1.1)),
    "upsample": one_node("Upsample", 9, counting(1, 1, 2, 30), floats(1, 1, 1, 1.2)),
    "same shape": one_node("Resize", 19, noise(1, 1, 4, 4), None, floats(1, 1, 1.1, 1.1), mode="linear"),
    "long axis": one_node("Resize", 19, noise(1, 3000), None, floats(1, 0.37), mode="linear"),
    "antialias": one_node(
        "Resize", 19, noise(1, 1, 5, 9), None, floats(1, 1, 1.1, 0.4), mode="cubic", antialias=1
    ),
    "aspect ratio": one_node(
        "Resize", 19, counting(6, 21), None, None, ints(5, 30), keep_aspect_ratio_policy="not_larger"
    ),
    "reflected ties": one_node(
        "GridSample",
        20,
        counting(1, 1, 1, 4),
        np.stack([counting(1, 1, 17) / 2 - 4, np.zeros((1, 1, 17), np.float32)], -1),
        mode="nearest",
        padding_mode="reflection",
    ),
}


@TARGETS
@pytest.mark.parametrize("name", SENSITIVE)
def test_position_that_depends_on_its_last_bit(name, target):
    assert_agrees(SENSITIVE[name], lambda *example: compiled(*example, target))


@pytest.mark.parametrize("coordinates", ONNX_COORDINATES)
def test_nearest_over_sizes_and_scales(coordinates):
    roi = floats(0.1, 0.9) if "crop" in coordinates else None
    for rounding, size in itertools.product(ONNX_ROUNDINGS, (7, 30, 141)):
        how = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        for scale in (1 / 3, 0.6, 0.7, 1.2, 2.3):
            for given in ([floats(scale)], [None, ints(int(size * scale))]):
                assert_agrees(one_node("Resize", 19, counting(size), roi, *given, **how), tolerance=0)


@TARGETS
def test_wide_integers_keep_their_digits(target):
    x = np.array([2**30 + 1, 2**30 + 5], np.int32)
    how = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    (y,) = compiled(*one_node("Resize", 19, x, None, None, ints(3), **how), target)
    assert y.tolist() == [2**30 + 1, 2**30 + 3, 2**30 + 5]


BOXES = np.array(
    [[0, 0, 9, 7], [1.3, 2.1, 3.4, 2.6], [-4, -3, 5, 14], [3, 3, 3, 3], [-300, -200, 100, 250]], np.float32
)
IMAGES = np.array([0, 1, 1, 0, 1])


@TARGETS
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"output_height": 3, "output_width": 2},
        {"output_height": 2, "spatial_scale": 0.5, "coordinate_transformation_mode": "output_half_pixel"},
        {"output_width": 3, "mode": "max"},
        {"output_width": 3, "sampling_ratio": 2},
    ],
)
def test_roi_align_with_boxes_from_data(attributes, target):
    example = one_node("RoiAlign", 16, noise(2, 3, 8, 10), BOXES, IMAGES, **attributes)
    assert_agrees(example, lambda *example: compiled(*example, target))


def test_roi_align_visits_only_the_samples_near_the_image():
    boxes = np.array([[0, 0, 1e9, 1e9], [0, 0, np.inf, np.nan], [0, 0, 4, 4]], np.float32)
    (y,) = compiled(*one_node("RoiAlign", 16, np.ones((1, 1, 4, 4), np.float32), boxes, np.zeros(3, int)))
    np.testing.assert_allclose(y.ravel()[[0, 2]], [25e-18, 1], 1e-5)


@pytest.mark.parametrize("image", [-1, 2])
def test_roi_align_checks_its_images(image):
    with pytest.raises(twc.ExecutionError):
        compiled(*one_node("RoiAlign", 16, noise(2, 1, 4, 4), BOXES[:1], np.array([image])))
