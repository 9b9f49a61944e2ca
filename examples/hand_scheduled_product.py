"""An int8 matrix product scheduled by hand in Tile Lang, beside the compiler's own schedule."""

import numpy as np

import twc
import twc.tensor as twct
import twc.tile as tl

ROWS, COLUMNS = 128, 64


@twc.custom_op("product", shape=lambda a, b: ((a.shape[0], b.shape[1]), "int32"))
def product(out, a, b):
    """Simple, and right on any target, but an accelerator's units would take turns."""

    @tl.schedule(out.shape, tile=(ROWS, COLUMNS), parallel=True)
    def tiles(rows, columns):
        sums = tl.accumulator((rows, columns), "int32")
        tl.matmul(sums, tl.stage(a[rows]), tl.stage(b[:, columns]))
        tl.copy(out[rows, columns], sums)

    tiles.run()


@twc.kernel_for(
    product,
    target=lambda t: t.matrix is not None,
    when=lambda a, b: a.shape[0] % ROWS == b.shape[1] % COLUMNS == 0,
)
def pipelined(out, a, b):
    """With two of each buffer, DMA fetches the next tile's operands while the matrix unit works."""
    depth, across = a.shape[1], out.shape[1] // COLUMNS
    count = out.shape[0] // ROWS * across
    left, right = tl.alloc((2, ROWS, depth), "int8"), tl.alloc((2, depth, COLUMNS), "int8")
    sums = tl.accumulator((2, ROWS, COLUMNS), "int32")

    def fetch(n):
        row, column = n // across * ROWS, n % across * COLUMNS
        with tl.when(tl.equal(column, 0)):
            tl.copy(left[n // across % 2], a[row : row + ROWS])
        tl.copy(right[n % 2], b[:, column : column + COLUMNS])

    fetch(0)
    for n in tl.loop(count):
        with tl.when(n + 1 < count):
            fetch(n + 1)
        tl.matmul(sums[n % 2], left[n // across % 2], right[n % 2])
        row, column = n // across * ROWS, n % across * COLUMNS
        tl.copy(out[row : row + ROWS, column : column + COLUMNS], sums[n % 2])


a, b = twct.Placeholder(512, 512, dtype="int8"), twct.Placeholder(512, 512, dtype="int8")
x, y = twct.random(512, 512), twct.random(512, 512)
expected = x.astype(np.float64) @ y
np.testing.assert_array_equal(twc.Runtime().execute(twc.lower(product(a, b), "host"), x, y), expected)

by_hand, automatic = (twc.Runtime().profile(twc.lower(r, "npu16"), x, y) for r in (product(a, b), a @ b))
np.testing.assert_array_equal(by_hand.outputs, expected)
print(f"npu16: {by_hand.cycles:,} modelled cycles by hand, {automatic.cycles:,} automatically")
assert by_hand.cycles <= 1.1 * automatic.cycles
