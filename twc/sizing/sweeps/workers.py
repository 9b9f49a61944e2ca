"""Where a sweep's jobs run. Each way yields a job's position and its result as soon as there is one."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from twc.compiler.cache import source_digest
from twc.dialects.core.errors import Error
from twc.dialects.target.description import Target
from twc.runtime.profile import Record
from twc.sizing.sweeps.jobs import Bundle, measure
from twc.sizing.sweeps.remote import measure_apart, seal

Job = tuple[Bundle, Target]

_RESUME = "run the sweep again to go on from there"


_inherited: list[Job] = []


def _start_worker(jobs: Sequence[Job]) -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""
    _inherited[:] = jobs

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()


def _measure_inherited(position: int) -> Record:
    return measure(*_inherited[position])


def on_processes(jobs: Sequence[Job], count: int) -> Generator[tuple[int, Record]]:
    # Forked workers have the models, and the ops and passes that a script or a notebook has defined.
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(
        min(count, len(jobs)), multiprocessing.get_context("fork"), _start_worker, (jobs,)
    )
    try:
        futures = {pool.submit(_measure_inherited, position): position for position in range(len(jobs))}
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool:
        raise Error(f"a worker was killed, perhaps for lack of memory; {_RESUME}") from None
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _as_is(sealed: bytes) -> bytes:
    return sealed


def on_dask(jobs: Sequence[Job], scheduler: str) -> Generator[tuple[int, Record]]:
    try:
        import distributed
    except ImportError:
        raise Error("a scheduler needs Dask: install twc with its dask extra") from None
    sealed = {key: seal(bundle) for key, bundle in {id(bundle): bundle for bundle, _ in jobs}.items()}
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach the Dask scheduler {scheduler}: {error}") from None
    with client, warnings.catch_warnings():
        # Unlike scattered data, the argument of a task stays with the scheduler and so outlives a worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = {key: client.submit(_as_is, data, pure=False) for key, data in sealed.items()}
        futures = {
            client.submit(measure_apart, sent[id(bundle)], target, source_digest(), pure=False): position
            for position, (bundle, target) in enumerate(jobs)
        }
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield futures[future], future.result()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise Error(f"the Dask cluster lost a job ({type(error).__name__}); {_RESUME}") from None
