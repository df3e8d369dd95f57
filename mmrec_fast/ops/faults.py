"""Bad indices that the kernels find, raised in Python without making a CUDA step wait.

A kernel skips a bad triple and notes it in host memory. On the CPU the note is there when the call
returns. On a GPU it arrives later: that step's loss is NaN, and the next sampling or loss call to
see the note raises it, as does `check_faults`.
"""

import threading
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native

# In the order of Fault in csrc/common/sampling.h.
_INDICES = ("users", "positives", "negatives")
_SLOTS = 2 * (len(_INDICES) + 1)

_cuda_notes: dict[torch.device, Tensor] = {}
_cuda_lock = threading.Lock()


def _notes_for(device: torch.device) -> Tensor:
    if device.type != "cuda":
        return torch.zeros(_SLOTS, dtype=torch.int64, device="cpu")
    with _cuda_lock, torch.inference_mode(False):
        if device not in _cuda_notes:
            _cuda_notes[device] = torch.zeros(_SLOTS, dtype=torch.int64, device="cpu").pin_memory()
        return _cuda_notes[device]


def _raise_noted(notes: Tensor, device: torch.device) -> None:
    if not any(notes.tolist()):
        return
    if device.type == "cuda":
        if torch.cuda.is_current_stream_capturing():
            return
        torch.cuda.synchronize(device)  # the note may be half written
    slots = notes.tolist()
    notes.zero_()
    fault = next(fault for fault in range(_SLOTS // 2) if slots[2 * fault])
    limit, value = slots[2 * fault] - 1, slots[2 * fault + 1]
    if fault < len(_INDICES):
        raise checks.out_of_range(_INDICES[fault], value, limit)
    raise ValueError(
        f"a negative must be an item that the user lacks, but user {value:,} has all {limit:,} items"
    )


def run_checked(kernel: str, device: torch.device, *arguments: Any) -> None:
    """Runs a kernel whose last argument is the memory for its notes."""
    notes = _notes_for(device)
    native.run(kernel, device, *arguments, notes)
    _raise_noted(notes, device)


def check_faults() -> None:
    """Waits for the GPUs in use, and raises any bad index that their kernels have met."""
    for device, notes in list(_cuda_notes.items()):
        torch.cuda.synchronize(device)
        _raise_noted(notes, device)
