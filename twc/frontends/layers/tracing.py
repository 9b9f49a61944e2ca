"""A loop's body, built once on unknown tensors and then copied, so that nested loops cost linear time."""

import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from twc.dialects.core.sizes import Dim, dims_in, with_sizes
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.checks import collected_checks, require_all
from twc.dialects.tensor.builder.graph import RUN_TIME, Node, Output, Region, ancestors, next_serial
from twc.dialects.tensor.ops import CheckOp, DefineDimOp


class Trace:
    """What is built on `arguments`, which have the shapes and types of the examples and unknown values."""

    def __init__(self, *examples: Tensor) -> None:
        self.arguments: list[Tensor] = [twct.Placeholder(x.shape, dtype=x.dtype) for x in examples]
        self._start = next_serial()
        self._checks: list[Node] = []

    @contextmanager
    def recording(self) -> Generator[None]:
        with collected_checks() as self._checks:
            yield

    def defines_sizes_of(self, tensors: Sequence[Tensor]) -> bool:
        """Whether their shapes depend on data in the body."""
        dims = dims_in(tuple(x.shape for x in tensors))
        return any(dim.origin and dim.origin.serial >= self._start for dim in dims)

    def replay(
        self, tensors: Sequence[Tensor], arguments: Sequence[Tensor], *, checked: bool = False
    ) -> list[Tensor]:
        """The tensors, had they been built on these arguments. `checked` requires again what was required."""
        given = {old.node: new for old, new in zip(self.arguments, arguments, strict=True)}
        checks = self._checks if checked else []
        copies: dict[Node, Node] = {}
        dims: dict[str, Dim] = {}

        def renamed(value: Any) -> Any:
            """With the copies' own dimensions for those that the body takes from data."""
            return (
                with_sizes(value, lambda size: size.evaluate(lambda d: dims.get(d.name, d)))
                if dims
                else value
            )

        def moved(old: Sequence[Output]) -> tuple[Tensor, ...]:
            return tuple(
                given[x.node] if x.node in given else Tensor(copies.get(x.node, x.node), x.index, x.axes)
                for x in old
            )

        for node in self._built_for([*(x.node for x in tensors), *checks]):
            copies[node] = copy = replace(
                node,
                forms=renamed(node.forms),
                properties={name: renamed(value) for name, value in node.properties.items()},
                operands=moved(node.operands),
                regions=tuple(Region(*map(moved, region)) for region in node.regions),
                checks=tuple(copies.get(check, check) for check in node.checks),
                serial=next_serial(),
                first_variable=math.inf,
            )
            copy.first_variable = _first_variable(copy)
            if node.op is DefineDimOp:
                old = node.properties["dim"]
                dims[old.name] = copy.properties["dim"] = Dim(
                    f"count{copy.serial}", old.most, old.least, origin=copy
                )
        if checks:
            require_all([copies[check] for check in checks])
        return list(moved(tensors))

    def _built_for(self, roots: Sequence[Node]) -> list[Node]:
        """In the order of their making. An inner loop's arguments count even if its body ignores them."""

        def is_shared(node: Node) -> bool:
            return node.serial < self._start or node.arrays is not None

        nodes = {node for node in ancestors(roots, is_shared) if not is_shared(node)}
        nodes.update([x.node for node in nodes for region in node.regions for x in region.arguments])
        return sorted(nodes, key=lambda node: node.serial)


def _first_variable(node: Node) -> float:
    """Loops and checks are the exceptions to a node's depending on whatever its operands do."""
    if node.op is None:
        return node.serial
    if node.op in (CheckOp, DefineDimOp):
        return RUN_TIME
    bound = [x.node.serial for region in node.regions for x in region.arguments]
    return math.inf if bound and node.first_variable >= bound[0] else node.first_variable
