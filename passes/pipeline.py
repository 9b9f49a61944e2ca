"""The whole compiler, as the passes that take IR from each level to the next."""

from collections.abc import Sequence
from typing import Literal, get_args

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.passes import ModulePass

from twc.dialects.core.errors import Error
from twc.dialects.core.module import entry_function
from twc.dialects.scalar.ops import MEMORY
from twc.passes.buffers.bufferize import Bufferize
from twc.passes.buffers.deallocate import Deallocate
from twc.passes.buffers.pack_constants import PackConstants
from twc.passes.buffers.plan_arena import PlanArena
from twc.passes.buffers.reuse_in_place import ReuseInPlace
from twc.passes.fusion.fuse_elementwise import FuseElementwise
from twc.passes.fusion.fuse_loops import FuseLoops
from twc.passes.fusion.split_reductions import SplitReductions
from twc.passes.opcode.allocate_registers import AllocateRegisters
from twc.passes.opcode.coalesce_moves import CoalesceMoves
from twc.passes.opcode.find_instructions import FindInstructions
from twc.passes.opcode.schedule_opcodes import ScheduleOpcodes
from twc.passes.opcode.select_opcodes import SelectOpcodes
from twc.passes.scalar.contract_fma import ContractFma
from twc.passes.scalar.cse import ScalarCse
from twc.passes.scalar.dce import ScalarDce
from twc.passes.scalar.expand import ExpandOperations
from twc.passes.scalar.fold import ScalarFold
from twc.passes.scalar.hoist_invariants import HoistInvariants
from twc.passes.scalar.lower_vectors import LowerVectors
from twc.passes.scalar.reduce_addresses import ReduceAddresses
from twc.passes.schedule.accelerator.stage_tiles import StageTiles
from twc.passes.schedule.cpu.tile_loops import TileLoops
from twc.passes.tensor.decompose import Decompose
from twc.passes.tensor.fold_constants import FoldConstants
from twc.passes.tensor.fold_scales import FoldScales
from twc.passes.tensor.fuse_requantization import FuseRequantization
from twc.passes.tensor.inline_calls import InlineCalls
from twc.passes.tensor.keep_quantized import KeepQuantized
from twc.passes.tensor.merge_duplicates import MergeDuplicates
from twc.passes.tensor.multiply_integers import MultiplyIntegers
from twc.passes.tensor.simplify import Simplify
from twc.passes.tensor.use_custom_kernels import UseCustomKernels
from twc.passes.to_scalar.tile_to_scalar import TileToScalar

Level = Literal["tensor", "tile", "scalar", "opcode"]
LEVELS: tuple[Level, ...] = get_args(Level)

# fmt: off
TO_STRUCTURED = (
    InlineCalls(), FoldConstants(keep_quantized=True), Simplify(), KeepQuantized(), MultiplyIntegers(),
    FoldConstants(), FoldScales(), FuseRequantization(), MergeDuplicates(), UseCustomKernels(), Decompose(),
)
TO_TILE = (FuseElementwise(), SplitReductions(), FuseLoops(), Bufferize(), ReuseInPlace())
FINISH_TILE = (TileLoops(), StageTiles(), PackConstants(), Deallocate(), PlanArena())
TO_SCALAR = (TileToScalar(),)
FINISH_SCALAR = (
    LowerVectors(), ScalarFold(), HoistInvariants(), ReduceAddresses(), ScalarCse(), ScalarDce(),
    ContractFma(), ExpandOperations(),
)
TO_OPCODE = (SelectOpcodes(), FindInstructions(), CoalesceMoves(), ScheduleOpcodes(), AllocateRegisters())
# fmt: on

_STEPS = (TO_STRUCTURED + TO_TILE, FINISH_TILE, TO_SCALAR, FINISH_SCALAR, TO_OPCODE)

ALL_PASSES = tuple(dict.fromkeys(type(step) for steps in _STEPS for step in steps))


def level_of(module: ModuleOp) -> Level:
    function = entry_function(module)
    results = function.function_type.outputs.data
    if any(op.dialect_name() == "opcode" for op in function.body.ops):
        return "opcode"
    if any(isinstance(result, TensorType) for result in results):
        return "tensor"
    return "scalar" if MEMORY in results else "tile"


def passes_to(module: ModuleOp, level: str) -> Sequence[ModulePass]:
    """What takes the module from where it is to finished IR of `level`.

    IR may have been written by hand or stopped half way, so the passes that finish its own level run too.
    """
    if level not in LEVELS:
        raise Error(f"there is no level {level!r}; use one of {', '.join(LEVELS)}")
    current = level_of(module)
    if LEVELS.index(level) < LEVELS.index(current):
        raise Error(f"the IR is at the {current} level already, which is below {level}")
    first = {"tensor": 0, "tile": 1, "scalar": 3, "opcode": 4}[current]
    last = {"tensor": 0, "tile": 2, "scalar": 4, "opcode": 5}[level]
    return [step for steps in _STEPS[first:last] for step in steps]
