"""Ops that stand beside a program in its module, to set up a machine, feed it, run it and check the result.

%machine = sim.machine(engine = "native") : !sim.machine
%x = sim.input(values = [[1, 2], [3, 4]]) : tensor<2x2xi8>
%run = sim.run(%machine, %x) : !sim.run
sim.expect_output(%run, values = [[7, 10], [15, 22]])
"""

import math
from typing import Any, Literal

import numpy as np
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.ir import ParametrizedAttribute, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    result_def,
    var_operand_def,
)

from twc.dialects.core.elements import INT64, Array, DType
from twc.dialects.core.errors import Error
from twc.dialects.core.op import Op, literal_def, require
from twc.dialects.core.types import INDEX, dtype_of, shape_of
from twc.dialects.core.values import Values, as_array

MOST_ELEMENTS = 1 << 28

Numbers = int | float | tuple[Any, ...] | Values
"""One number for every element, a flat or nested list, or a constant."""


@irdl_attr_definition
class MachineType(ParametrizedAttribute, TypeAttribute):
    name = "sim.machine"


@irdl_attr_definition
class RunType(ParametrizedAttribute, TypeAttribute):
    """What a run gave: outputs, status, memory and cycles, or an error."""

    name = "sim.run"


def _flatten(numbers: Any) -> list[int | float]:
    if type(numbers) is tuple:
        return [number for item in numbers for number in _flatten(item)]
    require(isinstance(numbers, int | float), "'values' holds something other than numbers")
    return [numbers]


def to_array(numbers: Numbers, shape: tuple[int, ...], dtype: DType) -> Array:
    if isinstance(numbers, Values):
        require(numbers.array.dtype == dtype, f"the values are {numbers.array.dtype}, not {dtype}")
        flat = numbers.array.reshape(-1)
    else:
        try:
            flat = as_array(tuple(_flatten(numbers)), dtype)
        except (ValueError, OverflowError) as error:
            raise Error(str(error)) from None
    if isinstance(numbers, int | float):
        return np.full(shape, flat[0], dtype)
    require(flat.size == math.prod(shape), f"{flat.size} values do not fill the shape {list(shape)}")
    return flat.reshape(shape)


class SimOp(Op):
    def verify_(self) -> None:
        require(isinstance(self.parent_op(), ModuleOp), "belongs directly in the module")


@irdl_op_definition
class MachineOp(SimOp):
    """A machine of the module's target. `engine` and `threads` matter only to opcodes."""

    name = "sim.machine"
    result = result_def(MachineType)
    engine = literal_def[str](Literal["reference", "native"], "reference")
    threads = literal_def(int, 1)
    max_steps = literal_def[int](int, 50_000_000)

    def verify_(self) -> None:
        super().verify_()
        require(self.threads > 0 and self.max_steps > 0, "'threads' and 'max_steps' must be positive")


class DataOp(SimOp):
    """Gives a tensor, or an i64 for an argument of a Scalar Lang program."""

    result = result_def()

    @property
    def form(self) -> tuple[tuple[int, ...], DType]:
        type = self.result.type
        return (shape_of(type), dtype_of(type)) if isinstance(type, TensorType) else ((), INT64)

    def verify_(self) -> None:
        super().verify_()
        require(
            isinstance(self.result.type, TensorType) or self.result.type == INDEX, "gives a tensor or an i64"
        )
        require(math.prod(self.form[0]) <= MOST_ELEMENTS, f"gives at most {MOST_ELEMENTS} elements")


@irdl_op_definition
class InputOp(DataOp):
    """A tensor, or an i64 argument of a Scalar Lang program: one number for all elements, or a list."""

    name = "sim.input"
    values = literal_def[Numbers](Numbers)

    def verify_(self) -> None:
        super().verify_()
        shape, dtype = self.form
        to_array(self.values, () if isinstance(self.values, int | float) else shape, dtype)


@irdl_op_definition
class RandomOp(DataOp):
    """Seeded random data: normal floats, any value of an 8-bit integer, and 0 or 1 of a wider one."""

    name = "sim.random"
    seed = literal_def(int, 0)

    def verify_(self) -> None:
        super().verify_()
        require(self.seed >= 0, "'seed' cannot be negative")


@irdl_op_definition
class RunOp(SimOp):
    """Runs the module's public function on inputs, at whatever level it is by then."""

    name = "sim.run"
    machine = operand_def(MachineType)
    inputs = var_operand_def()
    result = result_def(RunType)

    def verify_(self) -> None:
        super().verify_()
        require(
            all(isinstance(x.owner, DataOp) for x in self.inputs), "takes inputs from sim.input or sim.random"
        )


class ReportOp(SimOp):
    """Looks at what a run gave."""

    run = operand_def(RunType)


@irdl_op_definition
class ExpectOutputOp(ReportOp):
    """Checks an output. A float may be off by `tolerance` times the largest expected magnitude."""

    name = "sim.expect_output"
    values = literal_def[Numbers](Numbers)
    index = literal_def(int, 0)
    tolerance = literal_def[float](int | float, 1e-5)

    def verify_(self) -> None:
        super().verify_()
        require(self.index >= 0 and self.tolerance >= 0, "'index' and 'tolerance' cannot be negative")


@irdl_op_definition
class ExpectStatusOp(ReportOp):
    """Checks the status that a Scalar Lang program halts with."""

    name = "sim.expect_status"
    status = literal_def[int | float](bool | int | float)


@irdl_op_definition
class ExpectMemoryOp(ReportOp):
    """Checks the 64-bit words of a Scalar Lang program's memory, from the address `word` on."""

    name = "sim.expect_memory"
    word = literal_def(int)
    values = literal_def(tuple[int, ...])

    def verify_(self) -> None:
        super().verify_()
        require(self.word >= 0, "'word' cannot be negative")


@irdl_op_definition
class ExpectCyclesOp(ReportOp):
    """Checks that the modelled cycles lie between two bounds. Only opcodes have cycles to check."""

    name = "sim.expect_cycles"
    at_least = literal_def(int, 0)
    at_most = literal_def(int)


@irdl_op_definition
class ExpectErrorOp(ReportOp):
    """Checks that the run stops with an error whose text contains `message`."""

    name = "sim.expect_error"
    message = literal_def(str, "")


@irdl_op_definition
class PrintOp(ReportOp):
    """Prints all that a run gave, as comments."""

    name = "sim.print"
