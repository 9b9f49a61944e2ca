"""ONNX's standard backend interface: `twc.onnx.backend.prepare(model, target="npu16").run(inputs)`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

import twc
from twc.dialects.elements import Array, as_dtype
from twc.dialects.errors import Error
from twc.onnx.importer import import_model
from twc.onnx.inputs import declared_type, run_time_inputs
from twc.onnx.static import NotConstantError
from twc.onnx.support import check_support

__all__ = ["Backend", "PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

MOST_PROGRAMS = 32
"""How many specializations of one model are kept."""

_Shapes = tuple[tuple[int, ...], ...]


class PreparedModel(base.BackendRep):
    """Compiles on first use, once for each set of input shapes and of values that decide a shape."""

    def __init__(self, model: ModelProto, target: Any, runtime: "twc.Runtime") -> None:
        check_support(model)
        self._model, self._target, self._runtime = model, target, runtime
        self._types = {value.name: declared_type(value) for value in run_time_inputs(model.graph)}
        self._outputs = base.namedtupledict("Outputs", [value.name for value in model.graph.output])
        self._program = lru_cache(MOST_PROGRAMS)(self._compile)
        self.specialized: frozenset[str] = frozenset()
        """The inputs that have turned out to decide a shape or an axis."""

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the model's order or a dict by name. The outputs index by name too."""
        arrays = self._by_name(inputs)
        shapes = tuple(array.shape for array in arrays.values())
        while True:
            fixed = {name: self._bytes_of(name, arrays[name]) for name in sorted(self.specialized)}
            try:
                program = self._program(shapes, tuple(fixed.items()))
                break
            except NotConstantError as error:
                if not error.inputs:
                    raise
                self.specialized |= set(error.inputs)
        results = self._runtime.execute(program, {k: v for k, v in arrays.items() if k not in fixed})
        return self._outputs(*(results if isinstance(results, tuple) else [results]))

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        names = list(self._types)
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(names):
                raise Error(f"the model takes {len(names)} inputs, {names}, not {len(listed)}")
            inputs = dict(zip(names, listed, strict=True))
        if set(inputs) != set(names):
            raise Error(f"the model takes the inputs {names}, not {list(inputs)}")
        return {name: np.asarray(inputs[name]) for name in names}

    def _bytes_of(self, name: str, array: Array) -> bytes:
        as_dtype(array.dtype)
        converted = array.astype(self._types[name])
        if converted.dtype.kind in "biu" and not np.array_equal(converted, array):
            raise Error(f"input {name!r} has values that {converted.dtype} cannot hold")
        return converted.tobytes()

    def _compile(self, shapes: _Shapes, fixed: tuple[tuple[str, bytes], ...]) -> "twc.Program":
        by_name = dict(zip(self._types, shapes, strict=True))
        constants = {k: np.frombuffer(data, self._types[k]).reshape(by_name[k]) for k, data in fixed}
        return twc.lower(import_model(self._model, by_name, constants=constants), target=self._target)


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Every target runs on the CPU, natively or simulated."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether twc has the model's operators and the types of its inputs."""
        try:
            cls.prepare(model, device)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """The keywords `target`, `engine` and `threads` are those of `twc.lower` and `twc.Runtime`."""
        if not cls.supports_device(device):
            raise Error(f"twc runs on the device 'CPU', not {device!r}; choose a machine with target=")
        if not isinstance(model, ModelProto):
            raise Error(f"expected a ModelProto, not {type(model).__name__}")
        runtime = twc.Runtime(**{key: kwargs[key] for key in ("engine", "threads") if key in kwargs})
        return PreparedModel(model, kwargs.get("target", "host"), runtime)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, by the rules of `opset_version` or else of the newest opset."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise Error(f"the node takes {len(names)} inputs, not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(array) for name, array in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(as_dtype(x.dtype)), x.shape
                )
                for name, x in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = {node.domain: 1, "": kwargs.get("opset_version", defs.onnx_opset_version())}
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()]
        )
        return cls.run_model(model, arrays, device, **kwargs)


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
