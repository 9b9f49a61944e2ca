"""Turns nests on buffers into calls of kernels, with one kernel for all the nests of one structure."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, SSAValue

from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import KernelInfo
from twc.dialects.core.locations import fuse_locations, located, sources
from twc.dialects.core.module import KERNEL_INFO, TRUSTED, functions, make_function
from twc.dialects.opcode.timing import matrix_type
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.custom import CustomOp
from twc.dialects.tile import builder as tile
from twc.dialects.tile.emitter import emit, nested
from twc.dialects.tile.ops import CONSTANT_ARGUMENTS, NestOp
from twc.passes.kernel.kernels import emit_stage
from twc.passes.kernel.stages import Nest, Ref


class Outliner:
    def __init__(self, module: ModuleOp, before: FuncOp) -> None:
        self.module, self.before = module, before
        self.taken = {function.sym_name.data for function in functions(module)}
        self.kernels: dict[Any, str] = {}
        self.custom_macs: dict[Any, Counter[tuple[DType, bool]]] = {}

    def call(self, nest: Nest, names: Mapping[SSAValue, str]) -> CallOp:
        """A call that runs the nest. `names` has the program's inputs, outputs and constants."""
        arguments = [buffer for buffer in nest.buffers if buffer not in nest.temporaries]
        key = nest.anonymous(), tuple(buffer.type for buffer in arguments)
        location = fuse_locations(stage.location for stage in nest.stages)
        if key not in self.kernels:
            kernel = self._kernel(nest, arguments)
            kernel.location = location
            self.module.body.block.insert_op_before(kernel, self.before)
            self.kernels[key] = kernel.sym_name.data
        call = CallOp(self.kernels[key], arguments, [])
        call.location = location
        KERNEL_INFO.set(call, _describe(nest, names)._replace(nodes=tuple(sources(location))))
        return call

    def call_custom(self, op: CustomOp, buffers: list[SSAValue]) -> CallOp:
        """A call of the user's kernel on the op's outputs and then its inputs."""
        key = op.op, repr(op.options), len(op.results), tuple(buffer.type for buffer in buffers)
        if key not in self.kernels:
            self.kernels[key] = self._unused(re.sub(r"\W|^(?=\d)", "_", op.op, flags=re.ASCII))
            try:
                built = op.kernel(self.kernels[key], get_target(self.module))
            except Error as error:
                raise type(error)(located(op.location, str(error))) from error
            for function in functions(built.module):
                function.detach()
                self.module.body.block.insert_op_before(function, self.before)
            self.custom_macs[key] = built.macs
        call = CallOp(self.kernels[key], buffers, [])
        call.location = op.location
        every, on_matrix_unit = Counter[str](), Counter[str]()
        for (dtype, is_on_matrix_unit), count in self.custom_macs[key].items():
            every[matrix_type(dtype)] += count
            on_matrix_unit[matrix_type(dtype)] += count * is_on_matrix_unit
        types = tuple(every.items()), tuple((+on_matrix_unit).items())
        KERNEL_INFO.set(
            call,
            KernelInfo(tuple(sources(op.location)), every.total(), *types, schedule=f"the kernel of {op.op}"),
        )
        return call

    def _kernel(self, nest: Nest, arguments: list[SSAValue]) -> FuncOp:
        block, body = Block(arg_types=[buffer.type for buffer in arguments]), Block()
        roots: dict[Any, SSAValue] = dict(zip(arguments, block.args, strict=True))

        def window(ref: Ref, extents: tuple[int, ...]) -> tile.Buffer:
            if ref.buffer not in roots:
                roots[ref.buffer] = tile.alloc([ref.footprint(extents)], ref.dtype).root
            return tile.Buffer(roots[ref.buffer], extents, ref.strides, ref.offset)

        with tile.building(block, fuse_locations(stage.location for stage in nest.stages)):
            emit(NestOp, blocks=[body], loops=nest.loops, tiles=nest.tiles)
            with nested(body):
                for stage in nest.stages:
                    with tile.at(stage.location):
                        output, *inputs = (window(ref, stage.extents) for ref in stage.refs)
                        emit_stage(stage, output, inputs)
        block.add_op(ReturnOp())
        kernel = make_function(self._name(nest), block, private=True)
        TRUSTED.set(kernel, True)
        CONSTANT_ARGUMENTS.set(
            kernel, tuple(i for i, buffer in enumerate(arguments) if buffer in nest.constants)
        )
        return kernel

    def _name(self, nest: Nest) -> str:
        stages = nest.stages
        kind = (
            "product"
            if any(s.contraction for s in stages)
            else "reduce"
            if any(s.reduced for s in stages)
            else "map"
        )
        return self._unused(kind)

    def _unused(self, stem: str) -> str:
        name = f"{stem}{len(self.kernels)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def _describe(nest: Nest, names: Mapping[SSAValue, str]) -> KernelInfo:
    macs: Counter[str] = Counter()
    touched: dict[str, int] = {}
    for stage in nest.stages:
        if stage.contraction:
            macs[matrix_type(stage.inputs[0].dtype)] += stage.points
        for ref in stage.refs:
            if name := names.get(ref.buffer):
                touched[name] = max(touched.get(name, 0), ref.footprint(stage.extents) * ref.dtype.itemsize)
    return KernelInfo(macs=macs.total(), mac_types=tuple(macs.items()), touched=tuple(touched.items()))
