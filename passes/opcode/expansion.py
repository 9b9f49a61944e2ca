"""A call of a user's instruction: its opcode where the target has it, else the opcodes of its steps."""

from twc.dialects.core.elements import INT32, INT64, DType, value_range
from twc.dialects.core.types import lanes_of
from twc.dialects.core.values import Values
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.custom import Step, opcode_of
from twc.dialects.opcode.instruction import MOST_REGISTERS_IN_GROUP, group_size
from twc.dialects.opcode.lines import Source
from twc.dialects.opcode.ops import declare_instruction
from twc.dialects.scalar.ops import InstructionOp
from twc.passes.opcode.selector import Selection, Selector


class SelectInstruction(Selection):
    def lower(self, op: InstructionOp, code: Selector) -> Source:
        definition, sources, lanes = op.definition, code.sources_of(op.operands), lanes_of(op.result.type)
        dtypes, target = definition.dtypes, code.target

        def run_step(step: Step, operands: list[Source]) -> Source:
            if step.operation == "constant":
                return step.array.item()
            dtype = dtypes[step.operands[-1]]
            if step.operation != "lookup":
                return code.apply(step.operation, operands, dtype, lanes, step.dtype)
            fits = group_size(INT32, lanes, target.lanes) <= MOST_REGISTERS_IN_GROUP
            look_up = _read_table if lanes == 1 or (fits and not target.timed) else _select_from_table
            return look_up(code, step, operands[0], dtype, lanes)

        if definition.runs_on(target, lanes):
            declare_instruction(code.module, definition)
            return code.compute(opcode_of(definition), *sources, dtype=dtypes[0], lanes=lanes)
        return definition.replay(sources, run_step)


def _read_table(selector: Selector, step: Step, index: Source, dtype: DType, lanes: int) -> Source:
    last = min(len(step.values) - 1, value_range(dtype)[1])
    index = selector.apply(
        "minimum", [selector.apply("maximum", [index, 0], dtype, lanes), last], dtype, lanes
    )
    wide = INT64 if lanes == 1 else INT32
    index = selector.apply("convert", [index], dtype, lanes, wide)
    offsets = selector.apply("multiply", [index, step.dtype.itemsize], wide, lanes)
    table = selector.constant_address(Values(step.array))
    if lanes == 1:
        return selector.compute(isa.Load, selector.apply("add", [table, offsets], INT64, 1), dtype=step.dtype)
    return selector.compute(isa.Gather, table, offsets, offset_type=wide, dtype=step.dtype, lanes=lanes)


def _select_from_table(selector: Selector, step: Step, index: Source, dtype: DType, lanes: int) -> Source:
    """For a vector unit that cannot reach the table: a test and a Select wherever the entries change."""
    (_, result), *later = step.runs(dtype)
    for start, entry in later:
        is_before = selector.apply("less", [index, start], dtype, lanes)
        result = selector.apply("select", [is_before, result, entry], step.dtype, lanes)
    return result
