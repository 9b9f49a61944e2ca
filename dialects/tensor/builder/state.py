"""Tensors that keep their value from one call of a program to the next."""

from collections.abc import Mapping, Sequence
from typing import Any

from twc.dialects.core.elements import FLOAT32, Array, is_float
from twc.dialects.core.errors import Error
from twc.dialects.core.locations import located, refusal
from twc.dialects.core.sizes import Size, with_sizes
from twc.dialects.tensor.builder.arguments import Ints
from twc.dialects.tensor.builder.creation import Placeholder, as_tensor, constant, full
from twc.dialects.tensor.builder.graph import ancestors
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops.named import Form, broadcasts_to


class State(Tensor):
    """A tensor that a session keeps between calls: `State(4, dtype=int32)`.

    It reads as the value with which the call began, and `twc.lower(..., updates=)` gives the next one.
    It starts as zeros, or as `initial`, which is broadcast. That also gives the shape and type that are left out.
    """

    __slots__ = ("initial", "name")

    def __init__(
        self,
        *shape: Ints,
        dtype: Any = None,
        initial: "TensorLike | None" = None,
        name: str | None = None,
        axes: str | None = None,
    ) -> None:
        first = None if initial is None else as_tensor(initial) if dtype is None else _exactly(initial, dtype)
        if first is not None:
            shape, dtype = shape or (first.shape,), first.dtype
        variable = Placeholder(*shape, dtype=FLOAT32 if dtype is None else dtype, name=name, axes=axes)
        super().__init__(variable.node, 0, axes)
        self.node.properties = {"state": self}
        self.name = name
        fixed = with_sizes(self.shape, lambda _: 1)
        if first is not None and not (first.is_constant and broadcasts_to(first.shape, fixed)):
            raise refusal(f"initial= takes a constant that broadcasts to {fixed}, not {first}")
        self.initial: Array | None = None if first is None else first.numpy()

    def __repr__(self) -> str:
        return self._describe(f"state {self.name}" if self.name else "state")


def _exactly(values: TensorLike, dtype: Any) -> Tensor:
    """In the type, if that changes no value but by rounding a float."""
    if isinstance(values, Tensor) and not values.is_constant:
        return values
    converted = constant(values, dtype)
    if not is_float(converted.dtype) and (converted.numpy() != constant(values).numpy()).any():
        raise refusal(f"a state of {converted.dtype.name} cannot hold these values")
    return converted


def may_replace(old: Form, new: Form) -> bool:
    """Whether a state can have this next value. Only an axis that has a range may change."""
    kept = (isinstance(a, Size) or a == b for a, b in zip(old.shape, new.shape, strict=False))
    return (old.dtype, old.rank) == (new.dtype, new.rank) and all(kept)


def next_values(outputs: Sequence[Tensor], updates: Any) -> list[tuple[State, Tensor]]:
    """Each state that is read or updated, in the order of their creation, with its value for the next call."""
    if not isinstance(updates, Mapping):
        raise refusal(
            f"updates= takes a dict from each State to its next value, not a {type(updates).__name__}"
        )
    given: dict[Any, Tensor] = {}
    for key, value in updates.items():
        if not (isinstance(key, Tensor) and (state := key.node.properties.get("state")) is not None):
            raise refusal(f"the keys of updates= are States, not {key!r}")
        if isinstance(value, int | float):
            value = full(state.shape, _exactly(value, state.dtype))
        value = as_tensor(value)
        if key.node in given:
            raise Error(located(key.node.location, f"updates= has {state} twice"))
        if not may_replace(state.form, value.form):
            raise Error(located(key.node.location, f"{state} cannot be updated with {value.form}"))
        given[key.node] = value
    nodes = ancestors([*outputs, *given, *given.values()], lambda node: node.arrays is not None)
    states: list[State] = [node.properties["state"] for node in nodes if "state" in node.properties]
    return [(state, given.get(state.node, state)) for state in states]
