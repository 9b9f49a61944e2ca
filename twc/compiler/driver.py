"""A compilation from start to end: a front end, the user's passes, the pipeline, the assembler."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from twc.compiler.fitting import fit
from twc.compiler.sources import build_module
from twc.dialects.core.errors import Error, TooSmallError
from twc.dialects.core.float_mode import standard_floats
from twc.dialects.core.memo import collector_paused
from twc.dialects.core.module import entry_function
from twc.dialects.opcode.assemble import assemble
from twc.dialects.target.attribute import TARGET_KEY, TargetAttr, get_target, set_target
from twc.dialects.target.description import Target
from twc.framework.pass_manager import LOWER_TO, PassLike, apply_passes, resolve
from twc.passes.pipeline import LEVELS, level_of
from twc.runtime.program import Program
from twc.support.model_kinds import is_path


def lower_module(
    model: Any,
    target: Target | None,
    inputs: Sequence[Any] | None,
    shapes: Mapping[str, Any] | None,
    passes: PassLike | Iterable[PassLike],
    level: str | None,
    borrow: bool = False,
) -> ModuleOp:
    if level is not None and not (isinstance(level, str) and level in LEVELS):
        raise Error(f"{level!r} is not a level: use one of {', '.join(LEVELS)}")
    steps = resolve(passes)

    def start(machine: Target | None) -> ModuleOp:
        module = build_module(model, inputs, shapes, borrow)
        entry_function(module)
        set_target(module, machine or get_target(module))
        if steps:
            apply_passes(steps, module, verify=True)
        return module

    def attempt(machine: Target, kept_free: int) -> ModuleOp:
        module = start(target)
        set_target(module, machine)
        return _lowered(module, level, kept_free)

    with collector_paused():
        module = start(target)
        machine = get_target(module)
        if target not in (None, machine):
            raise Error("a target is given, and the passes set another: leave out one of the two")
        try:
            return _lowered(module, level)
        except TooSmallError as error:
            if is_path(model) and not os.path.isfile(model):  # a pipe is read only once
                raise
            return fit(attempt, machine, error)


def _lowered(module: ModuleOp, level: str | None, kept_free: int = 0) -> ModuleOp:
    """Its tiles leave `kept_free` more bytes of the scratchpad to spilled registers."""
    if level is not None and LEVELS.index(start := level_of(module)) > LEVELS.index(level):
        raise Error(f"this program starts at the {start} level, which is below the {level} level")
    target = get_target(module)
    if kept_free and target.scratchpad and level_of(module) in ("tensor", "tile"):
        # Not set_target, which would stop trusting accesses that a larger scratchpad holds all the more.
        smaller = target.replace({"scratchpad.bytes": target.scratchpad.bytes - kept_free})
        module.attributes[TARGET_KEY] = TargetAttr(smaller)
        apply_passes([LOWER_TO["tile"]()], module)
        module.attributes[TARGET_KEY] = TargetAttr(target)
    if level in LOWER_TO:
        apply_passes([LOWER_TO[level]()], module)
    return module


def compile_program(
    model: Any,
    target: Target | None,
    inputs: Sequence[Any] | None,
    shapes: Mapping[str, Any] | None,
    passes: PassLike | Iterable[PassLike],
) -> Program:
    with collector_paused(), standard_floats():
        module = lower_module(model, target, inputs, shapes, passes, "opcode", borrow=True)
        program = Program(assemble(module), get_target(module))
        del module  # so that the first collection frees it, and the model's weights with it
    return program
