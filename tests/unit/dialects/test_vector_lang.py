"""Vector Lang on both engines: values, and what they cost."""

import numpy as np
import pytest

import twc
import twc.scalar as sl
import twc.vector as vl


@pytest.fixture(params=["reference", "native"])
def runtime(request):
    return twc.Runtime(engine=request.param)


def private_bytes(result):
    return sl.lower(result, "simd8").assembly.memory.private


def rotations(count):
    """Makes a new vector on every trip."""
    (last,) = sl.Range(
        0, count, 1, (vl.FromValues([1, 2, 3]),), lambda i, v: vl.FromValues([v[1], v[2], v[0] + i])
    )
    return sum(last)


def test_known_elements_fold_away():
    size = sl.Constant(7)
    shape = vl.Modify(vl.Copy(vl.FromValues([2, size, 4])), -1, 5)
    assert shape[1] is size
    assert [x.constant for x in shape[::-1]] == [5, 7, 2]
    assert (len(shape), repr(shape)) == (3, "Vector(3, i64)")


def test_a_constant_vector_takes_no_workspace(runtime):
    result = vl.FromValues([10, 20, 30], np.int8)[sl.Argument()]
    assert [runtime.execute(sl.lower(result), index).status for index in (1, -1)] == [20, 30]
    assert private_bytes(result) == 0


def test_a_vector_that_does_not_escape_has_one_fixed_place(runtime):
    index = sl.Argument()
    vector = vl.Modify(vl.Modify(vl.Allocate(100, np.float32), index, 1.5), index + 1, 2.0)
    result = vector[3] + vector[4]
    assert runtime.execute(sl.lower(result), 3).status == 3.5
    assert private_bytes(result) == 400


def test_modifying_leaves_the_old_vector_as_it_was(runtime):
    index = sl.Argument()
    old = vl.FromValues([index, 5, 6, 7, 8, 9])
    (new,) = sl.Range(0, 3, 1, (old,), lambda _, v: vl.Modify(v, index, v[index] + old[index]))
    assert runtime.execute(sl.lower(new[index] * 100 + old[index]), 1).status == 2005


@pytest.mark.parametrize("index", [3, -4, 2**61])
def test_a_bad_index_is_an_error(runtime, index):
    vector, position = vl.Allocate(3), sl.Argument()
    for result in (vector[position], vl.Modify(vector, position, 1)[0]):
        with pytest.raises(twc.Error, match="out of range"):
            runtime.execute(sl.lower(result), index)


def test_a_million_heap_vectors_take_constant_memory():
    result = rotations(sl.Argument())
    program = sl.lower(result)
    # The reference engine checks every access, so even a slow leak would run off this small a heap.
    assert 0 < private_bytes(result) <= 256
    for engine, count in (("native", 1_000_000), ("reference", 1_000)):
        assert twc.Runtime(engine=engine).execute(program, count).status == 6 + count * (count - 1) // 2


def test_vectors_are_freed_in_branches_and_conditions(runtime):
    count = sl.Argument()

    def step(i, short, long):
        grown = vl.Modify(long, i % 9, long[i % 9] + short[0])
        return i + 1, sl.If(i % 2, vl.FromValues([short[1], short[0]]), short), sl.If(i % 3, grown, long)

    def goes_on(i, short, _):
        return vl.Modify(short, i & 1, i)[i & 1] < count

    _, _, long = sl.For((0, vl.FromValues([1, 10]), vl.Allocate(9)), goes_on, step)
    expected = sum((1, 1, 10, 10)[i % 4] for i in range(200) if i % 3)
    assert runtime.execute(sl.lower(sum(long)), 200).status == expected


@pytest.mark.parametrize("target", ["host", twc.Target.load("npu16").replace({"cores": 3})])
def test_each_core_has_its_own_heap(runtime, target):
    result = sl.ParallelRange(6, sl.InitialMemory(), lambda i, memory: sl.Store(memory, i, rotations(i + 20)))
    expected = [6 + n * (n - 1) // 2 for n in range(20, 26)]
    assert runtime.execute(sl.lower(result, target)).memory[:6].tolist() == expected


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: vl.Allocate(sl.Argument()), "must be a Python int"),
        (lambda: vl.FromValues([sl.Iota(4)]), "elements are scalars"),
        (lambda: vl.Read([1], 0), "expected a vector"),
        (lambda: vl.Allocate(2).__setitem__(0, 1), "never changes"),
        (lambda: sl.If(sl.Argument(), vl.Allocate(2), vl.Allocate(3)), "of one kind"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(twc.Error, match=message):
        mistake()
