"""Runs a module's entry function: opcodes on the context's machine, other levels by their ops' meaning."""

from collections.abc import Sequence

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from twc.dialects.core.binding import Binder, at_real_size, next_sizes, shape_at, state_in, with_room
from twc.dialects.core.elements import INT64, Array
from twc.dialects.core.entry import initial_state_of, signature_of
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Signature
from twc.dialects.core.interpreter import Halted, Interpreter, Machine, MachineSettings, Outcome
from twc.dialects.core.module import MEMORY_PLAN, entry_function
from twc.dialects.core.op import require
from twc.dialects.core.sizes import bounds_of
from twc.dialects.scalar.interpreter import ScalarFunctions
from twc.dialects.sim.memory import Memory
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.interpreter import TensorFunctions
from twc.dialects.tile.interpreter import TileFunctions
from twc.dialects.vec.interpreter import VecFunctions
from twc.passes.pipeline import level_of
from twc.passes.user_dialects import foreign_ops, lowering_passes


def run(context: Context, module: ModuleOp, machine: MachineSettings, inputs: Sequence[Array]) -> Outcome:
    try:
        return _run(context, module, machine, inputs)
    except MemoryError:
        raise Error("there is not enough memory to run the program at this level") from None
    except RecursionError:
        raise Error("its calls nest too deeply to run at this level: lower it to opcodes first") from None


def _run(context: Context, module: ModuleOp, machine: MachineSettings, inputs: Sequence[Array]) -> Outcome:
    if foreign_ops(module):  # a user's op means what its lowering gives
        module = module.clone()
        for step in lowering_passes(module):
            step.apply(context, module)
    function, level = entry_function(module), level_of(module)
    signature = signature_of(function)
    sizes = _checked_sizes(signature, inputs)
    if level == "opcode":
        if not isinstance(context, Machine):
            raise Error("opcodes run only in the context of twc-opt or IR.apply")
        return context.run_opcodes(module, machine, inputs)
    if level == "scalar":
        return _run_scalars(module, function, signature, machine, inputs, sizes)
    if signature is None:
        raise Error("the public function needs a twc.signature, to tell its inputs from its outputs")
    if level == "tensor":
        functions = TensorFunctions(sizes)
        interpreter = Interpreter(module, functions, max_steps=machine.max_steps)
        results = interpreter.call(function, (*inputs, *_new_state(function, signature)))
        arrays, count = tuple(map(np.asarray, results)), len(signature.outputs)
        return Outcome(
            (*arrays[:count], *state_in(signature, arrays[count:], next_sizes(signature, functions.sizes)))
        )
    outputs = _new_outputs(function, signature)
    numbers = (np.array(sizes[dim.name], INT64) for dim in signature.dims)
    arguments = (*map(with_room, signature.inputs, inputs), *outputs, *numbers)
    Interpreter(module, TileFunctions(), max_steps=machine.max_steps).call(function, arguments)
    return Outcome(_results(signature, outputs, sizes))


def _results(signature: Signature, written: Sequence[Array], sizes: dict[str, int]) -> tuple[Array, ...]:
    outputs, sizes = at_real_size(signature, written, sizes)
    return *outputs, *state_in(signature, written[len(outputs) :], next_sizes(signature, sizes))


def _checked_sizes(signature: Signature | None, inputs: Sequence[Array]) -> dict[str, int]:
    if signature is None:
        return {}
    count = len(signature.inputs)
    require(len(inputs) == count, f"the program takes {count} inputs, not {len(inputs)}")
    sizes = (
        Binder(signature.inputs, signature.kept_dims).sizes([x.shape for x in inputs])
        if signature.dims
        else {}
    )
    for spec, array in zip(signature.inputs, inputs, strict=True):
        require(
            (array.shape, array.dtype) == (shape_at(spec.shape, sizes), spec.dtype),
            f"the input {spec.name} is {spec.dtype}{list(spec.shape)}, not {array.dtype}{list(array.shape)}",
        )
    return sizes


def _new_state(function: FuncOp, signature: Signature) -> list[Array]:
    initial = initial_state_of(function)
    return [
        np.full(x.shape, initial.get(index, 0), x.dtype) for index, x in enumerate(signature.stored_state)
    ]


def _new_outputs(function: FuncOp, signature: Signature) -> tuple[Array, ...]:
    """A simulation counts the state as further outputs."""
    written = [np.zeros(bounds_of(spec.shape), spec.dtype) for spec in signature.written]
    first = len(signature.outputs)
    written[first : first + len(signature.state)] = _new_state(function, signature)
    return tuple(written)


def arguments_of(inputs: Sequence[Array]) -> list[int]:
    """The inputs of a program without a signature."""
    require(all((x.shape, x.dtype) == ((), INT64) for x in inputs), "a Scalar Lang program takes only i64")
    return [int(x) for x in inputs]


def _run_scalars(
    module: ModuleOp,
    function: FuncOp,
    signature: Signature | None,
    machine: MachineSettings,
    inputs: Sequence[Array],
    sizes: dict[str, int],
) -> Outcome:
    target, plan = get_target(module), MEMORY_PLAN.get(function)
    outputs = _new_outputs(function, signature) if signature else ()
    memory = (
        Memory(target, plan, inputs, outputs, arguments=[sizes[dim.name] for dim in signature.dims])
        if signature
        else Memory(target, plan, arguments=arguments_of(inputs))
    )
    interpreter = Interpreter(module, ScalarFunctions(memory), VecFunctions(), max_steps=machine.max_steps)
    status = 0
    try:
        interpreter.call(function, [memory])
    except Halted as halted:
        status = halted.status
    outputs = _results(signature, outputs, sizes) if signature else ()
    return Outcome(outputs, status, None if signature else memory.shared)
