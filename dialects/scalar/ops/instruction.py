"""The call of a user's own instruction."""

from xdsl.irdl import irdl_op_definition, result_def, traits_def, var_operand_def
from xdsl.traits import NoMemoryEffect

from twc.dialects.core.elements import SHORT_NAMES
from twc.dialects.core.literals import record
from twc.dialects.core.op import literal_def, require
from twc.dialects.core.types import dtype_of, lanes_of, value_type
from twc.dialects.opcode.custom import Definition, Step
from twc.dialects.scalar.ops.values import ScalarOp

record(Definition)
record(Step)


@irdl_op_definition
class InstructionOp(ScalarOp):
    """What the definition computes, lane by lane: one opcode if the target has it, else one for each step."""

    name = "scalar.instruction"
    traits = traits_def(NoMemoryEffect())
    inputs = var_operand_def()
    result = result_def()
    definition = literal_def(Definition)

    def verify_(self) -> None:
        definition = self.definition
        definition.check()
        names = ", ".join(SHORT_NAMES[dtype] for dtype in definition.inputs)
        require(tuple(dtype_of(type) for type in self.operand_types) == definition.inputs, f"takes ({names})")
        widths = {lanes_of(type) for type in self.operand_types} - {1}
        require(len(widths) < 2, "its SIMD operands must have the same number of lanes")
        expected = value_type(definition.steps[-1].dtype, max(widths, default=1))
        require(self.result.type == expected, f"gives {expected}, not {self.result.type}")
