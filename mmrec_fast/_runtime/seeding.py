"""Seeded use of torch's default generators, which initialisers and dropout draw from."""

import contextlib
import os
import threading
from collections.abc import Iterator

import torch

# The default generators belong to the whole process, so threads take turns with them.
_lock = threading.RLock()


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_lock)  # the thread that held it is not in the child


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Makes `device` current, seeds its generator and the CPU's, and afterwards restores all three."""
    is_cuda = device.type == "cuda"
    with _lock, torch.random.fork_rng([device] if is_cuda else []), contextlib.ExitStack() as stack:
        torch.default_generator.manual_seed(seed)
        if is_cuda:
            stack.enter_context(torch.cuda.device(device))
            torch.cuda.manual_seed(seed)
        yield
