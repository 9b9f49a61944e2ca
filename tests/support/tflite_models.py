"""A writer of .tflite models, and the two interpreters that say what they give."""

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

import twc
from twc.dialects.core.interpreter import Interpreter
from twc.dialects.core.module import entry_function
from twc.dialects.tensor.interpreter import TensorFunctions

# 500 MHz over the inferences a second that Renesas published for the RA8P1 in MLPerf Tiny v1.4.
ETHOS_U55_CYCLES = {
    "kws_ref_model": 54_500,
    "vww_96_int8": 181_000,
    "pretrainedResnet_quant": 170_000,
    "ad01_int8": 66_000,
}

_serial = itertools.count()


@dataclass(eq=False)
class Tensor:
    shape: Any
    dtype: Any = "float32"
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0
    values: Any = None
    """A constant's."""
    sample: Any = None
    """What to run an input on."""
    name: str = field(default_factory=lambda: f"t{next(_serial)}")
    signature: Any = None
    is_variable: bool = False

    def like(self, shape=None):
        """A new tensor with the same type, scale and zero point."""
        return Tensor(self.shape if shape is None else shape, self.dtype, self.scale, self.zero_point)


def constant(values, dtype="int32", scale=None, zero_point=0, axis=0):
    values = np.asarray(values, "int8" if dtype == "int4" else dtype)
    return Tensor(values.shape, dtype, scale, zero_point, axis, values)


class Op:
    """`table` names the table of options without its "Options". A `kind` that is not built in is custom."""

    def __init__(self, kind, inputs, outputs, table=None, **options):
        self.kind, self.inputs, self.table, self.options = kind, list(inputs), table, options
        self.outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)


class Graph:
    """By default it takes the tensors that nothing gives a value, and gives the last operator's outputs."""

    def __init__(self, *ops, inputs=None, outputs=None):
        made = {x for op in ops for x in op.outputs}
        used = dict.fromkeys(x for op in ops for x in op.inputs if x)
        self.inputs = (
            [x for x in used if x.values is None and x not in made and not x.is_variable]
            if inputs is None
            else inputs
        )
        self.ops, self.outputs = ops, ops[-1].outputs if outputs is None else outputs
        listed = [*self.inputs, *used, *(x for op in ops for x in op.outputs), *self.outputs]
        self.tensors = list(dict.fromkeys(listed))


def _stored(x):
    if x.dtype != "int4":
        return x.values.tobytes()
    halves = np.append(x.values.reshape(-1), np.zeros(x.values.size % 2, "int8")).view("uint8") & 15
    return (halves[::2] | halves[1::2] << 4).tobytes()


class _Writer:
    def __init__(self):
        self.builder = flatbuffers.Builder()
        self.buffers, self.kinds = [self.table("Buffer")], {}

    def table(self, kind, /, **fields):
        getattr(tflite, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            if value is not None:
                getattr(tflite, f"{kind}Add{name.title().replace('_', '')}")(self.builder, value)
        return getattr(tflite, f"{kind}End")(self.builder)

    def numbers(self, values, dtype="int32"):
        return None if values is None else self.builder.CreateNumpyVector(np.array(values, dtype).reshape(-1))

    def tables(self, offsets):
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def tensor(self, x):
        if x.values is not None:
            self.builder.Prep(16, len(_stored(x)))
            self.buffers.append(self.table("Buffer", data=self.builder.CreateByteVector(_stored(x))))
        quantization = x.scale is not None and self.table(
            "QuantizationParameters",
            scale=self.numbers(x.scale, "float32"),
            zero_point=self.numbers(np.broadcast_to(x.zero_point, np.shape(x.scale)), "int64"),
            quantized_dimension=x.axis,
        )
        return self.table(
            "Tensor",
            shape=self.numbers(x.shape),
            type=getattr(tflite.TensorType, str(x.dtype).upper()),
            buffer=0 if x.values is None else len(self.buffers) - 1,
            name=self.builder.CreateString(x.name),
            quantization=quantization or None,
            shape_signature=self.numbers(x.signature),
            is_variable=x.is_variable,
        )

    def operator(self, op, indices):
        fields = {}
        if op.table:
            given = {k: self.numbers(v) if isinstance(v, list) else v for k, v in op.options.items()}
            given |= {k: self.builder.CreateString(v) for k, v in given.items() if isinstance(v, str)}
            fields["builtin_options"] = self.table(f"{op.table}Options", **given)
            fields["builtin_options_type"] = getattr(tflite.BuiltinOptions, f"{op.table}Options")
        elif op.options:
            fields["custom_options"] = self.builder.CreateByteVector(bytes(flexbuffers.Dumps(op.options)))
        index = self.kinds.setdefault(op.kind, len(self.kinds))
        return self.table(
            "Operator", opcode_index=index, inputs=indices(op.inputs), outputs=indices(op.outputs), **fields
        )

    def subgraph(self, graph):
        def indices(tensors):
            return self.numbers([graph.tensors.index(x) if x else -1 for x in tensors])

        return self.table(
            "SubGraph",
            tensors=self.tables([self.tensor(x) for x in graph.tensors]),
            inputs=indices(graph.inputs),
            outputs=indices(graph.outputs),
            operators=self.tables([self.operator(op, indices) for op in graph.ops]),
        )

    def code(self, kind):
        number = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
        custom = self.builder.CreateString(kind) if number == tflite.BuiltinOperator.CUSTOM else None
        return self.table(
            "OperatorCode", builtin_code=number, deprecated_builtin_code=min(number, 127), custom_code=custom
        )


def model_bytes(*graphs):
    """The first graph is the model, and IF and WHILE call the others by their positions."""
    writer = _Writer()
    model = writer.table(
        "Model",
        version=3,
        subgraphs=writer.tables([writer.subgraph(graph) for graph in graphs]),
        operator_codes=writer.tables([writer.code(kind) for kind in writer.kinds]),
        buffers=writer.tables(writer.buffers),
    )
    writer.builder.Finish(model, b"TFL3")
    return bytes(writer.builder.Output())


def save(path, *graphs):
    path.write_bytes(model_bytes(*graphs))
    return path


def micro_session(path, output_count=1):
    """A function from inputs to outputs, which keeps the model's state."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter as Micro

    interpreter = Micro.from_file(str(path), arena_size=1 << 22)

    def invoke(inputs):
        for index, array in enumerate(inputs):
            interpreter.set_input(array, index)
        interpreter.invoke()
        return [interpreter.get_output(index).copy() for index in range(output_count)]

    return invoke


def run_micro(path, inputs, output_count=1):
    return micro_session(path, output_count)(inputs)


def run_litert(path, inputs):
    """With LiteRT's reference kernels."""
    from ai_edge_litert.interpreter import Interpreter as LiteRT
    from ai_edge_litert.interpreter import OpResolverType

    interpreter = LiteRT(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def run_uncompiled(path, inputs):
    """By the meaning of the imported ops, which is many times as fast as compiling them."""
    module = twc.ir(path).module
    return Interpreter(module, TensorFunctions()).call(entry_function(module), inputs)


def has_floats(program):
    return re.search(r"\bb?f(16|32|64)\b", str(program)) is not None
