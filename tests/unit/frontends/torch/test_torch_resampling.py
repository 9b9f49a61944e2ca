"""`interpolate`, the adaptive pools and `grid_sample` read the positions that PyTorch reads."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_checks import check, export, randn

import twc
from twc.dialects.core.elements import FLOAT32, FLOAT64
from twc.frontends.layers.positions import Resized, pytorch_nearest

TARGETS = pytest.mark.parametrize("target", ["host", "npu16"])


@TARGETS
def test_a_scale_that_keeps_the_size_keeps_the_image(target):
    image = torch.arange(16.0).reshape(1, 1, 4, 4)
    program = twc.lower(export(partial(F.interpolate, scale_factor=1.1), image), target)
    np.testing.assert_array_equal(twc.Runtime().execute(program, image), image)


@TARGETS
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_follows_the_kernel_that_pytorch_chooses(mode, target):
    def resize(line, small, large, volume):
        images = [large, large.contiguous(memory_format=torch.channels_last)]
        volumes = [volume, volume.contiguous(memory_format=torch.channels_last_3d)]
        inputs = itertools.product([line, small, *images, *volumes], [1.1, 2.2])
        return [F.interpolate(x, scale_factor=scale, mode=mode) for x, scale in inputs]

    check(resize, randn(1, 1, 4), randn(1, 2, 4, 3), randn(1, 4, 4, 120), randn(1, 4, 2, 4, 3), target=target)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("by_pixel", [False, True])
@pytest.mark.parametrize(("dtype", "precision"), [(torch.float32, FLOAT32), (torch.float64, FLOAT64)])
def test_nearest_over_sizes_and_scales(exact, by_pixel, dtype, precision):
    mode = "nearest-exact" if exact else "nearest"
    for old, scale in itertools.product(range(4, 200, 3), (1 / 3, 0.6, 0.7, 1.01, 1.1, 1.7, 2.1, 2.3)):
        new, line = int(old * scale), torch.arange(old, dtype=dtype)
        x = (
            line.expand(1, 4, 1, old).contiguous(memory_format=torch.channels_last)
            if by_pixel
            else line[None, None]
        )
        for axis, how in (
            (Resized(old, new, scale), {"scale_factor": (1, scale)[-x.ndim + 2 :]}),
            (Resized(old, new), {"size": (1, new)[-x.ndim + 2 :]}),
        ):
            expected = F.interpolate(x, mode=mode, **how)[0, 0].flatten().tolist()
            assert pytorch_nearest(axis, exact, by_pixel, precision).clip(0, old - 1).tolist() == expected, (
                axis
            )


@TARGETS
def test_filters(target):
    def resize(line, image):
        return (
            F.interpolate(line, scale_factor=0.37, mode="linear"),
            F.interpolate(line, 777, mode="linear", align_corners=True),
            F.interpolate(image, scale_factor=1.1, mode="bicubic"),
            F.interpolate(image, scale_factor=(1.1, 0.6), mode="bicubic", antialias=True),
            F.interpolate(image, scale_factor=1.7, mode="bilinear", recompute_scale_factor=True),
            F.interpolate(image, (3, 11), mode="lanczos", antialias=True),
            F.interpolate(image, (3, 4), mode="area"),
        )

    check(resize, randn(1, 1, 3000), randn(1, 2, 5, 7), target=target)


@TARGETS
def test_bytes_get_fixed_point_weights(target):
    def resize(x):
        kinds = itertools.product(["bilinear", "bicubic"], [False, True])
        return [F.interpolate(x, (17, 6), mode=mode, antialias=antialias) for mode, antialias in kinds]

    check(resize, (randn(1, 3, 10, 14) * 99).to(torch.int32).to(torch.uint8), target=target)


@TARGETS
def test_nan_spreads_no_further_than_the_filter(target):
    image = randn(1, 1, 2, 14)
    image[..., 1] = torch.nan

    def resize(x):
        return [F.interpolate(x, (2, n), mode="bilinear", antialias=n < 14) for n in (6, 28)]

    check(resize, image, target=target)


@pytest.mark.parametrize(("rank", "target"), [(2, "host"), (2, "npu16"), (3, "host")])
def test_grids_on_ties_and_beyond_numbers(rank, target):
    columns = torch.cat([torch.arange(-12, 13) / 4, torch.tensor([torch.nan, torch.inf, -torch.inf])])
    grid = F.pad(columns[:, None], (0, rank - 1), value=0.1).reshape(*[1] * rank, -1, rank)

    def sample(x, grid):
        kinds = itertools.product(["nearest", "bilinear"], ["zeros", "border", "reflection"])
        return [F.grid_sample(x, grid, mode, padding, align_corners=False) for mode, padding in kinds]

    check(sample, randn(1, 1, *[4] * rank), grid, target=target)
