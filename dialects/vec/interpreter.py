"""What the vec ops mean. A vector is an array that is never modified."""

import numpy as np
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls

from twc.dialects.opcode.operand_rules import checked_index
from twc.dialects.vec import ops


@register_impls
class VecFunctions(InterpreterFunctions):
    @impl(ops.AllocateOp)
    def allocate(self, _: Interpreter, op: ops.AllocateOp, args: PythonValues) -> PythonValues:
        length, dtype = ops.form_of(op.result)
        return (np.array(args, dtype) if args else np.zeros(length, dtype),)

    @impl(ops.CopyOp)
    def copy(self, _: Interpreter, op: ops.CopyOp, args: PythonValues) -> PythonValues:
        return args

    @impl(ops.ModifyOp)
    def modify(self, _: Interpreter, op: ops.ModifyOp, args: PythonValues) -> PythonValues:
        vector, index, element = args
        modified = vector.copy()
        modified[checked_index(index, len(vector))] = element
        return (modified,)

    @impl(ops.ReadOp)
    def read(self, _: Interpreter, op: ops.ReadOp, args: PythonValues) -> PythonValues:
        vector, index = args
        return (np.asarray(vector[checked_index(index, len(vector))]),)
