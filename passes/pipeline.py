"""The whole compiler, as the passes that take IR from each level to the next."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import twc.dialects.scalar.dialect
import twc.dialects.vec.dialect  # noqa: F401  (a dialect gives its ops their canonicalization patterns)
from twc.dialects.core.errors import Error
from twc.dialects.core.module import entry_function, functions
from twc.dialects.scalar.ops import MEMORY
from twc.dialects.tile.buffer_type import BufferType
from twc.passes.attention.attend_in_blocks import AttendInBlocks
from twc.passes.attention.share_heads import ShareHeads
from twc.passes.bounds.check_bounds import CheckBounds
from twc.passes.bounds.prove_initialized import ProveInitialized
from twc.passes.buffers.bufferize import Bufferize
from twc.passes.buffers.deallocate import Deallocate
from twc.passes.buffers.fuse_padding import FusePadding
from twc.passes.buffers.note_buffers import NoteBuffers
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
from twc.passes.scalar.expand import ExpandOperations
from twc.passes.scalar.hoist_invariants import HoistInvariants
from twc.passes.scalar.lower_vectors import LowerVectors
from twc.passes.scalar.reduce_addresses import ReduceAddresses
from twc.passes.schedule.accelerator_passes import KeepOnChip, RunInStripes, StageTiles
from twc.passes.schedule.cpu.tile_loops import TileLoops
from twc.passes.tensor.decompose import Decompose
from twc.passes.tensor.fit_dot_products import FitDotProducts
from twc.passes.tensor.fold_constants import FoldConstants
from twc.passes.tensor.fold_scales import FoldScales
from twc.passes.tensor.fuse_requantization import FuseRequantization
from twc.passes.tensor.inline_calls import InlineCalls
from twc.passes.tensor.keep_packed import KeepPacked
from twc.passes.tensor.keep_quantized import KeepQuantized
from twc.passes.tensor.merge_duplicates import MergeDuplicates
from twc.passes.tensor.multiply_integers import MultiplyIntegers
from twc.passes.tensor.round_factors import RoundFactors
from twc.passes.tensor.scale_after_products import ScaleAfterProducts
from twc.passes.tensor.shorten_integers import ShortenIntegers
from twc.passes.tensor.simplify import Simplify
from twc.passes.tensor.sink_reshapes import SinkReshapes
from twc.passes.tensor.use_custom_kernels import UseCustomKernels
from twc.passes.tensor.use_fixed_point import UseFixedPoint
from twc.passes.to_scalar.tile_to_scalar import TileToScalar

Level = Literal["tensor", "tile", "scalar", "opcode"]
LEVELS: tuple[Level, ...] = get_args(Level)

# fmt: off
TO_STRUCTURED = (
    InlineCalls(), FoldConstants(keep_quantized=True), SinkReshapes(), Simplify(), KeepQuantized(),
    MultiplyIntegers(), UseFixedPoint(), ScaleAfterProducts(), FoldConstants(), FoldScales(),
    FuseRequantization(), ShortenIntegers(), FitDotProducts(), KeepPacked(), MergeDuplicates(),
    UseCustomKernels(), AttendInBlocks(), ShareHeads(), RoundFactors(), Decompose(),
)
TO_TILE = (
    FuseElementwise(), SplitReductions(), FuseLoops(), Bufferize(), FusePadding(), RunInStripes(),
    ReuseInPlace(),
)
FINISH_TILE = (TileLoops(), KeepOnChip(), StageTiles(), PackConstants(), Deallocate(), PlanArena(), NoteBuffers())
TO_SCALAR = (ProveInitialized(), CheckBounds(), TileToScalar())
FINISH_SCALAR = (
    LowerVectors(), CanonicalizePass(), HoistInvariants(), ReduceAddresses(),
    CommonSubexpressionElimination(), ContractFma(), ExpandOperations(),
)
TO_OPCODE = (SelectOpcodes(), FindInstructions(), CoalesceMoves(), ScheduleOpcodes(), AllocateRegisters())
# fmt: on

_STEPS = (TO_STRUCTURED + TO_TILE, FINISH_TILE, TO_SCALAR, FINISH_SCALAR, TO_OPCODE)

TO_CHECKED_TILES = (*FINISH_TILE, *TO_SCALAR[:-1])
"""On a CPU, the driver may run these on a kernel and a stand-in for its callers."""
FROM_CHECKED_TILES = (TO_SCALAR[-1], *FINISH_SCALAR, *TO_OPCODE)
"""The driver runs these on each kernel alone, so they may learn nothing of its callers but from annotations."""


def _input_levels() -> Iterator[tuple[type[ModulePass], Level]]:
    levels = iter(LEVELS)
    level = next(levels)
    for step in (step for steps in _STEPS for step in steps):
        yield type(step), level
        if isinstance(step, Bufferize | TileToScalar | SelectOpcodes):
            level = next(levels)


INPUT_LEVELS = dict(_input_levels())
"""The level that each pass of the pipeline works on."""


def level_of_function(function: FuncOp) -> Level | None:
    """None if neither its type nor its ops tell, as when it only calls another."""
    types = (*function.function_type.inputs, *function.function_type.outputs)
    if MEMORY in types:
        return "scalar"
    if any(isinstance(type, TensorType | BufferType) for type in types):
        return "tile" if any(isinstance(type, BufferType) for type in types) else "tensor"
    dialects = {op.dialect_name() for op in function.body.ops}
    return next((level for level in ("opcode", "tile", "tensor", "scalar") if level in dialects), None)


def check_level(step: ModulePass, module: ModuleOp) -> None:
    """Refuse a pass of the pipeline if no function is at the level that it works on."""
    needed = INPUT_LEVELS.get(type(step)) if step.name not in ("canonicalize", "cse", "dce") else None
    found = [level for function in functions(module) if (level := level_of_function(function))]
    if needed is None or not found or needed in found:
        return
    is_lower = LEVELS.index(needed) > LEVELS.index(found[0])
    lowering = f"lower-to-{'opcodes' if needed == 'opcode' else needed}"
    fix = f"run {lowering} first" if is_lower else "run it earlier"
    raise Error(
        f"the pass {step.name} works at the {needed} level, and the IR is at the {found[0]} level: {fix}"
    )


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
