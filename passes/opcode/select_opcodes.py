"""Needs the scalar dialect with primitive operations only. Leaves flat opcodes on temporaries.

Constants become immediates, a constant added to an address becomes the access's offset, a broadcast is left
to the opcodes that read it, and a comparison joins the jump that it decides. Loops are tested at the bottom.
A parallel loop becomes a contiguous share for each core and a Barrier, or a plain loop if the program has no
use for a second core.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from twc.dialects.core.elements import is_float
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.locations import located
from twc.dialects.core.module import NO_OVERFLOW, functions, is_private, replace_body
from twc.dialects.core.types import INDEX
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.instruction_set import Gather, Halt, Load
from twc.dialects.opcode.lines import Line, Parameter, Temporary, read, written
from twc.dialects.opcode.ops import DataOp, block_of, declare_instructions, is_flat
from twc.dialects.scalar import ops
from twc.dialects.target.attribute import get_target
from twc.passes.opcode.control_flow import FlowSelector
from twc.passes.opcode.jumps import tidy_jumps
from twc.passes.opcode.selector import ConstantPool


def _has_work_to_share(block: Block) -> bool:
    for op in block.ops:
        if isinstance(op, ops.ParallelOp) and ((count := ops.constant_of(op.count)) is None or count > 1):
            return True
        if any(_has_work_to_share(region.block) for region in op.regions):
            return True
    return False


def _is_removable(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    only_reads = opcode in (Load, Gather) or (opcode.operation is not None and is_float(instruction.dtype))
    return opcode.has_destination and (only_reads or not opcode.has_effects)


def _without_unread_results(lines: Sequence[Line]) -> list[Line]:
    """Keep the lines that have effects, and those that write what a kept line reads."""
    inputs: dict[Temporary | None, list[Temporary]] = defaultdict(list)
    owners = [written(line[0]) if _is_removable(line[0]) else None for line in lines]
    for owner, line in zip(owners, lines, strict=True):
        inputs[owner] += read(line[0])
    needed: set[Temporary | None] = {None}
    pending = inputs[None]
    while pending:
        if (temporary := pending.pop()) not in needed:
            needed.add(temporary)
            pending += inputs[temporary]
    return [line for owner, line in zip(owners, lines, strict=True) if owner in needed]


def _select(function: FuncOp, selector: FlowSelector) -> list[Line]:
    name, block = function.sym_name.data, function.body.block
    parameters = [argument for argument in block.args if not ops.is_memory(argument)]
    takes_too_much = any(parameter.type != INDEX or not is_private(function) for parameter in parameters)
    if takes_too_much or any(type != ops.MEMORY for type in function.function_type.outputs):
        takes = "memory and i64 values" if is_private(function) else "memory"
        raise UnsupportedError(located(function.location, f"@{name} can only take {takes}, and give memory"))
    for parameter in parameters:
        selector.sources[parameter] = selector.compute(Parameter)
    selector.select_block(block)
    if not is_private(function):
        selector.emit(Halt())
    return tidy_jumps(_without_unread_results(tidy_jumps(selector.lines)))


@dataclass(frozen=True)
class SelectOpcodes(ModulePass):
    """Turn scalar ops into opcodes on temporaries, and control flow into jumps."""

    name = "select-opcodes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = get_target(op)
        structured = [function for function in functions(op) if not is_flat(function)]
        is_parallel = target.cores > 1 and any(_has_work_to_share(each.body.block) for each in structured)
        pool = ConstantPool([each for each in op.ops if isinstance(each, DataOp)])
        for function in structured:
            selector = FlowSelector(
                target, pool, is_parallel=is_parallel, no_overflow=NO_OVERFLOW.get(function)
            )
            lines = _select(function, selector)
            declare_instructions(op, lines)
            replace_body(function, block_of(lines))
        op.body.block.add_ops(pool.new_ops)
