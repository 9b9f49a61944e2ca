"""An int8 activation as one table-lookup instruction, called from the kernel of a custom op.

The same kernel runs on targets without the instruction, where each call is spelled out.
"""

import numpy as np

import twc
import twc.scalar as sl
import twc.tensor as twct
from twc import tile

STEP = 1 / 16  # the real value of one int8 step
REALS = np.arange(-128, 128) * STEP
TABLE = np.rint(REALS / (1 + np.exp(-REALS)) / STEP).astype(np.int8)


@twc.instruction("swish8", unit="vector", cycles=1, latency=2)
def swish8(x: np.int8):
    return sl.Lookup(TABLE, x.astype(np.int16) + 128)


def activate(memory, out, x):
    lanes = 4 * tile.target().lanes if tile.target().vector else 1

    def one_vector(i, memory):
        count = x.shape[0] - i if lanes > 1 else None
        value = sl.Read(memory, x.address + i, np.int8, lanes, space=x.space, count=count)
        return (sl.Write(memory, out.address + i, swish8(value), space=out.space, count=count),)

    return sl.Range(0, x.shape[0], lanes, (memory,), one_vector)[0]


@twc.custom_op("swish", shape=lambda x: (x.shape, x.dtype))
def swish(out, x):
    @tile.schedule(x.shape, (4096,))
    def tiles(span):
        source, result = tile.stage(x[span]), tile.alloc([span], x.dtype)
        tile.scalar(activate, result, source)
        tile.copy(out[span], result)

    tiles.run()


if __name__ == "__main__":
    model = swish(twct.Placeholder(10_000, dtype="int8"))
    x = twct.random(10_000, seed=0)
    with_table = twc.Target.load("npu16").replace({"name": "npu16 with swish8", "instructions.swish8": {}})
    for target in ("host", "npu16", with_table):
        profile = twc.Runtime().profile(twc.lower(model, target=target), x)
        np.testing.assert_array_equal(profile.outputs, TABLE[x.astype(int) + 128])
        print(
            f"{profile.target.name}: {profile.cycles} cycles, {profile.opcode_counts.get('swish8', 0)} of swish8"
        )
    assert profile.opcode_counts["swish8"] == 157
