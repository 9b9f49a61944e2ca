"""A job on another computer. It runs in a new process, which holds nothing of an earlier sweep."""

import io
import os
import pickle
import subprocess
import sys
from functools import lru_cache
from importlib.metadata import packages_distributions
from typing import Any

from twc.compiler.cache import source_digest
from twc.dialects.core.errors import Error
from twc.dialects.opcode.custom import DEFINED
from twc.dialects.tile.lang.registry import KERNELS
from twc.framework.pass_manager import is_users, unnested
from twc.runtime.profile import Record
from twc.sizing.sweeps.jobs import Bundle, Job, Workload, measure

_CACHED = type(lru_cache(len))


def _users_modules() -> list[Any]:
    installed = {*packages_distributions(), *sys.stdlib_module_names, "twc"}
    return [
        module
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in installed
        and getattr(module, "__dict__", {}).get("__name__") == name
        and (vars(module).get("__file__") or "").endswith(".py")
    ]


def _remembering(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _dumps(value: Any) -> bytes:
    import cloudpickle  # which comes with Dask

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, obj: Any) -> Any:
            if type(obj) is _CACHED:  # under functools.cache, which would be sent by name
                return _remembering, (obj.__wrapped__, obj.cache_parameters())
            return super().reducer_override(obj)

    Pickler(data := io.BytesIO()).dump(value)
    return data.getvalue()


def seal(workload: Workload) -> bytes:
    """With the user's kernels, instructions and passes as they are in force here, and all that they refer to."""
    import cloudpickle

    passes = workload.passes if isinstance(workload, Bundle) else ()
    has_code = KERNELS or any(is_users(type(unnested(step))) for step in passes)
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _users_modules() if module.__name__ not in registered] if has_code else []
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return _dumps((workload, KERNELS, DEFINED))
    except (pickle.PicklingError, TypeError) as error:
        raise Error(f"cannot send your kernels and passes to the workers: {error}") from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def measure_apart(sealed: bytes, job: Job, source: str) -> Record:
    """`source` is the digest of the twc that asks."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, source],
        input=pickle.dumps(job) + sealed,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Error(f"a worker failed: {last_words or 'it was killed, perhaps for lack of memory'}")
    if isinstance(result := pickle.loads(done.stdout), Error):
        raise result
    return result


def _serve(source: str) -> None:
    if source != source_digest():
        sys.exit("it has another version of twc")
    with open(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # for what the user's code prints
        job = pickle.load(sys.stdin.buffer)
        workload, kernels, instructions = pickle.load(sys.stdin.buffer)
        KERNELS.update(kernels)
        DEFINED.update(instructions)
        try:
            pickle.dump(measure(workload, job), answer)
        except Error as error:
            pickle.dump(error, answer)


if __name__ == "__main__":
    _serve(sys.argv[1])
