"""Damaged ONNX models run or raise twc.Error, and nothing else. TWC_FUZZ_COUNT sets how many are tried."""

import math
import os

import microsoft_nodes
import numpy as np
import onnx
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx_models import one_node, parse
from onnx_nodes import KINDS, Draw
from tensor_checks import assert_same, interpret, ops_of, run_passes
from test_onnx_control import MODELS
from test_onnx_sequences import NODES, model_of

import twc
from twc.dialects.core.module import SIGNATURE, entry_function
from twc.dialects.tensor.ops import form_of
from twc.frontends.onnx.conversion.registry import CONVERTERS
from twc.frontends.onnx.importer import import_model

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 500))
TARGETS = ["host", "npu16", *[None] * (0 if "TWC_FUZZ_COUNT" in os.environ else 11)]
MOST_RUN = 100_000
"""Models with larger tensors are only imported."""

INTEGERS = [0, 1, 2, 3, -1, -2, 7, 9, 11, 16, 100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 1e30, 1e-30, math.inf, math.nan]
WORDS = ["", "x", "x0", "x1", "y0", "axis", "pads", "local", "SAME_LOWER", "reflect", "cubic", "ünï\n"]
OPERATORS = sorted(name for domain, name in CONVERTERS if not domain)


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from messages(child)


def new_value(d, field, old):
    if field.type == FieldDescriptor.TYPE_STRING:
        return d.pick(*OPERATORS) if field.name == "op_type" else d.pick(*WORDS)
    if field.name == "raw_data" and old and len(old) % 8 == 0 and d.int(0, 3):
        words = np.frombuffer(old, np.int64).copy()
        words[d.int(0, len(words) - 1)] = d.pick(*INTEGERS)
        return words.tobytes()
    if field.type == FieldDescriptor.TYPE_BYTES:
        return d.pick(old[:-1], old * 2, d.pick(*WORDS).encode())
    if field.enum_type:
        return d.pick(*field.enum_type.values).number
    if field.cpp_type == FieldDescriptor.CPPTYPE_FLOAT:
        return d.pick(*REALS)
    return d.pick(*INTEGERS[: 13 if field.cpp_type == FieldDescriptor.CPPTYPE_INT32 else None])


def change_a_field(d, model):
    message, field, value = d.pick(*((m, *pair) for m in messages(model) for pair in m.ListFields()))
    if field.is_repeated:
        place = d.int(0, len(value) - 1)
        if not field.message_type and d.int(0, 2):
            value[place] = new_value(d, field, value[place])
        elif d.flag():
            del value[place]
        else:
            value.append(value[place])
    elif field.message_type or not d.int(0, 5):
        message.ClearField(field.name)
    else:
        setattr(message, field.name, new_value(d, field, value))


def mutant(seed):
    d = Draw(seed)
    if d.int(0, 3):
        model = d.pick(*KINDS.values(), *microsoft_nodes.KINDS.values())(d).model
    else:
        model = parse(d.pick(*MODELS.values())[0]) if d.int(0, 2) else model_of(d.pick(*NODES.values()))
    if d.int(0, 4):
        for _ in range(d.int(1, 2)):
            change_a_field(d, model)
        return model.SerializeToString()
    data = bytearray(model.SerializeToString())
    data[d.int(0, len(data) - 1)] = d.int(0, 255)
    return bytes(data[: d.pick(None, None, d.int(0, len(data)))])


def import_and_run(path, target):
    """With a target, the compiled model must give what the imported one means."""
    module = import_model(path)
    function = entry_function(module)
    values = [*function.args, *(result for op in module.walk() for result in op.results)]
    if max(math.prod(size or 1 for size in form_of(value).shape) for value in values) > MOST_RUN:
        return
    signature = SIGNATURE.get(function)
    inputs = [np.ones(shape, dtype) for _, shape, dtype in signature.inputs]
    run_passes(module)
    if target:
        # A loop's count may have become huge. This stops it before the interpreter gets to it.
        results = twc.Runtime(max_steps=10**6).execute(twc.lower(path, target, cache=False), *inputs)
        assert_same(results, interpret(module, inputs))
    elif not ops_of(module, "for"):
        assert [np.shape(x) for x in interpret(module, inputs)] == [spec.shape for spec in signature.outputs]


@pytest.mark.filterwarnings("error")
def test_mutants_run_or_are_refused(tmp_path):
    path, refused = tmp_path / "mutant.onnx", 0
    for seed in range(COUNT):
        path.write_bytes(mutant(seed))
        try:
            import_and_run(path, TARGETS[seed % len(TARGETS)])
        except twc.VerificationError as error:
            pytest.fail(f"seed {seed} gave wrong IR: {error}")
        except twc.Error as error:
            assert len(str(error)) < 400, f"seed {seed}"
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}: {onnx.load(path)}")
            raise
    assert COUNT / 10 < refused < COUNT * 9 / 10


def test_opset_0_has_no_layer_normalization():
    model = one_node("LayerNormalization", 17, *np.ones((2, 3), np.float32)).model
    model.opset_import[0].version = 0
    with pytest.raises(twc.UnsupportedError, match="not in opset 0"):
        import_model(model)
