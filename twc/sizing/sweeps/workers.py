"""Where jobs run: on local processes or on Dask. Workers start with the first job, and stay for later batches."""

import gc
import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from twc.compiler.cache import source_digest
from twc.dialects.core.errors import Error
from twc.dialects.core.memo import start_sweeping
from twc.dialects.target.host import available_cores
from twc.runtime.profile import Record
from twc.sizing.sweeps.jobs import Job, Workload, measure
from twc.sizing.sweeps.remote import measure_apart, seal
from twc.support.arguments import check_type, whole_number
from twc.support.extras import require_extra

Run = Callable[[Sequence[Job]], Iterator[tuple[int, Record]]]
"""Yields a job's position and its result as soon as there is one."""

Start = Callable[[Mapping[str, Workload], int], AbstractContextManager[Run]]
"""Takes the models, and the most jobs that there will be at a time."""

_MOST_WORKERS = 1 << 16
_RESUME = "run it again to go on from there"

_inherited: dict[str, Workload] = {}


def choose_workers(workers: int | None, scheduler: str | None) -> Start:
    if scheduler is None:
        count = available_cores() if workers is None else whole_number("workers", workers, 1, _MOST_WORKERS)
        return partial(_on_processes, count)
    check_type("scheduler", scheduler, str)
    if workers is not None or not scheduler:
        raise Error("give either a number of local workers or the address of a scheduler")
    return partial(_on_dask, scheduler)


def _start_worker(workloads: Mapping[str, Workload]) -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""
    _inherited.update(workloads)
    start_sweeping()
    gc.freeze()  # or each collection would go through the compiler and the models, and copy their pages

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()


def _measure_inherited(job: Job) -> Record:
    return measure(_inherited[job.model], job)


@contextmanager
def _on_processes(count: int, workloads: Mapping[str, Workload], most_jobs: int) -> Iterator[Run]:
    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, Record]]:
        try:
            futures = {pool.submit(_measure_inherited, job): position for position, job in enumerate(jobs)}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except BrokenProcessPool:
            raise Error(f"a worker was killed, perhaps for lack of memory; {_RESUME}") from None

    # Forked workers have the models, and the ops and passes that a script or a notebook has defined.
    fork = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(min(count, most_jobs), fork, _start_worker, (workloads,))
    try:
        yield run
    finally:
        # Only the pool knows which of the program's children are its own, and it cannot kill them before 3.14.
        for worker in list(pool._processes.values()):
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _as_is(sealed: bytes) -> bytes:
    return sealed


@contextmanager
def _on_dask(scheduler: str, workloads: Mapping[str, Workload], _most_jobs: int) -> Iterator[Run]:
    require_extra("dask", "a scheduler")
    import distributed

    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, Record]]:
        futures = {
            client.submit(measure_apart, sent[job.model], job, source_digest(), pure=False): position
            for position, job in enumerate(jobs)
        }
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield futures[future], future.result()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise Error(f"the Dask cluster lost a job ({type(error).__name__}); {_RESUME}") from None

    sealed = {name: seal(workload) for name, workload in workloads.items()}
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach the Dask scheduler {scheduler}: {error}") from None
    with client, warnings.catch_warnings():
        # Unlike scattered data, the argument of a task stays with the scheduler and so outlives a worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = {name: client.submit(_as_is, data, pure=False) for name, data in sealed.items()}
        yield run
