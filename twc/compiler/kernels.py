"""Takes a module to a program's code, with each kernel going from tile IR to opcodes by itself.

A kernel is lowered from a `_Task` and nothing else, so any process can do it, and a digest of the task is the key
of the result. The code is that of the pipeline run on the whole module. That is how the rest is lowered: the entry
function, and any kernel that calls, holds constants or fails, which thus gives its own error in its own turn.
A task starts at the kernel's nest where `kernel_tiles.py` allows, and otherwise at its checked tiles.
"""

import gc
import pickle
import zlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, Operation

from twc.compiler.kernel_records import KernelRecord, function_from, record_of, unmarked
from twc.compiler.kernel_tiles import Outline, leave_outline, nests_to_tile_apart, tile_apart
from twc.dialects.core.interface import MemoryPlan
from twc.dialects.core.locations import sources
from twc.dialects.core.module import (
    IN_BOUNDS,
    callee_of,
    entry_function,
    functions,
    is_private,
    make_function,
)
from twc.dialects.core.rewriting import ops_in
from twc.dialects.core.shelf import Shelf, digest
from twc.dialects.opcode.assemble import assemble
from twc.dialects.opcode.assembly import Assembly
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.lines import Line
from twc.dialects.opcode.ops import read_lines
from twc.dialects.opcode.syntax import ALL_OPCODES
from twc.dialects.scalar.ops import InstructionOp, constant_of
from twc.dialects.target.attribute import TARGET_KEY, TargetAttr, get_target
from twc.dialects.target.description import Target
from twc.dialects.target.tables import Dma, Scratchpad
from twc.dialects.tile import ops as tile
from twc.dialects.tile.nest import NestOp
from twc.framework.context import CompilerContext
from twc.framework.pass_manager import LowerToOpcodes, apply_steps
from twc.passes.kernel.kernels import ALIASED_ARGUMENTS, calls_by_callee, unaliased
from twc.passes.opcode.allocate_registers import allocate_functions, allocate_program
from twc.passes.opcode.frames import Frame, SpillArea
from twc.passes.opcode.select_opcodes import SHARES_WORK, SelectOpcodes, has_work_to_share
from twc.passes.pipeline import FROM_CHECKED_TILES, TO_CHECKED_TILES
from twc.passes.to_scalar.tile_to_scalar import HOT, macs_of, macs_to_be_hot
from twc.passes.user_dialects import lowering_passes
from twc.support.processes import in_processes
from twc.support.progress import Progress, progress_bar
from twc.support.threads import for_arrays

_UNPLACED = 1 << 52
"""Where a kernel's spills lie until the program's memory is planned."""
_ANY_SCRATCHPAD, _ANY_DMA = Scratchpad(bytes=1 << 30), Dma(bytes_per_cycle=1)
_WORK_OF_A_TILE = 12
"""An op that writes a tile takes about as long to lower as this many others."""
_WORK_WORTH_A_PROCESS = 200
"""About a tenth of a second."""
_WORK_WORTH_COLLECTING = 1000
"""From here on it pays to free each kernel's IR while that is in the CPU's caches, and to reuse its memory."""


class _Task(NamedTuple):
    kernel: KernelRecord
    target: Target


class _Kernel(NamedTuple):
    function: FuncOp
    task: _Task
    places: list[str]
    macs: int
    """Of all its calls. It is no part of the task, since the code depends only on whether this makes it hot."""
    work: int


class _Code(NamedTuple):
    lines: list[tuple[Any, ...]]
    """The name of an opcode, the other fields of its instruction, its marked place, and whether it spills."""
    frame_bytes: int
    is_in_bounds: bool
    has_work_to_share: bool
    macs_to_be_hot: int
    outline: Outline | None


def target_of_kernels(target: Target) -> Target:
    """The machine without what only decides tiles and cycles, so that those that differ in no more share kernels."""
    if not target.timed:
        return target
    return replace(target, scratchpad=_ANY_SCRATCHPAD, dma=_ANY_DMA, flash=None, fetch=None, queue_depth=1)


def _lower(task: _Task, macs: int, context: Context) -> bytes:
    """A packed `_Code`, or nothing if the kernel has to be lowered with its module."""
    tiled = function_from(task.kernel, context)
    module = ModuleOp([tiled], {TARGET_KEY: TargetAttr(task.target)})
    SHARES_WORK.set(module, True)
    area = SpillArea(task.target, MemoryPlan(private=_UNPLACED, scratchpad=_UNPLACED), is_planned=True)
    has_work, frames = False, dict[str, Frame]()
    try:
        outline = tile_apart(module, context) if isinstance(tiled.body.block.first_op, NestOp) else None
        HOT.set(tiled, macs >= (hot := macs_to_be_hot(tiled)))
        for step in FROM_CHECKED_TILES[:-1]:
            if isinstance(step, SelectOpcodes):
                has_work = any(map(has_work_to_share, functions(module)))
            step.apply(context, module)
        allocate_functions(module, area, frames)
    except Exception:
        return b""
    if len(module.ops) > 1:  # it needs a place among the program's constants
        return b""
    (function,), (frame,) = functions(module), frames.values()
    lines = read_lines(function)
    locations = {id(line.location): line.location for line in lines}
    places = {key: next(iter(sources(location)), None) for key, location in locations.items()}
    plain = [(x[0].opcode.name, *x[0][1:], places[id(x.location)], x.spill) for x in lines]
    code = _Code(plain, frame.end, IN_BOUNDS.get(function), has_work, hot, outline)
    return zlib.compress(pickle.dumps(code), 1)


def _unpacked(data: bytes | None) -> _Code | None:
    return pickle.loads(zlib.decompress(data)) if data else None


def _lines(code: _Code, places: Sequence[str], area: SpillArea) -> list[Line]:
    locations = {text: unmarked(text, places) for text in {line[-2] for line in code.lines}}
    lines = [
        Line(Instruction(ALL_OPCODES[name], operands, dtype, lanes, checked), locations[text], spill)
        for name, operands, dtype, lanes, checked, text, spill in code.lines
    ]
    return area.moved_from(_UNPLACED, lines)


def _stands_alone(op: Operation) -> bool:
    return not isinstance(op, tile.ConstantOp | InstructionOp) and callee_of(op) is None


def _may_share_work(op: Operation) -> bool:
    if not (isinstance(op, tile.ForOp) and op.parallel):
        return False
    start, stop = constant_of(op.start), constant_of(op.stop)
    return start is None or stop is None or stop - start > op.step


def _kernel(function: FuncOp, target: Target, callers: Sequence[CallOp], work: int) -> _Kernel:
    record, places = record_of(function)
    return _Kernel(function, _Task(record, target), places, macs_of(callers), work)


def _kernels_of(module: ModuleOp) -> list[_Kernel]:
    target, callers = target_of_kernels(get_target(module)), calls_by_callee(module)
    tiled = (x for x in functions(module) if is_private(x) and not x.function_type.outputs)
    alone = {function: ops for function in tiled if all(map(_stands_alone, ops := ops_in(function.body)))}
    # A task counts on barriers, which a program that has no use for a second core goes without.
    is_parallel = any(_may_share_work(op) for ops in alone.values() for op in ops)
    if target.instructions or (target.cores > 1 and not is_parallel):
        return []
    kernels: list[_Kernel] = []
    for function, ops in alone.items():
        work = len(ops) + _WORK_OF_A_TILE * sum(isinstance(op, tile.WritingOp) for op in ops)
        kernels.append(_kernel(function, target, callers.get(function.sym_name.data, ()), work))
    return kernels


def _shelved(kernel: _Kernel, key: bytes | None, shelf: Shelf | None) -> _Code | None:
    for is_hot in (True, False) if shelf and key else ():
        code = _unpacked(shelf and shelf.get(digest((key, is_hot))))
        if code and is_hot == (kernel.macs >= code.macs_to_be_hot):
            return code
    return None


def _lowered(
    kernels: Sequence[_Kernel], shelf: Shelf | None, progress: Progress
) -> list[tuple[_Kernel, _Code]]:
    """Those that could be lowered alone. Their code has barriers, so it is none if no kernel needs those."""
    keys = [shelf and digest(kernel.task) for kernel in kernels]
    codes = [_shelved(kernel, key, shelf) for kernel, key in zip(kernels, keys, strict=True)]
    missing = sorted((i for i, code in enumerate(codes) if not code), key=lambda i: -kernels[i].work)
    context = CompilerContext()
    jobs = [partial(_lower, kernels[i].task, kernels[i].macs, context) for i in missing]
    work = sum(kernels[i].work for i in missing)
    with closing(in_processes(jobs, work // _WORK_WORTH_A_PROCESS)) as results:
        for done, (position, data) in enumerate(results):
            if work >= _WORK_WORTH_COLLECTING:
                gc.collect(0)
            progress.update(f"{done + 1} of {len(jobs)} kernels", done + 1, len(jobs))
            codes[i := missing[position]] = code = _unpacked(data)
            if shelf and code and keys[i]:
                shelf.put(digest((keys[i], kernels[i].macs >= code.macs_to_be_hot)), data)
    lowered = [(kernel, code) for kernel, code in zip(kernels, codes, strict=True) if code]
    return lowered if any(code.has_work_to_share or x.task.target.cores == 1 for x, code in lowered) else []


def _lowered_nests(module: ModuleOp, shelf: Shelf | None, progress: Progress) -> list[tuple[_Kernel, _Code]]:
    """Of each that is lowered, only an outline stays in the module."""
    target, entry, callers = get_target(module), entry_function(module), calls_by_callee(module)
    kernels: list[_Kernel] = []
    for function, work in nests_to_tile_apart(module, callers).items():
        apart = unaliased(function, calls := callers[function.sym_name.data], entry)
        ALIASED_ARGUMENTS.set(function, tuple(x.index for x in function.args if x not in apart))
        kernels.append(_kernel(function, target, calls, work))
    lowered = _lowered(kernels, shelf, progress) if kernels else []
    for kernel, code in lowered:
        assert code.outline is not None
        leave_outline(kernel.function, code.outline, callers[kernel.function.sym_name.data])
    return lowered


def assemble_by_kernel(module: ModuleOp, shelf: Shelf | None) -> Assembly:
    """From a module at any level, which is of no use afterwards. Kernels on the shelf are not lowered again."""
    with progress_bar() as progress:
        return _assemble(module, shelf, progress)


def _assemble(module: ModuleOp, shelf: Shelf | None, progress: Progress) -> Assembly:
    apply = partial(apply_steps, module=module, progress=progress)
    for step in lowering_passes(module):
        apply([step])
    steps = LowerToOpcodes().steps(module)
    if len(steps) <= len(FROM_CHECKED_TILES):
        apply(steps)
        return assemble(module)
    to_nests = steps[: -len(TO_CHECKED_TILES) - len(FROM_CHECKED_TILES)]
    apply(to_nests)
    lowered = _lowered_nests(module, shelf, progress) if to_nests else []
    apply(steps[len(to_nests) : -len(FROM_CHECKED_TILES)])

    lowered = lowered or _lowered(_kernels_of(module), shelf, progress)
    if any(code.has_work_to_share for _, code in lowered):
        SHARES_WORK.set(module, True)
    order = {function.sym_name.data: position for position, function in enumerate(functions(module))}
    frames: dict[str, Frame] = {}
    for kernel, code in lowered:
        kernel.function.detach()
        frame = frames[kernel.function.sym_name.data] = Frame(0, 0)
        frame.end = code.frame_bytes
    apply(FROM_CHECKED_TILES[:-1])
    area = allocate_program(module, frames)

    block, given = module.body.block, dict[FuncOp, list[Line]]()
    for kernel, code in lowered:
        stand_in = make_function(kernel.function.sym_name.data, Block([ReturnOp.create()]), private=True)
        IN_BOUNDS.set(stand_in, code.is_in_bounds)
        block.add_op(stand_in)
        given[stand_in] = _lines(code, kernel.places, area)
    block.add_ops(
        [block.detach_op(x) for x in sorted(functions(module), key=lambda x: order[x.sym_name.data])]
    )
    return assemble(module, given, for_arrays)
