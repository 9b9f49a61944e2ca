"""Verifies a whole module in linear time: each op's own rules, and the rules that hold between ops.

- A value is defined before it is used, in the same block or one around it.
- A function has a body and a name of its own, and no function calls itself, even through others.
- A call matches its callee's type.
- Annotations hold values of their types, and a signature matches its function.
- A function's tensors, and the nesting of branches and loops, are within the limits.
- No op uses a version of memory that is superseded.
"""

import graphlib

from xdsl.dialects.builtin import ModuleOp, TensorType, UnregisteredOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import DiagnosticException

from twc.dialects.base import verify
from twc.dialects.entry import check_signature
from twc.dialects.errors import Error, VerificationError
from twc.dialects.limits import MAX_IR_NESTING, MAX_TENSOR_NESTING
from twc.dialects.locations import located
from twc.dialects.module import KERNEL_INFO, MEMORY_PLAN, SIGNATURE, TRUSTED, calls, functions
from twc.dialects.opcode.verifier import check_flat_code
from twc.dialects.scalar.memory import check_versions
from twc.dialects.target_attribute import get_target
from twc.dialects.types import shape_of


def verify_module(module: ModuleOp) -> None:
    get_target(module)
    by_name: dict[str, FuncOp] = {}
    for function in functions(module):
        if by_name.setdefault(function.sym_name.data, function) is not function:
            raise _failure(function, f"@{function.sym_name.data} is defined twice")
    _check_dominance(module.body.block, set())
    for op in module.ops:
        if isinstance(op, FuncOp):
            _verify_function(op, by_name)
        elif not isinstance(op, UnregisteredOp):
            verify(op)
    _check_no_recursion(by_name)
    check_flat_code(module)


def _failure(op: Operation, message: str) -> VerificationError:
    return VerificationError(located(op.location, f"{op.name}: {message}"))


def _check_dominance(block: Block, defined: set[SSAValue], depth: int = -1) -> None:
    defined.update(block.args)
    for op in block.ops:
        if not defined.issuperset(op.operands):
            raise _failure(op, "uses a value that is not defined before it")
        if isinstance(op, FuncOp | ModuleOp) and not isinstance(block.parent_op(), ModuleOp):
            raise _failure(op, "belongs directly in the module")
        if isinstance(op, ReturnOp) and not isinstance(block.parent_op(), FuncOp):
            raise _failure(op, "belongs directly in a function")
        if op.regions and depth >= (
            most := MAX_TENSOR_NESTING if op.dialect_name() == "tensor" else MAX_IR_NESTING
        ):
            raise _failure(op, f"branches and loops nest more than {most} deep")
        for region in op.regions:
            for inner in region.blocks:
                _check_dominance(inner, set() if isinstance(op, FuncOp) else defined, depth + 1)
        defined.update(op.results)
    defined.difference_update(block.args, *(op.results for op in block.ops))


def _verify_function(function: FuncOp, by_name: dict[str, FuncOp]) -> None:
    if len(function.body.blocks) != 1:
        raise _failure(function, "needs a body of one block")
    block = function.body.block
    for op in block.ops:
        # xDSL would search the module for the callee of each call.
        if isinstance(op, CallOp):
            _verify_call(op, by_name)
        elif not isinstance(op, UnregisteredOp):
            verify(op)
    if block.last_op is None or not block.last_op.has_trait(IsTerminator):
        raise _failure(function, "has a block that lacks its terminator")
    try:
        function.verify_()
    except DiagnosticException as error:
        raise _failure(function, str(error)) from None
    for annotation in (SIGNATURE, MEMORY_PLAN, TRUSTED):
        annotation.get(function)
    for type in (*function.function_type.inputs, *function.function_type.outputs):
        if isinstance(type, TensorType):
            try:
                shape_of(type)
            except Error as error:
                raise _failure(function, str(error)) from None
    check_signature(function)
    check_versions(block)


def _verify_call(call: CallOp, by_name: dict[str, FuncOp]) -> None:
    callee = by_name.get(call.callee.string_value())
    if callee is None:
        raise _failure(call, f"there is no function {call.callee}")
    expected = callee.function_type
    if (expected.inputs.data, expected.outputs.data) != (call.operand_types, call.result_types):
        raise _failure(call, f"does not match the type of {call.callee}, {expected}")
    KERNEL_INFO.get(call)


def _check_no_recursion(by_name: dict[str, FuncOp]) -> None:
    callees = {name: {call.callee.string_value() for call in calls(f)} for name, f in by_name.items()}
    try:
        graphlib.TopologicalSorter(callees).prepare()
    except graphlib.CycleError as error:
        name = error.args[1][0]
        raise _failure(by_name[name], f"@{name} calls itself, and twc has no recursion") from None
