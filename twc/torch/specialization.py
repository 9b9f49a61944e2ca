"""One of Dynamo's graphs, compiled for certain shapes, numbers and weights."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

import twc.tensor as twct
from twc.compiler import lower
from twc.dialects.errors import UnsupportedError
from twc.dialects.locations import node_location
from twc.dialects.target import TargetLike
from twc.dialects.tensor.builder import at, build_module
from twc.dialects.tensor.builder.checks import carrying
from twc.runtime import Runtime
from twc.tensor import Tensor
from twc.torch.aliases import Alias, Storage
from twc.torch.arrays import as_array, from_array, memory_order
from twc.torch.graph import placeholder, run_graph, tracing
from twc.torch.tracer import Tracer


class _View(NamedTuple):
    """How to make a result from the memory of an argument or of one of the program's outputs."""

    source: int
    """A position among the arguments, followed by the outputs."""
    layout: tuple[tuple[int, ...], tuple[int, ...], int] | None
    """Shape, strides and offset; None for the source itself."""

    def of(self, sources: Sequence[torch.Tensor]) -> torch.Tensor:
        x = sources[self.source]
        if self.layout is None:
            return x
        shape, strides, offset = self.layout
        return x.as_strided(shape, strides, x.storage_offset() + offset)


class Specialization:
    """Results have the strides that PyTorch would give them, and share memory where they would."""

    def __init__(self, module: GraphModule, arguments: Sequence[Any], constants: Collection[int]) -> None:
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        self._outputs: list[Tensor] = []
        self._output_types: list[torch.dtype] = []
        self._inputs: dict[int, Tensor] = {}
        with tracing() as tracer:
            fakes = list(arguments)
            for i, x in enumerate(arguments):
                if i in constants:
                    with at(node_location(names[i])):
                        fakes[i] = tracer.constant(x)
                elif isinstance(x, torch.Tensor):
                    fakes[i] = tracer.fake(x.shape, x.stride(), x.dtype)
                    self._inputs[i] = placeholder(tracer, fakes[i], names[i])
            given = {i: tracer.alias(x) for i, x in enumerate(fakes) if isinstance(x, torch.Tensor)}
            results = run_graph(tracer, module, fakes)
            if any(tracer.alias(fakes[i]) is not alias for i, alias in given.items()):
                raise UnsupportedError("the model changes the shape of an input in place")
            self.written = {
                i: self._add_output(alias.read(), fakes[i].dtype)
                for i, alias in given.items()
                if alias.storage.is_written
            }
            """By the position of each argument that the graph writes, that of the output with its new value."""
            self._results = self._plan_results(tracer, results, fakes, given)
            if tracer.checks and not self._outputs:
                self._add_output(twct.constant(True), torch.bool)
            self._outputs = carrying(self._outputs, tracer.checks)

    def _add_output(self, value: Tensor, dtype: torch.dtype) -> int:
        self._outputs.append(value)
        self._output_types.append(dtype)
        return len(self._outputs) - 1

    def _plan_results(
        self, tracer: Tracer, results: list[Any], fakes: list[Any], given: dict[int, Alias]
    ) -> list[Any]:
        sources: dict[Storage, int] = {alias.storage: i for i, alias in given.items()}
        sharers = Counter(tracer.alias(x).storage for x in results if isinstance(x, torch.Tensor))

        def plan(x: torch.Tensor) -> _View:
            alias = tracer.alias(x)
            storage, is_argument = alias.storage, alias.storage in sources
            if storage.dtype == x.dtype and (is_argument or (sharers[storage] > 1 and storage.is_dense)):
                if not is_argument:
                    sources[storage] = len(fakes) + self._add_output(
                        storage.in_memory_order(storage.value), x.dtype
                    )
                if sources[storage] < len(fakes) and x is fakes[sources[storage]]:
                    return _View(sources[storage], None)
                return _View(sources[storage], (tuple(x.shape), x.stride(), int(x.storage_offset())))
            order = memory_order(x.stride()) if all(x.stride()) else list(range(x.ndim))
            value = alias.read().transpose([*order, *range(x.ndim, alias.read().ndim)])
            layout = tuple(x.shape), torch.empty_permuted(x.shape, order, device="meta").stride(), 0
            return _View(
                len(fakes) + self._add_output(value, x.dtype), None if order == sorted(order) else layout
            )

        return [plan(x) if isinstance(x, torch.Tensor) else x for x in results]

    def compile(self, target: TargetLike) -> None:
        inputs = list(self._inputs.values())
        self.program = lower(build_module(self._outputs, inputs), target) if self._outputs else None
        self._positions = list(self._inputs)
        self._outputs, self._inputs = [], {}  # they hold on to all that was folded

    def run(self, runtime: Runtime, arguments: Sequence[Any]) -> list[torch.Tensor]:
        """The program's outputs."""
        if self.program is None:
            return []
        arrays = runtime.execute(self.program, *[as_array(arguments[i]) for i in self._positions])
        return list(map(from_array, arrays if isinstance(arrays, tuple) else [arrays], self._output_types))

    def results(self, arguments: Sequence[Any], outputs: Sequence[torch.Tensor]) -> list[Any]:
        sources = [*arguments, *outputs]
        return [x.of(sources) if isinstance(x, _View) else x for x in self._results]
