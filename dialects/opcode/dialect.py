from xdsl.ir import Dialect

from twc.dialects.opcode.ops import INSTRUCTION_OPS, DataOp, DefineOp
from twc.dialects.opcode.syntax import InstructionAttr

Opcode = Dialect("opcode", [DataOp, DefineOp, *INSTRUCTION_OPS.values()], [InstructionAttr])
