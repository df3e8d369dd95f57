"""What, in the driver, torch or this build, keeps the CUDA kernels from running, and its cure."""

import ctypes
import os

import torch

from mmrec_fast._runtime import native


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver supports, or None where there is no driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def _driver_too_old(user: str, needed: int, alternative: str) -> str | None:
    """A driver runs all of one major release of CUDA."""
    driver = driver_version()
    if driver is None or driver[0] >= needed:
        return None
    return (
        f"the NVIDIA driver is too old: it supports CUDA {driver[0]}.{driver[1]}, and {user} "
        f"needs CUDA {needed}. Update the driver, or {alternative.format(cuda=driver[0])}"
    )


def _why_torch_sees_no_gpu() -> str:
    if driver_version() is None:
        return "this machine has no NVIDIA driver"
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch."
    needed, cure = int(torch.version.cuda.split(".")[0]), "install a torch built for CUDA {cuda}."
    if too_old := _driver_too_old(f"torch {torch.__version__}", needed, cure):
        return too_old
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"torch sees no CUDA device with CUDA_VISIBLE_DEVICES={visible!r}. Try unsetting it."
    return "torch sees no CUDA device. Check that nvidia-smi lists one."


def setup_fault() -> str | None:
    """What can be told without running a kernel."""
    if not torch.cuda.is_available():
        return _why_torch_sees_no_gpu()
    if "cuda" not in native.BACKENDS:
        return native.no_cuda_build()
    cure = f"put an nvcc from CUDA {{cuda}} on PATH and run: {native.REBUILD}"
    return _driver_too_old("this build of mmrec-fast", native.extension.cuda_release, cure)


def launch_fault(error: Exception, device: torch.device) -> str:
    """Explains an error of the self-test."""
    message = str(error).partition("\n")[0]
    ours = message.startswith("mmrec-fast:")
    if not (ours and ("no kernel image" in message or "PTX" in message)):
        return f"the CUDA self-test failed: {message}"
    major, minor = torch.cuda.get_device_capability(device)
    return (
        f"this build of mmrec-fast has no code that runs on an sm_{major}{minor} GPU. "
        f"Run: MMREC_FAST_CUDA_ARCHS={major}{minor} {native.REBUILD}"
    )
