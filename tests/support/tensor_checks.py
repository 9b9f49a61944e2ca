"""Ways to run a Python function of tensors on arrays, each of which should give the same results."""

import itertools
import os

import numpy as np
from xdsl.context import Context

import twc
import twc.tensor as twct
from twc.dialects.core.binding import Binder
from twc.dialects.core.elements import is_float
from twc.dialects.core.entry import signature_of
from twc.dialects.core.interpreter import Interpreter
from twc.dialects.core.module import entry_function
from twc.dialects.tensor.builder import build_module
from twc.dialects.tensor.interpreter import TensorFunctions
from twc.dialects.verifier import verify_module
from twc.passes.pipeline import TO_STRUCTURED

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-12}


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def trace(function, arrays):
    inputs = [twct.Placeholder(array.shape, dtype=array.dtype) for array in arrays]
    return as_tuple(function(*inputs)), inputs


def run_passes(module, passes=TO_STRUCTURED):
    for each in passes:
        each.apply(Context(), module)
    verify_module(module)
    return module


def interpret(module, arrays):
    main = entry_function(module)
    signature = signature_of(main)
    sizes = Binder(signature.inputs).sizes([x.shape for x in arrays]) if signature and signature.dims else {}
    return Interpreter(module, TensorFunctions(sizes)).call(main, arrays)


def ops_of(module, name):
    return [op for op in module.walk() if op.name == f"tensor.{name}"]


def lowered(function, arrays):
    """The module after the tensor passes."""
    return run_passes(build_module(*trace(function, arrays)))


def named(function, arrays):
    return interpret(run_passes(build_module(*trace(function, arrays)), ()), arrays)


def decomposed(function, arrays):
    return interpret(lowered(function, arrays), arrays)


def folded(function, arrays):
    return interpret(run_passes(build_module(as_tuple(function(*map(twct.constant, arrays))))), ())


def compiled_for(target):
    def run(function, arrays):
        outputs, inputs = trace(function, arrays)
        return as_tuple(twc.Runtime().execute(twc.lower(outputs, inputs=inputs, target=target), *arrays))

    return run


AT_TENSOR_LEVEL = {"named": named, "decomposed": decomposed, "folded": folded}
COMPILED = {target: compiled_for(target) for target in ("host", "simd8", "scalar", "npu16")}


def with_targets(cases):
    """Each case with one of the targets in turn; a long run (TWC_FUZZ_COUNT) pairs it with all of them."""
    if "TWC_FUZZ_COUNT" in os.environ:
        return list(itertools.product(cases, COMPILED))
    return list(zip(cases, itertools.cycle(COMPILED)))


def assert_same(results, expected):
    """Equal shapes, types and values; floats to within rounding, with NaN and infinities in place."""
    for result, wanted in zip(as_tuple(results), as_tuple(expected), strict=True):
        wanted = np.asarray(wanted)
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if is_float(wanted.dtype):
            tolerance = TOLERANCES[wanted.dtype.name]
            np.testing.assert_allclose(result.astype(float), wanted.astype(float), tolerance, tolerance)
        else:
            np.testing.assert_array_equal(result, wanted)
