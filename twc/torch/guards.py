"""The conditions on sizes under which an exported graph does what its model does."""

import math
import re
from collections.abc import Sequence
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
    examples = program.example_inputs or tree_unflatten(range(count), program.call_spec.in_spec)
    for own, (path, _) in zip(spellings, tree_flatten_with_path(examples)[0], strict=False):
        argument: Any = path[1]
        if hasattr(argument, "key"):
            roots = [f"L[{argument.key!r}]", f"L[**][{argument.key!r}]"]
        else:  # the items of *args are named args_0, args_1, ...
            name = names[argument.idx] if argument.idx < len(names) else f"args_{argument.idx}"
            roots = [f"L[{name!r}]", re.sub(r"(.*)_(\d+)", r"L['\1'][\2]", name)]
        own += [root + keystr(path[2:]) for root in roots if root.startswith("L[")]
    return spellings


def _renamed(guard: str, spellings: list[list[str]], names: Sequence[str]) -> str:
    pairs = [(spelling, name) for own, name in zip(spellings, names, strict=True) for spelling in own]
    # A keyword may have gone into **kwargs, whose name the program does not keep.
    for spelling, name in sorted(pairs, key=lambda pair: "L[**]" in pair[0]):
        guard = re.sub(re.escape(spelling).replace(r"L\[\*\*\]", r"L\['\w+'\]"), name, guard)
    return guard


def check_guards(program: ExportedProgram, arguments: Sequence[Any]) -> None:
    """`arguments` are those of the graph, at the sizes that it is compiled for."""
    specs = program.graph_signature.input_specs
    inputs = [
        (spec.arg.name, x)
        for spec, x in zip(specs, arguments, strict=True)
        if spec.kind == InputKind.USER_INPUT
    ]
    if not program._guards_code:
        return
    spellings = _spellings(program, len(inputs))
    scope = {**SYMPY_INTERP, "math": math, "torch": torch, "inf": math.inf, "inputs": [x for _, x in inputs]}
    for guard in program._guards_code:
        shown = _renamed(guard, spellings, [name for name, _ in inputs])
        try:
            # A guard is Python, which PyTorch runs as well when it runs the program.
            holds = eval(_renamed(guard, spellings, [f"inputs[{i}]" for i in range(len(inputs))]), scope)
        except ArithmeticError:
            holds = False
        except (AttributeError, LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
            raise Error(
                f"cannot tell whether the guard {shown} holds for other sizes: export the model at these"
            ) from error
        if not holds:
            sizes = [
                f"{name} is {list(x.shape) if torch.is_tensor(x) else x}"
                for name, x in inputs
                if name in shown
            ]
            raise Error(f"the model was exported under the guard {shown}, but {' and '.join(sizes)}")
