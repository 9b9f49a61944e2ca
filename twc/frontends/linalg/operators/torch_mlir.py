"""The ops that torch-mlir keeps in a dialect of its own, because linalg cannot say them."""

from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.operations import Combiner
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.ranking import top_k
from twc.frontends.linalg.conversion.generic import COMBINERS
from twc.frontends.linalg.conversion.registry import Call, converts
from twc.frontends.linalg.text.records import Block, predicate_of

_PLAIN = ("addf", "addi", "mulf", "muli", "maximumf", "minimumf", "maxsi", "minsi")


def _combiner(block: Block) -> Combiner:
    op, *rest = block.ops
    takes_both = len(rest) == 1 and sorted(op.operands) == sorted(block.names) and block.yielded == op.results
    if not takes_both or op.name.removeprefix("arith.") not in _PLAIN:
        raise UnsupportedError("its region must be one sum, product, maximum or minimum")
    return COMBINERS[op.name]


@converts("tm_tensor.scan")
def scan(call: Call, x: Tensor, _: Tensor, __: Tensor) -> list[Tensor]:
    combiner, axis = _combiner(call.op.blocks[0]), int(call["dimension"])
    if not call["inclusive"]:
        raise UnsupportedError("only an inclusive scan is supported")
    y = twct.scan(lambda a, b: twct.elementwise(combiner, a, b), x, axis)
    return [y, y[(slice(None),) * axis + (-1,)]]


@converts("tm_tensor.sort")
def sort(call: Call, keys: Tensor, *others: Tensor) -> list[Tensor]:
    block, axis = call.op.blocks[0], int(call["dimension"])
    test, *rest = block.ops
    compares_keys = len(rest) == 1 and test.operands == block.names[:2] and block.yielded == test.results
    predicate = predicate_of(test) if compares_keys and test.name.startswith("arith.cmp") else ""
    if predicate not in ("ole", "oge", "sle", "sge"):
        raise UnsupportedError("its region must compare the elements of the first operand with <= or >=")
    values, positions = top_k(keys, keys.shape[axis], axis, largest=predicate[1] == "g")
    return [values, *(twct.take_along_axis(x, positions, axis) for x in others)]


@converts("tm_tensor.scatter")
def scatter(call: Call, updates: Tensor, indices: Tensor, x: Tensor) -> Tensor:
    """Each row of `indices` gives the first coordinates of the place of one update."""
    block, (count, depth) = call.op.blocks[0], indices.shape
    if call["dimension_map"] != list(range(depth)) or updates.size != count * x[(0,) * depth].size:
        raise UnsupportedError("only whole slices along the first axes are supported")
    places = [indices[:, axis] for axis in range(depth)]
    combiner = None if block.yielded == block.names[:1] else _combiner(block)
    return twct.scatter(x, places, updates.reshape(count, *x.shape[depth:]), combiner=combiner)
