"""What the patterns of `select-opcodes` share: the new code of a function, and where each value is in it.

Opcodes have no SSA results to replace a scalar op's with. So the patterns insert them into a new block, in the
order of the walk, and the old body is erased when all its ops are done.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from twc.dialects.core.elements import INT64, DType
from twc.dialects.core.interface import align
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.rewriting import LoweringPattern, apply_patterns
from twc.dialects.core.types import dtype_of, lanes_of
from twc.dialects.core.values import Values
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.assembly import part_starts
from twc.dialects.opcode.instruction import Instruction, Opcode
from twc.dialects.opcode.lines import Line, Source, Temporary, result_type
from twc.dialects.opcode.ops import DataOp, op_of
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import wrap
from twc.dialects.target.description import Target

_Add = isa.OPCODES["Add"]


def type_of(value: SSAValue) -> dict[str, Any]:
    return {"dtype": dtype_of(value.type), "lanes": lanes_of(value.type)}


def without_memory(values: Sequence[SSAValue]) -> list[SSAValue]:
    return [value for value in values if not ops.is_memory(value)]


class ConstantPool:
    """Gives equal values one place in the "constants" segment."""

    def __init__(self, existing: Sequence[DataOp]) -> None:
        self.new_ops: list[DataOp] = []
        self._offsets = {op.values: op.offset for op in existing}
        self._end = max((op.end for op in existing), default=0)
        self._starts = part_starts((op.offset, op.end) for op in existing)

    def offset_of(self, values: Values, location: LocationAttr) -> int:
        if values not in self._offsets:
            op = DataOp.build(offset=align(self._end), values=values, location=location)
            self.new_ops.append(op)
            self._offsets[values], self._end = op.offset, op.end
            self._starts += (x for x in part_starts([(op.offset, op.end)]) if x > self._starts[-1])
        return self._offsets[values]

    def part_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1


class Selector:
    """The new code of one function. Every result gets its opcode; those that nothing reads are removed later."""

    def __init__(
        self, module: ModuleOp, target: Target, pool: ConstantPool, *, is_parallel: bool, no_overflow: bool
    ) -> None:
        self.module, self.target, self.pool = module, target, pool
        self.is_parallel, self.no_overflow = is_parallel, no_overflow
        self.block = Block()
        self.end = InsertPoint.at_end(self.block)
        self.rewriter = PatternRewriter(self.end)
        self.patterns: list[RewritePattern] = []
        self.sources: dict[SSAValue, Source] = {}
        self.types: list[tuple[DType, int]] = []
        """The element type and lanes of each temporary, by its number."""
        self.definitions: dict[Temporary, Instruction] = {}
        """The instruction that writes each temporary, for those that are written in one place only."""
        self.block_ends: dict[Block | None, Callable[[Sequence[Source]], None]] = {}
        """For each block that the walk has yet to leave: what to do with the values that it yields."""
        self.constructs = 0
        """How many branches and loops have labels."""

    def select(self, parent: Operation) -> None:
        """Walk the first region of an op."""
        apply_patterns(parent, self.patterns, remove_dead=False, apply_recursively=False)

    def sources_of(self, values: Sequence[SSAValue]) -> list[Source]:
        return [self.sources[value] for value in without_memory(values)]

    def bind(self, values: Sequence[SSAValue], sources: Sequence[Source]) -> None:
        self.sources.update(zip(without_memory(values), sources, strict=True))

    def new_temporary(self, dtype: DType = INT64, lanes: int = 1) -> Temporary:
        self.types.append((dtype, lanes))
        return Temporary(len(self.types) - 1)

    def emit(self, instruction: Instruction, **details: Any) -> None:
        self.rewriter.insert(op_of(Line(instruction, **details)), self.end)

    def compute(self, opcode: Opcode, *operands: Any, checked: bool = False, **named: Any) -> Temporary:
        dst = Temporary(len(self.types))
        instruction = self.definitions[dst] = opcode(dst, *operands, checked=checked, **named)
        self.types.append(result_type(instruction))
        self.emit(instruction)
        return dst

    def base_and_offset(self, source: Source) -> tuple[Source, int]:
        """An i64 as a sum whose second term is known now."""
        if not isinstance(source, Temporary):
            return 0, int(source)
        definition = self.definitions.get(source)
        if definition and definition.opcode is _Add and type(definition.operands[2]) is int:
            return definition.operands[1:]
        return source, 0

    def add(self, source: Source, amount: int) -> Source:
        base, offset = self.base_and_offset(source)
        offset = wrap(offset + amount)
        if not isinstance(base, Temporary):
            return offset
        definition = self.definitions.get(base)
        if offset and definition and definition.opcode is isa.Address:
            _, segment, index, start = definition.operands
            return self.compute(isa.Address, segment, index, wrap(start + offset))
        return self.compute(_Add, base, offset) if offset else base

    def apply(
        self, name: str, operands: Sequence[Source], dtype: DType, lanes: int, to: DType | None = None
    ) -> Source:
        """A primitive operation on values of `dtype`. `to` is the result's type where that can be chosen."""
        operation = OPERATIONS[name]
        if name in ("add", "subtract") and lanes == 1 and dtype == INT64:
            lhs, rhs = operands
            if type(rhs) is int:
                return self.add(lhs, rhs if name == "add" else -rhs)
            if type(lhs) is int and name == "add":
                return self.add(rhs, lhs)
        function = (name,) if operation.library else ()
        given = (to,) if operation.result == "given" else ()
        return self.compute(
            isa.OPCODE_OF_OPERATION[name], *function, *operands, *given, dtype=dtype, lanes=lanes
        )

    def constant_address(self, values: Values, location: LocationAttr = UNKNOWN_LOC) -> Source:
        offset = self.pool.offset_of(values, location)
        return self.compute(
            isa.Address, "constants", 0 if self.target.timed else self.pool.part_at(offset), offset
        )

    def address(self, value: SSAValue, offset: int = 0) -> tuple[Source, int]:
        base, more = self.base_and_offset(self.sources[value])
        offset = wrap(offset + more)
        return (base, offset) if isinstance(base, Temporary) else (offset, 0)


@dataclass
class Selection(LoweringPattern):
    """A subclass's `lower(self, op, code)` emits the op's opcodes, and gives its result if that is one value."""

    code: Selector

    def rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        self.code.rewriter, rewriter.has_done_action = rewriter, True  # done even if it needs no opcode
        if (source := self.lower(op, self.code)) is not None:
            self.code.sources[op.results[0]] = source
