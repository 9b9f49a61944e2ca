"""Where a sweep's jobs run. Each way yields a job's position and its result as soon as there is one."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from twc.dialects.errors import Error
from twc.dialects.target import Target
from twc.profile import Record
from twc.sweeps.jobs import Bundle, measure

Job = tuple[Bundle, Target]

_RESUME = "run the sweep again to go on from there"


def _follow_parent() -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()


def on_processes(jobs: Sequence[Job], count: int) -> Generator[tuple[int, Record]]:
    # Forked workers know the ops and passes that a script or a notebook has defined.
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(count, len(jobs)), multiprocessing.get_context("fork"), _follow_parent)
    try:
        futures = {
            pool.submit(measure, *job, load_plugins=False): position for position, job in enumerate(jobs)
        }
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool:
        raise Error(f"a worker was killed, perhaps for lack of memory; {_RESUME}") from None
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


def _as_is(bundle: Bundle) -> Bundle:
    return bundle


def on_dask(jobs: Sequence[Job], scheduler: str) -> Generator[tuple[int, Record]]:
    try:
        import distributed
    except ImportError:
        raise Error("a scheduler needs Dask: install twc with its dask extra") from None
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach the Dask scheduler {scheduler}: {error}") from None
    with client, warnings.catch_warnings():
        # Unlike scattered data, the argument of a task stays with the scheduler and so outlives a worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        bundles = {id(bundle): bundle for bundle, _ in jobs}
        sent = {key: client.submit(_as_is, bundle, pure=False) for key, bundle in bundles.items()}
        futures = {
            client.submit(measure, sent[id(bundle)], target, load_plugins=True, pure=False): position
            for position, (bundle, target) in enumerate(jobs)
        }
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield futures[future], future.result()
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise Error(f"the Dask cluster lost a job ({type(error).__name__}); {_RESUME}") from None
