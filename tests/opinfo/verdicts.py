"""Runs one sample in eager mode and on twc, and judges what twc did."""

import traceback
from contextlib import redirect_stderr
from io import StringIO
from typing import NamedTuple

import torch
from samples import OPERATORS
from ties import OPEN_TIES
from torch._dynamo.backends.registry import lookup_backend
from torch.utils._pytree import tree_leaves

import twc

RIGHT, REFUSED, WRONG, INTERNAL = "right", "refused by name", "wrong value", "internal error"
NOT_COUNTED = "not counted"

# Relative and absolute, as torch.testing.assert_close has them. Other types must be equal.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
ERROR_RATIO = 4
"""Against float64, twc's error may be this many times eager mode's largest in the same result."""


def silence_dynamo_statistics():
    """They take a sixth of the time of a run."""
    torch._dynamo.guards.profile_guard_manager = lambda *_: 0.0
    torch._dynamo.utils.get_metrics_context()._on_exit = lambda *_: None
    torch._dynamo.config.run_gc_after_compile = False


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


def _call(function, args, kwargs):
    return function(*args, **kwargs)


def _attempt(sample, call=_call, seed=0):
    """The results followed by the arguments as the call left them, or else the exception."""
    sample = sample.copied()
    torch.default_generator.manual_seed(seed)
    try:
        with redirect_stderr(StringIO()):  # FX prints each exception that passes it
            results = call(*sample)
    except Exception as error:
        return error
    return tree_leaves(results) + [x for x in tree_leaves(sample[1:]) if isinstance(x, torch.Tensor)]


class _Compiled:
    """A sample on Dynamo's `eager` back end and on twc's. Tracing takes long, so they share one graph."""

    def __init__(self, sample, target, ranges=False):
        torch._dynamo.reset()
        self.sample, self.options = sample, {"target": target, "threads": 1}
        self.functions, self.chosen = {}, "eager"
        self.call = torch.compile(
            _call, backend=lambda *graph: self._both(*graph), fullgraph=True, dynamic=ranges
        )

    def _both(self, module, examples):
        self.functions["eager"] = lookup_backend("eager")(module, examples)
        self.functions["twc"] = lookup_backend("twc")(module, examples, options=self.options)
        return lambda *arguments: self.functions[self.chosen](*arguments)

    def attempt(self, backend):
        self.chosen = backend
        return _attempt(self.sample, self.call)


def _numbers(x):
    x = x.detach().to_dense()
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _agreeing(ours, theirs):
    """By element, with the tolerance of the first one's type."""
    if ours.dtype not in TOLERANCES:
        return ours == theirs
    return torch.isclose(ours.double(), theirs.double(), *TOLERANCES[ours.dtype], equal_nan=True)


def _form(x):
    return (x.dtype, tuple(x.shape)) if isinstance(x, torch.Tensor) else type(x)


def _difference(results, expected, in_float64=None):
    """How the results are wrong, if they are."""
    if isinstance(results, Exception):
        return repr(results)
    if (forms := list(map(_form, results))) != (expected_forms := list(map(_form, expected))):
        return f"gives {forms}, not {expected_forms}"
    for number, pair in enumerate(zip(results, expected, strict=True)):
        if not isinstance(pair[0], torch.Tensor | float | complex):
            if pair[0] != pair[1]:
                return f"result {number} is {pair[0]}, not {pair[1]}"
            continue
        ours, theirs = (_numbers(torch.as_tensor(x)) for x in pair)
        fine = _agreeing(ours, theirs)
        if not fine.all() and in_float64 and isinstance(exact := in_float64(), list):
            fine |= _upheld(ours, theirs, _numbers(torch.as_tensor(exact[number])))
        if not fine.all():
            return f"result {number} has {ours[~fine][:4].tolist()}, not {theirs[~fine][:4].tolist()}"
    return None


def _upheld(ours, theirs, exact):
    """Where float64 decides for twc."""
    if not ours.is_floating_point():
        return ours == exact
    allowed = ERROR_RATIO * (theirs.double() - exact).abs().nan_to_num(0, 0).max()
    return _agreeing(ours, exact.to(ours.dtype)) | ((ours.double() - exact).abs() <= allowed)


def _attempt_in_float64(sample):
    torch.set_default_dtype(torch.float64)
    try:
        return _attempt(sample.in_float64())
    finally:
        torch.set_default_dtype(torch.float32)


def _internal(error):
    cause = error.__cause__ or error
    place = traceback.extract_tb(cause.__traceback__)[-1]
    return Outcome(INTERNAL, f"{error!r:.400} at {place.filename}:{place.lineno}")


def judge_error_input(sample, target, ranges=False):
    if not isinstance(expected := _attempt(sample), Exception):
        return Outcome(NOT_COUNTED, "eager mode does not raise")
    compiled = _Compiled(sample, target, ranges)
    if not isinstance(compiled.attempt("eager"), Exception):
        return Outcome(NOT_COUNTED, "Dynamo's eager back end does not raise")
    if "eager" not in compiled.functions:
        return Outcome(NOT_COUNTED, "Dynamo raises before it calls a back end")
    if not isinstance(error := compiled.attempt("twc"), Exception):
        return Outcome(WRONG, f"gives a value, not {expected!r:.300}")
    if isinstance(error, twc.UnsupportedError):
        return Outcome(REFUSED, str(error))
    return Outcome(RIGHT) if isinstance(error, twc.Error) else _internal(error)


def judge(name, sample, target, ranges=False):
    if isinstance(expected := _attempt(sample), Exception):
        return Outcome(NOT_COUNTED, "eager mode raises")
    if OPERATORS[name].has_nondeterministic_output or _difference(_attempt(sample, seed=1), expected):
        return Outcome(NOT_COUNTED, "not repeatable")
    compiled = _Compiled(sample, target, ranges)
    if difference := _difference(compiled.attempt("eager"), expected):
        return Outcome(NOT_COUNTED, f"Dynamo's eager back end: {difference:.100}")
    results = compiled.attempt("twc")
    if isinstance(results, twc.UnsupportedError):
        return Outcome(REFUSED, str(results))
    if isinstance(results, Exception):
        return _internal(results)
    if settle := OPEN_TIES.get(name):
        difference = _difference(*(settle(x, *sample.args, **sample.kwargs) for x in (results, expected)))
    else:
        difference = _difference(results, expected, lambda: _attempt_in_float64(sample))
    return Outcome(WRONG, difference) if difference else Outcome(RIGHT)
