from xdsl.ir import Dialect

from twc.dialects.opcode.ops import DataOp, DefineOp, op_class
from twc.dialects.opcode.syntax import ALL_OPCODES, InstructionAttr

Opcode = Dialect("opcode", [DataOp, DefineOp, *map(op_class, ALL_OPCODES.values())], [InstructionAttr])
