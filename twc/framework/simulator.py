"""The machine that the sim dialect drives: opcode IR, assembled and run on an engine."""

from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from twc.dialects.core.elements import UINT8, Array
from twc.dialects.core.interpreter import MachineSettings, Outcome
from twc.dialects.opcode.assemble import assemble
from twc.dialects.opcode.ops import is_allocated
from twc.dialects.target.attribute import get_target
from twc.passes.pipeline import passes_to
from twc.passes.sim.run import arguments_of
from twc.runtime.execution import Runtime
from twc.runtime.program import Program


def run_opcodes(
    context: Context, module: ModuleOp, machine: MachineSettings, inputs: Sequence[Array]
) -> Outcome:
    if not is_allocated(module):  # an engine has only the target's registers
        module = module.clone()
        for step in passes_to(module, "opcode"):
            step.apply(context, module)
    program = Program(assemble(module), get_target(module))
    runtime = Runtime(machine.engine, threads=machine.threads, max_steps=machine.max_steps)
    if program.assembly.signature is None:
        profile = runtime.profile(program, *arguments_of(inputs))
        return Outcome((), profile.outputs.status, profile.outputs.memory.view(UINT8), profile.cycles)
    session = runtime.session(program)
    profile = session.profile(*inputs)
    outputs = profile.outputs if isinstance(profile.outputs, tuple) else (profile.outputs,)
    return Outcome((*outputs, *session.state.values()), cycles=profile.cycles)
