"""Checksums, files that appear whole or not at all, and the lock on an output folder."""

import contextlib
import fcntl
import hashlib
import logging
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from mmrec_fast._runtime.termination import removed_on_termination

log = logging.getLogger(__name__)


def checksum(path: str | os.PathLike) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush(path: Path) -> None:
    """To the disk, so that a later rename cannot outlive the content in a power cut."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary path, whose file takes the place of `path` if the block succeeds."""
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    try:
        with removed_on_termination(partial):
            yield partial
            flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_tensors(
    tensors: dict[str, Tensor], path: Path, label: Path, metadata: dict[str, str] | None = None
) -> None:
    """A failure, such as a full disk, is an OSError that names `label`."""
    try:
        save_file(tensors, path, metadata)
    except SafetensorError as error:
        raise OSError(f"cannot write {label}: {error}") from error


@contextlib.contextmanager
def locked(path: str | os.PathLike, *, wait: bool) -> Iterator[None]:
    """Keeps other writers from a folder, through a hidden file beside it. If another has the lock,
    this waits for it or raises. The system frees the lock of a process that is killed."""
    folder = Path(path).resolve()
    lock_file = folder.with_name(f".{folder.name}.lock")
    folder.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with lock_file.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise FileExistsError(
                        f"another job is writing {path}. Wait for it, or choose another folder."
                    ) from None
                log.warning("Waiting for another job that is writing %s", path)
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError:
                pass  # some network file systems have no locks
            # The last holder removes the file, and a lock on a removed file keeps nobody out.
            if os.fstat(file.fileno()).st_nlink:
                try:
                    yield
                finally:
                    lock_file.unlink(missing_ok=True)
                    with contextlib.suppress(OSError):  # a forked child may hold the file open
                        fcntl.flock(file, fcntl.LOCK_UN)
                return
