"""Chooses ranges for the sizes that Dynamo has left symbolic in a graph."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from twc.dialects.core.sizes import Dim, substituted
from twc.frontends.torch.aten.symbols import Symbols, size_of, stride_of
from twc.frontends.torch.memory.layouts import Layout

_LEAST = 2
"""PyTorch's strides and broadcasting differ for sizes of 0 and 1, so those are compiled as they are."""
_MOST = 2**31


def _bound_for(size: int) -> int:
    """16, 64, 256, and from there each power of two."""
    return next((bound for bound in (16, 64, 256) if size <= bound), 1 << (size - 1).bit_length())


def _formula(number: Any) -> Any:
    return number.node.expr if isinstance(number, torch.SymInt) else number


def _symbols_in(formulas: Sequence[Any]) -> set[Any]:
    return {symbol for x in formulas if not isinstance(x, int) for symbol in x.free_symbols}


class Bounds:
    """Dynamo passes each symbol as an integer, and its guards see to it that the tensors agree with those."""

    def __init__(self, module: GraphModule) -> None:
        self.formulas: dict[int, list[Any]] = {}
        """By the position of each symbolic argument: a tensor's sizes and then its strides, or an integer."""
        self.positions: dict[Any, int] = {}
        """Of the argument that gives each symbol."""
        self._limits: dict[Any, Any] = {}
        self._lengths: set[Any] = set()
        """The symbols that are more than strides, which take no room and so need no close bound."""
        used: set[Any] = set()
        for position, node in enumerate(module.graph.find_nodes(op="placeholder")):
            example = node.meta.get("example_value")
            if isinstance(example, torch.SymInt):
                formulas = self.formulas[position] = [formula := _formula(example)]
                self._lengths |= _symbols_in(formulas if node.users else ())
                if formula.is_Symbol:
                    self.positions.setdefault(formula, position)
                    self._limits[formula] = example.node.shape_env.var_to_range[formula].upper
            elif isinstance(example, torch.Tensor) and example._has_symbolic_sizes_strides:
                formulas = self.formulas[position] = list(map(_formula, (*example.shape, *example.stride())))
                self._lengths |= _symbols_in(formulas[: example.ndim])
                used |= _symbols_in(formulas)
        used |= self._lengths
        # The others are offsets, which programs do not depend on.
        self.positions = {symbol: i for symbol, i in self.positions.items() if symbol in used}
        self.are_usable = bool(used) and used == self.positions.keys()
        self._history: list[dict[Any, int]] = []

    def choose(
        self, arguments: Sequence[Any], constants: Collection[int], fixed: Collection[Any]
    ) -> "Ranges":
        """For this call and those that were compiled before. The symbols in `fixed` keep their sizes.

        Symbols that have always been equal share a dimension, as the lengths of a cache's layers do.
        """
        self._history.append(now := {symbol: arguments[i] for symbol, i in self.positions.items()})
        fixed = {*fixed, *_symbols_in([x for i in constants for x in self.formulas.get(i, ())])}
        groups: dict[tuple[int, ...], list[Any]] = {}
        for symbol, size in now.items():
            if symbol not in fixed and _LEAST <= size <= _MOST:
                groups.setdefault(tuple(call[symbol] for call in self._history), []).append(symbol)
        sizes = dict(now)
        for seen, group in groups.items():
            # A mask is one longer than its cache. With one to spare, they do not outgrow a bound in turn.
            largest = min(max(seen) + (len(groups) > 1), _MOST) if self._lengths & {*group} else _MOST
            most = min(_bound_for(largest), *(self._limits[symbol] for symbol in group))
            sizes |= dict.fromkeys(group, Dim(str(group[0]), max(int(most), seen[-1]), _LEAST))
        return Ranges(self, sizes, now)


class Ranges:
    """The sizes that one program takes."""

    def __init__(self, bounds: Bounds, sizes: dict[Any, int], examples: dict[Any, int]) -> None:
        self._bounds, self.sizes, self._examples = bounds, sizes, examples
        self.dims = {size: examples[symbol] for symbol, size in sizes.items() if isinstance(size, Dim)}
        """Each with its size in the call that is compiled."""
        self._conditions: dict[str, int] = {}
        self._fixed: set[str] = set()

    def new_trace(self) -> Symbols:
        """What the trace comes to assume of the sizes limits the calls that the program takes."""
        symbols = Symbols()
        self._conditions, self._fixed = symbols.conditions, symbols.fixed
        for dim, example in self.dims.items():
            symbols.add(dim, example, _LEAST)
        return symbols

    @property
    def fixed(self) -> list[Any]:
        """The symbols whose ranges the trace could not follow."""
        return [symbol for symbol, x in self.sizes.items() if isinstance(x, Dim) and x.name in self._fixed]

    def number(self, position: int, given: Any) -> Any:
        """An argument that is no tensor, as a size if it has a range."""
        formulas = self._bounds.formulas.get(position)
        is_known = formulas and _symbols_in(formulas) <= self.sizes.keys()
        return size_of(formulas[0], self.sizes) if formulas and is_known else given

    def layout(self, position: int, x: torch.Tensor) -> Layout:
        if not (formulas := self._bounds.formulas.get(position)):
            return Layout.of(x)
        shape, strides = (
            tuple(n if isinstance(n, int) else convert(n, self.sizes) for n in part)
            for convert, part in ((size_of, formulas[: x.ndim]), (stride_of, formulas[x.ndim :]))
        )
        return Layout.of(x)._replace(shape=shape, strides=strides)

    def sizes_in(self, arguments: Sequence[Any]) -> dict[str, int] | None:
        """Each dimension's size by its name, if the program takes them."""
        return self._sizes_of({symbol: arguments[i] for symbol, i in self._bounds.positions.items()})

    def replaces(self, other: "Ranges") -> bool:
        return self._sizes_of(other._examples) is not None

    def _sizes_of(self, given: dict[Any, int]) -> dict[str, int] | None:
        sizes: dict[str, int] = {}
        for symbol, size in self.sizes.items():
            n = given[symbol]
            if isinstance(size, Dim):
                if not size.least <= n <= size.most or sizes.setdefault(size.name, n) != n:
                    return None
            elif n != size:
                return None
        return sizes if all(substituted(x, sizes) for x in self._conditions.values()) else None
