"""How a command ends: a short message and status 1 for whatever the user can put right."""

import argparse
import io
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from twc.dialects.errors import Error

_INTERRUPTED = 130
_BROKEN_PIPE = 141


class ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message} (see {self.prog} --help)")


def exit_status(name: str, command: Callable[[], None]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # what is printed may become a file that twc reads
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        command()
        sys.stdout.flush()
    except Error as error:
        print(f"{name}: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print(f"{name}: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return _BROKEN_PIPE
    except OSError as error:  # such as a full disk behind stdout
        print(f"{name}: {error}", file=sys.stderr)
        return 1
    return 0
