"""Runs the tools and the simulator so that none outlives an error or Ctrl-C."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from twc.dialects.core.errors import Error


@contextmanager
def started(command: Sequence[str], folder: Path) -> Iterator["subprocess.Popen[str]"]:
    """Its `stdout` has its errors too. Its temporary files go in the folder."""
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            process_group=0,  # a compiler has children of its own
        )
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}") from None
    with process:
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def output_of(process: "subprocess.Popen[str]", what: str) -> str:
    """Wait for it to end well."""
    output, _ = process.communicate()
    if code := process.returncode:
        lines = output.splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines
        ending = f"was killed by signal {-code}" if code < 0 else "failed"
        raise Error(f"{what} {ending}" + "".join(f"\n  {line[:300]}" for line in errors[:5]))
    return output
