"""Large feature tables, kept in files that the system can page out."""

import contextlib
import mmap
import os
import tempfile

import torch
from torch import Tensor

from mmrec_fast.data.cache import cache_folder

MAPPED_FROM_BYTES = 64 << 20


def paged_rows(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows]. A large result lies in a nameless file of the cache folder, if that has room."""
    shape = (len(rows), table.shape[1])
    size = shape[0] * shape[1] * table.itemsize
    if size >= MAPPED_FROM_BYTES:
        with contextlib.suppress(OSError, AttributeError):
            cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=cache_folder()) as file:
                os.posix_fallocate(file.fileno(), 0, size)  # a full disk must fail here, not later
                out = torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=table.dtype)
            return torch.index_select(table, 0, rows, out=out.view(shape))
    return table.index_select(0, rows)
