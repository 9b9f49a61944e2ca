"""Dynamic time warping: each tile needs those above it and to its left, so tiles run in diagonal waves."""

import numpy as np

import twc
import twc.scalar as sl
import twc.tensor as twct
import twc.tile as tl


def fill_tile(memory, totals, above, beside, costs):
    """`above` is the row before the tile, from its corner on, and `beside` the column before it."""
    height, width = totals.shape

    def row(i, memory):
        def up(memory, j):
            return sl.If(i > 0, totals.load(memory, (i - 1, j)), above.load(memory, j + 1))

        def cell(j, memory, left, corner):
            best = sl.apply("minimum", sl.apply("minimum", left, corner), up(memory, j))
            total = best + costs.load(memory, (i, j))
            return j + 1, totals.store(memory, (i, j), total), total, up(memory, j)

        corner = sl.If(i > 0, beside.load(memory, i - 1), above.load(memory, 0))
        return i + 1, sl.For((0, memory, beside.load(memory, i), corner), lambda j, *_: j < width, cell)[1]

    return sl.For((0, memory), lambda i, _: i < height, row)[1]


@twc.custom_op("cheapest_paths", shape=lambda costs: ([size + 1 for size in costs.shape], costs.dtype))
def cheapest_paths(totals, costs):
    tl.fill(totals[0], np.inf)
    tl.fill(totals[:, 0], np.inf)
    tl.fill(totals[0, 0], 0)

    @tl.schedule(costs.shape, tile=(8, 16), parallel=True, edges="mask", after=[(-1, 0), (0, -1)])
    def tiles(rows, columns):
        local = tl.alloc((rows, columns), totals.dtype)
        borders = totals[rows.start, columns.widened(1)], totals[rows + 1, columns.start]
        tl.scalar(fill_tile, local, *map(tl.stage, borders), tl.stage(costs[rows, columns]))
        tl.copy(totals[rows + 1, columns + 1], local)

    tiles.run()


first, second = twct.Placeholder(37), twct.Placeholder(50)
distance = cheapest_paths(abs(first[:, None] - second))[-1, -1]

p, q = np.sin(np.linspace(0, 6, 37, dtype=np.float32)), np.sin(np.linspace(0.5, 7, 50, dtype=np.float32))
table = np.full((38, 51), np.inf)
table[0, 0] = 0
for i, j in np.ndindex(37, 50):
    table[i + 1, j + 1] = abs(p[i] - q[j]) + min(table[i, j], table[i, j + 1], table[i + 1, j])

for target in ("host", "npu16"):
    found = twc.Runtime().execute(twc.lower(distance, target), p, q)
    np.testing.assert_allclose(found, table[-1, -1], rtol=1e-5)
    print(f"{target}: the distance is {found:.4f}")
