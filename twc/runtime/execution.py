"""Runs programs on one of the engines."""

import importlib
import os
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from twc.dialects.core.elements import Array, DType
from twc.dialects.core.errors import Error
from twc.dialects.target.host import available_cores
from twc.engines.protocol import Executable
from twc.runtime.call import ALIGNED_FROM_BYTES, Call, check_program, new_output
from twc.runtime.program import Program
from twc.runtime.session import Session
from twc.support.arguments import checked_out, whole_number
from twc.support.file_formats import Format
from twc.support.files import check_output

if TYPE_CHECKING:
    from twc.runtime.profile import Profile


ENGINES = ("native", "reference", "rtl")
MOST_THREADS = 1024

_ShapeAndType = tuple[tuple[int, ...], DType]


class Runtime:
    """Executes programs. It may be used from several threads at once.

    `threads` is how many host threads may run a program, by default one for each available CPU. `max_steps`
    stops a program of which one core runs more opcodes than that. The engine "rtl" simulates the target's
    Verilog, and writes each run's waveform to the file `waves`, if that is given.
    """

    def __init__(
        self,
        engine: str = "native",
        threads: int | None = None,
        max_steps: int | None = None,
        *,
        waves: str | os.PathLike[str] | None = None,
    ):
        if not isinstance(engine, str) or engine not in ENGINES:
            raise Error(f"engine must be 'native', 'reference' or 'rtl', not {engine!r}")
        threads = available_cores() if threads is None else whole_number("threads", threads, 1, MOST_THREADS)
        max_steps = None if max_steps is None else whole_number("max_steps", max_steps, 1, 1 << 62)
        if waves is not None:
            if engine != "rtl":
                raise Error(f"a waveform comes from the rtl engine, not the {engine} one")
            check_output(waves, Format.WAVES)
        self._settings = engine, threads, max_steps, *([] if waves is None else [os.path.abspath(waves)])

    @property
    def engine(self) -> str:
        return self._settings[0]

    @property
    def threads(self) -> int:
        return self._settings[1]

    @property
    def max_steps(self) -> int | None:
        return self._settings[2]

    def __repr__(self) -> str:
        return f"Runtime(engine={self.engine!r}, threads={self.threads}, max_steps={self.max_steps})"

    def execute(self, program: Program, *inputs: Any, out: Any = None) -> Any:
        """Run on inputs in order, or on one dict by name. Gives an array, a tuple of them, or an End."""
        try:
            loaded = program.loaded[self._settings]
        except (AttributeError, KeyError):
            loaded = self._load(program)
        executable, names, expected, results, allocate = loaded

        # A small model takes microseconds, so arrays that are already right go straight to the engine.
        arrays: tuple[Any, ...] = inputs
        if len(inputs) == 1 and type(inputs[0]) is dict and len(inputs[0]) == len(names):
            arrays = cast("tuple[Any, ...]", tuple(map(inputs[0].get, names)))
        if results and _are_ready(arrays, expected):
            if out is not None:
                outputs = checked_out(program.outputs, out, arrays)
            elif len(results) == 1:
                shape, dtype = results[0]
                outputs = (allocate(shape, dtype),)
            else:
                outputs = tuple(starmap(allocate, results))
            executable.run(arrays, outputs)
            return outputs[0] if len(outputs) == 1 else outputs

        call = Call.prepare(program, inputs, out)
        return call.result(program, executable.run(*call), out)

    def profile(self, program: Program, *inputs: Any, timeline: int = 0) -> "Profile":
        """Run as `execute` does, and count what each kernel did.

        On a timed target, `timeline` asks for about that many events at most for each unit of each core.
        """
        timeline = whole_number("timeline", timeline, 0, 1 << 30)
        executable = self.executable(program)
        return Call.prepare(program, inputs).profile(program, executable, timeline, self.engine == "rtl")

    def session(self, program: Program) -> Session:
        """Calls through it carry the program's state on, whereas `execute` starts from the initial state."""
        return Session(program, self.executable(program), self.engine == "rtl")

    def executable(self, program: Program) -> Executable:
        """The program as this runtime's engine has loaded it."""
        return self._load(program).executable

    def _load(self, program: Program) -> "_Loaded":
        check_program(program)
        if self._settings not in program.loaded:
            engine = importlib.import_module(f"twc.engines.{self.engine}.engine")
            small = all(spec.nbytes < ALIGNED_FROM_BYTES for spec in program.outputs)
            program.loaded[self._settings] = _Loaded(
                engine.load(program, *self._settings[1:]),
                [spec.name for spec in program.inputs],
                [(spec.shape, np.dtype(spec.dtype.type)) for spec in program.inputs],
                []
                if program.state or program.has_ranges
                else [(spec.shape, spec.dtype) for spec in program.outputs],
                np.empty if small else new_output,
            )
        return program.loaded[self._settings]


class _Loaded(NamedTuple):
    executable: Executable
    input_names: list[str]
    inputs: list[_ShapeAndType]
    outputs: list[_ShapeAndType]
    """Empty if a call needs more than new arrays for these."""
    allocate: Callable[[tuple[int, ...], DType], Array]


def _are_ready(arrays: Sequence[Any], expected: list[_ShapeAndType]) -> bool:
    if len(arrays) != len(expected):
        return False
    for index, (shape, dtype) in enumerate(expected):
        array = arrays[index]
        if type(array) is not np.ndarray or array.dtype is not dtype:
            return False
        if array.shape != shape or not array.flags.c_contiguous:
            return False
    return True
