"""What the sim ops do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls

from twc.dialects.core.elements import INT64, Array
from twc.dialects.core.errors import Error, ExecutionError
from twc.dialects.core.interpreter import MachineSettings, Outcome
from twc.dialects.core.op import require
from twc.dialects.sim import ops
from twc.dialects.sim.data import difference, random_array
from twc.dialects.target.attribute import get_target


def expects_error(run: ops.RunOp) -> bool:
    return any(isinstance(use.operation, ops.ExpectErrorOp) for use in run.result.uses)


def _outcome(args: PythonValues) -> Outcome:
    if isinstance(args[0], ExecutionError):
        raise Error(f"the run failed: {args[0]}")
    return args[0]


@register_impls
class SimFunctions(InterpreterFunctions):
    """A run's value is its Outcome, or the error that was expected of it."""

    def __init__(self, run: Callable[[MachineSettings, Sequence[Array]], Outcome]) -> None:
        self.run = run

    @impl(ops.MachineOp)
    def run_machine(self, interpreter: Interpreter, op: ops.MachineOp, args: PythonValues) -> tuple[Any]:
        return (MachineSettings(op.engine, op.threads, op.max_steps),)

    @impl(ops.InputOp)
    def run_input(self, interpreter: Interpreter, op: ops.InputOp, args: PythonValues) -> tuple[Any]:
        return (ops.to_array(op.values, *op.form),)

    @impl(ops.RandomOp)
    def run_random(self, interpreter: Interpreter, op: ops.RandomOp, args: PythonValues) -> tuple[Any]:
        return (random_array(*op.form, op.seed),)

    @impl(ops.RunOp)
    def run_run(self, interpreter: Interpreter, op: ops.RunOp, args: PythonValues) -> tuple[Any]:
        try:
            return (self.run(args[0], args[1:]),)
        except ExecutionError as error:
            if not expects_error(op):
                raise
            return (error,)

    @impl(ops.ExpectOutputOp)
    def expect_output(
        self, interpreter: Interpreter, op: ops.ExpectOutputOp, args: PythonValues
    ) -> tuple[()]:
        outputs = _outcome(args).outputs
        require(op.index < len(outputs), f"the program has no output {op.index}")
        actual = outputs[op.index]
        problem = difference(actual, ops.to_array(op.values, actual.shape, actual.dtype), op.tolerance)
        require(problem is None, f"output {op.index} {problem}")
        return ()

    @impl(ops.ExpectStatusOp)
    def expect_status(
        self, interpreter: Interpreter, op: ops.ExpectStatusOp, args: PythonValues
    ) -> tuple[()]:
        status = _outcome(args).status
        both_nan = status != status and op.status != op.status
        require(status == op.status or both_nan, f"the status is {status}, not {op.status}")
        return ()

    @impl(ops.ExpectMemoryOp)
    def expect_memory(
        self, interpreter: Interpreter, op: ops.ExpectMemoryOp, args: PythonValues
    ) -> tuple[()]:
        memory = _outcome(args).memory
        if memory is None:
            raise Error("only a Scalar Lang program leaves its memory")
        words = memory[: memory.size // 8 * 8].view(INT64)
        for word, expected in enumerate(op.values, op.word):
            require(word < words.size, f"the memory ends before word {word:#x}")
            require(int(words[word]) == expected, f"word {word:#x} is {words[word]}, not {expected}")
        return ()

    @impl(ops.ExpectCyclesOp)
    def expect_cycles(
        self, interpreter: Interpreter, op: ops.ExpectCyclesOp, args: PythonValues
    ) -> tuple[()]:
        cycles, target = _outcome(args).cycles, get_target(op)
        require(target.timed, f"the target {target.name} has no scratchpad, and so no modelled cycles")
        if cycles is None:
            interpreter.print("// cycles: not checked, as the program is not yet opcodes")
        else:
            require(cycles >= op.at_least, f"the run took {cycles} cycles, fewer than {op.at_least}")
            require(cycles <= op.at_most, f"the run took {cycles} cycles, more than {op.at_most}")
        return ()

    @impl(ops.ExpectErrorOp)
    def expect_error(self, interpreter: Interpreter, op: ops.ExpectErrorOp, args: PythonValues) -> tuple[()]:
        require(isinstance(args[0], ExecutionError), "the run ended without an error")
        require(op.message in str(args[0]), f"the run ended with another error: {args[0]}")
        return ()

    @impl(ops.PrintOp)
    def run_print(self, interpreter: Interpreter, op: ops.PrintOp, args: PythonValues) -> tuple[()]:
        outcome = _outcome(args)
        lines = [f"output {i}: {np.array2string(x, separator=', ')}" for i, x in enumerate(outcome.outputs)]
        lines += [] if outcome.outputs else [f"status: {outcome.status}"]
        lines += [] if outcome.cycles is None else [f"cycles: {outcome.cycles}"]
        for line in "\n".join(lines).splitlines():
            interpreter.print(f"// {line}")
        return ()
