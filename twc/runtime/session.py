"""A program's state, carried from each call to the next."""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from twc.dialects.core.binding import next_sizes, state_in
from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Signature
from twc.dialects.core.sizes import Dim, substituted
from twc.engines.protocol import Executable
from twc.runtime.call import Call, initial_state
from twc.runtime.program import Program
from twc.support.arguments import as_array, check_type, conform, whole_number

if TYPE_CHECKING:
    from twc.runtime.profile import Profile

_Result = TypeVar("_Result")


class Session:
    """What `Runtime.session` returns. Threads that share one take turns, and separate ones run side by side."""

    def __init__(self, program: Program, executable: Executable, from_rtl: bool = False) -> None:
        self._program, self._executable, self._from_rtl = program, executable, from_rtl
        self._lock = threading.RLock()
        self._arrays: list[Array] | None = initial_state(program)
        """None from the start of a run until it has ended well."""
        self._signature = program.assembly.signature or Signature()
        self._sizes: dict[str, int] = {}

    @property
    def program(self) -> Program:
        return self._program

    @property
    def state(self) -> dict[str, Array]:
        """A copy of each state tensor, by name."""
        with self._lock:
            arrays = state_in(self._signature, self._whole(), self._sizes)
            return {x.name: array.copy() for x, array in zip(self._program.state, arrays, strict=True)}

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each of the state's dimensions, by name."""
        with self._lock:
            self._whole()
            return {dim.name: 0 for dim, _ in self._signature.next_sizes} | self._sizes

    def execute(self, *inputs: Any, out: Any = None) -> Any:
        """As `Runtime.execute`, from the state that the last call left."""
        return self._step(
            inputs, out, lambda call: call.result(self._program, self._executable.run(*call), out)
        )

    def profile(self, *inputs: Any, timeline: int = 0) -> "Profile":
        """As `Runtime.profile`. It moves the state on by one call, as `execute` does."""
        events = whole_number("timeline", timeline, 0, 1 << 30)
        program, executable = self._program, self._executable
        return self._step(
            inputs, None, lambda call: call.profile(program, executable, events, self._from_rtl)
        )

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Go back to the initial state, except for the tensors that `state` gives by name."""
        check_type("state", given := {} if state is None else state, Mapping)
        arrays = initial_state(self._program)
        specs, sizes = self._program.state, dict[str, int]()
        names = [spec.name for spec in specs]
        for name, value in given.items():
            if name not in names:
                raise Error(f"the program has no state {name!r}; it has {', '.join(names) or 'none'}")
            spec, room = specs[names.index(name)], arrays[names.index(name)]
            values = as_array(name, value, spec.dtype)
            for dim, size, most in zip(spec.shape, values.shape, room.shape, strict=False):
                if isinstance(dim, Dim) and sizes.setdefault(dim.name, size) > most:
                    raise Error(f"the state {name!r} has room for {most} along {dim.name!r}, not for {size}")
            values = conform(spec._replace(shape=substituted(spec.shape, sizes)), values)
            room[(*map(slice, values.shape), ...)] = values
        with self._lock:  # a dimension of size 0 is as it is at the start
            self._arrays, self._sizes = arrays, {name: size for name, size in sizes.items() if size}

    def next_call(self, inputs: tuple[Any, ...]) -> Call:
        """What `execute` would give the engine, with a copy of the state."""
        with self._lock:
            return Call.prepare(
                self._program, inputs, None, [array.copy() for array in self._whole()], self._sizes
            )

    def _whole(self) -> list[Array]:
        if self._arrays is None:
            raise Error("a call failed or was interrupted half way, so the session must be reset")
        return self._arrays

    def _step(self, inputs: tuple[Any, ...], out: Any, run: Callable[[Call], _Result]) -> _Result:
        with self._lock:
            arrays = self._whole()
            call = Call.prepare(self._program, inputs, out, arrays, self._sizes)
            self._arrays = None if arrays else arrays
            result = run(call)
            if self._signature.next_sizes:
                self._sizes = next_sizes(self._signature, call.finished(self._program)[1])
            self._arrays = arrays
            return result

    def __deepcopy__(self, _: object = None) -> "Session":
        """A session that goes on from the same state by itself."""
        twin = Session(self._program, self._executable, self._from_rtl)
        twin.reset(self.state)
        return twin

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        size = sum(spec.nbytes for spec in self._program.stored_state)
        return f"<Session with {size:,} bytes of state, of {self._program!r}>"
