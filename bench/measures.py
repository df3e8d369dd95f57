"""What the benchmarks measure besides time."""

import functools
import gc
import re
from pathlib import Path

import torch
from torch.utils.benchmark import Timer

from mmrec_fast._runtime import memory


@functools.cache
def copy_bandwidth(device):
    """Bytes read and written a second, by a copy too large for any cache."""
    source = torch.ones(2**26, device=device)
    target = source.clone()
    timer = Timer("target.copy_(source)", globals=locals(), num_threads=torch.get_num_threads())
    return 2 * source.nbytes / timer.blocked_autorange().median


def peak_bytes(run, device):
    """How far one call raises the GPU's allocated memory, or the process's resident memory on Linux."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before

    def high_water():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    memory.drop_idle()
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    before = high_water()
    run()
    return high_water() - before
