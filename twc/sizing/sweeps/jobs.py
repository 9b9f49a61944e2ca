"""One model on one machine."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from xdsl.passes import ModulePass

from twc.compiler import api
from twc.dialects.core.binding import sample_shapes
from twc.dialects.core.elements import Array
from twc.dialects.core.entry import signature_of
from twc.dialects.core.errors import Error, NeedsFloatsError, TargetError
from twc.dialects.core.interface import Precision
from twc.dialects.core.module import entry_function
from twc.dialects.core.sizes import is_static
from twc.dialects.sim.data import random_array
from twc.dialects.target.description import Target
from twc.framework.ir_module import IR
from twc.runtime.execution import Runtime
from twc.runtime.profile import Record
from twc.support.arguments import FixedShapesError, UnknownShapeError, conform


class Workload(Protocol):
    def measure(self, target: Target) -> Record:
        """The totals of a profile. Raises TargetError if the machine cannot run it."""
        ...


class Bundle(NamedTuple):
    """A model with all that it takes to compile and run it. No file is read again."""

    ir: IR
    shapes: Mapping[str, Any]
    """Those that it was imported with."""
    passes: Sequence[ModulePass]
    inputs: Mapping[str, Array]
    seed: int
    cache: bool

    def measure(self, target: Target) -> Record:
        program = api.lower(self.ir, target, passes=self.passes, cache=self.cache)
        assert program.assembly.signature is not None
        shapes = sample_shapes(
            program.assembly.signature, {name: array.shape for name, array in self.inputs.items()}
        )
        inputs = [
            self.inputs[spec.name]
            if spec.name in self.inputs
            else random_array(shapes[index], spec.dtype, (self.seed, index))
            for index, spec in enumerate(program.inputs)
        ]
        profile = Runtime(threads=1).profile(program, *inputs)
        slowest = max(profile.kernels, key=lambda kernel: kernel["seconds"])
        return {**profile.totals, "slowest_kernel": slowest["name"]}


def _imported(
    model: Any, shapes: dict[str, Any], state: Mapping[str, str] | None, precision: Precision | None
) -> tuple[IR, dict[str, Any]]:
    """The model with those of the shapes whose names it has."""
    shapes = dict(shapes)
    while True:
        try:
            return api.ir(model, shapes=shapes, state=state, precision=precision), shapes
        except UnknownShapeError as error:
            del shapes[error.name]
        except FixedShapesError:
            shapes = {}


def pack(
    model: Any,
    shapes: Mapping[str, Any],
    state: Mapping[str, str] | None,
    passes: Sequence[ModulePass],
    inputs: Mapping[str, Array],
    seed: int,
    precision: Precision | None,
    cache: bool,
) -> Bundle:
    """Imports the model, so that what is wrong with it is said once. An input's array says its shape."""
    ir, own_shapes = _imported(
        model, {**{name: array.shape for name, array in inputs.items()}, **shapes}, state, precision
    )
    signature = signature_of(entry_function(ir.module))
    if signature is None:
        raise Error("a sweep takes tensor programs, not those of Scalar Lang")
    own_inputs: dict[str, Array] = {}
    for spec in (spec for spec in signature.inputs if spec.name in inputs):
        array = inputs[spec.name]  # each run checks the sizes that have a range
        expected = spec if is_static(spec.shape) else spec._replace(shape=array.shape)
        own_inputs[spec.name] = conform(expected, array).copy()
    return Bundle(ir, own_shapes, passes, own_inputs, seed, cache)


class Job(NamedTuple):
    model: str
    target: Target
    machine: str
    """What messages call the target."""


def measure(workload: Workload, job: Job) -> Record:
    """The totals of a profile, or why the machine cannot run the model."""
    try:
        return workload.measure(job.target)
    except TargetError as error:
        return {"error": str(error)}
    except NeedsFloatsError:
        return {"error": "the model needs floats, which this machine lacks: twc compile names the nodes"}
    except Exception as error:
        place = f"{job.model} on {job.machine}"
        if isinstance(error, Error):
            error.args = (f"{place}: {error}",)
        else:
            error.add_note(f"while measuring {place}")
        raise
