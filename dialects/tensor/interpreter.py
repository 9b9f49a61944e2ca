"""Runs tensor ops, named and structured, on NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from xdsl.interpreter import (
    Interpreter,
    InterpreterFunctions,
    PythonValues,
    ReturnedValues,
    impl,
    impl_terminator,
    register_impls,
)

from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.sizes import substituted
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.custom import CustomOp, PinOp
from twc.dialects.tensor.dialect import NAMED_OPS
from twc.dialects.tensor.ops import (
    CheckOp,
    DefineDimOp,
    Form,
    ForOp,
    IfOp,
    NamedOp,
    RequireOp,
    YieldOp,
    form_of,
)
from twc.dialects.tensor.structured import AssembleOp, ExtractOp, FusedOp, GenericOp, OverwriteOp


def _evaluate(self: "TensorFunctions", interpreter: Interpreter, op: Any, args: PythonValues) -> PythonValues:
    if self.sizes:
        form, literals = substituted((form_of(op.result), tuple(op.literals.items())), self.sizes)
        if isinstance(op, NamedOp):  # what the rule had to leave open is decided now
            op.infer(form, [Form(x.shape, x.dtype) for x in args], dict(literals))
        op = op.build((), [form.type], **dict(literals))
    return (op.evaluate(args),)


@register_impls
class TensorFunctions(InterpreterFunctions):
    """No op modifies its operands, so a result may be a view of one."""

    vars().update({op.name: impl(op)(_evaluate) for op in (*NAMED_OPS, GenericOp, OverwriteOp)})

    def __init__(self, sizes: Mapping[str, int] | None = None) -> None:
        self.sizes = dict(sizes or {})

    @impl(AssembleOp)
    def run_assemble(self, interpreter: Interpreter, op: AssembleOp, args: PythonValues) -> PythonValues:
        return (op.evaluate(args, self.sizes),)

    @impl(ExtractOp)
    def run_extract(self, interpreter: Interpreter, op: ExtractOp, args: PythonValues) -> PythonValues:
        return (op.evaluate(args, self.sizes),)

    @impl(RequireOp)
    def run_require(self, interpreter: Interpreter, op: RequireOp, args: PythonValues) -> PythonValues:
        if substituted(op.size, self.sizes) < 0:
            raise ExecutionError(op.message)
        return ()

    @impl(DefineDimOp)
    def run_define_dim(self, interpreter: Interpreter, op: DefineDimOp, args: PythonValues) -> PythonValues:
        if not op.dim.least <= args[0].item() <= op.dim.most:
            raise ExecutionError(op.message)
        self.sizes[op.dim.name] = args[0].item()
        return ()

    @impl(CheckOp)
    def run_check(self, interpreter: Interpreter, op: CheckOp, args: PythonValues) -> PythonValues:
        if not args[0].item():
            raise ExecutionError(op.message)
        return ()

    @impl(IfOp)
    def run_if(self, interpreter: Interpreter, op: IfOp, args: PythonValues) -> PythonValues:
        return interpreter.run_ssacfg_region(op.regions[0 if args[0].item() else 1], ())

    @impl(ForOp)
    def run_for(self, interpreter: Interpreter, op: ForOp, args: PythonValues) -> PythonValues:
        carried = args[1:]
        for iteration in range(args[0].item()):
            if op.keep_going is not None and not carried[op.keep_going].item():
                break
            carried = interpreter.run_ssacfg_region(op.regions[0], (np.array(iteration, np.int64), *carried))
        return carried

    @impl(FusedOp)
    def run_fused(self, interpreter: Interpreter, op: FusedOp, args: PythonValues) -> PythonValues:
        return interpreter.run_ssacfg_region(op.regions[0], ())

    @impl(CustomOp)
    def run_custom(self, interpreter: Interpreter, op: CustomOp, args: PythonValues) -> PythonValues:
        return op.evaluate_all(args, get_target(interpreter.module))

    @impl(PinOp)
    def run_pin(self, interpreter: Interpreter, op: PinOp, args: PythonValues) -> PythonValues:
        return args

    @impl_terminator(YieldOp)
    def run_yield(
        self, interpreter: Interpreter, op: YieldOp, args: PythonValues
    ) -> tuple[ReturnedValues, PythonValues]:
        return ReturnedValues(args), ()
