"""Output and scratch buffers. Large ones on the CPU are recycled.

malloc gives large blocks back to the system, so a training loop would fault every page of every
table in again at each step, which takes longer than the kernels that fill them.
"""

import contextlib
import ctypes
import math
import mmap
import weakref
from collections import deque
from collections.abc import Iterator, Sequence

import torch

SMALLEST_RECYCLED = 1 << 20
_MOST_IDLE = 512 << 20

# Oldest first. A block comes back whenever a tensor dies, so there is no lock, only atomic calls.
_idle: deque[mmap.mmap] = deque()
_loops: list[None] = []  # one for each open `recycling_all`


def _trim() -> None:
    with contextlib.suppress(IndexError):
        while not _loops and sum(map(len, _idle.copy())) > _MOST_IDLE:
            _idle.popleft()


def _give_back(block: mmap.mmap) -> None:
    if _loops or len(block) <= _MOST_IDLE:
        _idle.append(block)
    _trim()


@contextlib.contextmanager
def recycling_all() -> Iterator[None]:
    """For a loop whose steps ask for the same sizes again: until it ends, every block is kept."""
    _loops.append(None)
    try:
        yield
    finally:
        _loops.pop()
        _trim()


def drop_idle() -> None:
    """Gives back the idle blocks, and what malloc has kept of freed tensors."""
    _idle.clear()
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _block_of(size: int) -> mmap.mmap:
    step = 1 << (size.bit_length() - 5)  # 16 sizes per doubling, so that near sizes share blocks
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
    if count * dtype.itemsize < SMALLEST_RECYCLED or device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    block = _block_of(count * dtype.itemsize)
    lease = memoryview(block)  # lives exactly as long as the tensor's storage
    weakref.finalize(lease, _give_back, block).atexit = False
    return torch.frombuffer(lease, dtype=dtype, count=count).resize_(tuple(shape))
