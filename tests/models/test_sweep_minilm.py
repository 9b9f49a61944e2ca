"""Quantized MiniLM over 3 array sizes, 2 scratchpads and 2 bandwidths, locally and on Dask."""

import csv
import json
import sys
from pathlib import Path

import pytest
from zoo import ZOO

from twc.cli.main import main

sys.path.append(str(Path(__file__).parents[1] / "unit" / "sizing"))
from test_sweep import sweep_on_dask

VARY = {
    "matrix.rows+matrix.columns": [8, 16, 32],
    "scratchpad.bytes": [131072, 524288],
    "dma.bytes_per_cycle": [8, 32],
}
SHAPES = {"batch_size": 1, "sequence_length": 128}
SHAPE_FLAGS = [f"--shape={name}={size}" for name, size in SHAPES.items()]
KEYS = ("matrix.rows", "matrix.columns", "scratchpad.bytes", "dma.bytes_per_cycle")


@pytest.fixture(scope="module")
def model():
    return str(ZOO["minilm-quantized"]().path)


@pytest.fixture(scope="module")
def rows(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "rows.csv"
    flags = [f"--vary={keys}={','.join(map(str, values))}" for keys, values in VARY.items()]
    assert main(["sweep", model, *flags, *SHAPE_FLAGS, f"--csv={path}"]) == 0
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def as_text(record):
    return {field: "" if value is None else str(value) for field, value in record.items()}


def test_rows_name_their_limit_and_equal_single_profiles(model, rows, tmp_path):
    assert len(rows) == 12
    assert all(row["limiting_unit"] in ("matrix", "vector", "dma", "scalar") for row in rows)
    for row in rows[::5]:
        settings = [f"--set={key}={row[key]}" for key in KEYS]
        assert (
            main(["profile", model, "--target=npu16", *SHAPE_FLAGS, *settings, f"--json={tmp_path}/p.json"])
            == 0
        )
        single = as_text(json.loads((tmp_path / "p.json").read_text()))
        assert "cycles" in single
        assert all(row[field] == single[field] for field in row.keys() & single.keys())


def test_dask_gives_the_same_rows_though_a_worker_dies(model, rows):
    assert [as_text(row) for row in sweep_on_dask(model, VARY, shapes=SHAPES)] == rows
