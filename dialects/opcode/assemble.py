"""From a module of opcodes on physical registers to the code and data of a program."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from twc.dialects.core.elements import Array
from twc.dialects.core.entry import initial_state_of
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import KernelInfo, MemoryPlan
from twc.dialects.core.limits import check_memory
from twc.dialects.core.locations import sources
from twc.dialects.core.module import (
    ARGUMENT_COUNT,
    IN_BOUNDS,
    MEMORY_PLAN,
    SIGNATURE,
    TRUSTED,
    callees_first,
    entry_function,
    functions,
    is_private,
)
from twc.dialects.core.pages import sparse_bytes
from twc.dialects.core.values import is_blank
from twc.dialects.opcode.assembly import Assembly, aligned_bytes, part_starts
from twc.dialects.opcode.custom import CustomOpcode, custom_opcodes_in, opcode_of
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.instruction_set import FIRST_CUSTOM_CODE, Argument, Call, Halt, Load, Return, Store
from twc.dialects.opcode.lines import DEAD_ENDS, JUMPS, Label, Line
from twc.dialects.opcode.ops import DataOp, is_allocated, read_lines
from twc.dialects.target.attribute import get_target


def _finished_lines(function: FuncOp, lines: list[Line]) -> list[Line]:
    """The function's lines, ending in the Return or Halt that `func.return` stands for if that can be reached."""
    if not lines or lines[-1].instruction.opcode not in DEAD_ENDS:
        return [*lines, Line(Return() if is_private(function) else Halt())]
    return lines


ForArrays = Callable[[Callable[[Any], Any], Sequence[Any], Sequence[int]], Any]
"""Takes a job, the items to do it for in any order, and the bytes of each."""


def _one_by_one(job: Callable[[Any], Any], items: Sequence[Any], _: Sequence[int]) -> list[Any]:
    return list(map(job, items))


def _constant_parts(data: Sequence[DataOp], may_split: bool, for_arrays: ForArrays) -> list[Array]:
    size = max((op.end for op in data), default=0)
    check_memory("the constants", size)
    pool = (sparse_bytes if any(is_blank(op.values.array) for op in data) else aligned_bytes)(size)

    def copy(op: DataOp) -> None:
        if not is_blank(array := op.values.array):
            # Packed weights are strided views, which this copies just once.
            op.values.copy_to(pool[op.offset : op.end].view(array.dtype).reshape(array.shape))

    for_arrays(copy, data, [op.end - op.offset for op in data])
    starts = part_starts((op.offset, op.end) for op in data if may_split)
    return np.split(pool, [start for start in starts if 0 < start < size])


def _lies_in_reserve(access: Instruction, plan: MemoryPlan) -> bool:
    """Whether it is a plain load or store whose fixed address is in the reserved end of the scratchpad."""
    if access.opcode not in (Load, Store) or access.get("space") != "scratchpad":
        return False
    base = access.get("src_address" if access.opcode is Load else "dst_address")
    if base != 0 or access.get("stride") is not None:
        return False
    room = plan.scratchpad - access.get("offset")
    return access.dtype.itemsize * access.lanes <= room <= plan.reserved <= plan.scratchpad


def _proven_functions(module: ModuleOp, code: dict[FuncOp, list[Line]]) -> set[FuncOp]:
    """A function without a proof may overwrite an address that one of its callers has spilled.

    Such a caller loses its own proof, and so does all that it calls.
    """
    proven = set(filter(IN_BOUNDS.get, code))
    if len(proven) in (0, len(code)):
        return proven
    order = {function.sym_name.data: function for function in callees_first(module)}
    callees = {
        function: {order[line.instruction.operands[0]] for line in lines if line.instruction.opcode is Call}
        for function, lines in code.items()
    }
    unsafe: set[FuncOp] = set()
    for function in order.values():
        if function not in proven or callees[function] & unsafe:
            unsafe.add(function)
    exposed = {each for each in code if callees[each] & unsafe and any(line.spill for line in code[each])}
    for function in reversed(order.values()):
        if function in exposed:
            exposed |= callees[function]
    return proven - exposed


def assemble(
    module: ModuleOp, given: Mapping[FuncOp, list[Line]] = {}, for_arrays: ForArrays = _one_by_one
) -> Assembly:
    """The entry function comes first, then the others in the module's order. Empty ones may be `given` lines."""
    if not is_allocated(module):
        raise Error("only opcodes on physical registers can be assembled")
    main = entry_function(module)
    plan = MEMORY_PLAN.get(main)
    code = {
        function: _finished_lines(function, given.get(function) or read_lines(function))
        for function in [main, *filter(is_private, functions(module))]
    }

    entries: dict[str, int] = {}
    labels: dict[tuple[FuncOp, str], int] = {}
    position = 0
    for function, lines in code.items():
        entries[function.sym_name.data] = position
        for line in lines:
            if line.instruction.opcode is Label:
                labels[function, line.instruction.operands[0]] = position
            else:
                position += 1

    own = custom_opcodes_in(line.instruction for lines in code.values() for line in lines)
    numbered = {
        each: opcode_of(each.definition, number) for number, each in enumerate(own, FIRST_CUSTOM_CODE)
    }
    proven, is_trusted = _proven_functions(module, code), TRUSTED.get(main)
    instructions: list[Instruction] = []
    kernels: dict[int, KernelInfo] = {}
    locations: dict[int, str] = {}
    for function, lines in code.items():
        is_proven = function in proven
        for (opcode, operands, dtype, lanes, checked), location, is_spill, kernel, _ in lines:
            if opcode is Label:
                continue
            if opcode in JUMPS:
                operands = (*operands[:-1], labels[function, operands[-1]])
            elif opcode is Call:
                operands = (entries[operands[0]], *operands[1:])
                if kernel is not None:
                    kernels[len(instructions)] = kernel
            elif type(opcode) is CustomOpcode:
                opcode = numbered[opcode]
            checked = opcode.accesses_memory and (checked or not is_proven)
            if is_spill and _lies_in_reserve(Instruction(opcode, operands, dtype, lanes), plan):
                checked = False  # only an unchecked access reaches it
            # In IR from elsewhere, even a proven access may collide with another core's.
            can_fail = (checked or not is_trusted) if opcode.accesses_memory else opcode.has_effects
            if can_fail and (places := sources(location)):
                locations[len(instructions)] = places[0]
            instructions.append(Instruction(opcode, operands, dtype, lanes, checked))

    arguments_read = (each.get("index") + 1 for each in instructions if each.opcode is Argument)
    # A checked access tries every segment, and a timed target has its constants at fixed addresses.
    may_split = is_trusted and not get_target(module).timed and not any(each.checked for each in instructions)
    constants, *further = _constant_parts(
        [op for op in module.ops if isinstance(op, DataOp)], may_split, for_arrays
    )
    return Assembly(
        instructions,
        constants,
        plan,
        SIGNATURE.get(main),
        argument_count=max([ARGUMENT_COUNT.get(main), *arguments_read]),
        kernels=kernels,
        functions={position: name for name, position in entries.items()},
        locations=locations,
        is_trusted=is_trusted,
        initial_state={index: values.copy() for index, values in initial_state_of(main).items()},
        further_constants=further,
    )
