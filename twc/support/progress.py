"""A progress bar that appears only on a terminal, and only once the work has taken a while."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PATIENCE_SECONDS = 1.5


class Progress:
    def __init__(self) -> None:
        self._state: dict[str, Any] = {"description": "compiling", "completed": 0, "total": None}
        self._bar: Any = None

    def update(self, description: str, completed: int, total: int | None) -> None:
        self._state = {"description": description, "completed": completed, "total": total}
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], **self._state)

    def show(self) -> None:
        from rich import progress
        from rich.console import Console

        columns = (progress.SpinnerColumn(), progress.BarColumn(), progress.TextColumn("{task.description}"))
        bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(**self._state)
        bar.start()
        self._bar = bar

    def hide(self) -> None:
        if self._bar is not None:
            self._bar.stop()


@contextmanager
def progress_bar() -> Iterator[Progress]:
    progress = Progress()
    if sys.stderr is None or not sys.stderr.isatty():
        yield progress
        return
    timer = threading.Timer(_PATIENCE_SECONDS, progress.show)
    timer.start()
    try:
        yield progress
    finally:
        timer.cancel()
        timer.join()
        progress.hide()
