"""The page, trace and CSV of `twc profile`."""

import csv
import json
from collections import Counter

import numpy as np
import onnx
import pytest
from browser import opened

import twc
import twc.tensor as twct
from twc.cli.main import main

HOSTILE = "</script><b>x", "=1+1"


def hostile_model(path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17]>
        g (float[96, 64] a, float[64, 96] b) => (float[96, 96] y) { p = MatMul(a, b) y = MatMul(p, p) }""")
    for node, name in zip(model.graph.node, HOSTILE, strict=True):
        node.name = name
    onnx.save(model, path)
    return str(path)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    flags = [f"--{kind}={folder / f'out.{kind}'}" for kind in ("html", "trace", "csv", "json")]
    assert main(["profile", hostile_model(folder / "m.onnx"), "--target=npu16", "--set=cores=2", *flags]) == 0
    return folder


def test_the_page_draws_its_charts_and_keeps_names_as_text(written):
    with opened(written / "out.html") as page:
        for name, drawn in (
            ("roofline", ".point"),
            ("kernels", ".point"),
            ("timeline", ".hm image"),
            ("memory", ".js-line"),
        ):
            assert page.locator(f"#{name} {drawn}").count() > 0
        assert page.locator("table summary").all_inner_texts() == list(HOSTILE)
        page.evaluate("Plotly.Fx.hover('kernels', [{curveNumber: 0, pointNumber: 0}])")
        assert HOSTILE[0] in page.locator("#kernels .hovertext").text_content()
        assert page.locator("b").count() == 0
        page.locator("table a").first.click()
        code = page.locator("details[open]").inner_text()
        assert "tile.matmul" in code
        assert "MatrixMultiply" in code


def test_a_compiled_program_for_a_cpu_gets_a_page_too(tmp_path):
    twc.lower(hostile_model(tmp_path / "m.onnx")).save(tmp_path / "m.twx")
    assert (
        main(["profile", str(tmp_path / "m.twx"), f"--html={tmp_path}/p.html", f"--trace={tmp_path}/t.json"])
        == 0
    )
    assert [
        x["name"] for x in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if x["ph"] == "X"
    ] == list(HOSTILE)
    with opened(tmp_path / "p.html") as page:
        assert page.locator("#kernels .point").count() == 2


def test_a_formula_stays_text_in_the_csv(written):
    with (written / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [HOSTILE[0], "'=1+1"]
    assert list(rows[0]) == list(json.loads((written / "out.json").read_text())["kernels"][0])


def test_the_trace_is_well_formed_and_adds_up(written):
    events = json.loads((written / "out.trace").read_text())["traceEvents"]
    totals = json.loads((written / "out.json").read_text())
    tracks = {(x["pid"], x["tid"]): x["args"]["name"] for x in events if x["name"] == "thread_name"}
    assert {(core, unit) for core in (0, 1) for unit in ("dma", "matrix")} <= {
        (core, name) for (core, _), name in tracks.items()
    }
    busy, ends = Counter(), Counter()
    for event in events:
        assert event["ph"] in ("M", "X")
        assert (type(event["name"]), type(event["pid"]), type(event["tid"])) == (str, int, int)
        if event["ph"] == "X":
            track = event["pid"], event["tid"]
            assert event["dur"] > 0
            assert event["ts"] >= ends[track] - 1e-9, "slices of one track must not overlap"
            ends[track] = event["ts"] + event["dur"]
            busy[tracks[track]] += round(event["dur"] * 1000)
    for unit, mean in totals["busy_cycles"].items():
        assert -(-busy[unit] // 2) == mean


def test_busy_and_waiting_times_add_up(written):
    profile = json.loads((written / "out.json").read_text())
    for kernel in profile["kernels"]:
        waiting = sum(cycles for field, cycles in kernel.items() if field.startswith("waiting_for_"))
        assert kernel["working_cycles"] + waiting == kernel["cycles"]
    assert sum(kernel["cycles"] for kernel in profile["kernels"]) == profile["cycles"]


def test_a_trace_is_bounded_and_needs_a_timeline(tmp_path):
    x = twct.Placeholder(512, 512)
    program, ones = twc.lower(twct.Softmax(x @ x), "npu16"), np.ones((512, 512), np.float32)
    twc.write_trace(tmp_path / "t.json", twc.Runtime().profile(program, ones, timeline=50))
    assert 50 < len(json.loads((tmp_path / "t.json").read_text())["traceEvents"]) <= 5 * 53
    with pytest.raises(twc.Error, match="timeline="):
        twc.write_trace(tmp_path / "t.json", twc.Runtime().profile(program, ones))
