"""A compilation from start to end: a front end, the user's passes, the pipeline, the assembler."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from twc.dialects.errors import Error
from twc.dialects.float_mode import standard_floats
from twc.dialects.module import entry_function
from twc.dialects.opcode.assemble import assemble
from twc.dialects.target import Target
from twc.dialects.target_attribute import get_target, set_target
from twc.frontends import build_module
from twc.pass_manager import LOWER_TO, PassLike, apply_passes, collector_paused, resolve
from twc.passes.pipeline import LEVELS, level_of
from twc.program import Program


def lower_module(
    model: Any,
    target: Target | None,
    inputs: Sequence[Any] | None,
    shapes: Mapping[str, Any] | None,
    passes: PassLike | Iterable[PassLike],
    level: str | None,
) -> ModuleOp:
    if level is not None and level not in LEVELS:
        raise Error(f"{level!r} is not a level: use one of {', '.join(LEVELS)}")
    steps = resolve(passes)
    with collector_paused(), standard_floats():
        module = build_module(model, inputs, shapes)
        entry_function(module)
        set_target(module, target or get_target(module))
        if steps:
            apply_passes(steps, module, verify=True)
            if target not in (None, get_target(module)):
                raise Error("a target is given, and the passes set another: leave out one of the two")
        if level is not None and LEVELS.index(start := level_of(module)) > LEVELS.index(level):
            raise Error(f"this program starts at the {start} level, which is below the {level} level")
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
        module = lower_module(model, target, inputs, shapes, passes, "opcode")
        program = Program(assemble(module), get_target(module))
        del module  # so that the first collection frees it, and the model's weights with it
    return program
