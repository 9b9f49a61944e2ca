"""Makes state of the inputs and outputs that `state=` pairs, such as a decoder's past and present keys."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.entry import signature_of
from twc.dialects.core.errors import Error, did_you_mean
from twc.dialects.core.interface import Signature
from twc.dialects.core.module import INITIAL_STATE, SIGNATURE, entry_function
from twc.dialects.tensor.builder import may_replace
from twc.dialects.tensor.ops import Form
from twc.passes.pipeline import level_of


def _matches(given: str, result: str, inputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    if given in inputs:
        yield given, result
    elif given.count("*") == result.count("*") == 1:
        before, after = given.split("*")
        for name in inputs:
            if name.startswith(before) and name[len(before) :].endswith(after):
                yield name, result.replace("*", name[len(before) : len(name) - len(after)])


def paired_names(state: Mapping[str, str], inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """The output for each input that is state, in the inputs' order. A * on both sides stands for any text."""
    pairs: dict[str, str] = {}
    for given, result in state.items():
        if not (found := list(_matches(given, result, inputs))):
            raise Error(f"state: the model has no input {given!r}{did_you_mean(given, inputs)}")
        for name, output in found:
            if output not in outputs:
                raise Error(f"state: the model has no output {output!r}{did_you_mean(output, outputs)}")
            if pairs.setdefault(name, output) != output:
                raise Error(f"state: the input {name!r} is paired with both {pairs[name]!r} and {output!r}")
    return {name: pairs[name] for name in inputs if name in pairs}


def _picked(items: Sequence[Any], positions: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[position] for position in positions) if items else ()


def pair_state(module: ModuleOp, state: Mapping[str, str]) -> None:
    """The pairs leave the program's inputs and outputs, and become state that starts as zeros."""
    main = entry_function(module)
    if level_of(module) != "tensor" or (signature := signature_of(main)) is None:
        raise Error("state= pairs the inputs and outputs of a program on tensors, which this is not")
    inputs, outputs = ([spec.name for spec in side] for side in (signature.inputs, signature.outputs))
    pairs = paired_names(state, inputs, outputs)
    read, written = list(map(inputs.index, pairs)), list(map(outputs.index, pairs.values()))
    for old, new in zip(_picked(signature.inputs, read), _picked(signature.outputs, written), strict=True):
        if not may_replace(Form(*old[1:]), Form(*new[1:])):
            hint = "; give an axis that grows a range" * (
                old.dtype == new.dtype and len(old.shape) == len(new.shape)
            )
            raise Error(
                f"state: the input {old.name!r} is {old.dtype}{list(old.shape)}, "
                f"and the output {new.name!r} that would replace it is {new.dtype}{list(new.shape)}{hint}"
            )
    given = [position for position in range(len(inputs)) if position not in read]
    returned = [position for position in range(len(outputs)) if position not in written]

    old_block, end = main.body.block, main.get_return_op()
    assert end is not None
    results = (*_picked(end.operands, returned + written), *end.operands[len(outputs) :])
    Rewriter.replace_op(end, ReturnOp(*results))
    order = [*given, *read, *range(len(inputs), len(old_block.args))]
    block = Block(arg_types=_picked(old_block.arg_types, order))
    main.body.add_block(block)
    arguments = [block.args[order.index(position)] for position in range(len(order))]
    Rewriter.inline_block(old_block, InsertPoint.at_end(block), arguments)
    main.update_function_type()

    paired = Signature(
        _picked(signature.inputs, given),
        _picked(signature.outputs, returned),
        _picked(signature.input_quantization, given),
        _picked(signature.output_quantization, returned),
        _picked(signature.inputs, read) + signature.state,
        next_sizes=signature.next_sizes,
    )
    SIGNATURE.set(main, paired)
    if initial := INITIAL_STATE.get(main):
        INITIAL_STATE.set(main, (None,) * len(read) + initial)
