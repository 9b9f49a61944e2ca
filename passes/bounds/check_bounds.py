"""Needs tiled kernels with addresses. Leaves a `tile.check` before each op that may reach outside its buffers.

Every access is then in bounds, by proof or by that check, so the functions are marked as proven and the engines
check nothing in them. IR that is not ready for this is left as it is, and the engines check each of its accesses.
"""

from collections.abc import Collection, Iterator, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.interface import MemoryPlan
from twc.dialects.core.module import (
    IN_BOUNDS,
    MEMORY_PLAN,
    NO_OVERFLOW,
    SIGNATURE,
    callee_of,
    callees_first,
    entry_function,
    functions,
)
from twc.dialects.core.rewriting import ops_in
from twc.dialects.core.types import CONDITION, INDEX
from twc.dialects.scalar import ops as scalar
from twc.dialects.scalar.lang.bounds import Bounds
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile import ops
from twc.dialects.tile.buffer_type import is_buffer, layout_of
from twc.dialects.tile.dialect import Tile
from twc.dialects.tile.lang.emitter import emit, emit_pure, inserting_before
from twc.dialects.tile.lang.index import Index, index_value
from twc.dialects.tile.nest import NestOp
from twc.passes.bounds.overflow import cannot_overflow
from twc.passes.bounds.ranges import FAR, Ranges, Walker
from twc.passes.bounds.requirements import Requirement, requirements, spell_out_moves

_INDEX_OPS = (scalar.ConstantOp, scalar.CheckIndexOp, *scalar.ELEMENTWISE.values())
_KNOWN_OPS = {*Tile.operations, *_INDEX_OPS, CallOp, ReturnOp} - {NestOp, ops.PackOp}
_LONG_LOOP = 1 << 28
"""Trips."""


def _room(plan: MemoryPlan, target: Target) -> dict[str, int]:
    """The bytes of each memory that exist and hold no spilled register."""
    room = target.on_chip_bytes | {"shared": plan.shared, "private": plan.private}
    return room | {"scratchpad": min(plan.scratchpad - plan.reserved, room["scratchpad"])}


def _is_ready(function: FuncOp, room: dict[str, int], names: Collection[str]) -> bool:
    """Whether it has only ops that the analysis knows, and each of its buffers lies inside its memory."""
    for op in ops_in(function.body):
        if type(op) not in _KNOWN_OPS or (isinstance(op, CallOp) and callee_of(op) not in names):
            return False
        if isinstance(op, ops.AllocOp) and (
            op.address is None or op.address + layout_of(op.result).nbytes > room[ops.area_of(op)]
        ):
            return False
    return all(x.type == INDEX or (is_buffer(x) and layout_of(x).is_static) for x in function.args)


def _build_check(requirement: Requirement, large: Collection[SSAValue]) -> None:
    """`large` has the values that may be beyond their limit."""

    def apply(operation: str, *operands: SSAValue | int) -> SSAValue:
        values = [index_value(x) if isinstance(x, int) else x for x in operands]
        return emit_pure(scalar.ELEMENTWISE[operation], values, CONDITION)

    problem, constant, factors, sizes = requirement
    limits = {value: requirement.limit(value) for value in factors}
    terms = {x: factor for x, factor in factors.items() if factor and limits[x]}
    total = index_value(Index(terms)) if terms else 0
    holds = apply("less_equal", -constant if abs(constant) <= FAR else 2 * FAR, total)
    for size in sizes:
        holds = apply("or", holds, apply("less_equal", size, 0))
    for value in (x for x in factors if x in large):
        holds = apply("and", holds, apply("less_equal", -limits[value], value))
        holds = apply("and", holds, apply("less_equal", value, limits[value]))
    emit(ops.CheckOp, [holds], message=problem)


def _may_be_long(op: Operation, ranges: Ranges) -> bool:
    if not isinstance(op, ops.ForOp):
        return False
    return ranges.bounds(op.stop)[1] - ranges.bounds(op.start)[0] > _LONG_LOOP * op.step


def _ancestors(op: Operation) -> Iterator[Operation]:
    while parent := op.parent_op():
        yield (op := parent)


class _Prover:
    """Takes each function after all that call it."""

    def __init__(self, module: ModuleOp, inputs: Sequence[SSAValue]) -> None:
        self.by_name = {function.sym_name.data: function for function in functions(module)}
        self.read_only, self.target = set(inputs), get_target(module)
        self.passed: dict[SSAValue, Bounds] = {}
        """For each integer argument, what the calls pass."""

    def prove(self, function: FuncOp) -> None:
        arguments: dict[SSAValue, Bounds] = {x: self.passed[x] for x in function.args if x in self.passed}
        for op in ops_in(function.body):
            if isinstance(op, ops.ViewOp):
                spell_out_moves(op)
        NO_OVERFLOW.set(function, cannot_overflow(function, arguments))
        doubts = self._doubts(function, arguments)
        around = {outer for op in doubts for outer in _ancestors(op)}
        failed: dict[tuple[Operation, int], set[SSAValue]] = {}
        long_loops: set[Operation] = set()
        walker = Walker(exactly=True, enters=around.__contains__)
        for op, ranges in walker.walk(function.body.block, Ranges({**arguments})) if doubts else ():
            for number, requirement in enumerate(doubts.get(op, ())):
                if not requirement.is_proven(ranges):
                    failed.setdefault((op, number), set()).update(requirement.large_values(ranges))
            if op in doubts and _may_be_long(op, ranges):
                long_loops.add(op)
        for (op, number), large in failed.items():
            with inserting_before(op, self.target):
                _build_check(doubts[op][number], large)
        # The native engine looks for Ctrl-C only in loops that call or check something.
        IN_BOUNDS.set(
            function, all(any(isinstance(x, CallOp | ops.CheckOp) for x in op.walk()) for op in long_loops)
        )

    def _doubts(
        self, function: FuncOp, arguments: dict[SSAValue, Bounds]
    ) -> dict[Operation, list[Requirement]]:
        """What intervals alone cannot prove."""
        doubts: dict[Operation, list[Requirement]] = {}
        for op, ranges in Walker(exactly=False).walk(function.body.block, Ranges({**arguments})):
            unproven = [each for each in requirements(op, self.read_only) if not each.is_proven(ranges)]
            if unproven or _may_be_long(op, ranges):
                doubts[op] = unproven
            if isinstance(op, ops.ConstantOp):
                self.read_only.add(op.result)
            elif isinstance(op, CallOp):
                self._note_arguments(op, ranges)
        return doubts

    def _note_arguments(self, call: CallOp, ranges: Ranges) -> None:
        for given, argument in zip(call.operands, self.by_name[call.callee.string_value()].args, strict=True):
            if not is_buffer(given):
                low, high = ranges.bounds(given)
                before = self.passed.get(argument, (low, high))
                self.passed[argument] = min(low, before[0]), max(high, before[1])
            elif ops.root_buffer(given) in self.read_only:
                self.read_only.add(argument)


class CheckBounds(ModulePass):
    """Prove accesses in bounds by range analysis, and check the others at run time."""

    name = "check-bounds"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = entry_function(op)
        signature, room = SIGNATURE.get(main), _room(MEMORY_PLAN.get(main), get_target(op))
        tiled = [each for each in reversed(callees_first(op)) if not each.function_type.outputs]
        names = {each.sym_name.data for each in tiled}
        if signature and main in tiled and all(_is_ready(each, room, names) for each in tiled):
            prover = _Prover(op, main.args[: len(signature.inputs)])
            # A Runtime refuses a size that is outside its range.
            for dim, size in zip(signature.dims[::-1], main.args[::-1], strict=False):
                prover.passed[size] = dim.least, dim.most
            for function in tiled:
                prover.prove(function)
