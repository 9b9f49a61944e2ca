"""The page, trace and CSV of `twc profile`."""

import csv
import json
from collections import Counter

import numpy as np
import onnx
import pytest
from browser import check_layout, opened
from command_line import run, save_model

import twc
import twc.tensor as twct
from twc.cli.main import main
from twc.sizing.reports.layers import common_name, layers_of
from twc.sizing.reports.profile_charts import timeline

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
    assert (
        main(
            [
                "profile",
                hostile_model(folder / "m.onnx"),
                "--target=npu16",
                "--set=cores=2",
                "--no-changes",
                *flags,
            ]
        )
        == 0
    )
    return folder


def test_the_page_draws_its_charts_and_keeps_names_as_text(written):
    with opened(written / "out.html") as page:
        for name, drawn in (
            ("roofline", ".point"),
            ("kernels", ".point"),
            ("timeline", ".hm image"),
            ("memory", ".js-line"),
            ("buffers", ".js-line"),
        ):
            assert page.locator(f"#{name} {drawn}").count() > 0
        assert sorted(page.locator("table summary").all_inner_texts()) == list(HOSTILE)
        page.evaluate("Plotly.Fx.hover('kernels', [{curveNumber: 0, pointNumber: 1}])")
        assert HOSTILE[0] in page.locator("#kernels .hovertext").text_content()
        assert page.locator("b").count() == 0
        page.locator("table a").first.click()
        code = page.locator("details[open]").last.inner_text()
        assert "tile.matmul" in code
        assert "MatrixMultiply" in code
        check_layout(page)


def test_repeated_layers_are_one_row(without_trials):
    x = y = twct.Placeholder(256, 256)
    for _ in range(12):
        y = twct.Softmax(y @ x)
    profile = twc.Runtime().profile(twc.lower(y, "npu16"), np.ones((256, 256), np.float32))
    layers = layers_of(profile)
    assert len(layers) <= len(profile.kernels) / 3
    assert sum(layer.total("cycles") for layer in layers) == profile.cycles
    assert common_name(["l.0/fc1", "l.11/fc1", "head"]) == "l.0..11/fc1 and 1 alike"


def test_a_page_tries_changes_once_and_then_uses_the_cache(
    tmp_path, capsys, monkeypatch, no_users_code, without_trials
):
    flags = [
        save_model(tmp_path / "m.onnx"),
        "--shape=batch=256",
        "--target=npu16",
        "--set=dma.bytes_per_cycle=1",
    ]
    first = run(capsys, "profile", *flags, f"--html={tmp_path}/1.html")
    slow, fast = (
        json.loads(run(capsys, "profile", *flags[:3], f"--set=dma.bytes_per_cycle={rate}", "--json=-").out)[
            "cycles"
        ]
        for rate in (1, 2)
    )
    advice = f"dma.bytes_per_cycle=2 would help most: it saves {1 - fast / slow:.0%} of the cycles"
    assert advice in first.out
    monkeypatch.setattr("twc.compiler.driver.build_module", None)
    assert run(capsys, "profile", *flags, f"--html={tmp_path}/2.html") == first
    page = (tmp_path / "2.html").read_text()
    assert page == (tmp_path / "1.html").read_text()
    assert advice in page and "tile.matmul" in page
    changes = json.loads(run(capsys, "profile", *flags, "--changes", "--json=-").out)["changes"]
    assert (changes[0]["change"], changes[0]["cycles"]) == ("dma.bytes_per_cycle=2", fast)


def test_the_timeline_has_the_units_that_worked():
    bare = twc.Target.load("npu16").replace({"vector": None, "matrix": None})
    profile = twc.Runtime().profile(twc.lower(twct.Placeholder(4) + 1, bare), np.ones(4), timeline=10)
    assert timeline(profile).layout.yaxis.ticktext == ("dma", "scalar")


@pytest.mark.long
def test_several_targets_compare_side_by_side(tmp_path, capsys, without_trials):
    (tmp_path / "b.toml").write_text(
        'base = "npu16"\nname = "<script>"\nmatrix.rows = 4\nscratchpad.bytes = 8192'
    )
    flags = [
        hostile_model(tmp_path / "m.onnx"),
        "--target=npu16",
        f"--target={tmp_path}/b.toml",
        "--no-changes",
    ]
    ended = run(
        capsys, "profile", *flags, *(f"--{kind}={tmp_path}/p.{kind}" for kind in ("html", "csv", "json"))
    )
    profiles = json.loads((tmp_path / "p.json").read_text())["profiles"]
    cycles = [f"{each['cycles']:,}" for each in profiles]
    assert [each["target"] for each in profiles] == ["npu16", "<script>"]
    assert ["cycles", *cycles] in [line.split() for line in ended.out.splitlines()]
    with (tmp_path / "p.csv").open(newline="") as file:
        assert {row["target"] for row in csv.DictReader(file)} == {"npu16", "<script>"}
    with opened(tmp_path / "p.html") as page:
        assert page.locator("h2").first.inner_text().startswith("npu16 is the fastest")
        layers = page.locator("section:has(#compared) table")
        for column, each in enumerate(profiles, 3):
            cells = layers.locator(f"td:nth-child({column})").all_inner_texts()
            assert sum(int(cell.replace(",", "") or 0) for cell in cells) == each["cycles"]
        page.locator("summary", has_text="<script>").click()
        page.locator("#t1-kernels .point").first.wait_for()
    assert "give one --target" in run(capsys, "profile", *flags, f"--trace={tmp_path}/t.json").err


@pytest.mark.long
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
