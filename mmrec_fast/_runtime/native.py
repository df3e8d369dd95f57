"""Calls into the extension: picks a device's kernels, and gives them scratch memory."""

import os
from typing import Any

import torch

from mmrec_fast._runtime.extension import load_extension
from mmrec_fast._runtime.memory import SMALLEST_RECYCLED, empty

extension = load_extension()

# A forked child has none of its parent's OpenMP workers, and would wait for them forever.
os.register_at_fork(before=extension.stop_threads)

CPU_KERNELS: dict[str, Any] = dict(extension.cpu_kernels())
REBUILD = "MMREC_FAST_CUDA=1 pip install --force-reinstall --no-deps --no-cache-dir ."


def no_cuda_build() -> str:
    return (
        f"this build of mmrec-fast has no CUDA kernels: {extension.no_cuda_reason}. "
        f"To add them, run this in the clone: {REBUILD}"
    )


class Backend:
    """The CPU kernels of one instruction set."""

    is_cuda = False
    own_scratch_below = SMALLEST_RECYCLED  # in bytes: the extension allocates such blocks itself

    def __init__(self, name: str, kernels: Any) -> None:
        self.name = name
        self.kernels = kernels

    def run(self, kernel: str, device: torch.device, *arguments: Any) -> Any:
        return self._run(kernel, device, 0, arguments)

    def _run(self, kernel: str, device: torch.device, stream: int, arguments: tuple) -> Any:
        scratch = []

        def allocate(size: int) -> int:
            scratch.append(empty((size,), torch.uint8, device))
            return scratch[-1].data_ptr()

        context = (
            torch.get_num_threads(),
            device.index or 0,
            stream,
            allocate,
            self.own_scratch_below,
        )
        return getattr(self.kernels, kernel)(context, *arguments)


class CudaBackend(Backend):
    """Launches on the current stream. torch reuses freed scratch only later on that stream."""

    is_cuda = True
    own_scratch_below = 0

    def run(self, kernel: str, device: torch.device, *arguments: Any) -> Any:
        current = torch.cuda.current_device()
        if device.index not in (None, current):
            with torch.cuda.device(device):
                return self.run(kernel, device, *arguments)
        return self._run(kernel, device, torch.cuda.current_stream(current).cuda_stream, arguments)


def cpu_backend(name: str | None = None) -> Backend:
    name = name or list(CPU_KERNELS)[-1]
    if name not in CPU_KERNELS:
        raise ValueError(
            f"MMREC_FAST_ISA must be one of {', '.join(CPU_KERNELS)} on this processor, got {name!r}"
        )
    return Backend(name, CPU_KERNELS[name])


BACKENDS = {"cpu": cpu_backend(os.environ.get("MMREC_FAST_ISA"))}
if extension.cuda_kernels is not None:
    BACKENDS["cuda"] = CudaBackend("cuda", extension.cuda_kernels)


def backend_for(device: torch.device) -> Backend:
    if device.type in BACKENDS:
        return BACKENDS[device.type]
    if device.type == "cuda":
        raise ValueError(f"got a tensor on {device}, but {no_cuda_build()}")
    raise ValueError(f"expected a tensor on the CPU or a CUDA device, got one on {device}")


def cpu_only_backend() -> Backend:
    """For a kernel that has no CUDA form, even where CPU tensors go to the emulated CUDA kernels."""
    return cpu_backend() if BACKENDS["cpu"].is_cuda else BACKENDS["cpu"]


def runs_cuda_kernels(device: torch.device) -> bool:
    return device.type in BACKENDS and BACKENDS[device.type].is_cuda


def can_leave_rows_out(table: torch.Tensor) -> bool:
    """Whether the kernels can work on some of this table's rows alone. A compiled step cannot, since
    its shapes must not depend on the data."""
    if torch.compiler.is_compiling() or not table.is_cpu or table.dtype != torch.float32:
        return False
    return table.numel() > 0 and not BACKENDS["cpu"].is_cuda


def run(kernel: str, device: torch.device, *arguments: Any) -> Any:
    return backend_for(device).run(kernel, device, *arguments)
