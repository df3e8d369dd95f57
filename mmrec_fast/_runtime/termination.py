"""Removes temporary files, which hold copies of the user's data, when a command gets SIGTERM."""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterator
from pathlib import Path

_temporary_paths: list[Path] = []


@contextlib.contextmanager
def removed_on_termination(path: Path) -> Iterator[None]:
    _temporary_paths.append(path)
    try:
        yield
    finally:
        _temporary_paths.remove(path)


def clean_up_and_terminate(*_: object) -> None:
    """A signal handler. It raises nothing, since the code that it interrupts might swallow that."""
    for path in _temporary_paths.copy():
        with contextlib.suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # a container's first process outlives its own signal
