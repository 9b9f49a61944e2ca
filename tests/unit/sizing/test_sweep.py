"""Design sweeps, on local processes and on Dask."""

import csv
import json
import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from browser import opened
from command_line import run, save_model
from test_reports import HOSTILE, hostile_model

import twc
import twc.tensor as twct
from twc.cli.main import main
from twc.sizing.choice.machines import named_targets
from twc.sizing.reports.sweep_charts import pareto_front
from twc.sizing.sweeps.workers import choose_workers

VARY = {"matrix.rows+matrix.columns": [8, 16, 32], "dma.bytes_per_cycle": [4, 16]}
FLAGS = [f"--vary={keys}={','.join(map(str, values))}" for keys, values in VARY.items()]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return hostile_model(tmp_path_factory.mktemp("sweep") / "m.onnx")


@pytest.fixture(scope="module")
def rows(model):
    return twc.sweep(model, VARY, cache=False)


def test_rows_equal_single_profiles(model, rows, tmp_path):
    assert len(rows) == 6
    for row in rows[::2]:
        settings = [
            f"--set={key}={row[key]}" for key in ("matrix.rows", "matrix.columns", "dma.bytes_per_cycle")
        ]
        assert main(["profile", model, "--target=npu16", *settings, f"--json={tmp_path}/p.json"]) == 0
        single = json.loads((tmp_path / "p.json").read_text())
        assert {"cycles", "limiting_unit", "dram_traffic_bytes"} < row.keys() & single.keys()
        assert all(row[field] == single[field] for field in row.keys() & single.keys())
    assert {row["limiting_unit"] for row in rows} == {"matrix", "dma"}


def test_an_impossible_machine_is_a_row_and_a_wrong_key_an_error():
    x = twct.Placeholder(64, 64)
    small, invalid, fine = twc.sweep(x @ x, {"scratchpad.bytes": [64, -1, 65536]})
    assert all("scratchpad.bytes" in row["error"] and row["cycles"] is None for row in (small, invalid))
    assert fine["error"] is None
    assert small.keys() == fine.keys()
    with pytest.raises(twc.Error, match=r"unknown key matrix\.row:"):
        twc.sweep(x @ x, {"matrix.row": [8]})


def test_a_machine_without_the_floats_that_a_model_needs_is_a_row(without_trials):
    rows = twc.sweep(twct.Placeholder(4) + 1, {}, ["micro256", "npu16"], workers=1)
    assert "needs floats" in rows[0]["error"] and rows.target.name == "npu16"


def test_a_fault_names_its_model_and_machine(without_trials):
    x = twct.Placeholder(4, dtype="int32")
    with pytest.raises(twc.ExecutionError, match=r"^ratio on npu16 with cores=1: .*division by zero"):
        twc.sweep({"ratio": x // x}, {"cores": [1]}, inputs={"input0": [1, 2, 0, 4]})


def test_a_base_outside_the_grid_need_not_have_what_is_required(tmp_path, without_trials):
    page = tmp_path / "s.html"
    rows = twc.sweep(twct.Placeholder(4) + 1, {"technology": ["7nm"]}, require="area_mm2<5", html=page)
    assert rows.target.technology == "7nm" and 'id="area_mm2-0"' in page.read_text()


def test_a_varied_value_may_be_a_table(tmp_path, capsys, without_trials):
    twc.ir(twct.Placeholder(4) + 1).save(tmp_path / "m.mlir")
    flags = ["--vary=shared_memory=none,{bytes=512,latency=4}", f"--csv={tmp_path}/s.csv"]
    assert run(capsys, "sweep", tmp_path / "m.mlir", *flags).status == 0
    with (tmp_path / "s.csv").open(newline="") as file:
        found = [(row["shared_memory"], row["error"]) for row in csv.DictReader(file)]
    assert found == [("", ""), ("{ bytes = 512, latency = 4 }", "")]


def test_the_end_of_a_sweep_leaves_the_programs_other_children_alone():
    with choose_workers(1, None)({}, 1):
        (child := multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))).start()
    child.terminate()
    child.join()
    assert child.exitcode == -signal.SIGTERM


def test_the_pareto_front():
    assert pareto_front([(1, 9), (1, 8), (2, 8), (3, 4), (4, 5)]) == [1, 3]


def test_the_command_writes_a_table_csv_and_page(model, tmp_path, capsys):
    flags = [
        "--vary=matrix.rows=8,16,0",
        "--set=energy.static_mw=5",
        f"--csv={tmp_path}/s.csv",
        f"--html={tmp_path}/s.html",
    ]
    assert main(["sweep", model, *flags]) == 0
    assert "matrix.rows must be" in capsys.readouterr().out
    with (tmp_path / "s.csv").open(newline="") as file:
        found = list(csv.DictReader(file))
    assert [(row["matrix.rows"], row["slowest_kernel"]) for row in found] == [
        ("8", "'=1+1"),
        ("16", "'=1+1"),
        ("0", ""),
    ]
    with opened(tmp_path / "s.html") as page:
        for cost in ("multipliers", "on_chip_bytes", "energy_pj"):
            assert page.locator(f"#{cost}-0 .scatterlayer .point").count() >= 2
        assert HOSTILE[1] in page.locator("td").all_inner_texts()


@pytest.mark.long
def test_several_targets_and_models_compare_side_by_side(tmp_path, capsys, without_trials):
    models = [save_model(tmp_path / name) for name in ("<script>.onnx", "=1+1.onnx")]
    for name, lanes in (("<script>", 4), ("=1+1", 16)):
        (tmp_path / f"{lanes}.toml").write_text(f'base = "npu16"\nname = "{name}"\nvector.lanes = {lanes}')
    flags = [f"--target={tmp_path}/{lanes}.toml" for lanes in (4, 16)]
    flags.append("--set=technology=7nm")
    files = [f"--csv={tmp_path}/s.csv", f"--html={tmp_path}/s.html"]
    assert "Recommended: =1+1." in run(capsys, "sweep", *models, "--shape=batch=64", *flags, *files).out
    with (tmp_path / "s.csv").open(newline="") as file:
        assert [(row["model"], row["target"]) for row in csv.DictReader(file)] == [
            (model, target) for model in ("<script>.onnx", "'=1+1.onnx") for target in ("<script>", "'=1+1")
        ]
    with opened(tmp_path / "s.html") as page:
        assert page.locator("h1").inner_text() == "Sweep for <script>.onnx and =1+1.onnx"
        assert {"<script>", "=1+1"} <= set(page.locator("#area_mm2-all .legendtext").all_text_contents())
        assert {"<script> mm²", "=1+1 mm²"} <= set(page.locator("th").all_text_contents())
        page.locator("summary", has_text="=1+1.onnx").click()
        page.locator("#area_mm2-1 .point").first.wait_for()


def test_files_that_kept_one_name_are_told_apart(tmp_path):
    (tmp_path / "mine.toml").write_text(twc.Target.load("npu16").to_toml())
    names = named_targets(["npu16", tmp_path / "mine.toml", "micro256"])
    assert list(names) == ["npu16", str(tmp_path / "mine.toml"), "micro256"]


def test_precision_reaches_the_rows_and_their_keys(tmp_path, no_users_code, without_trials):
    model = save_model(tmp_path / "m.onnx")
    machine = twc.Target.load("npu16").replace({"matrix.cycles_per_row.bfloat16": 1})
    plain, rounded = (
        twc.sweep(model, {}, machine, shapes={"batch": 64}, precision=x) for x in (None, "bfloat16")
    )
    assert plain[0]["bfloat16_macs_issued"] == 0 < rounded[0]["bfloat16_macs_issued"]


def test_an_interrupted_sweep_resumes(model, rows, tmp_path, monkeypatch, no_users_code):
    monkeypatch.setenv("TWC_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "s.csv").write_text("earlier")

    def kept():
        return [path for path in (tmp_path / "cache").glob("*.json") if "cycles" in path.read_text()]

    command = [
        Path(sys.executable).with_name("twc"),
        "sweep",
        model,
        *FLAGS,
        "--workers=1",
        f"--csv={tmp_path}/s.csv",
    ]
    with subprocess.Popen(command) as running:
        while not kept():
            assert running.poll() is None
            time.sleep(0.01)
        running.send_signal(signal.SIGINT)
    assert (tmp_path / "s.csv").read_text() == "earlier"
    finished = {path: path.stat().st_ino for path in kept()}
    assert 0 < len(finished) < len(rows)
    assert twc.sweep(model, VARY) == rows
    assert {path: path.stat().st_ino for path in finished} == finished, "a finished row was computed again"


def sweep_on_dask(*arguments, command=twc.sweep, **options):
    """On two workers on loopback, of which one is killed once a job has finished."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address=None, processes=False, protocol="tcp://"
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        worker = [
            Path(sys.executable).with_name("dask"),
            "worker",
            cluster.scheduler_address,
            "--nthreads=1",
        ]
        flags = ["--no-nanny", "--no-dashboard", "--host=127.0.0.1", "--memory-limit=0"]
        workers = [subprocess.Popen([*worker, *flags], cwd="/", stderr=subprocess.DEVNULL) for _ in range(2)]
        finished = threading.Event()

        def kill_one_half_way():
            while not finished.wait(0.01):
                states = [
                    task.state for key, task in list(cluster.scheduler.tasks.items()) if "measure" in str(key)
                ]
                if "memory" in states and "processing" in states:
                    workers[0].kill()
                    return

        try:
            client.wait_for_workers(2, timeout=120)
            threading.Thread(target=kill_one_half_way).start()
            found = command(*arguments, **options, scheduler=cluster.scheduler_address, cache=False)
            assert workers[0].poll() is not None
            return found
        finally:
            finished.set()
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.long
def test_dask_gives_the_same_rows_though_a_worker_dies(model, rows, monkeypatch, no_users_code):
    # The workers run in another folder, where this relative path leads nowhere.
    monkeypatch.chdir(Path(model).parent)
    # A search sends several batches, and with enough trials it has the rows of a sweep.
    found = sweep_on_dask("m.onnx", VARY, command=twc.search)
    assert len(found) == len(rows) and all(row in found for row in rows)


def test_each_model_takes_the_shapes_that_it_has(tmp_path):
    import torch

    paths = [save_model(tmp_path / "m.onnx"), tmp_path / "a.pt2", tmp_path / "b.pt2"]
    for path in paths[1:]:
        dynamic = {"input": {0: torch.export.Dim("rows")}}
        exported = torch.export.export(torch.nn.Linear(8, 4), (torch.ones(2, 8),), dynamic_shapes=dynamic)
        torch.export.save(exported, path)
    rows = twc.sweep(paths, {"cores": [1]}, shapes={"batch": 3, "input": (5, 8)})
    assert [row["macs"] for row in rows] == [3 * 20 * 16, 5 * 8 * 4, 5 * 8 * 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"batch": 3, "bach": 3}}, "no model has a dimension or input called 'bach'"),
        ({"inputs": {"y": [1]}}, "no model has an input 'y'"),
        ({"vary": {"cache.l2_bytes": [4096]}}, "cache.l2_bytes does not apply to npu16"),
        ({"passes": "set-target{target=simd8}"}, "the passes set another"),
        ({"vary": {"cores": range(1, 1001), "dma.latency": range(1000)}}, "1,000,000 machines.*search it"),
        ({"workers": 1, "scheduler": "unused"}, "either a number of local workers or"),
        ({"csv": "same", "html": "same"}, "named for two outputs"),
    ],
)
def test_nothing_is_ignored_even_if_the_rows_are_kept(tmp_path, no_users_code, options, message):
    plain = {"models": save_model(tmp_path / "m.onnx"), "vary": {"cores": [1]}, "shapes": {"batch": 3}}
    twc.sweep(**plain)
    with pytest.raises(twc.Error, match=message):
        twc.sweep(**plain | options)
