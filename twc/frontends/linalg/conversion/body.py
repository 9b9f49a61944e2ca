"""A region's ops, evaluated on whole tensors, and only as far as they are needed."""

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping
from typing import Protocol

from twc.dialects.core.errors import Error
from twc.dialects.tensor.builder import Tensor
from twc.frontends.linalg.text.records import Block, Op

Values = MutableMapping[str, Tensor]


class Walk(Protocol):
    """The importer, as a converter sees it."""

    values: Values

    def run(self, ops: Iterable[Op], values: Values) -> None: ...

    def is_used(self, name: str) -> bool: ...


def index_name(loop: int) -> str:
    """Under which a region's values hold the index of a loop."""
    return f"index {loop}"


class Body:
    def __init__(self, block: Block, walk: Walk) -> None:
        if not block.ops or not block.ops[-1].name.endswith(".yield"):
            raise Error("its region must end in a yield")
        self.block, self._walk, self._outer = block, walk, walk.values
        self.definitions = {name: op for op in block.ops for name in op.results}
        self.assertions = [op for op in block.ops[:-1] if not op.results]
        self.conditions = [name for op in self.assertions for name in op.operands]

    def _slice(self, names: Iterable[str]) -> tuple[list[Op], set[str]]:
        """The ops that the values need, and the names that those read."""
        needed, ops = set(names), list[Op]()
        for op in reversed(self.block.ops):
            if not needed.isdisjoint(op.results):
                ops.append(op)
                needed.update(op.operands)
                if op.name == "linalg.index":
                    needed.add(index_name(int(op.attributes["dim"])))
        return ops[::-1], needed

    def sources(self, *names: str) -> set[str]:
        """The arguments and indices that the values depend on."""
        arguments = self.block.names
        return {x for x in self._slice(names)[1] if x in arguments or x.startswith("index ")}

    def evaluate(
        self, names: list[str], source: Callable[[str], Tensor], checks: bool = False
    ) -> list[Tensor]:
        assertions, wanted = (self.assertions, names + self.conditions) if checks else ([], names)
        values = ChainMap({name: source(name) for name in sorted(self.sources(*wanted))}, self._outer)
        self._walk.run([*self._slice(wanted)[0], *assertions], values)
        if missing := [name for name in names if name not in values]:
            raise Error(f"{missing[0]} is not defined")
        return [values[name] for name in names]
