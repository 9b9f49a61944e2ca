"""The codes of the FAULT register."""

from enum import Enum

from twc.dialects.opcode.operand_rules import CHECK_FAILED


class Fault(Enum):
    NONE = 0
    UNKNOWN_OPCODE = 1
    CHECK_FAILED = 2
    INDEX_OUT_OF_RANGE = 3
    DIVISION_BY_ZERO = 4
    OUTSIDE_ON_CHIP_MEMORY = 5
    BLOCK_DOES_NOT_FIT = 6
    NO_WEIGHTS = 7
    RETURN_STACK = 8
    OUTSIDE_SEGMENT = 9
    READ_ONLY_SEGMENT = 10
    BUS_ERROR = 11
    FETCH_BUS_ERROR = 12


FAULT_MEANINGS = {
    Fault.UNKNOWN_OPCODE: "the machine has no such opcode",
    Fault.CHECK_FAILED: CHECK_FAILED,
    Fault.INDEX_OUT_OF_RANGE: "an index is out of range",
    Fault.DIVISION_BY_ZERO: "integer division by zero",
    Fault.OUTSIDE_ON_CHIP_MEMORY: "an access is outside the scratchpad or the accumulators",
    Fault.BLOCK_DOES_NOT_FIT: "a block does not fit the matrix unit, or its result rows overlap",
    Fault.NO_WEIGHTS: "no weights are loaded",
    Fault.RETURN_STACK: "calls are nested too deep, or there is no call to return from",
    Fault.OUTSIDE_SEGMENT: "an access is outside its segment",
    Fault.READ_ONLY_SEGMENT: "a write to a segment that is read-only",
    Fault.BUS_ERROR: "the bus answered a transfer with an error",
    Fault.FETCH_BUS_ERROR: "the bus answered a fetch of opcodes with an error",
}
