"""Large tables that are seldom or never written, kept in files that the system can page out."""

import contextlib
import math
import mmap
import os
import tempfile
import weakref

import torch
from torch import Tensor

from mmrec_fast._runtime.cache import cache_folder
from mmrec_fast._runtime.memory import drop_idle

MAPPED_FROM_BYTES = 64 << 20

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def _in_a_file(like: Tensor, shape: tuple[int, ...]) -> Tensor | None:
    """A large tensor in a nameless file of the cache folder, if that has room."""
    size = math.prod(shape) * like.itemsize
    if size >= MAPPED_FROM_BYTES and like.is_cpu:
        with contextlib.suppress(OSError, AttributeError):
            cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=cache_folder()) as file:
                os.posix_fallocate(file.fileno(), 0, size)  # a full disk must fail here, not later
                _maps.add(pages := mmap.mmap(file.fileno(), size))
            return torch.frombuffer(pages, dtype=like.dtype).view(shape)
    return None


def paged(x: Tensor) -> Tensor:
    out = _in_a_file(x, x.shape)
    return x if out is None else out.copy_(x)


def paged_rows(table: Tensor, rows: Tensor) -> Tensor:
    return torch.index_select(table, 0, rows, out=_in_a_file(table, (len(rows), table.shape[1])))


def release() -> None:
    """Gives back the pages of these files, which return when they are read, and all idle memory."""
    for pages in list(_maps):
        pages.madvise(mmap.MADV_DONTNEED)
    drop_idle()
