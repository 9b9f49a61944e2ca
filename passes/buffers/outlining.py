"""Turns nests on buffers into calls of kernels, with one kernel for all the nests of one structure."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, SSAValue

from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import KernelInfo
from twc.dialects.core.locations import fuse_locations, located, sources
from twc.dialects.core.module import KERNEL_INFO, functions, make_function
from twc.dialects.opcode.timing import matrix_type
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.custom import CustomOp
from twc.dialects.tile import lang as tl
from twc.dialects.tile.lang.emitter import Kernel, building, emit, nested, scope
from twc.dialects.tile.ops import CONSTANT_ARGUMENTS, NestOp
from twc.passes.kernel.kernels import emit_stage
from twc.passes.kernel.stages import Nest, Operand


class Outliner:
    def __init__(self, module: ModuleOp, before: FuncOp) -> None:
        self.module, self.before, self.target = module, before, get_target(module)
        self.taken = {function.sym_name.data for function in functions(module)}
        self.kernels: dict[Any, str] = {}
        self.custom_macs: dict[Any, Counter[tuple[DType, bool]]] = {}

    def call(self, nest: Nest, names: Mapping[SSAValue, str]) -> None:
        """Build a call that runs the nest. `names` has the program's inputs, outputs and constants."""
        arguments = [buffer for buffer in nest.buffers if buffer not in nest.temporaries]
        key = nest.anonymous(), tuple(buffer.type for buffer in arguments)
        location = fuse_locations(stage.location for stage in nest.stages)
        if key not in self.kernels:
            kernel = self._kernel(nest, arguments, location)
            kernel.location = location
            self.module.body.block.insert_op_before(kernel, self.before)
            self.kernels[key] = kernel.sym_name.data
        _call(self.kernels[key], arguments, location, _describe(nest, names))

    def call_custom(self, op: CustomOp, buffers: list[SSAValue]) -> None:
        """Build a call of the user's kernel on the op's outputs and then its inputs."""
        key = op.op, repr(op.options), len(op.results), tuple(buffer.type for buffer in buffers)
        if key not in self.kernels:
            self.kernels[key] = self._unused(re.sub(r"\W|^(?=\d)", "_", op.op, flags=re.ASCII))
            try:
                built = op.kernel(self.kernels[key], self.target)
            except Error as error:
                raise type(error)(located(op.location, str(error))) from error
            for function in functions(built.module):
                function.detach()
                self.module.body.block.insert_op_before(function, self.before)
            self.custom_macs[key] = built.macs
        every, on_matrix_unit = Counter[str](), Counter[str]()
        for (dtype, is_on_matrix_unit), count in self.custom_macs[key].items():
            every[matrix_type(dtype)] += count
            on_matrix_unit[matrix_type(dtype)] += count * is_on_matrix_unit
        types = tuple(every.items()), tuple((+on_matrix_unit).items())
        info = KernelInfo((), every.total(), *types, schedule=f"the kernel of {op.op}")
        _call(self.kernels[key], buffers, op.location, info)

    def _kernel(self, nest: Nest, arguments: list[SSAValue], location: LocationAttr) -> FuncOp:
        block, body = Block(arg_types=[buffer.type for buffer in arguments]), Block()
        roots: dict[Any, SSAValue] = dict(zip(arguments, block.args, strict=True))

        def in_kernel(view: Operand) -> tl.View:
            if view.base not in roots:
                roots[view.base] = tl.alloc([view.footprint()], view.dtype, "main").base
            return tl.View.of(view.on(roots[view.base]))

        with building(block, Kernel(self.target), location):
            emit(NestOp, blocks=[body], loops=nest.loops, tiles=nest.tiles)
            with nested(body):
                for stage in nest.stages:
                    with tl.at(stage.location):
                        output, *inputs = map(in_kernel, stage.views)
                        emit_stage(stage, output, inputs)
        block.add_op(ReturnOp())
        kernel = make_function(self._name(nest), block, private=True)
        CONSTANT_ARGUMENTS.set(
            kernel, tuple(i for i, buffer in enumerate(arguments) if buffer in nest.constants)
        )
        return kernel

    def _name(self, nest: Nest) -> str:
        if any(stage.contraction for stage in nest.stages):
            return self._unused("product")
        return self._unused("reduce" if any(stage.reduced for stage in nest.stages) else "map")

    def _unused(self, stem: str) -> str:
        name = f"{stem}{len(self.kernels)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def _call(kernel: str, arguments: list[SSAValue], location: LocationAttr, info: KernelInfo) -> None:
    call = CallOp(kernel, arguments, [])
    call.location = location
    KERNEL_INFO.set(call, info._replace(nodes=tuple(sources(location))))
    scope().block.add_op(call)


def _describe(nest: Nest, names: Mapping[SSAValue, str]) -> KernelInfo:
    macs: Counter[str] = Counter()
    touched: dict[str, int] = {}
    for stage in nest.stages:
        if stage.contraction:
            macs[matrix_type(stage.factor_type)] += stage.points
        for view in stage.views:
            if name := names.get(view.base):
                touched[name] = max(touched.get(name, 0), view.footprint() * view.dtype.itemsize)
    return KernelInfo(macs=macs.total(), mac_types=tuple(macs.items()), touched=tuple(touched.items()))
