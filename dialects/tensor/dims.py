"""The rule for the dimensions of tensor IR: each comes from the signature or an earlier `tensor.define_dim`."""

from collections.abc import Iterable

from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation

from twc.dialects.core.binding import Binder
from twc.dialects.core.entry import signature_of
from twc.dialects.core.errors import Error
from twc.dialects.core.literals import LiteralAttr
from twc.dialects.core.locations import broken_rule
from twc.dialects.core.module import SIGNATURE, is_private
from twc.dialects.core.rewriting import ops_in
from twc.dialects.core.sizes import Dim, dims_in
from twc.dialects.tensor.ops import DefineDimOp


def _dims_of(attributes: Iterable[Attribute]) -> list[Dim]:
    held = (x.encoding if isinstance(x, TensorType) else x for x in attributes)
    return dims_in(tuple(x.data for x in held if isinstance(x, LiteralAttr)))


def _given_dims(function: FuncOp) -> list[Dim]:
    signature = SIGNATURE.get(function)
    return _dims_of(function.function_type.inputs) + dims_in(signature and signature.state)


def _check_known(op: Operation, dims: Iterable[Dim], known: dict[str, Dim]) -> None:
    for dim in dims:
        if dim.name not in known:
            raise broken_rule(op, f"needs the dimension {dim.name!r}, which none of the program's inputs has")
        if (first := known[dim.name]) != dim:
            ranges = f"{first.least} to {first.most}, and {dim.least} to {dim.most}"
            raise broken_rule(op, f"the dimension {dim.name!r} has two ranges: {ranges}")


def _check_block(block: Block, known: dict[str, Dim]) -> None:
    for op in block.ops:
        if isinstance(op, DefineDimOp):
            if op.dim.name in known:
                raise broken_rule(op, f"the dimension {op.dim.name!r} is defined twice")
            known = known | {op.dim.name: op.dim}
        _check_known(op, _dims_of((*op.result_types, *op.properties.values())), known)
        for inner in (inner for region in op.regions for inner in region.blocks):
            _check_block(inner, known)


def check_dims(function: FuncOp) -> None:
    given = _given_dims(function)
    known = {dim.name: dim for dim in given}
    _check_known(function, given, known)
    if given and not is_private(function) and (signature := signature_of(function)):
        try:
            Binder(signature.inputs, dims_in(signature.state))
        except Error as error:
            raise broken_rule(function, str(error)) from None
    _check_block(function.body.block, known)


def has_ranges(function: FuncOp) -> bool:
    return bool(_given_dims(function)) or any(isinstance(op, DefineDimOp) for op in ops_in(function.body))
