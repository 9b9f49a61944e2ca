"""The reference engine reports parallel trips that touch what another writes."""

import inspect

import numpy as np
import pytest

import twc
import twc.scalar as sl
import twc.tensor as twct
from twc.engines.reference.collisions import Block, find_collision


def run(program, *inputs, threads=2):
    return twc.Runtime("reference", threads=threads).execute(program, *inputs)


def test_both_places_are_named():
    line = inspect.currentframe().f_lineno

    def trip(i, memory):
        neighbour = memory[i + 1]
        return sl.Store(memory, i, neighbour + 1)

    message = (
        rf"py:{line + 4}: .* core 1 writes byte 16 of memory, .* core 0 reads it \(.*py:{line + 3}, opcode"
    )
    with pytest.raises(twc.ExecutionError, match=message):
        run(sl.lower(sl.ParallelRange(4, sl.InitialMemory(), trip)))


@pytest.mark.parametrize(
    "trip",
    [
        lambda i, m: sl.Store(m, 0, i),
        lambda i, m: sl.Store(m, 0, m[0] + 1),
        lambda i, m: sl.Store(sl.Store(m, 0, 5), i + 1, m[0]),
    ],
    ids=["written twice", "a shared sum", "read before an equal store"],
)
def test_trips_that_collide(trip):
    with pytest.raises(twc.ExecutionError, match="parallel trips collide"):
        run(sl.lower(sl.ParallelRange(2, sl.InitialMemory(), trip)))


def test_a_barrier_separates_a_write_from_another_cores_read():
    written = sl.ParallelRange(4, sl.InitialMemory(), lambda i, m: sl.Store(m, i, i + m[9]))
    reversed_ = sl.ParallelRange(4, written, lambda i, m: sl.Store(m, 4 + i, m[3 - i]))
    assert run(sl.lower(reversed_), threads=4).memory[:8].tolist() == [0, 1, 2, 3, 3, 2, 1, 0]


OVERLAPPING = """
func.func @main(%x: !tile.buffer<32xi32>, %y: !tile.buffer<32xi32>) attributes {twc.signature =
    #twc.literal<Signature(inputs = [TensorSpec("x", [32], i32)], outputs = [TensorSpec("y", [32], i32)])>} {
  %zero = scalar.constant(value = 0) : i64
  %two = scalar.constant(value = 2) : i64
  tile.for(%zero, %two, parallel = true) (%i: i64) {
    %from = tile.view(%x, %i, steps = [16]) : !tile.buffer<16xi32>
    %to = tile.view(%y, %i, steps = [STEP]) : !tile.buffer<16xi32>
    tile.copy(%to, %from)
  }
  func.return
}
"""


@pytest.mark.parametrize("level", ["lower-to-tile", "lower-to-scalar", "lower-to-opcodes"])
@pytest.mark.parametrize("target", ["simd8", "npu16"])
def test_parsed_ir(target, level):
    def lowered(step):
        ir = twc.parse(OVERLAPPING.replace("STEP", str(step)))
        return twc.lower(twc.parse(str(ir.apply(f'set-target{{target={target} set="cores=2"}},{level}'))))

    data = twct.random(32, dtype="int32", seed=0)
    np.testing.assert_array_equal(run(lowered(16), data), data)
    with pytest.raises(twc.ExecutionError, match=r"<text>:\d+: .* writes byte 60 of output 0, .*<text>:\d+"):
        run(lowered(15), data)


def test_random_blocks_against_sets_of_bytes():
    rng, outcomes = np.random.default_rng(0), set()

    def draw():
        shape, strides = rng.integers(1, 4, 2).tolist(), rng.choice([-8, 0, 2, 4, 24], 2).tolist()
        return Block(rng.random() < 0.4, int(rng.integers(400)), tuple(shape), tuple(strides), 2)

    def bytes_of(blocks):
        return {
            x.address + int(np.dot(point, x.strides)) + byte
            for x in blocks
            for point in np.ndindex(x.shape)
            for byte in range(x.itemsize)
        }

    for _ in range(300):
        cores = [{draw(): position for position in range(3)} for _ in range(3)]
        expected = {
            byte
            for own in cores
            for other in cores
            if own is not other
            for byte in bytes_of(x for x in own if x.is_write) & bytes_of(other)
        }
        found = find_collision(cores)
        assert found.address in expected if found else not expected
        outcomes.add(found is None)
    assert outcomes == {True, False}
