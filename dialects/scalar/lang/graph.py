"""The nodes of a Scalar Lang program. They are immutable, and equal ones are one object."""

import itertools
import threading
from collections.abc import Callable, Generator, Iterable, MutableMapping, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias
from weakref import WeakValueDictionary

from xdsl.ir import Attribute, Operation

from twc.dialects.core.locations import at, current_location, refusal


class Leaf(Enum):
    """The kinds of node that become no op."""

    VARIABLE = "a value that a loop carries or counts"
    RESULT = "one result of a branch or loop"
    EXISTING = "a value that IR already has"
    INITIAL_MEMORY = "memory as the function finds it"
    ANY_MEMORY = "whichever version is current"


Kind: TypeAlias = type[Operation] | Leaf
Settings: TypeAlias = tuple[tuple[str, Any], ...]


class _State(threading.local):
    def __init__(self) -> None:
        self.nodes: MutableMapping[Any, Any] = WeakValueDictionary()


_state = _State()
_serials = itertools.count()
_NOTHING: frozenset["Node"] = frozenset()


def refuse(message: str) -> NoReturn:
    raise refusal(message)


@contextmanager
def separate_graph() -> Generator[None]:
    """Share no nodes with what was built before, so that the order of ops depends on nothing outside."""
    outer, _state.nodes = _state.nodes, {}
    try:
        yield
    finally:
        _state.nodes = outer


class Node:
    """One operation of a program, with what follows from its operands worked out at once."""

    __slots__ = (
        "__weakref__",
        "free",
        "is_safe",
        "kind",
        "location",
        "nesting",
        "operands",
        "serial",
        "settings",
        "type",
    )
    # NumPy scalars then leave `np.int64(2) * node` to the node.
    __array_ufunc__ = None

    def __init__(
        self,
        kind: Kind,
        type: Attribute | None,
        operands: Sequence["Node"] = (),
        settings: Settings = (),
        is_safe: bool = True,
    ) -> None:
        free, nesting = _NOTHING, 0
        for operand in operands:
            if not operand.free <= free:
                free = operand.free if free <= operand.free else free | operand.free
            is_safe = is_safe and operand.is_safe
            nesting = max(nesting, operand.nesting)
        self.kind = kind
        self.type = type
        self.operands: tuple[Any, ...] = tuple(operands)
        self.settings = settings
        self.location = current_location()
        self.serial = next(_serials)
        """Greater than that of any operand, so sorting by it gives the order of building."""
        self.free = frozenset((self,)) if kind is Leaf.VARIABLE else free
        """The loop variables and program arguments that it depends on."""
        self.is_safe = is_safe
        """Running it and all that it needs cannot trap, hang or touch memory."""
        self.nesting = nesting
        """The most branches and loops on a path to a leaf."""

    @classmethod
    def make(
        cls,
        kind: Kind,
        type: Attribute | None,
        operands: Sequence["Node"] = (),
        settings: Settings = (),
        is_safe: bool = True,
    ) -> Self:
        """The node with these fields, which is new only if there was none."""
        key = (kind, id(type), settings, *[operand.serial for operand in operands])
        return interned(key, lambda: cls(kind, type, operands, settings, is_safe))

    def setting(self, name: str) -> Any:
        return dict(self.settings)[name]

    def with_operands(self, operands: Sequence["Node"]) -> "Node":
        return self.make(self.kind, self.type, operands, self.settings, self.is_safe)

    def new_variable(self) -> Self:
        return type(self)(Leaf.VARIABLE, self.type)

    def placeholder(self) -> "Node":
        """Something of this node's type, for a path on which nobody looks at it."""
        raise NotImplementedError

    def __bool__(self) -> NoReturn:
        refuse(
            "a Scalar Lang value is not known until the program runs, so Python cannot test it: "
            "use sl.If(condition, a, b), and & or | for 'and' or 'or'"
        )


def interned(key: Any, create: Callable[[], Any]) -> Any:
    nodes = _state.nodes
    node = nodes.get(key)
    if node is None:
        node = nodes[key] = create()
    return node


class Parts(NamedTuple):
    """The operands of a branch or loop."""

    head: tuple[Any, ...]
    """A branch's condition, or the bounds of a counted loop."""
    initial: tuple[Node, ...]
    first: tuple[Any, ...]
    """What a branch gives if its condition holds, or the condition of a While."""
    second: tuple[Node, ...]
    """What a branch gives otherwise, or a loop's next values."""
    ahead: tuple[Node, ...] = ()
    """What must run before it although it may go unused."""


class Control(Node):
    """A branch or a loop. Its results are nodes of their own."""

    __slots__ = ("counter", "parts", "variables")
    parts: Parts
    counter: tuple[Node, ...]
    """The counter, if it has one."""
    variables: tuple[Node, ...]

    @classmethod
    def of(
        cls,
        kind: Kind,
        parts: Parts,
        variables: Sequence[Node] = (),
        counter: Sequence[Node] = (),
        settings: Settings = (),
    ) -> "Control":
        bound = (*counter, *variables)

        def create() -> Control:
            node = cls(kind, None, [node for part in parts for node in part], settings, is_safe=not bound)
            node.parts, node.counter, node.variables = parts, tuple(counter), tuple(variables)
            node.free = node.free.difference(bound)
            node.nesting += 1
            return node

        serials = [tuple(node.serial for node in part) for part in (*parts, bound)]
        return interned((kind, settings, *serials), create)

    def with_parts(self, parts: Parts) -> "Control":
        return self.of(self.kind, parts, self.variables, self.counter, self.settings)

    def with_operands(self, operands: Sequence[Node]) -> "Control":
        rest = iter(operands)
        return self.with_parts(Parts(*(tuple(itertools.islice(rest, len(part))) for part in self.parts)))

    def result(self, index: int) -> Any:
        like = self.parts.second[index]
        with at(self.location):
            return like.make(Leaf.RESULT, like.type, (self,), (("index", index),))

    @property
    def results(self) -> tuple[Any, ...]:
        return tuple(self.result(index) for index in range(len(self.parts.second)))


def in_order(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.serial)


def reachable(roots: Iterable[Node], enters: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The nodes that can be reached through those that `enters` accepts, operands first."""
    found: set[Node] = set()
    stack = list(roots)
    while stack:
        if (node := stack.pop()) not in found and enters(node):
            found.add(node)
            stack.extend(node.operands)
    return in_order(found)


def replaced(nodes: Sequence[Node], replacements: dict[Node, Node]) -> tuple[Node, ...]:
    return tuple(replacements.get(node, node) for node in nodes)


def substitute(
    roots: Sequence[Node], replacements: dict[Node, Node], enters: Callable[[Node], bool] = lambda _: True
) -> tuple[Any, ...]:
    """The roots, rebuilt with the replacements made in the nodes that `enters` accepts."""
    rebuilt = dict(replacements)
    for node in reachable(roots, lambda node: node not in replacements and enters(node)):
        if any(operand in rebuilt for operand in node.operands):
            with at(node.location):
                rebuilt[node] = node.with_operands(replaced(node.operands, rebuilt))
    return replaced(roots, rebuilt)


def bind(roots: Sequence[Node], values: dict[Node, Node]) -> tuple[Any, ...]:
    """The roots with values in the place of some loop variables."""
    return substitute(roots, values, lambda node: not node.free.isdisjoint(values))
