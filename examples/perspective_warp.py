"""A custom op in Scalar Lang between built-in ones, under an If that is decided at run time."""

import numpy as np

import twc
import twc.scalar as sl
import twc.tensor as twct


@twc.custom_op("warp", shape=lambda image, matrix: (image.shape, image.dtype), language="scalar")
def warp(memory, out, image, matrix):
    """Each pixel is the bilinear sample at `matrix @ (x, y, 1)`, and 0 outside the image."""
    height, width = image.shape
    m = [[matrix.load(memory, (i, j)) for j in range(3)] for i in range(3)]

    def pixel(memory, y, x):
        u, v, w = (row[0] * x.astype("float32") + row[1] * y.astype("float32") + row[2] for row in m)
        u, v = u / w, v / w
        left, top = sl.apply("floor", u), sl.apply("floor", v)

        def tap(row, column):
            weight = (1 - abs(v - row)) * (1 - abs(u - column))
            i, j = row.astype("int64"), column.astype("int64")
            # Scalar Lang is lazy, so the load happens only for a point inside.
            return sl.If(
                (i >= 0) & (i < height) & (j >= 0) & (j < width), image.load(memory, (i, j)) * weight, 0.0
            )

        return out.store(memory, (y, x), sum(tap(top + dy, left + dx) for dy in (0, 1) for dx in (0, 1)))

    def row(y, memory):
        return y + 1, sl.For((0, memory), lambda x, _: x < width, lambda x, m: (x + 1, pixel(m, y, x)))[1]

    return sl.For((0, memory), lambda y, _: y < height, row)[1]


def warp_in_numpy(image, matrix):
    y, x = np.indices(image.shape)
    u, v, w = np.tensordot(matrix, [x, y, np.ones_like(x)], 1)
    rows, columns = (
        np.maximum(1 - abs(at[..., None] / w[..., None] - np.arange(n)), 0)
        for at, n in zip((v, u), image.shape, strict=True)
    )
    return np.einsum("yxi,yxj,ij->yx", rows, columns, image)


pixels = twct.Placeholder(24, 32, dtype="uint8")
homography = twct.Placeholder(3, 3)
is_tilted = twct.Placeholder(dtype="bool")
scaled = pixels / 255
result = twct.Relu(twct.If(is_tilted, warp(scaled, homography), scaled) - 0.25)

picture = np.random.default_rng(0).integers(0, 256, (24, 32), np.uint8)
tilt = np.array([[1.0, 0.2, -2.0], [-0.1, 1.1, 1.0], [0.004, 0.002, 1.0]], np.float32)
for target in ("host", "npu16"):
    program = twc.lower(result, target)
    for tilted in (True, False):
        expected = np.maximum((warp_in_numpy(picture / 255, tilt) if tilted else picture / 255) - 0.25, 0)
        np.testing.assert_allclose(twc.Runtime().execute(program, picture, tilt, tilted), expected, atol=1e-5)
    print(f"{target}: both branches match NumPy")
