"""Compiles a stored model, or finds it in the cache without loading the compiler."""

import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from twc.compiler.cache import cached, files_fingerprint, kept_shelf, key_of
from twc.dialects.core.elements import FLOAT16, FLOAT32, UINT8
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.memo import collector_paused
from twc.dialects.target.description import Target
from twc.frontends.language.model_files import StoredModel
from twc.frontends.language.weights import FLOATS, Weight, mix_named, type_in_mix
from twc.language.locating import ModelFiles
from twc.runtime.program import Program
from twc.support.arguments import check_type, whole_number

MOST_CONTEXT = 1 << 20


@dataclass(frozen=True)
class Options:
    """All that a program depends on, besides the model's files and the target."""

    context: int
    weights: str | None
    cache_type: str | None
    values: bool

    @staticmethod
    def checked(context: Any, weights: Any, cache_type: Any, values: Any) -> "Options":
        check_type("values", values, bool)
        if not isinstance(cache_type, str | None) or cache_type not in (None, "float16", "float32"):
            raise Error(f"cache_type must be 'float16' or 'float32', not {cache_type!r}")
        return Options(
            whole_number("context", context, 1, MOST_CONTEXT), mix_named(weights), cache_type, values
        )


class Compiled(NamedTuple):
    stored: StoredModel
    program: Program
    has_values: bool


def _blank(type: str, shape: tuple[int, ...]) -> Weight:
    return Weight(type, np.broadcast_to(UINT8.type(0), Weight.stored_shape(type, shape)))


def _weights(stored: StoredModel, mix: str | None, has_values: bool) -> dict[str, Weight]:
    found = stored.read_weights() if stored.read_weights and has_values else {}
    weights: dict[str, Weight] = {}
    for name, shape in stored.architecture.shapes().items():
        type = type_in_mix(mix, name, shape, stored.architecture) if mix else stored.types[name]
        try:
            weights[name] = found[name].converted(type) if has_values else _blank(type, shape)
        except Error as error:
            raise Error(f"the tensor {name}: {error}") from None
    return weights


@collector_paused()
def _compile(stored: StoredModel, target: Target, options: Options, has_values: bool, cache: bool) -> Program:
    from twc.compiler.driver import compile_program
    from twc.frontends.language.decoder import import_decoder

    weights = _weights(stored, options.weights, has_values)
    is_quantized = any(weight.type not in FLOATS for weight in weights.values())
    cache_type = np.dtype(options.cache_type or (FLOAT16 if is_quantized else FLOAT32))
    module = import_decoder(stored.architecture, weights, has_values, options.context, cache_type, target)
    del weights  # the module has copies of those that it joins
    return compile_program(module, target, None, None, (), cache=cache)


def check_context(stored: StoredModel, context: int) -> None:
    if (longest := stored.architecture.rotary.longest) and context > longest:
        raise UnsupportedError(
            f"the rotary scaling 'dynamic' is supported up to a context of {longest:,} only"
        )


def compile_model(files: ModelFiles, target: Target, options: Options, cache: bool) -> Compiled:
    has_values = options.values and bool(files.weights)
    before = files_fingerprint(files.paths) if cache and has_values else None
    stored = files.read()
    check_context(stored, options.context)
    if not (has_values or target.timed):
        reason = "values=False" if files.weights else f"{os.fspath(files.paths[0])} without weights"
        raise Error(f"{reason} gives only cycles, which takes a timed target such as npu16")
    program = cached(
        before and key_of([*before.digests, repr(options)], target, None),
        lambda: _compile(stored, target, options, has_values, cache),
        lambda: files_fingerprint(files.paths) == before,
    )
    if cache:
        program.open_shelf = kept_shelf
    return Compiled(stored, program, has_values)
