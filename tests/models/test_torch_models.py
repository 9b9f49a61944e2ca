"""Whole models through torch.export and torch.compile, against PyTorch."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from references import assert_close
from zoo import torch_model

import twc


@pytest.mark.parametrize("name", ["resnet50", "distilgpt2", "vit", "distilbert"])
def test_exported_network_matches_pytorch(name):
    module, arguments = torch_model(name)
    program = twc.lower(torch.export.export(module, arguments))
    with torch.no_grad():
        assert_close(twc.Runtime().execute(program, *arguments), module(*arguments).numpy())


def test_generated_text_is_pytorchs():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/generate_text.py"))
    assert example["expected"].shape == (1, example["LENGTH"])
    assert example["tokens"].tolist() == example["expected"].tolist()


def test_the_back_end_is_found_with_no_import(tmp_path):
    code = "import torch; assert torch.compile(lambda x: x + 1, backend='twc')(torch.ones(1)) == 2"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
