"""Finds an nvcc that can compile the kernels: the machine's own, or the one in NVIDIA's wheels."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

# CUDA 13.0 runs on every driver that torch's CUDA 13 builds run on.
WHEELS = [
    f"nvidia-{name}==13.0.*"
    for name in ("cuda-nvcc", "nvvm", "cuda-crt", "cuda-runtime", "cuda-cccl")
]
# A driver refuses PTX from a toolkit newer than itself, so each family has its own machine code.
ARCHITECTURES = ("75-real", "80-real", "90", "100-real", "120-real")
CSRC = Path(__file__).resolve().parents[1] / "csrc"


class NoCudaError(Exception):
    """Why the CUDA kernels cannot be built, and what to do about it."""


@dataclass(frozen=True)
class Nvcc:
    path: str
    libraries: Path | None = None  # where the CUDA runtime is, if nvcc does not know

    def environment(self) -> dict[str, str]:
        folders = [self.libraries, os.environ.get("LIBRARY_PATH")]
        library_path = os.pathsep.join(str(folder) for folder in folders if folder)
        return os.environ | {"CUDACXX": self.path, "LIBRARY_PATH": library_path}

    def _run(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.path, *arguments],
            env=self.environment(),
            capture_output=True,
            text=True,
            errors="replace",
        )

    def fault(self) -> str | None:
        """Why this nvcc cannot build the kernels, with the cure. None if it can."""
        release = re.search(r"release ((\d+)\.\d+)", self._run("--version").stdout)
        if release is None:
            return f"{self.path} --version names no CUDA release. Mend or remove that nvcc"
        if int(release[2]) < 12:
            return f"{self.path} is from CUDA {release[1]}. Put one from CUDA 12 or later on PATH"
        host_compiler = os.environ.get("CUDAHOSTCXX")
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "trial.cu")
            source.write_text('#include "cuda/runtime.cuh"\nint main() {}\n')
            flags = [
                "-std=c++17",
                f"-I{CSRC}",
                *(["-ccbin", host_compiler] if host_compiler else []),
            ]
            trial = self._run(*flags, source, "-o", source.with_suffix(""))
        if trial.returncode == 0:
            return None
        output = (trial.stderr + trial.stdout).strip()
        complaint = re.search(r"\b(error|fatal)\b.*", output)
        return (
            f"nvcc {release[1]} does not work with the host compiler, {host_compiler or 'gcc'} "
            f"({(complaint[0] if complaint else output)[:200]}). "
            "Set CUDAHOSTCXX to a g++ or clang++ that this nvcc supports"
        )

    def architectures(self) -> str:
        """Those of ARCHITECTURES that it knows, for CMake. Blackwell needs CUDA 12.8."""
        known = self._run("--list-gpu-code").stdout.split()
        return ";".join(a for a in ARCHITECTURES if f"sm_{a.removesuffix('-real')}" in known)


def cuda_option() -> str:
    option = os.environ.get("MMREC_FAST_CUDA") or "auto"
    if option not in ("auto", "1", "0"):
        raise SystemExit(f"MMREC_FAST_CUDA must be auto, 1 or 0, got {option!r}")
    return option


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def installed_nvcc() -> Nvcc | None:
    """Looks where CMake does."""
    folders = os.environ.get("PATH", os.defpath)
    if toolkit := os.environ.get("CUDA_PATH"):
        folders += f"{os.pathsep}{toolkit}/bin"
    path = shutil.which(os.environ.get("CUDACXX") or "nvcc", path=folders)
    return Nvcc(path) if path else None


def wheel_nvcc() -> Nvcc | None:
    """The nvcc in NVIDIA's wheel. It is found by its path, because during a pip build
    `importlib.metadata` returns this project for any package name."""
    for folder in sys.path:
        root = Path(folder, "nvidia", "cu13").absolute()
        if (root / "bin" / "nvcc").is_file():
            return Nvcc(str(root / "bin" / "nvcc"), root / "lib")
    return None


def wheels_needed() -> list[str]:
    option = cuda_option()
    if option == "0" or (option == "auto" and not has_driver()):
        return []
    nvcc = installed_nvcc()
    return WHEELS if nvcc is None or nvcc.fault() else []


def usable_nvcc() -> Nvcc:
    """Raises NoCudaError if there is none."""
    if cuda_option() == "0":
        raise NoCudaError("it was built with MMREC_FAST_CUDA=0")
    fault = None
    for nvcc in filter(None, (installed_nvcc(), wheel_nvcc())):
        if (fault := nvcc.fault()) is None:
            return nvcc
    if fault:
        raise NoCudaError(fault)
    if wheels_needed():
        raise NoCudaError(
            "the build found no nvcc, and could not fetch one without pip's build isolation. "
            "Put nvcc on PATH, or leave out --no-build-isolation"
        )
    raise NoCudaError("it was built on a machine with no NVIDIA driver and no nvcc")
