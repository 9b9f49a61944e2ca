from xdsl.ir import Dialect

from twc.dialects.opcode.ops import INSTRUCTION_OPS, DataOp
from twc.dialects.opcode.syntax import InstructionAttr

Opcode = Dialect("opcode", [DataOp, *INSTRUCTION_OPS.values()], [InstructionAttr])
