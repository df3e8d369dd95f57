"""Which device to train on."""

import functools
import logging

import torch

from mmrec_fast._runtime.cuda_setup import driver_version, launch_fault, setup_fault
from mmrec_fast._runtime.launch import is_distributed, local_rank_and_size
from mmrec_fast.ops.self_test import disagreement, exercise_kernels

log = logging.getLogger(__name__)


@functools.cache
def cuda_obstacle(index: int | None = None) -> str | None:
    """Why the CUDA kernels cannot be used, or None once they have matched the CPU's."""
    if fault := setup_fault():
        return fault
    device = torch.device("cuda" if index is None else f"cuda:{index}")
    try:
        with torch.device("cpu") as cpu:  # whatever default device the program has set
            wrong = disagreement(exercise_kernels(cpu), exercise_kernels(device))
    except (RuntimeError, ValueError, IndexError) as error:
        return launch_fault(error, device)
    return wrong and f"the CUDA self-test failed: {wrong} differs from the CPU's"


def _default_gpu() -> torch.device:
    """The current GPU. Under torchrun that would be GPU 0 for every process, so each takes the GPU
    of its rank, unless the program has made another one current."""
    if not (is_distributed() and (gpus := torch.cuda.device_count())):
        return torch.device("cuda")
    current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return torch.device("cuda", current or local_rank_and_size()[0] % gpus)


def choose_device(wanted: str | torch.device = "auto", quiet: bool = False) -> torch.device:
    if wanted == "auto":
        device = _default_gpu()
        if (obstacle := cuda_obstacle(device.index)) and not quiet:
            level = logging.WARNING if driver_version() else logging.INFO
            log.log(level, "Using the CPU: %s", obstacle)
        return torch.device("cpu") if obstacle else device
    kind, _, index = str(wanted).partition(":")
    if kind not in ("cpu", "cuda") or not (index.isdecimal() or str(wanted) == kind):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, got {wanted!r}")
    device = _default_gpu() if str(wanted) == "cuda" else torch.device(wanted)
    if kind == "cuda" and (obstacle := cuda_obstacle(device.index)):
        raise ValueError(f"cannot use device {device}: {obstacle}")
    return device
