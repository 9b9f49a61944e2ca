"""The exported driver runs programs through the tiny machine's registers."""

import subprocess
import sys

import pytest
from command_line import run, save_model
from exported import STRICT, command, needs_cc
from hardware_cases import TINY, needs_verilator

import twc
import twc.tensor as twct
from twc.engines.rtl.build import build
from twc.hardware.generate import generate
from twc.support.progress import progress_bar

pytestmark = [needs_cc, pytest.mark.usefixtures("without_trials")]

MAIN = r"""
#include "firmware.cpp"
#include "twc_driver.c"
#include "model.c"
#define expect(x) if (!(x)) return std::cout << #x, 1
int main() {
    static char memory[2][MODEL_WORKSPACE_BYTES + 1];
    std::memset(memory, 0xff, sizeof memory);
    char *w = memory[0] + 1, *other = memory[1];
    int32_t x[3] = {1, 2, 3}, y[7], z[3];
    int64_t sizes[MODEL_DIMS];
    const void* in[] = {x};
    void* out[] = {y, z};
    twc_device wrong = *board_device();
    wrong.read = [](void* context, uint32_t offset) { return read_register(context, offset) + (offset == MACHINE); };
    expect(model_setup(w, MODEL_WORKSPACE_BYTES, &wrong) == TWC_UNSUPPORTED_MACHINE);
    expect(model_run(w, in, out, sizes) == TWC_BAD_WORKSPACE);
    expect(!model_setup(w, MODEL_WORKSPACE_BYTES, board_device()));
    expect(!model_setup(other, MODEL_WORKSPACE_BYTES, board_device()));
    sizes[MODEL_DIM_NEW] = 2;
    expect(!model_run(w, in, out, sizes) && y[0] == 160 && y[1] == 130 && z[0] == 2 && sizes[MODEL_DIMS - 1] == 1);
    sizes[MODEL_DIM_NEW] = 4;
    expect(model_run(w, in, out, sizes) == TWC_BAD_SIZE);
    sizes[MODEL_DIM_NEW] = 3;
    expect(!model_start(w, in, out, sizes) && model_start(other, in, out, sizes) == TWC_BUSY);
    while (model_finish(w, sizes) == TWC_BUSY) {}
    expect(y[0] == 260 && y[4] == 220 && z[1] == 3 && sizes[MODEL_DIMS - 1] == 2);
    expect(model_run(w, in, out, sizes) == TWC_STATE_FULL);
    x[2] = 0;
    expect(model_run(other, in, out, sizes) == TWC_DIVISION_BY_ZERO);
    expect(model_run(other, in, out, sizes) == TWC_NEEDS_RESET);
    sizes[MODEL_DIM_NEW] = 1;
    expect(!model_reset(other) && !model_run(other, in, out, sizes) && y[0] == 160);

    // A run keeps the machine until it is collected, or its fault could pass for another run's success.
    x[0] = 0;
    expect(!model_start(other, in, out, sizes));
    expect(model_setup(other, MODEL_WORKSPACE_BYTES, board_device()) == TWC_BUSY);
    while (!board_device()->read(board_device()->context, TWC_REGISTER_INTERRUPT)) {}
    expect(!model_setup(w, MODEL_WORKSPACE_BYTES, board_device()) && model_start(w, in, out, sizes) == TWC_BUSY);
    expect(model_finish(other, sizes) == TWC_DIVISION_BY_ZERO);
    x[0] = 1;
    expect(!model_run(w, in, out, sizes) && y[0] == 160);
}
"""


@pytest.fixture
def exported(tmp_path):
    cache = twct.State(twct.Dim("past", 4, least=0), dtype="int32")
    calls, new = twct.State(dtype="int32", initial=100), twct.Placeholder(twct.Dim("new", 3), dtype="int32")
    longer = twct.concatenate([cache, 60 // new], 0)
    twc.write_c((longer + calls, new[new > 1]), tmp_path, TINY, updates={cache: longer, calls: calls + 100})
    return tmp_path


def test_the_driver_is_freestanding_c99(exported):
    flags = [*STRICT, "-O2", "-std=c99", "-pedantic", "-ffreestanding", "-fno-stack-protector", "-nostdlib"]
    command("cc", *flags, "-r", "model.c", "twc_driver.c", "-o", "both.o", cwd=exported)
    assert command("nm", "-u", exported / "both.o").replace("U _GLOBAL_OFFSET_TABLE_", "").strip() == ""
    command("cc", *STRICT, "-c", "example.c", cwd=exported)


@needs_verilator
def test_sizes_state_and_faults_on_the_verilog(simulator, exported):
    """It shares all but one object file with `simulator`, through the cache."""
    sources = {f"bench/{path.name}": path.read_text() for path in exported.glob("*.[ch]")}
    with progress_bar() as progress:
        built = build(generate(TINY) | sources | {"bench/main.cpp": MAIN}, False, progress)
    (path := exported / "firmware").write_bytes(built)
    path.chmod(0o700)
    assert command(path).count(" cycles\n") == 6


def test_the_command_needs_no_amaranth(tmp_path, capsys):
    model, program = save_model(tmp_path / "m.onnx"), tmp_path / "m.twx"
    assert run(capsys, "compile", model, "--target", "npu16", "--shape", "batch=1", "-o", program).status == 0
    code = "import sys; sys.modules['amaranth'] = None; from twc.cli.main import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, "export", program, "-o", tmp_path / "c"], check=True)
    names = sorted(path.name for path in (tmp_path / "c").iterdir())
    assert names == ["example.c", "model.c", "model.h", "twc_driver.c", "twc_driver.h"]
