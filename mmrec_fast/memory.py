"""Output and scratch buffers. Large ones on the CPU are recycled.

malloc gives large blocks back to the system, so a training loop would fault every page of every
table in again at each step, which takes longer than the kernels that fill them.
"""

import contextlib
import math
import mmap
import weakref
from collections import deque
from collections.abc import Sequence

import torch

_SMALLEST = 1 << 20
_MOST_IDLE = 512 << 20

# Oldest first. A block comes back whenever a tensor dies, so there is no lock, only atomic calls.
_idle: deque[mmap.mmap] = deque()


def _give_back(block: mmap.mmap) -> None:
    if len(block) <= _MOST_IDLE:
        _idle.append(block)
    with contextlib.suppress(IndexError):
        while sum(map(len, _idle.copy())) > _MOST_IDLE:
            _idle.popleft()


def _block_of(size: int) -> mmap.mmap:
    step = 1 << (size.bit_length() - 5)  # sixteen sizes an octave, so that near sizes share blocks
    size = -(-size // step) * step
    for block in reversed(_idle.copy()):
        if len(block) == size:
            with contextlib.suppress(ValueError):  # another thread took it
                _idle.remove(block)
                return block
    try:
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size / 2**30:,.1f} GiB") from error
    with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
        block.madvise(mmap.MADV_HUGEPAGE)
    return block


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Like `torch.empty`, but a large CPU tensor cannot be grown with `resize_`."""
    count = math.prod(shape)
    if device.type != "cpu" or count * dtype.itemsize < _SMALLEST:
        return torch.empty(shape, dtype=dtype, device=device)
    block = _block_of(count * dtype.itemsize)
    lease = memoryview(block)  # lives exactly as long as the tensor's storage
    weakref.finalize(lease, _give_back, block).atexit = False
    return torch.frombuffer(lease, dtype=dtype, count=count).resize_(tuple(shape))


def keep_freed_pages() -> None:
    """The same for torch's own tensors, up to 32 MiB. Once glibc has seen a block of that size freed,
    it serves smaller ones from a heap that it seldom trims. No page of the block is touched."""
    bytes(31 << 20)
