"""Gives state whose shape has a range a tensor of fixed shape, with room for the most that it can hold.

The state is a slice of that tensor, and a concatenation that appends to it writes only the new elements.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.binding import Binder
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Signature, TensorSpec
from twc.dialects.core.module import SIGNATURE, entry_function
from twc.dialects.core.sizes import Dim, Size, is_static
from twc.dialects.core.types import tensor_type
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor import ops
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import constant_of, form_of
from twc.dialects.tensor.ops.named import Shape


def _origin(value: SSAValue) -> SSAValue:
    """Behind the ops that give their operand as it is."""
    while isinstance(op := value.owner, ops.ReshapeOp | ops.BroadcastOp | ops.ConcatOp):
        filled = [x for x in op.operands if form_of(x).size]
        if len(filled) != 1 or filled[0].type != value.type:
            break
        value = filled[0]
    return value


def _appends(old: SSAValue, new: SSAValue) -> list[ops.ConcatOp] | None:
    """The concatenations that lead from one to the other, if nothing else does."""
    found: list[ops.ConcatOp] = []
    while (new := _origin(new)) is not old:
        if not isinstance(op := new.owner, ops.ConcatOp):
            return None
        found.insert(0, op)
        new = op.pieces[0]
    return found


def _built(tensor: Tensor, point: InsertPoint) -> SSAValue:
    (value,) = twct.emit([tensor], block := Block())
    Rewriter.inline_block(block, point)
    return value


def _require_equal(a: int, b: int, problem: str, before: Operation) -> None:
    if a != b:
        check = ops.RequireOp.build(location=before.location, size=-abs(a - b), message=problem)
        Rewriter.insert_op(check, InsertPoint.before(before))


def _corner(room: SSAValue, shape: Shape) -> Tensor:
    return twct.select_ranges(twct.lift(room), {axis: twct.Positions(0, n) for axis, n in enumerate(shape)})


def _written(room: SSAValue, piece: SSAValue, starts: dict[int, int], before: Operation) -> SSAValue:
    """With a piece in its corner, or from `starts` on along those axes."""
    shape, whole = form_of(piece).shape, form_of(room).shape
    last = max([*starts, *(axis for axis, size in enumerate(shape) if size != whole[axis])], default=0)
    indices = [
        twct.arange(starts.get(axis, 0), starts.get(axis, 0) + size)[(slice(None), *[None] * (last - axis))]
        for axis, size in enumerate(shape[: last + 1])
    ]
    return _built(twct.scatter(twct.lift(room), indices, twct.lift(piece)), InsertPoint.before(before))


def _appended(room: SSAValue, op: ops.ConcatOp) -> SSAValue:
    """With the pieces after the first, which it holds already. The op's users then read the result there."""
    shape, start = form_of(op.result).shape, 0
    for number, piece in enumerate(op.pieces):
        own = form_of(piece).shape
        for axis in set(range(len(shape))) - {op.axis}:
            _require_equal(own[axis], shape[axis], f"cannot join {own} into {shape}", op)
        room = _written(room, piece, {op.axis: start}, op) if number else room
        start += own[op.axis]
    Rewriter.replace_op(op, [], [_built(_corner(room, shape), InsertPoint.before(op))])
    return room


def _size_in_branch(size: int, end: Operation) -> int | None:
    """What a dimension that an `If` defines is, when the branch that has this end is taken."""
    branch = end.parent_op()
    for position, result in enumerate(branch.results if branch else ()):
        if any(isinstance(x.operation, ops.DefineDimOp) and x.operation.dim == size for x in result.uses):
            count = _origin(end.operands[position])
            known = constant_of(count)
            return (
                count.owner.size
                if isinstance(count.owner, ops.SizeOp)
                else None
                if known is None
                else known.item()
            )
    return None


def _chosen(value: SSAValue) -> tuple[OpResult, list[tuple[SSAValue, Operation]]] | None:
    """If it is what an `If` gives in sizes of each branch's own: that result, and each tensor with its yield.

    The branches pad such tensors to one shape, and the value is a slice of that.
    """
    cut = _origin(value).owner
    if not isinstance(cut, ops.SliceOp) or any(cut.starts) or set(cut.steps) != {1}:
        return None
    if not (
        isinstance(result := cut.source, OpResult)
        and isinstance(result.op, ops.IfOp)
        and result.has_one_use()
    ):
        return None
    found: list[tuple[SSAValue, Operation]] = []
    for end in filter(None, (region.block.last_op for region in result.op.regions)):
        given = _origin(end.operands[result.index])
        if isinstance(pad := given.owner, ops.PadOp) and not any(before for before, _ in pad.pads):
            given = pad.source
        pairs = zip(form_of(value).shape, form_of(given).shape, strict=True)
        if any(own not in (size, _size_in_branch(size, end)) for size, own in pairs):
            return None
        found.append((given, end))
    return result, found


def _updated(room: SSAValue, old: SSAValue, new: SSAValue, end: Operation) -> SSAValue:
    """The room, which holds `old`, with `new` in its place by the time of `end`."""
    if (appends := _appends(old, new)) is not None:
        for op in appends:
            with twct.at(op.location):
                room = _appended(room, op)
        return room
    with twct.at((new.owner if isinstance(new.owner, Operation) else end).location):
        if not (chosen := _chosen(new)):
            return _written(room, new, {}, end)
        result, branches = chosen
        for given, own_end in branches:
            own_end.operands[result.index] = _updated(room, old, given, own_end)
        return Rewriter.replace_value_with_new_type(result, room.type)


def _give_room(block: Block, argument: BlockArgument, stored: TensorSpec) -> None:
    end = block.last_op
    assert end is not None
    position = argument.index - len(block.args) + len(end.operands)
    room = block.insert_arg(tensor_type(stored.shape, stored.dtype), argument.index)
    with twct.at(end.location):
        old = _built(_corner(room, form_of(argument).shape), InsertPoint.at_start(block))
    argument.replace_all_uses_with(old)
    block.erase_arg(argument)
    end.operands[position] = _updated(room, old, end.operands[position], end)


def _next_sizes(signature: Signature, end: Operation) -> dict[Dim, int]:
    """Each dimension of the state in the next call. Where two formulas say so, the run compares them."""
    found: dict[Dim, int] = {}
    for spec, value in zip(signature.state, end.operands[len(signature.outputs) :], strict=True):
        for old, new in zip(spec.shape, form_of(value).shape, strict=True):
            if isinstance(old, Size) and not isinstance(old, Dim):
                raise Error(
                    f"an axis of the state {spec.name!r} is {old}, and must be a number or one dimension"
                )
            if isinstance(old, Dim):
                problem = f"the states disagree on the next size of the dimension {old.name!r}"
                _require_equal(found.setdefault(old, new), new, problem, end)
    return found


def give_state_room(module: ModuleOp) -> None:
    """Needs a function on tensors, whose last arguments and results are the state."""
    main = entry_function(module)
    signature, end = SIGNATURE.get(main), main.get_return_op()
    assert signature is not None and end is not None
    first = len(signature.inputs)
    ranged = [i for i, x in enumerate(main.args[first:]) if not is_static(form_of(x).shape)]
    if not ranged:
        return
    if signature.next_sizes:
        raise Error("state with a range cannot be added to a program that has some already")
    signature = signature._replace(next_sizes=tuple(_next_sizes(signature, end).items()))
    for dim in signature.kept_dims:
        if dim.least:
            raise Error(
                f"state starts empty, so its dimension {dim.name!r} needs a range from 0, not from {dim.least}"
            )
    Binder(signature.inputs, signature.kept_dims)
    for index in ranged:
        _give_room(main.body.block, main.args[first + index], signature.stored_state[index])
    main.update_function_type()
    SIGNATURE.set(main, signature)
