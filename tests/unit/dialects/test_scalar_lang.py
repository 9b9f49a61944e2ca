"""Scalar Lang's meaning, through the whole compiler and on both engines."""

import inspect

import numpy as np
import pytest

import twc
import twc.scalar as sl
from twc.dialects.scalar.builder import trace

WILD = 1 << 40
EIGHT_REGISTERS = twc.Target.load("scalar").replace({"scalar.registers": 8})


@pytest.fixture(params=["reference", "native"])
def run(request):
    def execute(result, *arguments, target=None, **options):
        return twc.Runtime(engine=request.param).execute(sl.lower(result, target, **options), *arguments)

    return execute


def next_line():
    return f"test_scalar_lang.py:{inspect.currentframe().f_back.f_lineno + 1}"


def filled(*words):
    memory = sl.InitialMemory()
    for address, word in enumerate(words):
        memory = sl.Store(memory, address, word)
    return memory


def test_arithmetic(run):
    assert run(sl.Halt(sl.LoadImmediate(10) + sl.LoadImmediate(20))).status == 30
    assert run(sl.Halt(sum(sl.LoadImmediate(i) for i in range(20)))).status == 190


def test_store_load_add(run):
    memory = sl.InitialMemory()
    memory = sl.Store(memory, 0xA0, 10)
    memory = sl.Store(memory, 0xA1, 20)
    v = sl.Load(memory, 0xA0) + sl.Load(memory, 0xA1)
    end = run(sl.Store(memory, 0xA2, v))
    assert (end.status, end.memory[0xA2]) == (0, 30)


def test_an_unused_memory_is_never_stored(run):
    memory = sl.Store(sl.InitialMemory(), 0xA0, 10)
    memory_new = sl.Store(memory, 0xA1, 20)
    memory_new = sl.Store(memory_new, 0xA1, -20)
    v = sl.Load(memory, 0xA0) + sl.Load(memory, 0xA1)
    assert run(sl.Store(memory, 0xA2, v)).memory[0xA0:0xA3].tolist() == [10, 0, 10]


def test_if_on_values(run):
    assert run(sl.Halt(sl.If(sl.LoadImmediate(1), sl.LoadImmediate(2), sl.LoadImmediate(3)))).status == 2


@pytest.mark.parametrize("arguments", [(), (0,)])
def test_if_on_memories(run, arguments):
    memory, condition = sl.InitialMemory(), sl.Argument() if arguments else sl.LoadImmediate(0)
    phi = sl.If(condition, sl.Store(memory, 0xA1, 1), sl.Store(memory, 0xA2, 2))
    assert run(phi, *arguments).memory[0xA1:0xA3].tolist() == [0, 2]
    assert len(sl.lower(phi).instructions) <= 13


def test_while(run):
    iteration, total = sl.LoopVariables(-10, -20)
    iteration, total = sl.While(iteration < 5, (iteration, iteration + 1), (total, total + 3))
    assert [run(sl.Halt(result)).status for result in (iteration, total)] == [5, 25]


def test_fibonacci(run):
    base = 0xA0
    memory = sl.Store(sl.Store(sl.InitialMemory(), base, 1), base + 1, 2)
    i, memory = sl.For(
        (2, memory),
        lambda i, _: i < 10,
        lambda i, memory: (i + 1, sl.Store(memory, base + i, memory[base + i - 2] + memory[base + i - 1])),
    )
    end = run(sl.Halt(i))
    assert end.status == 10
    assert end.memory[base : base + 11].tolist() == [1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 0]


def test_a_load_sees_the_version_that_it_names(run):
    address, value = sl.Argument(), sl.Argument()
    old = sl.Store(sl.InitialMemory(), address, value)
    new = sl.Store(old, address, value + 1)
    assert run(sl.Halt(new[address] * 100 + old[address]), 3, 7).status == 807


def test_an_old_load_in_a_branch_runs_early_but_only_if_needed(run):
    address, old = sl.Argument(), filled(5)
    new = sl.Store(old, 0, 6)
    result = sl.Store(new, 1, sl.If(address < 8, old[address], new[0]))
    assert [run(result, address).memory[1] for address in (0, WILD)] == [5, 6]


def test_an_old_load_behind_a_condition_on_newer_memory(run):
    value, old = sl.Argument(), filled(5)
    result = sl.If(sl.Store(old, 0, value)[0], old[0], -1)
    assert [run(result, value).status for value in (1, 0)] == [5, -1]


def test_an_old_load_in_a_loop_that_stores(run):
    count, address, old = sl.Argument(), sl.Argument(), filled(5)
    _, result = sl.For(
        (0, old), lambda i, _: i < count, lambda i, m: (i + 1, sl.Store(m, i, old[address] + i + 1))
    )
    assert run(result, 3, 0).memory[:4].tolist() == [6, 7, 8, 0]
    assert run(result, 0, WILD).memory[0] == 5


def test_a_loop_reads_a_memory_that_it_does_not_carry(run):
    count, memory = sl.Argument(), filled(1, 2, 3, 4)
    (total,) = sl.Range(0, count, 1, (0,), lambda i, total: total + sl.If(i % 2, memory[i], 0))
    assert run(total, 4).status == 6
    assert not run(total, 0).memory.any()


def test_a_memory_that_a_loop_only_passes_on_stays_usable(run):
    memory = filled(1, 2, 3)
    _, total, _ = sl.For((0, 0, memory), lambda i, *_: i < 3, lambda i, total, m: (i + 1, total + m[i], m))
    assert run(sl.Store(memory, 3, total)).memory[3] == 6


def test_a_store_that_separate_branches_need_runs_only_if_one_does(run):
    first, second, address = sl.Argument(), sl.Argument(), sl.Argument()
    memory = sl.Store(sl.InitialMemory(), address, 5)
    result = sl.If(first, memory[0], 1) * 10 + sl.If(second, memory[0], 2)
    cases = [(0, 0, WILD), (0, 1, 0), (1, 0, 0), (1, 1, 0)]
    assert [run(result, *case).status for case in cases] == [12, 15, 52, 55]


def test_two_branches_on_one_condition_share_a_store(run):
    condition, old = sl.Argument(), filled(1)
    new = sl.Store(old, 0, 2)
    result = sl.Store(sl.If(condition, new, old), 1, sl.If(condition, new[0], 9))
    assert [run(result, taken).memory[:2].tolist() for taken in (1, 0)] == [[2, 2], [1, 9]]


def test_a_loop_loads_the_version_between_two_branches_on_one_condition(run):
    condition, old = sl.Argument(), filled(1)
    between = sl.If(condition, old, sl.Store(old, 0, 2))
    last = sl.If(condition, between, sl.Store(between, 1, old[0] + 4))
    (result,) = sl.Range(2, 4, 1, (last,), lambda i, memory: sl.Store(memory, i, between[0] + between[1]))
    assert [run(result, taken).memory[:4].tolist() for taken in (1, 0)] == [[1, 0, 1, 1], [2, 5, 2, 2]]


def test_a_bfloat16_converts_to_an_integer(run):
    assert run(sl.Argument(dtype="bfloat16").astype("int64"), 257).status == 256


def test_only_the_branch_taken_can_trap(run):
    a, b = sl.Argument(), sl.Argument()
    assert run(sl.If(b != 0, a // b, -1), 7, 0).status == -1
    assert run(sl.If(b, sl.InitialMemory()[a], -1), WILD, 0).status == -1
    assert run(sl.If(a, sl.LoadImmediate(1) // 0, 4), 0).status == 4
    with pytest.raises(twc.Error, match="division by zero"):
        run(sl.If(a, a // b, -1), 7, 0)


def test_a_loop_of_no_trips_and_an_unused_variable_do_not_trap(run):
    count, divisor = sl.Argument(), sl.Argument()
    i, total = sl.For((0, 0), lambda i, _: i < count, lambda i, total: (i + 1, total + 12 // divisor))
    assert [run(total, *case).status for case in ((0, 0), (2, 4))] == [0, 6]
    assert run(i, 2, 0).status == 2


def test_folding_hides_no_trap_and_drops_no_argument(run):
    a, b = sl.Argument(), sl.Argument()
    assert run(a + b * 0 + sl.If(1, 0, b), 3, 4).status == 3
    with pytest.raises(twc.Error, match="out of range"):
        run(sl.CheckIndex(a, 1), 4)


@pytest.mark.parametrize("address", [-1, 64, 2**61, -(2**63)])
def test_a_bad_address_is_an_error(run, address):
    with pytest.raises(twc.ExecutionError):
        run(sl.Store(sl.InitialMemory(), sl.Argument(), 1), address, words=64)


def test_a_word_holds_any_64_bit_integer_or_a_float(run):
    memory = filled(-(2**63), 2**64 - 2, 1.5)
    end = run(sl.Halt(sl.Load(memory, 2, np.float32) * 2))
    assert (end.status, end.memory[:2].tolist()) == (3.0, [-(2**63), -2])
    assert run(sl.Read(filled(0, 0x0102), 9, np.uint8)).status == 1


def test_nested_loops_and_branches(run):
    def steps_to_one(start):
        def step(n, steps):
            return sl.If(n % 2, 3 * n + 1, n // 2), steps + 1

        return sl.For((start, 0), lambda n, _: n != 1, step)[1]

    (longest,) = sl.Range(1, sl.Argument(), 1, (0,), lambda n, longest: sl.maximum(longest, steps_to_one(n)))
    assert run(longest, 28).status == 111


def test_loop_variables_swap_and_serve_two_loops(run):
    i, a, b = sl.LoopVariables(0, 1, 2)
    swapped = sl.While(i < 3, (i, i + 1), (a, b), (b, a))[1]
    grown = sl.While(i < swapped, (i, i + 1), (a, a * 10))[1]
    assert run(grown).status == 100


def test_halting_in_a_branch(run):
    result = sl.If(sl.Argument(), sl.Halt(3), filled(1))
    assert [(end.status, end.memory[0]) for end in (run(result, 1), run(result, 0))] == [(3, 0), (0, 1)]


def test_simd_values(run):
    memory = sl.Write(sl.InitialMemory(), 0, sl.Iota(8, np.float32) * sl.Argument(dtype=np.float32))
    evens = sl.Read(memory, 0, np.float32, 4, stride=8, count=3)
    chosen = sl.If(evens > 2, evens, -1.0)
    assert run(sl.Reduce("add", chosen) + sl.Slice(evens, 1), 2, target="simd8").status == 14
    gathered = sl.Gather(memory, 28, -4 * sl.Iota(4, np.int32), np.float32)
    assert run(sl.Reduce("minimum", gathered), 2, target="simd8").status == 8


def test_parallel_loops_cover_every_index(run):
    end = run(sl.ParallelRange(sl.Argument(), sl.InitialMemory(), lambda i, m: sl.Store(m, i, i * i)), 5)
    assert end.memory[:6].tolist() == [0, 1, 4, 9, 16, 0]


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_stores_around_a_parallel_loop_count_once(engine):
    def round_(_, memory):
        memory = sl.Store(memory, 0, memory[0] + 1)
        return sl.ParallelRange(4, memory, lambda i, m: sl.Store(m, i, m[i] + 10))

    program = sl.lower(sl.Range(0, 20, 1, (filled(5, 6),), round_)[0])
    assert twc.Runtime(engine=engine, threads=3).execute(program).memory[:5].tolist() == [
        225,
        206,
        200,
        200,
        0,
    ]


@pytest.mark.long
def test_a_chain_of_20000_additions():
    total = step = sl.Argument()
    for _ in range(20_000):
        total = total + step
    assert twc.Runtime(engine="reference").execute(sl.lower(total), 3).status == 60_003


def test_a_long_chain_of_choices_does_not_nest(run):
    key, result = sl.Argument(), sl.LoadImmediate(-1)
    for case in range(300):
        result = sl.If(key == case, key * case, result)
    assert run(result, 7).status == 49


def test_200_live_values_spill(run):
    def mixed(x):
        values = [x * (k + 3) ^ k for k in range(200)]
        total = sum(values)
        return sum(value ^ total for value in values)

    result = mixed(sl.Argument())
    assert run(result, 11, target=EIGHT_REGISTERS).status == mixed(11)
    assert sl.lower(result, EIGHT_REGISTERS).assembly.memory.private >= 8 * (200 - 8)


def test_arguments_go_by_creation_index_or_inputs(run):
    a, b, third = sl.Argument(), sl.Argument(), sl.Argument(2)
    assert run(b - a, 1, 10).status == 9
    assert run(b - a, 1, 10, 0, inputs=[b, a, third]).status == -9
    assert run(third, 1, 2, 3).status == 3


def test_two_versions_at_once_are_refused_by_their_lines():
    memory, address = sl.InitialMemory(), sl.Argument()
    first = next_line()
    left = sl.Store(memory, address, 1)
    second = next_line()
    right = sl.Store(memory, address, 2)
    with pytest.raises(twc.Error, match=f"two versions of memory.*{first} and .*{second}$"):
        sl.lower(left[address] + right[address])
    third = next_line()
    newer = sl.Store(left, 1, 2)
    with pytest.raises(twc.Error, match=f"two versions of memory.*{first} and .*{third}$"):
        sl.lower(left[newer[1]])


@pytest.mark.parametrize("step", [2, 7, 2**62, 2**63 - 1])
def test_a_counted_loop_does_not_wrap(run, step):
    top, bottom = 2**63 - 1, -(2**63)

    def last_counter(start, stop):
        return sl.Range(start, stop, step, (0,), lambda i, _: (i,))[0]

    program = last_counter(sl.Argument(), sl.Argument())
    for start, stop in [(top - 20, top), (top - 1, top), (bottom, bottom + 1), (bottom, bottom + 9), (5, 5)]:
        assert run(program, start, stop).status == (range(start, stop, step) or [0])[-1]
    assert run(last_counter(sl.Argument(), top), top - 20).status == range(top - 20, top, step)[-1]


def test_an_access_cannot_reach_the_spills_in_the_scratchpad(run):
    target = twc.Target.load("npu16").replace({"scalar.registers": 8})
    address, memory = sl.Argument(), filled(*range(12))
    loaded = [memory[address * 0 + i] for i in range(12)]
    memory = sl.Write(sl.Store(memory, 0, 100), address, 1000, space="scratchpad")
    total = sum(loaded, sl.Read(memory, address, np.int64, space="scratchpad"))
    assert run(total, 4096, target=target).status == 1066
    with pytest.raises(twc.Error, match="outside the scratchpad below the spilled registers"):
        run(total, target.scratchpad.bytes - 8, target=target)


def test_a_load_moves_ahead_of_a_loop_whose_result_decides_on_it(run):
    before, trips = filled(0, 7), sl.Argument()
    count, after = sl.Range(0, trips, 1, (0, before), lambda i, n, m: (n + 1, sl.Store(m, 1, i)))
    result = sl.If(count > 1, before[1] + after[1], -1)
    assert [run(result, n).status for n in (1, 3)] == [-1, 9]


def nested(depth):
    result = memory = sl.InitialMemory()
    for level in range(depth):
        result = sl.If(sl.Argument(0) == level, sl.Store(memory, 0, level), result)
    return result


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: bool(sl.Argument() < 1), r"test_scalar_lang.py:\d+: .*use sl.If"),
        (lambda: range(sl.Argument()), "not a Python number"),
        (lambda: sl.LoadImmediate(2**63), "is not a value of type int64"),
        (lambda: sl.LoadImmediate("1"), "expected a number"),
        (lambda: sl.Argument(dtype=np.int8) + 300, "is not a value of type int8"),
        (lambda: sl.Load(0xA0, sl.InitialMemory()), "expected a number"),
        (lambda: sl.InitialMemory() + 1, "a memory is not a number"),
        (lambda: sl.Address("input", [0]), "an int from 0 on"),
        (lambda: sl.Store(3, 0, 1), "expected a memory"),
        (lambda: sl.Load(sl.InitialMemory(), 1.5), "must be an integer scalar"),
        (lambda: sl.If(sl.Argument(), sl.InitialMemory(), 1), "of one kind"),
        (lambda: sl.If(1, (1, 2), 3), "the same number of results"),
        (lambda: sl.Iota(4) + sl.Iota(8), "cannot combine"),
        (lambda: sl.For((0,), lambda i: i < 3, lambda i: (i + 0.5,)), "cannot become"),
        (lambda: sl.For((0, 0), lambda i, _: i < 3, lambda i, _: (i,)), "has 2 variables"),
        (lambda: sl.While(1, (sl.Argument(), 2)), "a variable of sl.LoopVariables"),
        (lambda: sl.Range(0, 9, -1, (), lambda i: ()), "positive int"),
        (lambda: sl.lower(sl.LoopVariables(1)[0] + 1), "outside its loop"),
        (lambda: sl.lower(sl.Argument(), inputs=[]), "not among its inputs"),
        (lambda: sl.For((0, 0), lambda i: i < 3, lambda i, j: (i, j)), r"py:\d+: .*function of 2 arguments"),
        (lambda: sl.Range(0, 9, 1, (), None), "a loop's body must be a function of 1 argument"),
        (lambda: sl.apply(["add"], 1, 2), "no operation called"),
        (lambda: sl.lower(3), "ends in sl.Halt"),
        (lambda: sl.lower(nested(70)), "nest more than 64 deep"),
        (lambda: sl.Read(sl.InitialMemory(), 0, np.int8, space="cache"), "the memory spaces are"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(twc.Error, match=message):
        mistake()


def test_the_deepest_nesting_prints_parses_and_runs():
    program = twc.lower(twc.parse(str(twc.ir(nested(64)))))
    assert twc.Runtime(engine="reference").execute(program, 5).memory[0] == 5


def test_a_traced_function_traps_only_where_the_lazy_one_would():
    body = trace(lambda a, b: sl.If(a > 0, sl.If(b != 0, a // b, -1), a % b), [np.dtype(np.int32)] * 2)
    assert body.evaluate([np.int32([7, 7, -7]), np.int32([2, 0, 2])]).tolist() == [3, -1, 1]
    with pytest.raises(twc.Error, match="division by zero"):
        body.evaluate([np.int32([-7]), np.int32([0])])
    with pytest.raises(twc.Error, match="mapped over tensors"):
        trace(lambda a: sl.InitialMemory()[a], [np.dtype(np.int64)])
