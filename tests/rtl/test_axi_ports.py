"""The AXI ports against others' bus models, under Icarus Verilog, where undefined bits show."""

import shutil

import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner
from hardware_cases import TINY

import twc


@pytest.mark.skipif(not shutil.which("iverilog"), reason="Icarus Verilog is not installed")
def test_against_cocotbext_axi(tmp_path):
    twc.write_rtl(TINY, tmp_path)
    runner = get_runner("icarus")
    runner.build(sources=[tmp_path / "twc_machine.v"], hdl_toplevel="twc_machine", build_dir=tmp_path)
    assert get_results(runner.test("axi_models", "twc_machine", build_dir=tmp_path)) == (5, 0)
