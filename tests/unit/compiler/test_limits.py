"""What is beyond a stated limit is refused, in every form of a program, before its memory is taken."""

import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest

import twc
import twc.scalar as sl
import twc.tensor as twct
from twc.dialects.core.limits import MAX_OPS

X = twct.Placeholder(4)
MAIN = "func.func @main() attributes {twc.signature = #twc.literal<Signature()>} {"
PREAMBLE = struct.Struct("<8sIIQQ")


def identity(shape):
    tensor = f"tensor<{shape}xf32>"
    return f"func.func @main(%x: {tensor}) -> {tensor} {{ func.return %x : {tensor} }}"


def tensor_branches(depth):
    body, result = "", "%c"
    for level in range(depth):
        arms = f"{{\n{body}tensor.yield({result}) }} {{ tensor.yield(%c) }}"
        body, result = f"%y{level} = tensor.if(%c) : tensor<i1> {arms}\n", f"%y{level}"
    return f"func.func @main(%c: tensor<i1>) -> tensor<i1> {{\n{body}func.return {result} : tensor<i1> }}"


def scalar_branches(depth):
    body = "%c = scalar.constant(value = true) : i1\n"
    body += "scalar.if(%c) {\n" * depth + "scalar.yield() } { scalar.yield() }\n" * depth
    return (
        f"func.func @main(%m: !scalar.memory) -> !scalar.memory {{ {body} func.return %m : !scalar.memory }}"
    )


def call_chain(depth):
    calls = [f"func.call @f{number}() : () -> () func.return }}" for number in range(depth)]
    others = (f"func.func private @f{i}() {{ {body}" for i, body in enumerate([*calls[1:], "func.return }"]))
    return f"{MAIN} {calls[0]} {' '.join(others)}"


def refusal_of(attempt):
    """The message, once it is clear that little was allocated."""
    tracemalloc.start()
    try:
        with pytest.raises(twc.Error) as caught:
            attempt()
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    return str(caught.value)


def spread(rows, columns):
    return X[0] + twct.zeros(rows, columns)


@pytest.fixture(scope="module", autouse=True)
def compiler_is_imported():
    twc.lower(X + 1)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: X.reshape(4, *[1] * 16), "at most 16 axes"),
        (lambda: spread(2**20, 2**20 + 1), "limit of 2**40 elements"),
        (
            lambda: twc.lower(spread(2**18, 2**18 + 1)),
            "the output 'output0' would take 274,878,955,520 bytes",
        ),
        (
            lambda: twc.lower(twct.For(2, spread(2**19, 2**18), lambda i, x: x + 1)[0, 0]),
            "the workspace would take",
        ),
        (lambda: twct.constant(np.broadcast_to(1.0, (2**18, 2**18))), "at most 256 GiB"),
        (lambda: twct.constant(range(2**40)), "the limit is 134,217,728"),
        (lambda: twc.vector.FromValues(range(2**40)), "at most 16777216 elements"),
        (lambda: twct.random(2**31 + 1), "the limit is 2,147,483,648"),
        (lambda: sl.lower(sl.Halt(), words=2**35 + 1), "up to 34,359,738,368"),
        (
            lambda: twc.parse(identity("x".join("1" * 17))),
            "<text>:1: func.func: a tensor has at most 16 axes",
        ),
        (lambda: twc.parse(f"%x = sim.input(values = {10**400}) : tensor<f64>"), "so large a number"),
        (
            lambda: twc.parse(f"%x = sim.input(values = 1) : tensor<{2**28}xf64> sim.print(%x)"),
            "operand 'run'",
        ),
        (lambda: twc.parse(identity(2**28 + 1)).apply("cse", check=True), "at most 268,435,456 elements"),
        (lambda: twc.parse(call_chain(400)).apply("cse", check=True), "its calls nest too deeply"),
        (lambda: twc.parse(identity(2**40 + 1)), "limit of 2**40 elements"),
        (lambda: twc.lower(twc.parse(identity(2**36 + 1))), "the limit is 256 GiB"),
        (
            lambda: twc.parse(tensor_branches(33)),
            "<text>:34: tensor.if: branches and loops nest more than 32",
        ),
        (lambda: twc.parse(scalar_branches(81)), "nest more than 80 deep"),
    ],
)
def test_beyond_a_limit(attempt, message):
    assert message in refusal_of(attempt)


def test_at_a_limit():
    assert twc.lower(spread(2**18, 2**18)).outputs[0].nbytes == 256 << 30
    runtime = twc.Runtime(engine="reference")
    assert runtime.execute(twc.lower(X.reshape(4, *[1] * 15) + 1), [1, 2, 3, 4]).sum() == 14
    assert runtime.execute(twc.lower(twc.parse(tensor_branches(32))), True)
    assert runtime.execute(twc.lower(twc.parse(scalar_branches(80)))).status == 0


@pytest.mark.parametrize(
    "endless",
    [
        "%n = scalar.constant(value = 4000000000000) : i64 tile.for(%zero, %n) (%i: i64) {}",
        '%b = tile.alloc() : !tile.buffer<1xf32> tile.call_scalar(%b, callee = "spin")',
    ],
)
def test_max_steps_stops_tile_ir(endless):
    ir = twc.parse(f"""
        func.func private @spin(%m: !scalar.memory, %address: i64) -> !scalar.memory {{
          %yes = scalar.constant(value = true) : i1
          scalar.while() {{ scalar.yield(%yes) }} {{ scalar.yield() }}
          func.return %m : !scalar.memory
        }}
        {MAIN} %zero = scalar.constant(value = 0) : i64 {endless} func.return }}
        %machine = sim.machine(max_steps = 100) : !sim.machine
        %run = sim.run(%machine) : !sim.run
    """)
    with pytest.raises(twc.ExecutionError, match="stopped after 100 steps"):
        ir.apply("simulate")


@pytest.mark.parametrize(
    ("access", "message"),
    [
        (lambda m, n: sl.DmaFill(m, 0, 0, 8, [n], [0], space="scratchpad"), "into a span of only 8"),
        (lambda m, n: sl.Dma(m, 0, 0, 8, [n], [8], [0], dst_space="scratchpad", src_space="main"), "outside"),
        (lambda m, n: sl.LoadWeights(m, 0, "int8", n, n, 0, 0), "weights do not fit the"),
    ],
)
@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_stride_of_zero_does_not_make_one_opcode_endless(access, message, engine):
    program = sl.lower(access(sl.InitialMemory(), sl.Argument()), "npu16")
    assert message in refusal_of(lambda: twc.Runtime(engine).execute(program, 2**61))


def test_too_many_ops_of_ir_are_refused_without_parsing_them():
    with pytest.raises(twc.Error, match="at most 1,000,000 ops"):
        twc.parse("no IR starts so " + "opcode.halt()\n" * (MAX_OPS + 1))


@pytest.mark.parametrize(
    ("start", "module"),
    [(X, "twc.dialects.tensor.builder.graph"), (sl.Argument(), "twc.dialects.scalar.lang.placement")],
)
def test_too_many_ops_of_a_language(start, module, monkeypatch):
    monkeypatch.setattr(f"{module}.MAX_OPS", 50)  # a million take a minute to build
    result = start
    for _ in range(60):
        result = result * start
    with pytest.raises(twc.Error, match="at most 50 "):
        twc.lower(result)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("memory", {"shared": 2**38 + 1}, "the workspace would take"),
        ("memory", {"shared": 64, "private": -64}, "the workspace would take"),
        ("signature", {"inputs": [["x", [1] * 17, "f32"]], "outputs": []}, "at most 16 axes"),
        ("signature", {"inputs": [], "outputs": [["y", [2**41], "i8"]]}, "limit of 2**40 elements"),
        ("signature", {"inputs": [], "outputs": [["y", [2**37], "f32"]]}, "the limit is 256 GiB"),
        ("memory", "NESTED", "its header is invalid"),
    ],
)
def test_a_twx_beyond_a_limit(key, value, message, tmp_path):
    path = tmp_path / "large.twx"
    twc.lower(X + 1).save(path, native=False)
    data = path.read_bytes()
    magic, version, _, size, _ = PREAMBLE.unpack_from(data)
    header, body = data[PREAMBLE.size :][:size], data[PREAMBLE.size + size :]
    header = json.dumps({**json.loads(header), key: value}).replace('"NESTED"', "[" * 100_000).encode()
    header += b" " * (-(PREAMBLE.size + len(header)) % 64)
    sizes = len(header), PREAMBLE.size + len(header + body)
    path.write_bytes(PREAMBLE.pack(magic, version, zlib.crc32(header + body), *sizes) + header + body)
    assert message in refusal_of(lambda: twc.load(path))
