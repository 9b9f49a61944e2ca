"""What a name in a graph stands for. Only tensors exist at run time; the rest is worked out when compiling."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error
from twc.dialects.core.limits import MAX_OPS
from twc.dialects.core.memo import cached_property
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.onnx.conversion.static import NotConstantError


@dataclass(frozen=True, eq=False)
class TensorSequence:
    dtype: DType
    stacks: tuple[Tensor, ...] = ()
    """Its tensors, in groups of one shape that are stacked along a first axis."""
    earlier: "TensorSequence | None" = None
    """In a loop's body, what the loop started from. An unknown number of tensors then precede the stacks."""

    def known_stacks(self) -> tuple[Tensor, ...]:
        if self.earlier is not None:
            raise NotConstantError("a sequence is read while a loop adds to it")
        return self.stacks

    @cached_property
    def _starts(self) -> list[int]:
        return list(itertools.accumulate(map(len, self.known_stacks()), initial=0))

    @property
    def length(self) -> int:
        return self._starts[-1]

    def tensors(self) -> list[Tensor]:
        if self.length > MAX_OPS:
            raise Error(f"a sequence has at most {MAX_OPS:,} tensors when it is taken apart")
        return [x for stack in self.stacks for x in stack]

    def at(self, position: int) -> Tensor:
        number = bisect.bisect(self._starts, position) - 1
        return self.stacks[number][position - self._starts[number]]

    def between(self, start: int, stop: int) -> "TensorSequence":
        parts = (
            stack[max(start - first, 0) : stop - first]
            for stack, first in zip(self.stacks, self._starts, strict=False)
            if start < first + len(stack) and first < stop
        )
        return TensorSequence(self.dtype).extended(*parts)

    def extended(self, *stacks: Tensor) -> "TensorSequence":
        for stack in stacks:
            if stack.dtype != self.dtype:
                raise Error(f"a sequence of {self.dtype} cannot hold {stack.dtype}")
        return replace(self, stacks=self.stacks + tuple(filter(len, stacks)))

    def as_one_stack(self) -> Tensor | None:
        """The stacks joined, if there are some and all their tensors have one shape."""
        return twct.concatenate(self.stacks) if len({x.shape[1:] for x in self.stacks}) == 1 else None


@dataclass(frozen=True)
class EmptyOptional:
    """An optional value that holds something is that thing itself."""


Value: TypeAlias = Tensor | TensorSequence | EmptyOptional

SEQUENCE, EMPTY_OPTIONAL = "a sequence", "an empty optional value"


def kind_of(value: Value) -> DType | str:
    if isinstance(value, Tensor):
        return value.dtype
    return SEQUENCE if isinstance(value, TensorSequence) else EMPTY_OPTIONAL


def as_tensors(values: Iterable[Value], what: str) -> list[Tensor]:
    tensors: list[Tensor] = []
    for value in values:
        if not isinstance(value, Tensor):
            raise Error(f"{what} must be a tensor, not {kind_of(value)}")
        tensors.append(value)
    return tensors


def tensors_in(values: Iterable[Value]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, TensorSequence):
            yield from value.stacks


def layout(value: Value) -> object:
    """All that is known of a value when compiling. Values of one layout can be chosen between at run time."""
    earlier = value.earlier if isinstance(value, TensorSequence) else None
    return str(kind_of(value)), earlier, [x.form for x in tensors_in([value])]


def refilled(values: Sequence[Value], tensors: Iterable[Tensor]) -> list[Value]:
    """Values of the same layouts that hold these tensors."""
    supply = iter(tensors)

    def refill(value: Value) -> Value:
        if isinstance(value, TensorSequence):
            return replace(value, stacks=tuple(itertools.islice(supply, len(value.stacks))))
        return next(supply) if isinstance(value, Tensor) else value

    return [refill(value) for value in values]
