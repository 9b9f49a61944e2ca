"""The conditions on sizes under which an exported graph does what its model does."""

import math
import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.sizes import dims_in, substituted
from twc.frontends.torch.aten.symbols import Symbols
from twc.frontends.torch.memory.layouts import Layout


def _spellings(program: ExportedProgram, count: int) -> list[list[str]]:
    """For each of the flattened inputs, the Python by which a guard may refer to it."""
    signature = program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or []
    spellings = [[f"L['flat_args'][{position}]"] for position in range(count)]
    structure: Any = program.call_spec.in_spec
    examples = program.example_inputs or tree_unflatten(range(count), structure)
    for own, (path, _) in zip(spellings, tree_flatten_with_path(examples)[0], strict=False):
        argument: Any = path[1]
        name = argument.key if hasattr(argument, "key") else dict(enumerate(names)).get(argument.idx, "")
        own.append(f"L[{name!r}]{keystr(path[2:])}")
        if item := re.fullmatch(r"(.+)_(\d+)", name):  # those of *args are named args_0, args_1, ...
            own.append(f"L[{item[1]!r}][{item[2]}]{keystr(path[2:])}")
    return spellings


def guards_on(program: ExportedProgram, names: Sequence[str]) -> list[str]:
    """The guards, as Python in which the flattened inputs have these names."""
    guards = list(program._guards_code)
    for spellings, name in zip(_spellings(program, len(names)) if guards else (), names, strict=False):
        for spelling in spellings:
            guards = [guard.replace(spelling, name) for guard in guards]
    return guards


def _stand_in(x: Any) -> Any:
    """As much of a tensor as guards ask about."""
    if not isinstance(x, Layout):
        return x
    return SimpleNamespace(size=lambda: x.shape, stride=lambda: x.strides, storage_offset=lambda: x.offset)


def check_guards(program: ExportedProgram, inputs: Mapping[str, Any], symbols: Symbols | None = None) -> None:
    """`inputs` are the flattened ones by name, with a Layout for each tensor. `symbols` collects conditions."""
    stand_ins = {name: _stand_in(symbols.symbolic(x) if symbols else x) for name, x in inputs.items()}
    scope = {**SYMPY_INTERP, "math": math, "torch": torch, "inf": math.inf, "inputs": stand_ins}
    codes = guards_on(program, [f"inputs[{name!r}]" for name in inputs])
    for code, guard in zip(codes, guards_on(program, list(inputs)), strict=True):
        try:
            holds = bool(eval(code, scope))  # as PyTorch does when it runs the program
        except ArithmeticError:
            holds = False
        except (AttributeError, LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
            raise Error(
                f"cannot tell whether the guard {guard} holds for other sizes: export the model at these"
            ) from error
        if not holds:
            used = {name: x for name, x in inputs.items() if f"inputs[{name!r}]" in code}
            sizes = (f"{name} is {list(x.shape) if isinstance(x, Layout) else x}" for name, x in used.items())
            raise Error(f"the model was exported under the guard {guard}, but {' and '.join(sizes)}")
        try:
            if symbols:
                symbols.note_guards()
        except UnsupportedError as error:
            raise UnsupportedError(f"the model was exported under the guard {guard}: {error}") from None


def _meets_guards(program: ExportedProgram, inputs: Mapping[str, Any], sizes: Mapping[str, int]) -> bool:
    try:
        check_guards(program, {name: substituted(x, sizes) for name, x in inputs.items()})
    except Error:
        return False
    return True


def guarded_ranges(program: ExportedProgram, inputs: Mapping[str, Any], hints: Mapping[str, int]) -> Symbols:
    """The dimensions of `inputs`, each with an example that meets the guards, and the guards as conditions."""
    dims = dims_in(tuple(inputs.values()))
    tops, bottoms = ({dim.name: getattr(dim, end) for dim in dims} for end in ("most", "least"))
    # The exported example need not be within the ranges. It meets the guards unless other sizes have changed.
    candidates = [tops | dict(hints), tops, bottoms]
    chosen = next((sizes for sizes in candidates if _meets_guards(program, inputs, sizes)), candidates[0])
    # A guard may be about a size of 1, which a trace takes not to occur. So the trace has symbols of its own.
    exact, traced = Symbols(), Symbols()
    for dim in dims:
        exact.add(dim, chosen[dim.name], dim.least)
        traced.add(dim, max(chosen[dim.name], 2), max(dim.least, 2))
    check_guards(program, inputs, exact)
    traced.conditions |= exact.conditions
    return traced


def input_names(program: ExportedProgram) -> list[str]:
    """Of the flattened inputs that the model's caller gives."""
    specs = program.graph_signature.input_specs
    return [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
