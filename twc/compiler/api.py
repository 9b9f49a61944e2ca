"""The compiler's front door. Nothing heavy is imported until a model is not found in the cache."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from twc.compiler.cache import cached, fingerprint, is_unchanged, kept_shelf, key_of
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Precision
from twc.dialects.core.memo import collector_paused, treat_all_as_old
from twc.dialects.target.description import Target, TargetLike
from twc.runtime.program import Program, load
from twc.support.arguments import check_pairs, check_precision, check_type
from twc.support.model_kinds import is_path, kind_of

if TYPE_CHECKING:
    from twc.framework.ir_module import IR
    from twc.framework.pass_manager import PassLike


@functools.cache
def _load_compiler() -> None:
    import_module("twc.compiler.driver")
    treat_all_as_old()


def lower(
    model: Any,
    target: "TargetLike | None" = None,
    *,
    inputs: Sequence[Any] | None = None,
    shapes: Mapping[str, Any] | None = None,
    passes: "PassLike | Iterable[PassLike]" = (),
    cache: bool = True,
    updates: Mapping[Any, Any] | None = None,
    state: Mapping[str, str] | None = None,
    precision: Precision | None = None,
) -> Program:
    """Compile a model to opcodes.

    model: a tensor or a tuple of them, a Scalar Lang program, IR, an ONNX ModelProto, a PyTorch
        ExportedProgram, or the path of an .onnx, .tflite, .pt2 or .mlir file.
    target: a name, a TOML file or a Target. The default is the one that IR carries, or else "host".
    inputs: the placeholders, in the order that the program is to take them.
    shapes: sizes by the name of a symbolic dimension, and shapes by the name of an input.
    updates: for each State of a Tensor Lang program, its value in the next call.
    state: for each input that is to be state, the output that replaces it. A * in both stands for any text.
    precision: "bfloat16" rounds the operands of float products to that type. Their sums stay float32.
    passes: applied to the model before the pipeline.
    cache: whether to use and fill the cache, which has whole files and ModelProtos, and any model's kernels.
    """
    check_type("cache", cache, bool)
    if shapes is not None:
        check_type("shapes", shapes, Mapping)
    machine = None if target is None else Target.load(target)
    check_pairs(state)
    check_precision(precision)
    is_plain = inputs is None and updates is None and isinstance(passes, str | list | tuple) and not passes
    if (
        is_path(model)
        and kind_of(model) == "program"
        and is_plain
        and not (machine or shapes or state or precision)
    ):
        return load(model)

    def with_cache(program: Program) -> Program:
        if cache:
            program.open_shelf = kept_shelf
        return program

    def compile_model() -> Program:
        _load_compiler()
        from twc.compiler.driver import compile_program

        return with_cache(
            compile_program(
                model,
                machine,
                inputs,
                shapes,
                passes,
                cache=cache,
                updates=updates,
                state=state,
                precision=precision,
            )
        )

    with collector_paused():  # while the compiler is imported and the program is stored, too
        if not (cache and is_plain and (before := fingerprint(model, if_new=_load_compiler))):
            return compile_model()
        key = key_of(before.digests, machine, shapes, state, precision)
        return with_cache(cached(key, compile_model, lambda: is_unchanged(model, before)))


def ir(
    model: Any,
    target: "TargetLike | None" = None,
    *,
    level: str | None = None,
    inputs: Sequence[Any] | None = None,
    shapes: Mapping[str, Any] | None = None,
    passes: "PassLike | Iterable[PassLike]" = (),
    updates: Mapping[Any, Any] | None = None,
    state: Mapping[str, str] | None = None,
    precision: Precision | None = None,
) -> "IR":
    """A model's IR at the level "tensor", "tile", "scalar" or "opcode"; by default, where it starts.

    The other parameters are those of `lower`.
    """
    from twc.compiler.driver import lower_module
    from twc.framework.ir_module import IR

    machine = None if target is None else Target.load(target)
    check_pairs(state)
    check_precision(precision)
    return IR(
        lower_module(
            model, machine, inputs, shapes, passes, level, updates=updates, state=state, precision=precision
        )
    )


def parse(text: str) -> "IR":
    """The IR in a text, verified. The path of an .mlir file stands for its text."""
    from twc.compiler.sources import read_module
    from twc.framework.ir_module import IR

    if isinstance(text, os.PathLike) or (
        isinstance(text, str) and text.endswith(".mlir") and "\n" not in text
    ):
        return ir(text)
    if not isinstance(text, str):
        raise Error(f"twc.parse takes the text of IR, not a {type(text).__name__}")
    return IR(read_module(text))
