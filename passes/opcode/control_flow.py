"""Turning branches and loops into labels and jumps. Each value that one carries or gives gets a temporary."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from twc.dialects.core.elements import BOOL, STORAGE_ONLY
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.locations import located
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.lines import Source, Temporary, jump, label, read
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import HIGHEST, LOWEST
from twc.dialects.scalar.ops import InstructionOp
from twc.dialects.target.description import Target
from twc.passes.opcode.expansion import select_call
from twc.passes.opcode.selector import ConstantPool, Selector, type_of

MOST_OPS_IN_REPEATED_TEST = 32

_Add, _Multiply, _Divide, _Maximum, _ShiftRight = (
    isa.OPCODES[name] for name in ("Add", "Multiply", "Divide", "Maximum", "ShiftRight")
)


def _values(values: Sequence[SSAValue]) -> list[SSAValue]:
    return [value for value in values if not ops.is_memory(value)]


def _yielded(block: Block) -> list[SSAValue]:
    assert block.last_op is not None
    return _values(block.last_op.operands)


class FlowSelector(Selector):
    def __init__(self, target: Target, pool: ConstantPool, *, is_parallel: bool, no_overflow: bool) -> None:
        super().__init__(target, pool)
        self.is_parallel, self.no_overflow = is_parallel, no_overflow
        self._constructs = 0

    def select_block(self, block: Block) -> None:
        outer = self.location
        for op in block.ops:
            self.location = op.location
            if rule := _RULES.get(type(op)):
                rule(self, op)
            elif type(op) not in (ops.YieldOp, ReturnOp):
                self._select_located(op)
        self.location = outer

    def _select_located(self, op: Operation) -> None:
        try:
            self.select(op)
        except Error as error:
            raise UnsupportedError(located(op.location, f"{op.name} {error}")) from None

    def _labels(self, *words: str) -> list[str]:
        self._constructs += 1
        return [f"{word}{self._constructs - 1}" for word in words]

    def _sources_of(self, values: Sequence[SSAValue]) -> list[Source]:
        return [self.sources[value] for value in _values(values)]

    def _bind(self, values: Sequence[SSAValue], sources: Sequence[Source]) -> None:
        self.sources.update(zip(_values(values), sources, strict=True))

    def _temporaries_for(self, values: Sequence[SSAValue]) -> list[Temporary]:
        return [self.new_temporary(**type_of(value)) for value in _values(values)]

    def _copy(self, dst: Temporary, source: Source) -> Instruction:
        dtype, lanes = self.types[dst.number]
        if not isinstance(source, Temporary):
            return isa.LoadImmediate(dst, source, dtype=dtype, lanes=lanes)
        opcode = isa.Move if self.types[source.number][1] == lanes else isa.Broadcast
        return opcode(dst, source, dtype=dtype, lanes=lanes)

    def _assign(self, dsts: Sequence[Temporary], sources: Sequence[Source]) -> None:
        """Copy the sources as if all at once. A pointer steps here, where its old value is done with."""
        pending: dict[Temporary, Instruction] = {}
        for dst, source in zip(dsts, sources, strict=True):
            definition = self.definitions.get(source) if isinstance(source, Temporary) else None
            if (
                definition
                and definition.opcode is _Add
                and definition.operands[1] == dst
                and read(definition) == [dst]
            ):
                pending[dst] = definition._replace(operands=(dst, *definition.operands[1:]))
            elif source != dst:
                pending[dst] = self._copy(dst, source)
        readers = Counter(source for dst, copy in pending.items() for source in read(copy) if source != dst)
        while pending:
            for dst in [dst for dst in pending if not readers[dst]] or self._break_cycle(pending):
                copy = pending.pop(dst)
                readers.subtract(read(copy))
                self.emit(copy)

    def _break_cycle(self, pending: dict[Temporary, Instruction]) -> list[Temporary]:
        """Set one destination's old value aside, so that it can be written."""
        dst = next(iter(pending))
        saved = self.new_temporary(*self.types[dst.number])
        self.emit(self._copy(saved, dst))
        pending.update(
            {other: self._copy(other, saved) for other, copy in pending.items() if read(copy) == [dst]}
        )
        return [dst]

    def _branch(self, condition: Source, target: str, overwritten: Sequence[Temporary] = ()) -> None:
        """Jump if the condition holds, by comparing on the spot unless an operand has changed since."""
        if not isinstance(condition, Temporary):
            self.lines += [jump(target, self.location)] if condition else []
            return
        test = self.definitions.get(condition)
        operation = test.opcode.operation if test and set(read(test)).isdisjoint(overwritten) else None
        if test and operation and operation.name in isa.COMPARISONS and test.dtype not in STORAGE_ONLY:
            self.emit(isa.JumpCompare(operation.name, *test.operands[1:], target, dtype=test.dtype))
        else:
            self.emit(isa.JumpIf(condition, target, dtype=BOOL))

    def _if(self, op: ops.IfOp) -> None:
        then, otherwise, end = self._labels("then", "else", "end")
        results = self._temporaries_for(op.results)
        self._branch(self.sources[op.condition], then)
        self.lines.append(jump(otherwise, self.location))
        for name, block in ((then, op.then_block), (otherwise, op.else_block)):
            self.lines.append(label(name))
            self.select_block(block)
            self._assign(results, self._sources_of(_yielded(block)))
            self.lines.append(jump(end, self.location))
        self.lines.append(label(end))
        self._bind(op.results, results)

    def _while(self, op: ops.WhileOp) -> None:
        test, body, end = self._labels("test", "loop", "end")
        carried, block = self._temporaries_for(op.results), op.condition_block

        def branch_on(sources: Sequence[Source]) -> None:
            self._bind(block.args, sources)
            self.select_block(block)
            condition, *passed = self._sources_of(_yielded(block))
            if isinstance(condition, Temporary) and condition in carried:
                condition = self.compute(isa.Move, condition, dtype=BOOL)
            self._assign(carried, passed)
            self._branch(
                condition, body, [dst for dst, new in zip(carried, passed, strict=True) if dst != new]
            )
            self.lines.append(jump(end, self.location))

        # A short test is made before the loop and again at its bottom, which saves a jump each trip.
        is_short = len(block.ops) <= MOST_OPS_IN_REPEATED_TEST and not any(each.regions for each in block.ops)
        if is_short:
            branch_on(self._sources_of(op.initial))
        else:
            self._assign(carried, self._sources_of(op.initial))
            self.lines.append(label(test))
            branch_on(carried)
        self.lines.append(label(body))
        self._bind(op.body_block.args, carried)
        self.select_block(op.body_block)
        if is_short:
            branch_on(self._sources_of(_yielded(op.body_block)))
        else:
            self._assign(carried, self._sources_of(_yielded(op.body_block)))
            self.lines.append(jump(test, self.location))
        self.lines.append(label(end))
        self._bind(op.results, carried)

    def _distance(self, start: Source, stop: Source) -> int | None:
        """`stop - start`, if that is known now. A sum may wrap unless range analysis rules that out."""
        (base, low), (other, high) = self.base_and_offset(start), self.base_and_offset(stop)
        if isinstance(base, Temporary) and isinstance(other, Temporary):
            first, second = self.definitions.get(base), self.definitions.get(other)
            if first and second and first.opcode is second.opcode is isa.Address:
                (base, low), (other, high) = (
                    (each.operands[1:3], each.operands[3]) for each in (first, second)
                )
        return high - low if base == other and (self.no_overflow or base == 0) else None

    def _may_wrap(self, stop: Source, step: int) -> bool:
        """Whether the step after a loop's last trip may overflow."""
        highest_stop = HIGHEST if isinstance(stop, Temporary) else int(stop)
        return not self.no_overflow and highest_stop - 1 + step > HIGHEST

    def _loop(
        self, start: Source, stop: Source, step: int, block: Block, initial: Sequence[Source]
    ) -> Sequence[Source]:
        """Run `block`, which takes a counter and the carried values, and give the last of those."""
        distance = self._distance(start, stop)
        if distance is not None and distance <= step:
            if distance <= 0:
                return initial
            self._bind(block.args, [start, *initial])
            self.select_block(block)
            return self._sources_of(_yielded(block))
        top, end = self._labels("loop", "end")
        counter, *carried = variables = self._temporaries_for(block.args)
        self._assign(variables, [start, *initial])
        if distance is None:
            self.emit(isa.JumpCompare("less_equal", stop, counter, end))
        if steps_first := self._may_wrap(stop, step):
            # The test is then on the trip that has run, so the counter never goes beyond `stop`.
            stop = self.add(self.compute(_Maximum, stop, LOWEST + step), -step)
            self.emit(_Add(counter, counter, -step))
        self.lines.append(label(top))
        if steps_first:
            self.emit(_Add(counter, counter, step))
        self._bind(block.args, variables)
        self.select_block(block)
        self._assign(carried, self._sources_of(_yielded(block)))
        if not steps_first:
            self.emit(_Add(counter, counter, step))
        self.emit(isa.JumpCompare("less", counter, stop, top))
        self.lines.append(label(end))
        return carried

    def _for(self, op: ops.ForOp) -> None:
        start, stop, *initial = self._sources_of(op.operands)
        self._bind(op.results, self._loop(start, stop, op.step, op.block, initial))

    def _parallel(self, op: ops.ParallelOp) -> None:
        count = self.sources[op.count]
        if not self.is_parallel:
            self._loop(0, count, 1, op.block, ())
            return
        if not isinstance(op.block.first_op, ops.YieldOp):
            self._loop(*self._own_share(count), 1, op.block, ())
        self.emit(isa.Barrier())

    def _own_share(self, count: Source) -> tuple[Source, Source]:
        # Core c starts at ceil(c * count / cores), so the first core is never the idle one.
        cores = self.target.cores if self.target.timed else self.compute(isa.CoreCount)
        scaled = self.compute(_Multiply, self.compute(isa.CoreId), count)
        low = self.add(self._sum(scaled, cores), -1)
        return self._share(low, cores), self._share(self._sum(low, count), cores)

    def _sum(self, a: Source, b: Source) -> Source:
        return self.compute(_Add, a, b) if isinstance(b, Temporary) else self.add(a, int(b))

    def _share(self, total: Source, cores: Temporary | int) -> Source:
        if isinstance(cores, int) and cores.bit_count() == 1:
            return self.compute(_ShiftRight, total, cores.bit_length() - 1)
        return self.compute(_Divide, total, cores)


_RULES: dict[type[Operation], Callable[[FlowSelector, Any], None]] = {
    InstructionOp: select_call,
    ops.IfOp: FlowSelector._if,
    ops.WhileOp: FlowSelector._while,
    ops.ForOp: FlowSelector._for,
    ops.ParallelOp: FlowSelector._parallel,
}
