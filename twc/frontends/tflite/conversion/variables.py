"""The tensors that a model keeps between calls, and what each holds at the operator being converted."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from twc.dialects.core.elements import INT8, INT32
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.model.operand import Operand
from twc.frontends.tflite.model.records import Declared

Key = Declared | tuple[str, str]
"""A tensor that the file marks as a variable, or the container and the name of a resource."""


class Variables:
    def __init__(self, carried: dict[Key, Declared | Operand]) -> None:
        self.carried = carried
        """Those that branches and loops pass along, because some branch or loop writes them."""
        self.missed: dict[Key, Declared | Operand] = {}
        """Those that should have been among them. The model must then be converted again."""
        self.states: dict[Key, twct.State] = {}
        self.values: dict[Key, Tensor] = {}
        self._initial: dict[Key, Tensor] = {}
        self._keys: list[Key] = []
        self._depth = 0
        self._is_initializing = False

    def handle(self, key: Key) -> Tensor:
        if key not in self._keys:
            self._keys.append(key)
        return twct.constant(self._keys.index(key), INT32)

    def key_of(self, handle: Operand) -> Key:
        if not handle.is_constant:
            raise UnsupportedError(f"the variable {handle.label} is chosen at run time")
        if handle.form != ((), INT32) or not 0 <= int(handle) < len(self._keys):
            raise Error(f"the input {handle.label} is not a variable's handle")
        return self._keys[int(handle)]

    def read(self, key: Key, like: Declared | Operand) -> Tensor:
        """It starts as zeros, which for int8 is the zero point."""
        zero = like.zero_point if like.dtype == INT8 and like.quantization else 0
        first = self._initial.get(key, twct.full(like.shape, zero, like.dtype))
        if self._is_initializing:
            return first
        if key not in self.states:
            name = key.name if isinstance(key, Declared) else "/".join(filter(None, key))
            while any(state.name == name for state in self.states.values()):
                name += "_"
            self.states[key] = twct.State(initial=first, name=name)
        return self.values.get(key, self.states[key])

    def write(self, key: Key, value: Operand) -> None:
        if self._is_initializing:
            if self._depth or key in self.states:
                raise UnsupportedError("it must set variables outside branches and loops, before any use")
            self._initial[key] = value
            return
        if (old := self.read(key, value)).form != value.form:
            raise UnsupportedError(f"a variable of {old.form} cannot become {value.form}")
        if self._depth and key not in self.carried:
            self.missed[key] = value
        self.values[key] = value

    def replace(self, old: Operand, new: Tensor) -> None:
        """Write the variable tensor that an operator was given as `old`."""
        if not (isinstance(old.declared, Declared) and old.declared.role == "variable"):
            raise Error(f"the input {old.label} should be a variable tensor")
        self.write(old.declared, Operand(new.reshape(old.shape), old))

    @contextmanager
    def initializing(self) -> Generator[None]:
        """What is written meanwhile is the initial state."""
        if self._depth or self._is_initializing:
            raise UnsupportedError("it must stand outside branches, loops and initializers")
        self._is_initializing = True
        yield
        self._is_initializing = False

    @contextmanager
    def inside(self, values: Sequence[Tensor]) -> Generator[None]:
        """In a branch or in the body of a loop, which starts with these of the carried values."""
        self.resume(values)
        self._depth += 1
        yield
        self._depth -= 1

    def passed(self) -> list[Tensor]:
        return [] if self._is_initializing else [self.read(key, like) for key, like in self.carried.items()]

    def resume(self, values: Sequence[Tensor]) -> None:
        self.values.update(zip(self.carried, values, strict=False))

    def updates(self) -> dict[twct.State, Tensor]:
        return {self.states[key]: value for key, value in self.values.items()}
