"""PyTorch's symbolic integers as twc's sizes, and back."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy import functions

from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.sizes import (
    Dim,
    greatest,
    least,
    least_of,
    one_if_positive,
    with_sizes,
)
from twc.dialects.tensor.builder import require

# A condition is a size too, which is 1 where it holds and 0 elsewhere.
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    sympy.Add: lambda *terms: sum(terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    **dict.fromkeys((functions.FloorDiv, functions.CleanDiv), lambda a, b: a // b),
    **dict.fromkeys((sympy.Mod, functions.Mod, functions.PythonMod), lambda a, b: a % b),
    **dict.fromkeys((sympy.Max, functions.Max, sympy.Or), greatest),
    **dict.fromkeys((sympy.Min, functions.Min, sympy.And), least),
    sympy.Abs: abs,
    sympy.Not: lambda a: 1 - a,
    sympy.Eq: lambda a, b: 1 - one_if_positive(abs(a - b)),
    sympy.Ne: lambda a, b: one_if_positive(abs(a - b)),
    sympy.Lt: lambda a, b: one_if_positive(b - a),
    sympy.Le: lambda a, b: one_if_positive(b - a + 1),
    sympy.Gt: lambda a, b: one_if_positive(a - b),
    sympy.Ge: lambda a, b: one_if_positive(a - b + 1),
}


def size_of(expression: Any, sizes: Mapping[Any, int]) -> int:
    """The value of one of PyTorch's formulas, given that of each symbol."""
    if expression in sizes:
        return sizes[expression]
    if expression.is_Integer or expression in (sympy.true, sympy.false):
        return int(expression if expression.is_Integer else bool(expression))
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return math.prod([size_of(expression.base, sizes)] * int(expression.exp))
    if expression.func not in _FUNCTIONS:
        raise UnsupportedError(f"the size {expression} is no formula of whole numbers")
    return _FUNCTIONS[expression.func](*(size_of(x, sizes) for x in expression.args))


def stride_of(expression: Any, sizes: Mapping[Any, int]) -> int:
    """PyTorch counts an empty axis as one element. Without that, a stride is a plain product of sizes."""
    if expression.has(functions.Max):
        expression = expression.replace(
            lambda x: x.func is functions.Max and len(x.args) == 2 and x.args[0] == 1, lambda x: x.args[1]
        )
    return size_of(expression, sizes)


def as_size(number: Any, convert: Callable[[Any, Mapping[Any, int]], int] = size_of) -> Any:
    """A symbolic integer or condition of a trace as a size. Anything else stays as it is."""
    if not isinstance(number, torch.SymInt | torch.SymBool):
        return number
    # `expr` changes as PyTorch learns that symbols are equal, and a tensor must keep one layout.
    symbols, key = number.node.shape_env, (number.node._expr, convert)
    if key not in symbols.converted:
        symbols.converted[key] = convert(key[0], symbols.sizes)
    return symbols.converted[key]


def as_sizes(value: Any) -> Any:
    """Also within lists. A symbolic float is refused."""
    if isinstance(value, torch.SymFloat):
        raise UnsupportedError("it needs a fixed number, not a float that follows a size with a range")
    return [as_sizes(item) for item in value] if isinstance(value, list | tuple) else as_size(value)


class Symbols(ShapeEnv):
    """The dimensions of one trace. PyTorch decides by an example of each, and notes each decision as a guard."""

    def __init__(self) -> None:
        super().__init__(specialize_zero_one=False, duck_shape=False)
        self.sizes: dict[Any, int] = {}
        """The Dim of each symbol."""
        self.examples: dict[str, int] = {}
        """A size for each Dim, by its name."""
        self.conditions: dict[str, int] = {}
        """By its text, each guard on the inputs' sizes that their ranges do not imply."""
        self.fixed: set[str] = set()
        """The dimensions that an operator has taken to be as long as their examples."""
        self.converted: dict[Any, int] = {}
        self._numbers: dict[Dim, Any] = {}
        self._seen: set[Any] = set()

    def add(self, dim: Dim, example: int, least: int) -> None:
        """PyTorch will take it to be at least `least`. Its range is widened to hold the example."""
        source = ConstantSource(f"size{len(self.sizes)}")
        least = min(least, example)
        symbol: Any = self.create_symbol(example, source, DimDynamic.DYNAMIC, positive=least > 0 or None)
        self.constrain_symbol_range(symbol, least, max(dim.most, example, least + 1))
        self._name(dim, self.create_symintnode(symbol, hint=example), example)

    def add_from_data(self, dim: Dim) -> None:
        with self.ignore_fresh_unbacked_symbols():
            number: Any = self.create_unbacked_symint()
        self._constrain_range_for_size(number.node.expr, dim.least, max(dim.most, 2))
        self._name(dim, number, min(dim.most, 3))

    def _name(self, dim: Dim, number: Any, example: int) -> None:
        self.sizes[number.node.expr], self._numbers[dim], self.examples[dim.name] = dim, number, example

    def symbolic(self, value: Any) -> Any:
        """A size, or a tuple or record of them, in PyTorch's integers."""
        return with_sizes(
            value, lambda x: x.evaluate(self._numbers.__getitem__, torch.sym_min, torch.sym_max)
        )

    def note_guards(self) -> None:
        """Take in what PyTorch has assumed since the last call. The run checks what concerns sizes from data."""
        if len(self._seen) == len(self.guards) + self.num_deferred_runtime_asserts:
            return
        deferred = (x for each in self.deferred_runtime_asserts.values() for x in each)
        new = {id(x): x.expr for x in (*self.guards, *deferred) if id(x) not in self._seen}
        self._seen.update(new)
        for condition in new.values():
            self._note(condition)

    def _note(self, condition: Any) -> None:
        dims: Any = {symbol: self.sizes[symbol] for symbol in sorted(condition.free_symbols, key=str)}
        text = str(condition.xreplace({symbol: sympy.Symbol(dim.name) for symbol, dim in dims.items()}))
        if any(dim.origin for dim in dims.values()):
            require(size_of(condition, self.sizes), f"a size that depends on data does not meet {text}")
            return
        try:
            holds = size_of(condition, self.sizes)
            fixed = [dim.name for symbol, dim in dims.items() if self.replace(symbol).is_number]
        except UnsupportedError:
            holds, fixed = 0, [dim.name for dim in dims.values()]
        if fixed:
            self.fixed.update(fixed)
            raise UnsupportedError(f"it needs a fixed size for {' and '.join(map(repr, fixed))}")
        if not least_of(holds):
            self.conditions[text] = holds
