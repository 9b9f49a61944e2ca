"""Turning branches and loops into labels and jumps. Each value that one carries or gives gets a temporary.

A pattern emits the code ahead of its op's blocks, and leaves in `block_ends` what must follow each of them.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from xdsl.ir import SSAValue

from twc.dialects.core.elements import BOOL, STORAGE_ONLY
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.lines import Label, Source, Temporary, read
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import HIGHEST, LOWEST
from twc.passes.opcode.selector import Selection, Selector, type_of, without_memory

MOST_OPS_IN_REPEATED_TEST = 32

_Add, _Multiply, _Divide, _Maximum, _ShiftRight = (
    isa.OPCODES[name] for name in ("Add", "Multiply", "Divide", "Maximum", "ShiftRight")
)


def _labels(code: Selector, *words: str) -> list[str]:
    code.constructs += 1
    return [f"{word}{code.constructs - 1}" for word in words]


def _temporaries_for(code: Selector, values: Sequence[SSAValue]) -> list[Temporary]:
    return [code.new_temporary(**type_of(value)) for value in without_memory(values)]


def _copy(code: Selector, dst: Temporary, source: Source) -> Instruction:
    dtype, lanes = code.types[dst.number]
    if not isinstance(source, Temporary):
        return isa.LoadImmediate(dst, source, dtype=dtype, lanes=lanes)
    opcode = isa.Move if code.types[source.number][1] == lanes else isa.Broadcast
    return opcode(dst, source, dtype=dtype, lanes=lanes)


def _assign(code: Selector, dsts: Sequence[Temporary], sources: Sequence[Source]) -> None:
    """Copy the sources as if all at once. A stepped pointer is added to here, after its old value's last use."""
    pending: dict[Temporary, Instruction] = {}
    for dst, source in zip(dsts, sources, strict=True):
        definition = code.definitions.get(source) if isinstance(source, Temporary) else None
        if (
            definition
            and definition.opcode is _Add
            and definition.operands[1] == dst
            and read(definition) == [dst]
        ):
            pending[dst] = definition._replace(operands=(dst, *definition.operands[1:]))
        elif source != dst:
            pending[dst] = _copy(code, dst, source)
    readers = Counter(source for dst, copy in pending.items() for source in read(copy) if source != dst)
    while pending:
        for dst in [dst for dst in pending if not readers[dst]] or _break_cycle(code, pending):
            copy = pending.pop(dst)
            readers.subtract(read(copy))
            code.emit(copy)


def _break_cycle(code: Selector, pending: dict[Temporary, Instruction]) -> list[Temporary]:
    """Set one destination's old value aside, so that it can be written."""
    dst = next(iter(pending))
    saved = code.new_temporary(*code.types[dst.number])
    code.emit(_copy(code, saved, dst))
    pending.update(
        {other: _copy(code, other, saved) for other, copy in pending.items() if read(copy) == [dst]}
    )
    return [dst]


def _branch(code: Selector, condition: Source, target: str, overwritten: Sequence[Temporary] = ()) -> None:
    """Jump if the condition holds, by comparing on the spot unless an operand has changed since."""
    if not isinstance(condition, Temporary):
        if condition:
            code.emit(isa.Jump(target))
        return
    test = code.definitions.get(condition)
    operation = test.opcode.operation if test and set(read(test)).isdisjoint(overwritten) else None
    if test and operation and operation.name in isa.COMPARISONS and test.dtype not in STORAGE_ONLY:
        code.emit(isa.JumpCompare(operation.name, *test.operands[1:], target, dtype=test.dtype))
    else:
        code.emit(isa.JumpIf(condition, target, dtype=BOOL))


class SelectYield(Selection):
    def lower(self, op: ops.YieldOp, code: Selector) -> None:
        code.block_ends.pop(op.parent)(code.sources_of(op.operands))
        if code.is_parallel and isinstance(op.parent_op(), ops.ParallelOp):
            code.emit(isa.Barrier())


class SelectIf(Selection):
    def lower(self, op: ops.IfOp, code: Selector) -> None:
        then, otherwise, end = _labels(code, "then", "else", "end")
        results = _temporaries_for(code, op.results)
        code.bind(op.results, results)
        _branch(code, code.sources[op.condition], then)
        code.emit(isa.Jump(otherwise))
        code.emit(Label(then))

        def leave(following: str, yielded: Sequence[Source]) -> None:
            _assign(code, results, yielded)
            code.emit(isa.Jump(end))
            code.emit(Label(following))

        code.block_ends |= {op.block: partial(leave, otherwise), op.else_region.block: partial(leave, end)}


class SelectWhile(Selection):
    """A short test is made before the loop and again at its bottom, which saves a jump each trip."""

    def lower(self, op: ops.WhileOp, code: Selector) -> None:
        test, body, end = _labels(code, "test", "loop", "end")
        carried, block = _temporaries_for(code, op.results), op.condition_region.block
        is_short = len(block.ops) <= MOST_OPS_IN_REPEATED_TEST and not any(each.regions for each in block.ops)

        def leave_test(following: str, yielded: Sequence[Source]) -> None:
            condition, *passed = yielded
            if isinstance(condition, Temporary) and condition in carried:
                condition = code.compute(isa.Move, condition, dtype=BOOL)
            _assign(code, carried, passed)
            _branch(
                code, condition, body, [dst for dst, new in zip(carried, passed, strict=True) if dst != new]
            )
            code.emit(isa.Jump(end))
            code.emit(Label(following))

        def leave_body(yielded: Sequence[Source]) -> None:
            if is_short:
                code.bind(block.args, yielded)
                code.block_ends[block] = partial(leave_test, end)
                code.select(op)
            else:
                _assign(code, carried, yielded)
                code.emit(isa.Jump(test))
                code.emit(Label(end))

        if not is_short:
            _assign(code, carried, code.sources_of(op.initial))
            code.emit(Label(test))
        code.bind(block.args, code.sources_of(op.initial) if is_short else carried)
        code.bind((*op.body.block.args, *op.results), carried * 2)
        code.block_ends |= {block: partial(leave_test, body), op.body.block: leave_body}


def _distance(code: Selector, start: Source, stop: Source) -> int | None:
    """`stop - start`, if that is known now. A sum may wrap unless range analysis rules that out."""
    (base, low), (other, high) = code.base_and_offset(start), code.base_and_offset(stop)
    if isinstance(base, Temporary) and isinstance(other, Temporary):
        first, second = code.definitions.get(base), code.definitions.get(other)
        if first and second and first.opcode is second.opcode is isa.Address:
            (base, low), (other, high) = ((each.operands[1:3], each.operands[3]) for each in (first, second))
    return high - low if base == other and (code.no_overflow or base == 0) else None


def _counted_loop(code: Selector, op: ops.LoopOp, start: Source, stop: Source) -> None:
    """The op's block takes a counter and the carried values."""
    step, initial = (op.step, op.initial) if isinstance(op, ops.ForOp) else (1, op.operands[:1])
    block, distance = op.block, _distance(code, start, stop)
    if distance is not None and distance <= 0:
        code.rewriter.replace(op, [], initial)
        return
    if distance is not None and distance <= step:
        code.bind(block.args, [start, *code.sources_of(initial)])
        code.block_ends[block] = partial(code.bind, op.results)
        return
    top, end = _labels(code, "loop", "end")
    counter, *carried = variables = _temporaries_for(code, block.args)
    code.bind((*block.args, *op.results), [*variables, *carried])
    _assign(code, variables, [start, *code.sources_of(initial)])
    if distance is None:
        code.emit(isa.JumpCompare("less_equal", stop, counter, end))
    # If the step after the last trip may overflow, the counter steps first, and so never goes beyond `stop`.
    highest_stop = HIGHEST if isinstance(stop, Temporary) else int(stop)
    if steps_first := not code.no_overflow and highest_stop - 1 + step > HIGHEST:
        stop = code.add(code.compute(_Maximum, stop, LOWEST + step), -step)
        code.emit(_Add(counter, counter, -step))
    code.emit(Label(top))
    if steps_first:
        code.emit(_Add(counter, counter, step))

    def leave(yielded: Sequence[Source]) -> None:
        _assign(code, carried, yielded)
        if not steps_first:
            code.emit(_Add(counter, counter, step))
        code.emit(isa.JumpCompare("less", counter, stop, top))
        code.emit(Label(end))

    code.block_ends[block] = leave


class SelectFor(Selection):
    def lower(self, op: ops.ForOp, code: Selector) -> None:
        _counted_loop(code, op, code.sources[op.start], code.sources[op.stop])


class SelectParallel(Selection):
    def lower(self, op: ops.ParallelOp, code: Selector) -> None:
        count = code.sources[op.count]
        if code.is_parallel and isinstance(op.block.first_op, ops.YieldOp):
            code.block_ends[op.block] = partial(code.bind, op.results)
        elif code.is_parallel and code.target.timed and isinstance(count, int) and count <= code.target.cores:
            _one_trip_each(code, op, count)
        else:
            start, stop = _own_share(code, count) if code.is_parallel else (0, count)
            _counted_loop(code, op, start, stop)


def _one_trip_each(code: Selector, op: ops.ParallelOp, count: int) -> None:
    """The first `count` cores take one trip each, so the code is the same however many more there are."""
    (end,), core = _labels(code, "end"), code.compute(isa.CoreId)
    code.emit(isa.JumpCompare("less_equal", count, core, end))
    code.bind(op.block.args, [core, *code.sources_of(op.operands[:1])])

    def leave(yielded: Sequence[Source]) -> None:
        code.bind(op.results, yielded)
        code.emit(Label(end))

    code.block_ends[op.block] = leave


def _own_share(code: Selector, count: Source) -> tuple[Source, Source]:
    # Core c starts at ceil(c * count / cores), so the first core is never the idle one.
    cores = code.target.cores if code.target.timed else code.compute(isa.CoreCount)
    scaled = code.compute(_Multiply, code.compute(isa.CoreId), count)
    low = code.add(_sum(code, scaled, cores), -1)
    return _share(code, low, cores), _share(code, _sum(code, low, count), cores)


def _sum(code: Selector, a: Source, b: Source) -> Source:
    return code.compute(_Add, a, b) if isinstance(b, Temporary) else code.add(a, int(b))


def _share(code: Selector, total: Source, cores: Temporary | int) -> Source:
    if isinstance(cores, int) and cores.bit_count() == 1:
        return code.compute(_ShiftRight, total, cores.bit_length() - 1)
    return code.compute(_Divide, total, cores)
