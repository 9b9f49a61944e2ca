"""The memory that all cores share, from Tile Lang and Scalar Lang down to both engines."""

import json

import numpy as np
import pytest
from hand_written import ENGINES

import twc
import twc.scalar as sl
import twc.tensor as twct
import twc.tile as tl

TARGET = twc.Target.load("npu16").replace(
    {"cores": 4, "shared_memory.bytes": 4096, "flash.bytes_per_cycle": 2}
)
ROWS = np.arange(1, 129, dtype=np.float32).reshape(8, 16)


@twc.custom_op("flip_through_shared_memory", shape=lambda a: (a.shape, a.dtype))
def flip(out, a):
    shared = tl.alloc(a.shape, a.dtype, "shared_memory")
    for i in tl.loop(8, parallel=True):
        row = tl.stage(a[i])
        tl.map(lambda x, y: x + y, row, row, tl.stage(tl.constant(ROWS[0])))
        tl.copy(shared[i], row)
    for i in tl.loop(8, parallel=True):
        tl.copy(out[i], shared[7 - i])


@twc.custom_op("one_row_through_shared_memory", shape=lambda a, _: (a.shape, a.dtype))
def one_row(out, a, row):
    shared = tl.alloc(a.shape, a.dtype, "shared_memory")
    tl.copy(shared[tl.load(row)], a[0])
    tl.copy(out, shared)


def test_cores_pass_rows_to_each_other_and_every_report_says_so(tmp_path):
    twc.lower(flip(twct.Placeholder(8, 16)), TARGET).save(tmp_path / "flip.twx")
    program = twc.load(tmp_path / "flip.twx")
    first, second = (twc.Runtime(engine).profile(program, ROWS, timeline=100) for engine in ENGINES)
    for profile in (first, second):
        np.testing.assert_array_equal(profile.outputs, (ROWS + ROWS[0])[::-1])
    assert first.totals == second.totals
    assert (
        first.totals["shared_memory_read_bytes"] == first.totals["shared_memory_written_bytes"] == ROWS.nbytes
    )
    assert "flash bytes  shared read  shared written" in str(first)

    twc.write_trace(tmp_path / "trace.json", first)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernel = next(event for event in events if event.get("cat") == "kernel")
    assert kernel["args"]["flash_read_bytes"] == kernel["args"]["shared_memory_read_bytes"] == ROWS.nbytes
    twc.write_report(tmp_path / "page.html", program, first)
    assert "shared memory</td>" in (tmp_path / "page.html").read_text()
    vectors = twc.write_vectors(program, tmp_path / "vectors", ROWS)
    assert [each["segment"] for each in vectors["segments"] if each["memory"] == "flash"] == ["constants"]
    assert vectors["cycles"] == first.cycles


@pytest.mark.parametrize("engine", ENGINES)
def test_it_never_shows_an_earlier_call(engine):
    program = twc.lower(one_row(twct.Placeholder(8, 16), twct.Placeholder(dtype="int64")), TARGET)
    for row in (1, 5):
        found = twc.Runtime(engine).execute(program, ROWS, np.int64(row))
        np.testing.assert_array_equal(found, ROWS[0] * (np.arange(8) == row)[:, None])
    with pytest.raises(twc.ExecutionError, match="outside"):
        twc.Runtime(engine).execute(program, ROWS, np.int64(8))


@pytest.mark.parametrize("engine", ENGINES)
def test_an_access_past_its_end_is_a_fault(engine):
    program = sl.lower(sl.Write(sl.InitialMemory(), 4090, 1, space="shared_memory"), target=TARGET)
    with pytest.raises(twc.ExecutionError, match="4090 to 4097 is outside the shared memory, of 4096 bytes"):
        twc.Runtime(engine).profile(program)


def test_cores_that_collide_in_it_are_found():
    racing = sl.ParallelRange(2, sl.InitialMemory(), lambda i, m: sl.Write(m, 24, i, space="shared_memory"))
    with pytest.raises(twc.ExecutionError, match="core 0 writes byte 24 of the shared memory"):
        twc.Runtime("reference").execute(sl.lower(racing, target=TARGET))


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        ("simd8", {"flash.bytes_per_cycle": 1}, "only a machine with a scratchpad"),
        ("simd8", {"shared_memory": {"bytes": 4096}}, "only a machine with a scratchpad"),
        ("npu16", {"energy.read_pj.flash": 1}, r"has no \[flash\]"),
        ("npu16", {"energy.write_pj": {"shared_memory": 1}}, r"has no \[shared_memory\]"),
        ("npu16", {"energy.mac_pj.bfloat16": 1}, "has no matrix.cycles_per_row.bfloat16"),
        ("npu16", {"flash.latency": 1}, "flash.bytes_per_cycle is missing"),
        ("npu16", {"dma.bytes_per_cycle": 0}, "a number from 0.001 to 65536"),
    ],
)
def test_a_key_without_effect_is_refused(base, changes, message):
    with pytest.raises(twc.TargetError, match=message):
        twc.Target.load(base).replace(changes)
