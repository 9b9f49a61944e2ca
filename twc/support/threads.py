"""Runs a few jobs at once. Importing concurrent.futures would add to every start-up."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from twc.dialects.target.host import available_cores

_PART_BYTES = 16 << 20
_MOST_THREADS = 8


def concurrently(*jobs: Callable[[], Any]) -> list[Any]:
    """Their results. The first job runs on this thread. An exception is raised once all have ended."""
    results: list[Any] = [None] * len(jobs)
    failures: list[Exception] = []

    def run(index: int) -> None:
        try:
            results[index] = jobs[index]()
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=run, args=(index,)) for index in range(1, len(jobs))]
    for thread in threads:
        thread.start()
    try:
        run(0)
    finally:
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]
    return results


def in_parts(job: Callable[[int, int], Any], size: int) -> list[Any]:
    """The results of `job(start, end)` for the parts of so many bytes. The parts are alike on any machine."""
    starts = range(0, size or 1, _PART_BYTES)
    count = min(available_cores(), _MOST_THREADS, len(starts))

    def share(first: int) -> list[Any]:
        return [job(start, min(start + _PART_BYTES, size)) for start in starts[first::count]]

    shares = concurrently(*(partial(share, first) for first in range(count)))
    return [shares[index % count][index // count] for index in range(len(starts))]
