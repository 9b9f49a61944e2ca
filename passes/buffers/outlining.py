"""Turns nests on buffers into calls of kernels, with one kernel for all the nests of one structure."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, SSAValue

from twc.dialects.core.body import Body
from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import KernelInfo
from twc.dialects.core.locations import fuse_locations, located, sources
from twc.dialects.core.module import KERNEL_INFO, functions, make_function
from twc.dialects.core.sizes import Dim, Size, dims_in, greatest, is_static, least, most_of, with_sizes
from twc.dialects.core.types import INDEX
from twc.dialects.core.view import View
from twc.dialects.opcode.timing import matrix_type
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.custom import CustomOp
from twc.dialects.tile import lang as tl
from twc.dialects.tile.lang.emitter import Kernel, building, emit, nested, scope
from twc.dialects.tile.nest import CONSTANT_ARGUMENTS, SEVEN_BIT_ARGUMENTS, SHARED_ARGUMENTS, NestOp
from twc.passes.kernel.decoding import factor_type_of
from twc.passes.kernel.kernels import emit_stage
from twc.passes.kernel.moves import build_move
from twc.passes.kernel.stages import Nest, Operand, Stage


class Outliner:
    def __init__(self, module: ModuleOp, before: FuncOp) -> None:
        self.module, self.before, self.target = module, before, get_target(module)
        self.taken = {function.sym_name.data for function in functions(module)}
        self.kernels: dict[Any, str] = {}
        self.custom_macs: dict[Any, Counter[tuple[DType, bool]]] = {}

    def call(self, nest: Nest, names: Mapping[SSAValue, str]) -> None:
        """Build a call that runs the nest. `names` has the program's inputs, outputs and constants."""
        arguments = [buffer for buffer in nest.buffers if buffer not in nest.temporaries]
        sizes, info = nest.sizes, _describe(nest.stages, names)
        nest = nest.resized(lambda size: Dim(f"n{sizes.index(size)}", size.most, max(size.least, 0)))
        key = nest.anonymous(), tuple(buffer.type for buffer in arguments)
        location = fuse_locations(stage.location for stage in nest.stages)
        if key not in self.kernels:
            kernel = self._kernel(nest, arguments, location)
            kernel.location = location
            self.module.body.block.insert_op_before(kernel, self.before)
            self.kernels[key] = kernel.sym_name.data
        _call(self.kernels[key], [*arguments, *map(tl.index_value, sizes)], location, info)

    def call_move(self, destination: Operand, source: Operand, names: Mapping[SSAValue, str]) -> None:
        """Build a call that copies between views whose offsets or strides are sizes."""
        views, location = (destination, source), scope().location or UNKNOWN_LOC
        dims = dims_in(tuple((x.extents, x.access) for x in views))
        key = tuple(x.on(x.base.type) for x in views)
        if key not in self.kernels:
            block = Block(arg_types=[destination.base.type, source.base.type, *[INDEX] * len(dims)])
            with building(block, Kernel(self.target, sizes=_named(dims, block)), location):
                build_move(destination.on(block.args[0]), source.on(block.args[1]))
            block.add_op(ReturnOp())
            kernel = make_function(self._unused("move"), block, private=True)
            kernel.location = location
            self.module.body.block.insert_op_before(kernel, self.before)
            self.kernels[key] = kernel.sym_name.data
        moved = (View(x.base, x.dtype, (x.size,), (1,)) for x in views)
        info = _describe([Stage(next(moved), (next(moved),), Body((source.dtype,)))], names)
        operands = [destination.base, source.base, *map(tl.index_value, dims)]
        _call(self.kernels[key], operands, location, info._replace(schedule="copy"))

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
        block, body = Block(arg_types=[*(x.type for x in arguments), *[INDEX] * len(nest.sizes)]), Block()
        roots: dict[Any, SSAValue] = dict(zip(arguments, block.args, strict=False))

        def in_kernel(view: Operand) -> tl.View:
            if view.base not in roots:
                roots[view.base] = tl.alloc([nest.room_for(view.base)], view.dtype, "main").base
            return tl.View.of(view.on(roots[view.base]))

        with building(block, Kernel(self.target, sizes=_named(nest.sizes, block)), location):
            sizes, ranges = block.args[len(arguments) :], tuple((x.least, x.most) for x in nest.sizes)
            emit(NestOp, sizes, blocks=[body], loops=nest.loops, tiles=nest.tiles, ranges=ranges)
            with nested(body):
                for stage in nest.stages:
                    with tl.at(stage.location):
                        output, *inputs = map(in_kernel, stage.views)
                        emit_stage(stage, output, inputs)
        block.add_op(ReturnOp())
        kernel = make_function(self._name(nest), block, private=True)
        for annotation, buffers in (
            (CONSTANT_ARGUMENTS, nest.constants),
            (SEVEN_BIT_ARGUMENTS, nest.seven_bits),
            (SHARED_ARGUMENTS, nest.shared),
        ):
            annotation.set(kernel, tuple(i for i, buffer in enumerate(arguments) if buffer in buffers))
        return kernel

    def _name(self, nest: Nest) -> str:
        if any(factor_type_of(stage) or stage.unrolled for stage in nest.stages):
            return self._unused("product")
        return self._unused("reduce" if any(stage.reduced for stage in nest.stages) else "map")

    def _unused(self, stem: str) -> str:
        name = f"{stem}{len(self.kernels)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


def _named(dims: Sequence[Any], block: Block) -> dict[str, tl.Int]:
    """A kernel's last arguments."""
    return {dim.name: tl.Index.of(x) for dim, x in zip(dims[::-1], block.args[::-1], strict=False)}


def _call(kernel: str, arguments: list[SSAValue], location: LocationAttr, info: KernelInfo) -> None:
    call = CallOp(kernel, arguments, [])
    call.location = location
    KERNEL_INFO.set(call, info._replace(nodes=tuple(sources(location))))
    scope().block.add_op(call)


def _elements(view: Operand) -> int:
    """How many different ones it reaches at its real size."""
    if is_static(view.extents):
        return view.footprint()
    if view.lookups:
        return least(view.footprint(), view.size)
    moving = view.permuted([d for d, stride in enumerate(view.strides) if stride])
    return view.footprint() * moving.size // math.prod(moving.bounds)


def _describe(stages: Sequence[Stage], names: Mapping[SSAValue, str]) -> KernelInfo:
    macs: Counter[str] = Counter()
    touched: dict[str, int] = {}
    for stage in stages:
        if (dtype := factor_type_of(stage)) is not None:
            macs[matrix_type(dtype)] += stage.output.size
        elif product := stage.unrolled:
            macs["int8" if product.is_integer else "float32"] += stage.output.size * product.products
        for view in stage.views:
            if name := names.get(view.base):
                # The views through which an unrolled body reads one buffer share no element.
                count = sum(x.base is view.base for x in stage.inputs) if stage.unrolled else 1
                size = _elements(view) * view.dtype.itemsize * max(count, 1)
                touched[name] = greatest(touched.get(name, 0), size)
    sized = tuple(entry for entry in (*macs.items(), *touched.items()) if isinstance(entry[1], Size))
    types, most_touched = (with_sizes(tuple(x.items()), most_of) for x in (macs, touched))
    return KernelInfo(macs=most_of(macs.total()), mac_types=types, touched=most_touched, sized=sized)
