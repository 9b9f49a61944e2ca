"""What the tile ops mean. Index arithmetic is the scalar dialect's."""

from collections import Counter
from dataclasses import replace
from typing import Any, cast

import numpy as np
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls
from xdsl.ir import Block

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.evaluation import compute
from twc.dialects.core.interface import MemoryPlan, Space
from twc.dialects.core.interpreter import Interpreter as Runner
from twc.dialects.core.view import View
from twc.dialects.scalar.interpreter import ScalarFunctions
from twc.dialects.scalar.ops import ELEMENTWISE
from twc.dialects.sim.memory import Memory
from twc.dialects.target.attribute import get_target
from twc.dialects.tile import ops
from twc.dialects.tile.buffer_type import is_buffer, layout_of
from twc.dialects.tile.nest import NestOp
from twc.dialects.vec.interpreter import VecFunctions

_JUNK = 0x7B
"""Fills new buffers, so that reading what was never written shows in the result."""


def _run_block(interpreter: Interpreter, block: Block, *arguments: Any) -> None:
    interpreter.push_scope()
    interpreter.set_values(zip(block.args, arguments, strict=True))
    for op in block.ops:
        results = interpreter.run_op(op, interpreter.get_values(op.operands))
        interpreter.set_values(zip(op.results, results, strict=True))
    interpreter.pop_scope()


def _view(buffer: View[Array, int] | Array) -> View[Array, int]:
    """A buffer is a view of a flat array, or just an array if it is an argument or a constant. So is a scalar."""
    if isinstance(buffer, View):
        return buffer
    array = np.asarray(buffer)
    return View.dense(array.reshape(-1), array.dtype, array.shape)


def _array(buffer: Any) -> Array:
    view = _view(buffer)
    return view.over(view.base)


@register_impls
class TileFunctions(InterpreterFunctions):
    # The scalar ops that tile IR computes its indices with, none of which needs a memory.
    vars().update(
        {name: getattr(ScalarFunctions, name) for name in ("constant", "check_index", *ELEMENTWISE)}
    )

    @impl(ops.AllocOp)
    def run_alloc(self, interpreter: Interpreter, op: ops.AllocOp, args: PythonValues) -> PythonValues:
        layout = layout_of(op.result)
        junk = np.full(layout.nbytes, _JUNK if layout.dtype.kind != "b" else 1, np.uint8)
        return (ops.whole_view(op.result).on(junk.view(layout.dtype)),)

    @impl(ops.DeallocOp)
    def run_dealloc(self, interpreter: Interpreter, op: ops.DeallocOp, args: PythonValues) -> PythonValues:
        _view(args[0]).base.view(np.uint8)[...] = 1
        return ()

    @impl(ops.ConstantOp)
    def run_constant(self, interpreter: Interpreter, op: ops.ConstantOp, args: PythonValues) -> PythonValues:
        return (np.array(op.values.array, order="C").reshape(layout_of(op.result).static_shape),)

    @impl(ops.ViewOp)
    def run_view(self, interpreter: Interpreter, op: ops.ViewOp, args: PythonValues) -> PythonValues:
        return (op.applied_to(_view(args[0]), map(int, args[1:])),)

    @impl(ops.PackOp)
    def run_pack(self, interpreter: Interpreter, op: ops.PackOp, args: PythonValues) -> PythonValues:
        return (np.array(op.evaluate(_array(args[0])), order="C"),)

    @impl(ops.ForOp)
    def run_for(self, interpreter: Interpreter, op: ops.ForOp, args: PythonValues) -> PythonValues:
        for index in range(int(args[0]), int(args[1]), op.step):
            cast(Runner, interpreter).count_step()  # the block may be empty
            if op.keep_going and not _array(args[2]).item():
                break
            _run_block(interpreter, op.block, np.asarray(index, np.int64))
        return ()

    @impl(ops.IfOp)
    def run_if(self, interpreter: Interpreter, op: ops.IfOp, args: PythonValues) -> PythonValues:
        _run_block(interpreter, op.regions[0 if args[0] else 1].block)
        return ()

    @impl(ops.CheckOp)
    def run_check(self, interpreter: Interpreter, op: ops.CheckOp, args: PythonValues) -> PythonValues:
        if not args[0]:
            raise ExecutionError(op.message)
        return ()

    @impl(NestOp)
    def run_nest(self, interpreter: Interpreter, op: NestOp, args: PythonValues) -> PythonValues:
        _run_block(interpreter, op.block)
        return ()

    @impl(ops.LoadOp)
    def run_load(self, interpreter: Interpreter, op: ops.LoadOp, args: PythonValues) -> PythonValues:
        return (np.array(_array(_view(args[0]).permuted(()))),)

    @impl(ops.FillOp)
    def run_fill(self, interpreter: Interpreter, op: ops.FillOp, args: PythonValues) -> PythonValues:
        _array(args[0])[...] = args[1]
        return ()

    @impl(ops.CopyOp)
    def run_copy(self, interpreter: Interpreter, op: ops.CopyOp, args: PythonValues) -> PythonValues:
        _array(args[0])[...] = _array(args[1])
        return ()

    @impl(ops.ComputeOp)
    def run_compute(self, interpreter: Interpreter, op: ops.ComputeOp, args: PythonValues) -> PythonValues:
        shape, lookups = _view(args[0]).shape, op.operand_lookups
        views = (_view(x) for x in args)
        output, *inputs = (
            replace(x.broadcast(shape), lookups=own) for x, own in zip(views, lookups, strict=True)
        )
        compute(output, inputs, op.body, op.combiner, accumulate=op.accumulate, ordered=op.ordered)
        return ()

    @impl(ops.MatmulOp)
    def run_matmul(self, interpreter: Interpreter, op: ops.MatmulOp, args: PythonValues) -> PythonValues:
        destination, lhs, rhs = map(_array, args[:3])
        product = np.tensordot(lhs.astype(destination.dtype), rhs.astype(destination.dtype), rhs.ndim - 1)
        destination[...] = destination + product if args[3] else product
        return ()

    @impl(ops.CallScalarOp)
    def run_call_scalar(
        self, interpreter: Interpreter, op: ops.CallScalarOp, args: PythonValues
    ) -> PythonValues:
        """Lend the buffers to a memory of the scalar level, and run the function on that."""
        views = {x: _view(given) for x, given in zip(op.operands, args, strict=True) if is_buffer(x)}
        flats = {ops.root_buffer(x): view.base for x, view in views.items()}
        memory = Memory(get_target(interpreter.module), MemoryPlan(), outputs=list(flats.values()))
        addresses = {root: memory.address("output", i) for i, root in enumerate(flats)}
        on_chip: list[tuple[Array, Array]] = []
        ends = Counter[Space]()
        for root, flat in flats.items():
            if (space := layout_of(root).space) != "main":
                addresses[root], ends[space] = ends[space], ends[space] + flat.nbytes
                on_chip.append(
                    (flat.view(np.uint8), memory.bytes(space, addresses[root], flat.nbytes, write=True))
                )
        parameters: list[Any] = []
        for x, given in zip(op.operands, args, strict=True):
            if view := views.get(x):
                parameters.append(addresses[ops.root_buffer(x)] + view.offset * view.base.itemsize)
                parameters += [
                    n for n, size in zip(view.shape, layout_of(x).shape, strict=True) if size is None
                ]
            else:
                parameters.append(given)
        for own, lent in on_chip:
            lent[...] = own
        caller = cast(Runner, interpreter)
        scalars = Runner(caller.module, ScalarFunctions(memory), VecFunctions(), max_steps=caller.max_steps)
        scalars.call(op.function, [memory, *(np.asarray(x, np.int64) for x in parameters)])
        for own, lent in on_chip:
            own[...] = lent
        return ()
