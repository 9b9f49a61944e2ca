"""Sizes and ranges for the symbolic dimensions of an exported program."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils._sympy.numbers import int_oo

from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import Dim, Size, least_of, most_of
from twc.frontends.torch.aten.symbols import size_of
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


def _numbers(known: Mapping[Any, int]) -> dict[Any, int]:
    return {symbol: size for symbol, size in known.items() if not isinstance(size, Size)}


def _solve(expression: Any, size: int, known: dict[Any, int]) -> bool:
    """Whether the expression can have this size. Adds what follows from that to `known`."""
    rest = expression.subs(_numbers(known))
    if len(rest.free_symbols) != 1:
        return bool(rest.free_symbols) or rest == size
    (symbol,) = rest.free_symbols
    unknown = sympy.Dummy(integer=True)  # PyTorch's symbols exclude 0
    solutions = sympy.solve(rest.subs(symbol, unknown) - size, unknown)
    if solutions:
        known[symbol] = int(solutions[0])
    return bool(solutions)


def _solve_range(expression: Any, given: Size, known: dict[Any, int], labels: Mapping[Any, Any]) -> bool:
    """As `_solve`. Of a range for `2 * n`, the dimension is `n`, with the sizes that keep within it."""
    if expression.free_symbols <= known.keys():
        size = size_of(expression, known)
        return (least_of(size), most_of(size)) == (given.least, given.most)
    symbol, *others = expression.free_symbols
    if expression == symbol:
        known[symbol] = given
        return True
    factor = expression.coeff(symbol)
    if others or not (factor.is_Integer and factor > 0 and (rest := expression - factor * symbol).is_Integer):
        return False
    low, high = -int((rest - given.least) // factor), int((given.most - rest) // factor)
    if max(low, 0) <= high:
        known[symbol] = Dim(str(labels[symbol]), high, max(low, 0))
    return symbol in known


class InputShapes(NamedTuple):
    shapes: dict[str, list[int]]
    """By name, the shape of each tensor and the value of each symbolic integer."""
    hints: dict[str, int]
    """For each dimension with a range, by its name, the size in the exported example."""


def input_shapes(program: ExportedProgram, examples: Mapping[str, Any], shapes: Shapes) -> InputShapes:
    """What `shapes` leaves open has its exported range if that is bounded, and else the example's size."""
    dimensions = {name: _dimensions(example) for name, example in examples.items()}
    symbolic = [size for sizes in dimensions.values() for size in sizes if isinstance(size, torch.SymInt)]
    symbols = _symbol_names(symbolic)
    labels = {symbol: sympy.Symbol(name) for name, symbol in symbols.items()}
    known: dict[Any, int] = {}

    def fits(expression: Any, size: int) -> bool:
        if isinstance(size, Size):
            return _solve_range(expression, size, known, labels)
        return not any(isinstance(known.get(x), Size) for x in expression.free_symbols) and _solve(
            expression, size, known
        )

    for name, given in shapes.items():
        if name in symbols and (len(as_sizes(name, given)) == 1 or name not in dimensions):
            expressions = [symbols[name]]
        elif name in dimensions:
            expressions = [_expression(size) for size in dimensions[name]]
        else:
            raise UnknownShapeError(name, [*map(str, labels.values()), *dimensions])
        sizes = list(as_sizes(name, given, [str(labels.get(x, "")) for x in expressions]))
        wanted = [expression.subs(_numbers(known)).subs(labels) for expression in expressions]
        if len(sizes) != len(wanted) or not all(map(fits, expressions, sizes)):
            raise Error(f"{name!r} is {wanted}, which {sizes} does not fit; {_why_fixed(program, name)}")
    hints: dict[Any, int] = {}
    for size in symbolic:
        if size.node.hint is not None:
            _solve(_expression(size), size.node.hint, hints)
    axes = [_expression(size) for x in examples.values() if torch.is_tensor(x) for size in x.shape]
    for symbol, label in labels.items():
        bounds = program.range_constraints.get(symbol)
        if bounds is not None and bounds.upper != int_oo and any(x.has(symbol) for x in axes):
            known.setdefault(symbol, Dim(str(label), int(bounds.upper), max(int(bounds.lower), 1)))
        _check_range(str(label), known.get(symbol, hints.get(symbol)), bounds)
    known = hints | known
    return InputShapes(
        {name: [size_of(_expression(size), known) for size in sizes] for name, sizes in dimensions.items()},
        {dim.name: hints[x] for x, dim in known.items() if isinstance(dim, Dim) and x in hints},
    )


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
    if bounds is not None and not bounds.lower <= least_of(size) <= most_of(size) <= bounds.upper:
        advice = "; export it at that size, or with a Dim(name) that allows it" if least_of(size) < 2 else ""
        given = f"{size.least} to {size.most}" if isinstance(size, Size) else size
        upper = "any size" if bounds.upper == int_oo else bounds.upper
        raise Error(f"the dimension {name!r} was exported for {bounds.lower} to {upper}, not {given}{advice}")
