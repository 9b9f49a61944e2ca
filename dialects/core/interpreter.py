"""The interpreter that runs IR by what its ops mean, through each dialect's `InterpreterFunctions`.

Tensors are NumPy arrays. Buffers are writable NumPy arrays of their shape and type. The memory of the
scalar level is a `sim.memory.Memory`. Opcodes run on a `Machine`, which the package above supplies.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from xdsl import interpreter as xdsl
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error, ExecutionError
from twc.dialects.core.locations import located
from twc.dialects.core.module import functions


class Outcome(NamedTuple):
    """What a run gave."""

    outputs: tuple[Array, ...] = ()
    status: int | float = 0
    memory: Array | None = None
    """The bytes of shared memory at the end of a Scalar Lang program."""
    cycles: int | None = None
    """Only opcodes on a timed target have them."""


class MachineSettings(NamedTuple):
    engine: str = "reference"
    threads: int = 1
    max_steps: int | None = None


@runtime_checkable
class Machine(Protocol):
    """What a pass's context offers if it can run opcodes."""

    def run_opcodes(self, module: ModuleOp, machine: MachineSettings, inputs: Sequence[Array]) -> Outcome: ...


class Halted(Exception):
    """Raised by an op that ends the program."""

    def __init__(self, status: int | float) -> None:
        self.status = status


class _LocatedError(ExecutionError):
    """Names its op already, so the ops around that one pass it on."""


class Interpreter(xdsl.Interpreter):
    """xDSL's interpreter, with one-line errors, a limit on steps, and calls that search nothing."""

    def __init__(
        self, module: ModuleOp, *dialects: xdsl.InterpreterFunctions, max_steps: int | None = None
    ) -> None:
        super().__init__(module)
        self.max_steps = max_steps
        self.steps = 0
        self._functions = {function.sym_name.data: function for function in functions(module)}
        # Imported late, since its package loads many dialects that twc never uses.
        from xdsl.interpreters.func import FuncFunctions

        for implementations in (FuncFunctions(), *dialects):
            self.register_implementations(implementations)

    def get_op_for_symbol(self, symbol: str | SymbolRefAttr) -> Operation:
        return self._functions[symbol if isinstance(symbol, str) else symbol.string_value()]

    def count_step(self) -> None:
        self.steps += 1
        if self.max_steps is not None and self.steps > self.max_steps:
            raise Error(f"stopped after {self.max_steps} steps")

    def _run_op(self, op: Operation, inputs: xdsl.PythonValues) -> xdsl.OpImplResult:
        try:
            self.count_step()
            if (entry := self._impls._impl_dict.get(type(op))) is None:
                raise Error("cannot be run at this level")
            implementations, run = entry
            return run(implementations, self, op, inputs)
        except _LocatedError:
            raise
        except Error as error:
            raise _LocatedError(located(op.location, f"{op.name}: {error}")) from None

    def call(self, function: Operation, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Run a function. Overflow and NaN are results like any other, so NumPy keeps quiet."""
        with np.errstate(all="ignore"):
            return self.call_op(function, tuple(arguments))
