"""The conditions on sizes under which an exported graph does what its model does."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from twc.dialects.core.errors import Error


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


def check_guards(program: ExportedProgram, inputs: Mapping[str, Any]) -> None:
    """`inputs` are the flattened ones by name, at the sizes that the graph is compiled for."""
    scope = {**SYMPY_INTERP, "math": math, "torch": torch, "inf": math.inf, "inputs": inputs}
    codes = guards_on(program, [f"inputs[{name!r}]" for name in inputs])
    for code, guard in zip(codes, guards_on(program, list(inputs)), strict=True):
        try:
            holds = eval(code, scope)  # as PyTorch does when it runs the program
        except ArithmeticError:
            holds = False
        except (AttributeError, LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
            raise Error(
                f"cannot tell whether the guard {guard} holds for other sizes: export the model at these"
            ) from error
        if not holds:
            used = {name: x for name, x in inputs.items() if f"inputs[{name!r}]" in code}
            sizes = (f"{name} is {list(x.shape) if torch.is_tensor(x) else x}" for name, x in used.items())
            raise Error(f"the model was exported under the guard {guard}, but {' and '.join(sizes)}")


def input_names(program: ExportedProgram) -> list[str]:
    """Of the flattened inputs that the model's caller gives."""
    specs = program.graph_signature.input_specs
    return [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
