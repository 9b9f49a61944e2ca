"""Test vectors and the opcode log, as a hardware team would use them."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from hand_written import ENGINES, build, op, r0, r1, spec

import twc
import twc.tensor as twct
from twc.dialects.core.elements import BY_SHORT_NAME
from twc.dialects.core.interface import KernelInfo, Signature
from twc.dialects.opcode.assembly import Assembly
from twc.dialects.opcode.instruction import Instruction, Register
from twc.dialects.opcode.instruction_set import OPCODES
from twc.engines.reference.core import ReferenceCore
from twc.engines.reference.engine import ReferenceExecutable
from twc.engines.reference.memory import MainMemory

RNG = np.random.default_rng(0)
X = RNG.integers(-128, 128, (5, 40), dtype=np.int8)
WEIGHTS = [RNG.integers(-128, 128, shape, dtype=np.int8) for shape in ((40, 24), (24, 10))]
SCALE = 2.0**-9


def layers_in_numpy():
    x = X
    for weights in WEIGHTS:
        x = np.clip(np.rint(x.astype(int) @ weights * SCALE), -128, 127).astype(np.int8)
    return x


@pytest.fixture(scope="module", params=[1, 2], ids=["one core", "two cores"])
def network(request):
    x = twct.Placeholder(*X.shape, dtype="int8", name="x")
    for weights in WEIGHTS:
        x = twct.quantize(twct.dequantize(x, 1.0) @ twct.dequantize(weights, 1.0), 1 / SCALE)
    return twc.lower(x, target=twc.Target.load("npu16").replace({"cores": request.param}))


def read_hex(path):
    return np.array([int(line, 16) for line in path.read_text().split()], "<u8")


def decode_by_table(words, table):
    """A decoder that knows only encodings.json."""
    entries, words = {entry["code"]: entry for entry in table["opcodes"]}, iter(words.tolist())
    for word in words:
        field = {name: word >> at["bit"] & (1 << at["bits"]) - 1 for name, at in table["header"].items()}
        entry, types = entries[field["code"]], {"element": table["types"][field["type"]]}
        values = {}
        for place, operand in enumerate(entry["operands"]):
            tag = table["tags"][field["tags"] >> 2 * place & 3]
            if tag == "default":
                values[operand["name"]] = operand["default"]
            elif tag != "immediate":
                values[operand["name"]] = Register("r" if tag == "scalar_register" else "v", next(words))
            elif "choices" in operand:
                values[operand["name"]] = operand["choices"][next(words)]
            else:
                values[operand["name"]] = np.array([next(words)], "<u8")
        types |= {"scalar": types["element"], "index": "i64", "mask": "i1", "flag": "i1"}
        types["offsets"] = values.get("offset_type")
        operands = [
            value.view(BY_SHORT_NAME[types[operand["type"]]])[0].item()
            if isinstance(value, np.ndarray)
            else BY_SHORT_NAME.get(value, value)
            for operand, value in zip(entry["operands"], values.values(), strict=True)
        ]
        dtype = BY_SHORT_NAME[types["element"]]
        yield Instruction(
            OPCODES[entry["name"]], tuple(operands), dtype, field["lanes"], bool(field["checked"])
        )


def run_bench(folder):
    """Runs the opcodes on one flat memory, from the files alone. Returns the map and the final memory."""
    described, table = (json.loads((folder / name).read_text()) for name in ("map.json", "encodings.json"))
    memory = read_hex(folder / "initial.hex").view(np.uint8)
    places = {(each["segment"], each["index"]): each for each in described["segments"]}
    main = MainMemory(
        {key: cut(memory, place) for key, place in places.items()},
        {key: place["address"] for key, place in places.items()},
    )
    target, count = twc.Target.from_dict(described["target"]), described["cores"]
    shared = np.zeros(target.on_chip_bytes["shared_memory"], np.uint8)
    cores = [
        ReferenceCore(target, n, count, main, described["arguments"], 0, None, shared) for n in range(count)
    ]
    instructions = list(decode_by_table(read_hex(folder / "opcodes.hex"), table))
    sides = [
        tuple(spec(each["name"], (), "uint8") for each in described[side]) for side in ("inputs", "outputs")
    ]
    machine = ReferenceExecutable(
        twc.Program(Assembly(instructions, signature=Signature(*sides)), target), count, None
    )
    assert machine.run_cores(cores) == described["status"]
    return described, memory


def cut(memory, place):
    return memory[place["address"] : place["address"] + place["bytes"]]


def check_bench(folder):
    described, memory = run_bench(folder)
    initial, expected = (read_hex(folder / f"{name}.hex").view(np.uint8) for name in ("initial", "expected"))
    assert (initial != expected).any()
    for place in described["segments"]:
        assert not place["compare"] or cut(memory, place).tobytes() == cut(expected, place).tobytes()
    return described, memory


@pytest.mark.parametrize("engine", ENGINES)
def test_a_quantized_network_runs_from_its_vectors_alone(network, engine, tmp_path):
    twc.write_vectors(network, tmp_path, X, engine=engine)
    described, memory = check_bench(tmp_path)
    assert cut(memory, described["outputs"][0]).tobytes() == layers_in_numpy().tobytes()
    assert described["cycles"] == twc.Runtime().profile(network, X).cycles
    assert "MatrixMultiply" in (tmp_path / "opcodes.txt").read_text()
    for name in ("opcodes", "initial", "expected"):
        assert (tmp_path / f"{name}.bin").read_bytes() == read_hex(tmp_path / f"{name}.hex").tobytes()


def test_kernels_that_pass_results_on_chip_run_together(tmp_path):
    x = twct.Placeholder(12, 12, dtype="int32")
    squares = x @ x
    program, given = (
        twc.lower(twct.max_pool(squares[None, None], 3, 1, 1), "npu16"),
        np.arange(144, dtype=np.int32).reshape(12, 12),
    )
    first, *_, second = twc.Runtime().profile(program, given).kernels
    assert first["writes_to"] == second["reads_from"] == "scratchpad"
    twc.write_vectors(program, tmp_path, given, kernel=second["function"])
    described, memory = check_bench(tmp_path)
    assert cut(memory, described["outputs"][0]).tobytes() == twc.Runtime().execute(program, given).tobytes()


def test_one_kernel_starts_from_what_the_ones_before_it_left(tmp_path):
    def add(amount):
        return op.Load(r0, 0), op.Add(r0, r0, amount), op.Store(0, r0), op.Return()

    program = build(
        *(op.Call(4), op.Call(8), op.Call(12), op.Halt(), *add(1), *add(10), *add(100)),
        kernels={position: KernelInfo((f"add{10**position}",)) for position in range(3)},
        functions={0: "main", 4: "f", 8: "g", 12: "h"},
    )
    twc.write_vectors(program, tmp_path, kernel="add10")
    described, memory = check_bench(tmp_path)
    assert (described["kernel"], read_hex(tmp_path / "initial.hex")[0], memory[0]) == (1, 1, 11)


BENCH = """
module bench;
  reg [63:0] opcodes [0:{opcode_words}-1];
  reg [63:0] memory [0:{memory_words}-1];
  reg [63:0] expected [0:{memory_words}-1];
  initial begin
    $readmemh("opcodes.hex", opcodes);
    $readmemh("initial.hex", memory);
    $readmemh("expected.hex", expected);
    $display("%0d %0d %0d", opcodes[0][15:0], memory[{first_input}][7:0], expected[{first_output}][15:8]);
  end
endmodule
"""


@pytest.mark.skipif(not shutil.which("iverilog"), reason="Icarus Verilog is not installed")
def test_icarus_verilog_loads_the_hex_files_without_a_warning(network, tmp_path):
    described = twc.write_vectors(network, tmp_path, X)
    words = {f"first_{side}": described[f"{side}s"][0]["address"] // 8 for side in ("input", "output")}
    (tmp_path / "bench.v").write_text(BENCH.format(**described, **words))
    said = [
        subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
        for command in (["iverilog", "-Wall", "-o", "bench", "bench.v"], ["vvp", "bench"])
    ]
    first_code, second_byte = network.instructions[0].opcode.code, layers_in_numpy().view(np.uint8)[0, 1]
    assert said == ["", f"{first_code} {X.view(np.uint8)[0, 0]} {second_byte}\n"]


TWO_CALLS = build(
    *(op.Call(4), op.Jump(2), op.Call(4), op.Halt()),
    op.LoadImmediate(r0, 258),
    op.Store(8, r0, space="scratchpad"),
    op.Dma(16, 8, 2, 1, 2, dst_inner_stride=4, src_space="scratchpad"),
    op.Return(),
    kernels={0: KernelInfo(("first",)), 2: KernelInfo(("second",))},
    functions={0: "main", 4: "shared"},
)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("third", "no kernel is named 'third'"),
        ("shared", "names the calls at 0, 2"),
        ("second", "loop or branch"),
    ],
)
def test_kernels_that_cannot_be_singled_out(tmp_path, kernel, message):
    with pytest.raises(twc.Error, match=message):
        twc.write_vectors(TWO_CALLS, tmp_path, kernel=kernel)


def logged(program, path, *inputs, **options):
    result = twc.log_opcodes(program, path, *inputs, **options)
    return result, [json.loads(line) for line in path.read_text().splitlines()]


def test_the_log_of_one_kernel(tmp_path):
    _, lines = logged(TWO_CALLS, tmp_path / "log", kernel="first")
    assert [(line["position"], line["opcode"], line["start"], line["end"]) for line in lines] == [
        (0, "Call", 0, 1),
        (4, "LoadImmediate", 1, 2),
        (5, "Store", 2, 3),
        (6, "Dma", 3, 105),
        (7, "Return", 4, 5),
    ]
    assert lines[1]["wrote"] == [{"register": "r0", "type": "i64", "bytes": "0201000000000000"}]
    place = {"space": "main", "segment": "shared", "index": 0}
    assert lines[3]["wrote"] == [{**place, "offsets": [16, 20], "bytes": ["0201", "0201"]}]


def test_the_log_has_every_opcode_and_its_writes_make_up_the_output(network, tmp_path):
    result, lines = logged(network, tmp_path / "log", X)
    profile = twc.Runtime().profile(network, X)
    assert (len(lines), max(line["end"] for line in lines)) == (profile.totals["opcodes"], profile.cycles)
    output = bytearray(result.nbytes)
    for write in (write for line in lines for write in line["wrote"] if write.get("segment") == "output"):
        for offset, run in zip(write["offsets"], write["bytes"], strict=True):
            output[offset : offset + len(run) // 2] = bytes.fromhex(run)
    assert output == layers_in_numpy().tobytes()


def test_a_target_without_a_scratchpad_logs_no_times(tmp_path):
    _, lines = logged(build(op.LoadImmediate(r1, 0), op.Halt(), target="simd8"), tmp_path / "log")
    assert (lines[0]["text"], lines[0]["start"]) == ("LoadImmediate(dst=r1, value=0)", None)
