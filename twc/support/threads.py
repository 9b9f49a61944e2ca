"""Runs a few jobs at once. Importing concurrent.futures would add to every start-up."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from twc.support.processes import compile_jobs

_PART_BYTES = 16 << 20
_MOST_THREADS = 8

Meanwhile = Callable[[], object] | None
"""Other work, which this thread does before it joins those that it has started."""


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


def in_threads(
    job: Callable[[Any, int], Any], items: Sequence[Any], count: int, meanwhile: Meanwhile = None
) -> list[Any]:
    """The results of `job(item, thread)`. Each of `count` threads takes the next item when it is free."""
    results: list[Any] = [None] * len(items)
    waiting = deque([*enumerate(items), *[None] * count])

    def work(thread: int) -> None:
        try:
            if meanwhile and thread == 0:
                meanwhile()
            while taken := waiting.popleft():
                results[taken[0]] = job(taken[1], thread)
        except BaseException:
            waiting.extendleft([None] * count)  # after an error or Ctrl-C, the others stop too
            raise

    concurrently(*(partial(work, thread) for thread in range(count)))
    return results


def in_parts(job: Callable[[int, int], Any], size: int, meanwhile: Meanwhile = None) -> list[Any]:
    """The results of `job(start, end)` for the parts of so many bytes. The parts are alike on any machine."""
    parts = [(start, min(start + _PART_BYTES, size)) for start in range(0, size or 1, _PART_BYTES)]
    return in_threads(lambda part, _: job(*part), parts, _threads_for(size), meanwhile)


def for_arrays(job: Callable[[Any], Any], items: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
    """The results of `job(item)`, which moves so many bytes without the GIL. The largest items go first."""
    order = sorted(range(len(items)), key=lambda position: -sizes[position])
    results = in_threads(lambda position, _: job(items[position]), order, _threads_for(sum(sizes)))
    return [result for _, result in sorted(zip(order, results, strict=True))]


def _threads_for(size: int) -> int:
    return min(compile_jobs(), _MOST_THREADS, max(1, -(-size // _PART_BYTES)))
