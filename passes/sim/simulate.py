"""Needs a module at any level, with sim ops beside its functions. Leaves it as it is, or fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from twc.dialects.core.elements import Array
from twc.dialects.core.interpreter import Interpreter, MachineSettings, Outcome
from twc.dialects.core.op import require
from twc.dialects.sim.interpreter import SimFunctions
from twc.dialects.sim.ops import RunOp, SimOp


def interpret(
    module: ModuleOp, ops: Sequence[SimOp], run: Callable[[MachineSettings, Sequence[Array]], Outcome]
) -> None:
    interpreter = Interpreter(module, SimFunctions(run))
    for op in ops:
        results = interpreter.run_op(op, interpreter.get_values(op.operands))
        interpreter.set_values(zip(op.results, results, strict=True))


@dataclass(frozen=True)
class Simulate(ModulePass):
    """Run the program as its sim ops say, and check what they expect.

    `simulate{engine=native}` overrides the engine of every machine.
    """

    name = "simulate"

    engine: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from twc.passes.sim.run import run  # every level's interpreter, which compiling does not need

        def run_once(machine: MachineSettings, inputs: Sequence[Array]) -> Outcome:
            return run(ctx, op, machine._replace(engine=self.engine or machine.engine), inputs)

        require(self.engine in (None, "reference", "native"), "simulate: the engine is reference or native")
        ops = [each for each in op.ops if isinstance(each, SimOp)]
        require(any(isinstance(each, RunOp) for each in ops), "simulate: the module has no sim.run")
        interpret(op, ops, run_once)
