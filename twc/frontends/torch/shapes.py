"""Sizes for the symbolic dimensions of an exported program."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils._sympy.numbers import int_oo

from twc.dialects.core.errors import Error
from twc.frontends.torch.guards import guards_on, input_names
from twc.support.arguments import Shapes, UnknownShapeError, as_sizes


def _dimensions(example: Any) -> list[Any]:
    return list(example.shape) if isinstance(example, torch.Tensor) else [example]


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _symbol_names(sizes: Sequence[torch.SymInt]) -> dict[str, Any]:
    """Each symbol by its own name, such as s17, and by that of its `torch.export.Dim` if that was kept."""
    names: dict[str, Any] = {}
    for size in sizes:
        environment: Any = size.node.shape_env
        for symbol in _expression(size).free_symbols:
            names[symbol.name] = symbol
            for source in environment.var_to_sources.get(symbol, ()):
                label = environment.source_name_to_debug_name.get(source.name, "")
                if label.isidentifier():
                    names[label] = symbol
    return names


def _solve(expression: Any, size: int, known: dict[Any, int]) -> bool:
    """Whether the expression can have this size. Adds what follows from that to `known`."""
    rest = expression.subs(known)
    if len(rest.free_symbols) != 1:
        return bool(rest.free_symbols) or rest == size
    (symbol,) = rest.free_symbols
    unknown = sympy.Dummy(integer=True)  # PyTorch's symbols exclude 0
    solutions = sympy.solve(rest.subs(symbol, unknown) - size, unknown)
    if solutions:
        known[symbol] = int(solutions[0])
    return bool(solutions)


def input_shapes(
    program: ExportedProgram, examples: Mapping[str, Any], shapes: Shapes
) -> dict[str, list[int]]:
    """By name, the shape of each tensor and the value of each symbolic integer among `examples`.

    What `shapes` leaves open is as in the example that the program was exported with.
    """
    dimensions = {name: _dimensions(example) for name, example in examples.items()}
    symbolic = [size for sizes in dimensions.values() for size in sizes if isinstance(size, torch.SymInt)]
    symbols = _symbol_names(symbolic)
    labels = {symbol: sympy.Symbol(name) for name, symbol in symbols.items()}
    known: dict[Any, int] = {}
    for name, given in shapes.items():
        sizes = list(as_sizes(name, given))
        if name in symbols and (len(sizes) == 1 or name not in dimensions):
            expressions = [symbols[name]]
        elif name in dimensions:
            expressions = [_expression(size) for size in dimensions[name]]
        else:
            raise UnknownShapeError(name, [*map(str, labels.values()), *dimensions])
        wanted = [expression.subs(known).subs(labels) for expression in expressions]
        if len(sizes) != len(wanted) or not all(map(_solve, expressions, sizes, [known] * len(sizes))):
            raise Error(f"{name!r} is {wanted}, which {sizes} does not fit; {_why_fixed(program, name)}")
    for size in symbolic:
        if size.node.hint is not None:
            _solve(_expression(size), size.node.hint, known)
    for symbol, label in labels.items():
        _check_range(str(label), known.get(symbol), program.range_constraints.get(symbol))
    return {
        name: [int(_expression(size).subs(known)) for size in sizes] for name, sizes in dimensions.items()
    }


def _why_fixed(program: ExportedProgram, name: str) -> str:
    """`len(x)` and the like fix a dimension that was meant to be dynamic, and leave a guard that says so."""
    guards = guards_on(program, input_names(program))
    if fixing := [guard for guard in guards if guard.startswith(f"{name}.size()") and " == " in guard]:
        return f"the model was exported under the guard {' and '.join(fixing)}"
    return "only a dimension that was exported with dynamic_shapes can change"


def _check_range(name: str, size: int | None, bounds: Any) -> None:
    if size is None:
        raise Error(
            f"the model leaves a size open: pass --shape {name}=N (in Python, shapes={{{name!r}: N}})"
        )
    # PyTorch traces as if sizes were at least 2, so `Dim.AUTO` says nothing of what the model does below that.
    if bounds is not None and not bounds.lower <= size <= bounds.upper:
        advice = "; export it at that size, or with a Dim(name) that allows it" if size < 2 else ""
        upper = "any size" if bounds.upper == int_oo else bounds.upper
        raise Error(f"the dimension {name!r} was exported for {bounds.lower} to {upper}, not {size}{advice}")
