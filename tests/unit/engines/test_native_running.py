"""The native engine's errors, threads, lifetimes and stored code, and the quality of its inner loops."""

import gc
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_programs import AVX2, AVX512, NEON, WIDE, byte_signature, cpu_named, program_of, r, v

import twc
import twc.tensor as twct
from twc.dialects.core.elements import BOOL, FLOAT32, INT8, INT32, UINT8, UINT64
from twc.dialects.core.errors import ExecutionError, UnsupportedError
from twc.dialects.core.interface import KernelInfo
from twc.dialects.opcode import instruction_set as isa
from twc.engines.native import code as native_code
from twc.engines.native import engine as native
from twc.engines.native import flow, jit
from twc.runtime.execution import Runtime

Add, Divide, Fma, Maximum, Multiply = map(isa.OPCODES.get, ("Add", "Divide", "Fma", "Maximum", "Multiply"))

FOREVER = [isa.Jump(0)]
LANES = {"dtype": INT32, "lanes": 5}
WEIGHTS = isa.LoadWeights(0, 4, 4, 4, 1, dtype=INT8)

FAULTS = {
    "bytes 1020 to 1027 is outside memory": [isa.Load(r[0], 1020)],
    "write of bytes -1 to 6": [isa.Store(-1, 0)],
    "bytes 1008 to 1027": [isa.Load(v[0], 1008, **LANES)],
    "bytes -300 to 103": [isa.Store(100, 0, stride=-100, **LANES)],
    "is outside": [isa.Load(v[0], 0, stride=1 << 62, **LANES)],
    "bytes 10.. to 10.. is outside memory": [
        isa.Iota(v[0], **LANES),
        isa.Gather(v[0], 1018, v[0], offset_type=INT32, **LANES),
    ],
    "division by zero": [isa.Load(r[0], 0), Divide(r[0], 1, r[0])],
    "integer division": [isa.Iota(v[0], **LANES), Divide(v[0], 1, v[0], **LANES)],
    "index -4 is out of range for a size of 3": [isa.CheckIndex(r[0], -4, 3)],
    "index 3 is out": [isa.Iota(v[0], **LANES), isa.CheckIndex(v[0], v[0], 3, **LANES)],
    "index 18446744073709551615 is": [isa.CheckIndex(r[0], 2**64 - 1, 3, dtype=UINT64)],
    "no call to return from": [isa.Return()],
}
ACCELERATOR_FAULTS = {
    "outside the scratchpad": [isa.Dma(262100, 0, 64, dst_space="scratchpad")],
    "outside the accumulators": [WEIGHTS, isa.MatrixMultiply(65530, 16, 0, 4, 1, dtype=INT8)],
    "outside memory": [isa.DmaFill(0, 1, 16, 3, 1, 512)],
    "17 x 4 weights do not fit": [isa.LoadWeights(0, 17, 4, 4, 1, dtype=INT8)],
    "no weights": [isa.MatrixMultiply(0, 16, 0, 4, 1, dtype=INT8)],
    "f32 rows meet": [WEIGHTS, isa.MatrixMultiply(0, 16, 0, 4, 1, dtype=FLOAT32)],
    "257 rows are more": [WEIGHTS, isa.MatrixMultiply(0, 16, 0, 4, 257, dtype=INT8)],
    "overlap at a stride of 8": [WEIGHTS, isa.MatrixMultiply(0, 8, 0, 4, 2, dtype=INT8)],
}


@pytest.mark.parametrize("message", [*FAULTS, *ACCELERATOR_FAULTS])
def test_a_fault_names_its_cause_and_place_as_the_reference_engine_does(message):
    code, target = (FAULTS[message], WIDE) if message in FAULTS else (ACCELERATOR_FAULTS[message], "npu16")
    program = program_of([*code, isa.Halt()], target, locations={len(code) - 1: "model.py:7"})
    for engine in ("native", "reference"):
        with pytest.raises(ExecutionError, match=f"^model.py:7: .*{message}.*, at {len(code) - 1} "):
            Runtime(engine).execute(program)


def test_checked_accesses_know_each_segment_and_leave_inputs_alone():
    def run(*accesses):
        code = [isa.Address(r[0], "input", 1), isa.Address(r[1], "output"), *accesses, isa.Halt()]
        program = program_of(code, signature=byte_signature([8, 16], [8]))
        return Runtime().execute(program, np.zeros(8, UINT8), np.arange(16, dtype=UINT8))

    assert list(run(isa.Load(r[2], r[0], 8), isa.Store(r[1], r[2]))) == list(range(8, 16))
    with pytest.raises(ExecutionError, match="bytes 9 to 16 is outside input 1, of 16 bytes"):
        run(isa.Load(r[2], r[0], 9))
    with pytest.raises(ExecutionError, match="input 1, which is read-only"):
        run(isa.Store(r[0], 0))


def test_lanes_that_are_left_out_may_be_anywhere():
    code = [isa.Load(v[0], 1016, count=2, **LANES), isa.Store(1 << 50, v[0], count=0, **LANES), isa.Halt(3)]
    assert Runtime().execute(program_of(code)).status == 3


@pytest.mark.parametrize(("status", "dtype"), [(-3, INT8), (2**64 - 1, UINT64), (1.5, FLOAT32), (True, BOOL)])
def test_the_status_keeps_its_type(status, dtype):
    got = Runtime().execute(program_of([isa.Halt(status, dtype=dtype)])).status
    assert (got, type(got)) == (status, type(status))


def test_recursion_is_refused():
    with pytest.raises(UnsupportedError, match="recursive"):
        Runtime().execute(program_of([isa.Call(2), isa.Halt(), isa.Call(2), isa.Return()]))


def relay_program(rounds=20):
    """In each round every core adds its neighbour's last word to the input. The output is core 0's word."""
    return program_of(
        [
            *(isa.CoreId(r[0]), isa.CoreCount(r[1]), isa.Address(r[2], "input"), isa.Load(r[2], r[2])),
            *(Add(r[3], r[0], 1), isa.OPCODES["Remainder"](r[3], r[3], r[1]), Multiply(r[3], r[3], 64)),
            *(Multiply(r[0], r[0], 64), isa.LoadImmediate(r[4], 0), isa.LoadImmediate(r[5], 0)),
            *(
                isa.Store(r[0], r[4]),
                isa.Barrier(),
                isa.Load(r[4], r[3]),
                Add(r[4], r[4], r[2]),
                isa.Barrier(),
            ),
            *(Add(r[5], r[5], 1), isa.JumpCompare("less", r[5], rounds, 10)),
            *(isa.JumpIf(r[0], 20), isa.Address(r[1], "output"), isa.Store(r[1], r[4]), isa.Halt()),
        ],
        signature=byte_signature([8], [8]),
    )


def relay(runtime, program, number):
    return runtime.execute(program, np.array([number]).view(UINT8)).view(np.int64).item()


def status_of_child(work):
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(work())
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_cores_meet_at_barriers(threads):
    runtime, program = Runtime(threads=threads), relay_program()
    assert [relay(runtime, program, number) for number in range(5)] == [0, 20, 40, 60, 80]


def test_threads_beyond_the_cpus_are_left_out_where_the_code_can_do_without(monkeypatch):
    def cores_that_ran(runtime, *first, target=WIDE):
        code = [*first, isa.CoreId(r[0]), Multiply(r[0], r[0], 8), isa.Store(r[0], 1), isa.Halt()]
        ended = runtime(program_of(code, target))
        return getattr(ended, "outputs", ended).memory.sum()

    monkeypatch.setattr(native, "available_cores", lambda: 2)
    eight, count = Runtime(threads=8), isa.CoreCount(r[1])
    assert cores_that_ran(eight.execute, count) == 2
    assert cores_that_ran(eight.execute) == cores_that_ran(eight.profile, count) == 8
    assert cores_that_ran(eight.execute, count, target=twc.Target.load("npu16").replace({"cores": 3})) == 3


def test_results_have_the_same_bits_on_any_number_of_threads():
    a, b = twct.Placeholder(197, 300), twct.Placeholder(300, 211)
    program = twc.lower(
        (twct.Softmax(a @ b), (a @ b).sum(), a.sum(0)), twc.Target.load("host").replace({"cores": 4})
    )
    inputs = [twct.random(*spec.shape, dtype="float32", seed=0) for spec in program.inputs]
    results = [Runtime(threads=threads).execute(program, *inputs) for threads in (1, 2, 3, 8)]
    assert program.parallel and len({b"".join(x.tobytes() for x in result) for result in results}) == 1


def test_overlapping_calls_do_not_share_a_workspace():
    runtime, program = Runtime(threads=2), relay_program(rounds=10)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda number: relay(runtime, program, number), range(60)))
    assert results == list(range(0, 600, 10))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_old_and_new_programs():
    runtime, program = Runtime(threads=2), relay_program()
    assert relay(runtime, program, 1) == 20
    assert status_of_child(lambda: relay(runtime, program, 2) + relay(runtime, relay_program(3), 1)) == 43


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_while_a_thread_loads_the_program_runs_it(monkeypatch):
    program, decode = pickle.loads(pickle.dumps(relay_program())), twc.engines.image.decode
    decoding, forked = threading.Event(), threading.Event()

    def decode_slowly(*arguments):
        monkeypatch.setattr(twc.engines.image, "decode", decode)
        decoding.set()
        forked.wait()
        return decode(*arguments)

    monkeypatch.setattr(twc.engines.image, "decode", decode_slowly)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(relay, Runtime(threads=2), program, 1)
        decoding.wait()
        status = status_of_child(lambda: relay(Runtime(threads=2), program, 2))
        forked.set()
    assert (status, result.result()) == (40, 20)


@pytest.mark.parametrize("others", [isa.Barrier(), isa.Jump(3)], ids=["waiting", "looping"])
@pytest.mark.parametrize("faulty", [0, 2])
def test_a_fault_stops_the_other_cores(others, faulty):
    code = [isa.CoreId(r[0]), Add(r[0], r[0], -faulty), Divide(r[0], 1, r[0]), others, isa.Halt()]
    with pytest.raises(ExecutionError, match="division by zero"):
        Runtime(threads=3).execute(program_of(code))
    assert relay(Runtime(threads=3), relay_program(), 1) == 20


def test_a_barrier_that_a_core_never_reaches_is_an_error():
    program = program_of([isa.CoreId(r[0]), isa.JumpIf(r[0], 3), isa.Barrier(), isa.Halt()])
    with pytest.raises(ExecutionError, match="waits for one that has halted, at 2 Barrier"):
        Runtime(threads=2).execute(program)


def test_max_steps_counts_opcodes_exactly():
    program = program_of([isa.LoadImmediate(r[0], 5), Add(r[0], r[0], -1), isa.JumpIf(r[0], 1), isa.Halt(9)])
    assert Runtime(max_steps=12).execute(program).status == 9
    with pytest.raises(ExecutionError, match="max_steps = 11, at 3 Halt"):
        Runtime(max_steps=11).execute(program)
    with pytest.raises(ExecutionError, match="max_steps = 1000000"):
        Runtime(max_steps=10**6).execute(program_of(FOREVER))


def trusted_nest():
    """Three loops of unchecked accesses, of which the outermost never ends."""
    return [
        *(isa.LoadImmediate(r[0], 100), isa.LoadImmediate(r[1], 100), isa.Store(r[1], 0, checked=False)),
        *(Add(r[1], r[1], -1), isa.JumpIf(r[1], 2), Add(r[0], r[0], -1), isa.JumpIf(r[0], 1), isa.Jump(0)),
    ]


@pytest.mark.parametrize(
    "code",
    [FOREVER, trusted_nest(), [isa.CoreId(r[0]), isa.JumpIf(r[0], 1), isa.Barrier(), isa.Halt()]],
    ids=["checked", "trusted", "waiting"],
)
def test_ctrl_c_stops_a_run(code):
    program, runtime = program_of(code), Runtime(threads=2)
    native.precompile(program)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        runtime.execute(program)
    assert relay(runtime, relay_program(), 1) == 20


@pytest.mark.parametrize("target", ["scalar", "simd8"])
@pytest.mark.parametrize("size", [100, 200_000])
def test_only_a_long_kernel_looks_up_after_each_row(target, size):
    x = twct.Placeholder(size)
    code = twc.lower(twct.exp(x[:, None] * x).max(1), target).instructions
    rows = [n for n, each in enumerate(code) if each.opcode is isa.JumpCompare and flow.target_of(each) <= n][
        1
    ]
    polls = flow.polling_jumps(code, flow.blocks_of(code, flow.target_of(code[rows])))
    assert (rows in polls) == (size > 100)


def test_dropping_a_program_unloads_its_code_at_once(monkeypatch):
    program = relay_program()
    relay(Runtime(threads=2), relay_program(), 1)
    libraries = []

    def watched(*arguments):
        libraries.append(weakref.ref(library := jit.Library(*arguments)))
        return library

    monkeypatch.setattr(native_code, "Library", watched)
    relay(Runtime(threads=2), program, 1)
    gc.disable()
    try:
        assert [each() is not None for each in libraries] == [True]
        del program
        assert libraries[0]() is None
    finally:
        gc.enable()


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_translating_and_calling_leave_memory_flat():
    def resident_after(programs, calls):
        for rounds in range(programs):
            program = relay_program(rounds + 1)
            for _ in range(calls):
                relay(Runtime(threads=1), program, 1)
        gc.collect()
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before = resident_after(10, 10)
    assert resident_after(100, 100) - before < 1 << 20


def test_a_saved_program_starts_without_translating(tmp_path):
    relay_program().save(tmp_path / "relay.twx", native=True)
    script = f"""
import numpy as np, twc
from twc.engines.native import code
code.compile_modules = None
print(twc.Runtime(threads=2).execute(twc.load({str(tmp_path / "relay.twx")!r}), np.eye(8, dtype="u1")[0])[0])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "20\n"


def test_code_for_another_cpu_is_not_used():
    program, output = relay_program(), np.zeros(8, UINT8)
    native.precompile(program)
    program.sections.update(dict.fromkeys(program.sections, b"for the host only"))
    native.load(program, 1, None, cpu_named("sse2")).run([np.array([1]).view(UINT8)], [output])
    assert output[0] == 20


def test_a_profile_of_an_untimed_target_counts_opcodes_for_each_kernel():
    code = [
        *(
            isa.LoadImmediate(r[0], 3),
            isa.Call(5, 1),
            isa.LoadImmediate(r[0], 10),
            isa.Call(5, 1),
            isa.Halt(),
        ),
        *(Add(r[0], r[0], -1), isa.JumpIf(r[0], 5), isa.Return()),
    ]
    program = program_of(code, kernels={1: KernelInfo(), 3: KernelInfo()}, functions={0: "main", 5: "count"})
    got, expected = (twc.Runtime(engine).profile(program) for engine in ("native", "reference"))
    assert got.kernel_opcode_counts == expected.kernel_opcode_counts
    assert got.opcode_counts["Add"] == 13


def inner_loop(code, cpu):
    """The mnemonics and operands of the machine code's first loop."""
    unchecked = [each._replace(checked=False) for each in code]
    text = native.assembly(program_of(unchecked, signature=byte_signature([8], [8])), cpu)
    body = re.search(r"^(\.LBB\w+):\n((?:\t.*\n)*?\t.*\1)$", text, re.MULTILINE)[2]
    return [line.strip() for line in body.splitlines() if not line.startswith("\t.")]


def product_loop(rows, lanes):
    shape = {"dtype": FLOAT32, "lanes": lanes}
    code = [isa.Address(r[0], "input"), isa.Address(r[1], "constants"), Add(r[2], r[0], 4096)]
    code += [isa.LoadImmediate(v[2 * row], 0, **shape) for row in range(rows)]
    loop = len(code)
    code.append(isa.Load(v[30], r[1], **shape))
    for row in range(rows):
        code.append(isa.Load(r[3], r[0], 4096 * row, dtype=FLOAT32))
        code.append(Fma(v[2 * row], r[3], v[30], v[2 * row], **shape))
    code += [Add(r[0], r[0], 4), Add(r[1], r[1], 4 * lanes), isa.JumpCompare("less", r[0], r[2], loop)]
    return [*code, *(isa.Store(1024 * row, v[2 * row], **shape) for row in range(rows)), isa.Halt()]


@pytest.mark.parametrize(
    ("cpu", "rows", "lanes", "fma", "count", "others"),
    [
        (AVX512, 6, 64, "vfmadd231ps.*zmm", 24, 14),
        (AVX512, 6, 48, "vfmadd231ps.*zmm", 18, 13),
        (AVX512, 6, 37, "vfmadd231ps", 18, 13),
        (AVX2, 6, 16, "vfmadd231ps.*ymm", 12, 12),
        (NEON, 6, 16, "fmla", 24, 16),
    ],
)
def test_a_product_loop_is_its_multiply_adds_and_loads(cpu, rows, lanes, fma, count, others):
    loop = inner_loop(product_loop(rows, lanes), cpu)
    assert sum(bool(re.match(fma, line)) for line in loop) == count
    assert len(loop) <= count + others, loop
    assert not any(re.search(r"%rsp|\[sp", line) for line in loop)


def test_a_maximum_with_a_constant_is_one_instruction():
    shape = {"dtype": FLOAT32, "lanes": 16}
    code = [
        *(isa.LoadImmediate(r[0], 0), isa.LoadImmediate(v[1], 0, **shape), isa.Load(v[0], r[0], **shape)),
        *(Maximum(v[0], v[0], v[1], **shape), isa.Store(r[0], v[0], 4096, **shape), Add(r[0], r[0], 64)),
        *(isa.JumpCompare("less", r[0], 1024, 2), isa.Halt()),
    ]
    assert [line.split()[0] for line in inner_loop(code, AVX512) if "zmm" in line] == ["vmaxps", "vmovups"]


def test_a_long_chain_is_cut_into_short_blocks():
    code = [
        isa.Argument(r[0]),
        isa.Argument(r[1]),
        *(Add(r[1], r[1], r[0] if n % 2 else n) for n in range(2000)),
    ]
    program = program_of([*code, isa.Halt(r[1])], argument_count=1)
    assert Runtime().execute(program, 3).status == 3 * 1001 + sum(range(0, 2000, 2))
    assert native.assembly(program).count("LBB") > 20
