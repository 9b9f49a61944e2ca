"""Where the register allocator had to spill."""

from xdsl.dialects.builtin import ModuleOp

from twc.dialects.core.module import functions
from twc.dialects.opcode.instruction_set import Call
from twc.dialects.opcode.ops import read_lines
from twc.passes.opcode.flow import find_loops


def spills_in_innermost_loops(module: ModuleOp) -> dict[str, int]:
    """By function, how many opcodes save or restore a register in loops that hold no other loop and no call.

    A function with none is left out.
    """
    counts: dict[str, int] = {}
    for function in functions(module):
        lines = read_lines(function)
        bodies = (lines[loop.start : loop.end] for loop in find_loops(lines) if loop.is_innermost)
        leaves = (body for body in bodies if not any(line.instruction.opcode is Call for line in body))
        if count := sum(line.spill for body in leaves for line in body):
            counts[function.sym_name.data] = count
    return counts
