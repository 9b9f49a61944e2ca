"""The arrays of one run: what a user passes, made ready for an engine, and what the engine fills."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from twc.dialects.core.binding import at_real_size, shape_at, with_room
from twc.dialects.core.elements import INT64, Array, DType, Number
from twc.dialects.core.errors import Error, ExecutionError
from twc.dialects.core.interface import align
from twc.dialects.core.sizes import bounds_of, dims_in
from twc.dialects.opcode.assembly import aligned_bytes
from twc.engines.protocol import KERNEL_TRACK, CounterLayout, Executable, Timeline, total_cycles
from twc.runtime.program import Program
from twc.support.arguments import as_array, as_words, checked_out, conform, in_order

if TYPE_CHECKING:
    from twc.runtime.profile import Profile

ALIGNED_FROM_BYTES = 1 << 16
"""From this size on, starting a result on a cache line is worth the time that it takes."""


@dataclass(frozen=True, eq=False)
class End:
    """How a Scalar Lang program ended."""

    status: Number
    memory: Array
    """Its memory as int64 words. View it as another type to read bytes or floats."""

    def __repr__(self) -> str:
        return f"End(status={self.status}, memory=<{len(self.memory)} words>)"


class Call(NamedTuple):
    """What an Executable takes."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]
    """The results, the state, and any sizes that depend on data."""
    arguments: Sequence[int] = ()
    memory: Array | None = None

    @staticmethod
    def prepare(
        program: Program,
        values: Sequence[Any],
        out: Any = None,
        state: Sequence[Array] | None = None,
        held: Mapping[str, int] | None = None,
    ) -> "Call":
        """The run will change `state`. Without it, the call has a state of its own, as it is at the start.

        `held` has the sizes of the state's dimensions.
        """
        check_program(program)
        if program.assembly.signature is None:
            if out is not None:
                raise Error("a Scalar Lang program has no outputs for out")
            arguments = as_words(program.assembly.argument_count, values)
            return Call((), (), arguments, _allocate(align(program.assembly.memory.shared, 8), zeroed=True))
        specs = program.inputs
        given = [
            as_array(spec.name, value, spec.dtype)
            for spec, value in zip(specs, in_order(specs, values), strict=True)
        ]
        state = initial_state(program) if state is None else state
        if program.has_ranges:
            return _sized_call(program, given, out, state, held)
        inputs = [conform(spec, array) for spec, array in zip(specs, given, strict=True)]
        if out is None:
            outputs = [new_output(spec.shape, spec.dtype) for spec in program.outputs]
        else:
            outputs = checked_out(program.outputs, out, given)
        return Call(inputs, (*outputs, *state))

    def finished(self, program: Program) -> tuple[Sequence[Array], dict[str, int]]:
        """After the run, the outputs at their real size, and each dimension's size by its name."""
        if not (program.has_ranges and (signature := program.assembly.signature)):
            return self.outputs, {}
        sizes = {dim.name: size for dim, size in zip(program.dims, self.arguments, strict=True)}
        return at_real_size(signature, self.outputs, sizes)

    def result(self, program: Program, status: Number, out: Any = None) -> Any:
        if self.memory is not None:
            return End(status, self.memory.view(INT64))
        outputs = self.finished(program)[0][: len(program.outputs)]
        if out is not None and program.has_ranges and not program.assembly.is_trusted:
            outputs, results = tuple(out) if isinstance(out, tuple | list) else (out,), outputs
            for array, result in zip(outputs, results, strict=True):
                array[...] = result
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def profile(self, program: Program, executable: Executable, timeline: int, from_rtl: bool) -> "Profile":
        from twc.runtime.profile import summarize  # running a program does not need it

        layout, events = CounterLayout.of(program.assembly), None
        if timeline and program.target.timed:  # its resolution depends on the cycles, hence a run on copies
            memory = None if self.memory is None else self.memory.copy()
            trial = self._replace(outputs=[x.copy() for x in self.outputs], memory=memory)
            executable.measure(*trial, counters := layout.zeros(executable.cores), None)
            cycles = total_cycles(counters)
            resolution = -(-cycles // timeline)
            capacity = cycles // resolution + 1
            events = Timeline(resolution, np.zeros((executable.cores, KERNEL_TRACK + 1, capacity, 4), INT64))
        status = executable.measure(*self, counters := layout.zeros(executable.cores), events)
        return summarize(
            program, self.result(program, status), counters, events, from_rtl, self.finished(program)[1]
        )


def _sized_call(
    program: Program, given: Sequence[Array], out: Any, state: Sequence[Array], held: Mapping[str, int] | None
) -> Call:
    sizes = program.binder.sizes([array.shape for array in given], held)
    inputs = [conform(x._replace(shape=y.shape), y) for x, y in zip(program.inputs, given, strict=True)]
    specs = [spec._replace(shape=shape_at(spec.shape, sizes)) for spec in program.outputs]
    if out is not None and (dims := dims_in(tuple(specs))):
        raise Error(f"out cannot be given, because the outputs' dimension {dims[0].name!r} depends on data")
    outputs = None if out is None else checked_out(specs, out, given)
    if not program.assembly.is_trusted:  # its accesses are known to stay within the bounds, and no more
        inputs, outputs, specs = list(map(with_room, program.inputs, inputs)), None, program.outputs
    if outputs is None:
        outputs = [new_output(bounds_of(spec.shape), spec.dtype) for spec in specs]
    report = [np.zeros(spec.shape, spec.dtype) for spec in program.written[len(specs) + len(state) :]]
    return Call(inputs, (*outputs, *state, *report), [sizes[dim.name] for dim in program.dims])


def check_program(program: object) -> None:
    if not isinstance(program, Program):
        raise Error(f"a Runtime runs a Program, from twc.lower or twc.load, not a {type(program).__name__}")


def _allocate(size: int, zeroed: bool, what: str = "results") -> Array:
    try:
        return aligned_bytes(size, zeroed)
    except (MemoryError, ValueError):
        raise ExecutionError(f"there is not enough memory for {size} bytes of {what}") from None


def new_output(shape: tuple[int, ...], dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size < ALIGNED_FROM_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, _allocate(size, zeroed=False))


def initial_state(program: Program) -> list[Array]:
    """New arrays. The pages of large ones that start as zeros cost nothing until they are written."""
    arrays = [np.ndarray(x.shape, x.dtype, _allocate(x.nbytes, True, "state")) for x in program.stored_state]
    for index, values in program.assembly.initial_state.items():
        arrays[index][...] = values
    return arrays
