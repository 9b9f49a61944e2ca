"""From the scalar dialect to opcodes on physical registers."""

from twc.passes.opcode.allocate_registers import AllocateRegisters
from twc.passes.opcode.coalesce_moves import CoalesceMoves
from twc.passes.opcode.find_instructions import FindInstructions
from twc.passes.opcode.schedule_opcodes import ScheduleOpcodes
from twc.passes.opcode.select_opcodes import SelectOpcodes

PASSES = (SelectOpcodes(), FindInstructions(), CoalesceMoves(), ScheduleOpcodes(), AllocateRegisters())
