"""Drives CMake. Everything else about the package is in pyproject.toml."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

from build_backend.nvcc import NoCudaError, cuda_option, usable_nvcc


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        # A fresh folder: a kept CMake cache would remember a missing nvcc and deleted build tools.
        with tempfile.TemporaryDirectory() as build:
            architectures, environment = self.prepare_cuda(Path(build))
            output = Path(self.get_ext_fullpath(ext.name)).resolve().parent
            configure = [
                "-GNinja",
                "-DCMAKE_BUILD_TYPE=Release",
                f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}",
                f"-DPython_EXECUTABLE={sys.executable}",
                f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
                f"-DMMREC_FAST_CUDA_ARCHS={architectures}",
            ]
            for arguments in (
                ["-S", Path(__file__).parent, "-B", build, *configure],
                ["--build", build],
            ):
                subprocess.run(["cmake", *arguments], env=environment, check=True)

    def prepare_cuda(self, build: Path) -> tuple[str, dict[str, str]]:
        """The architectures to compile for, if any, and the environment to do it in."""
        try:
            nvcc = usable_nvcc()
        except NoCudaError as reason:
            if cuda_option() == "1":
                raise SystemExit(f"error: cannot build the CUDA kernels: {reason}.") from None
            self.warn(f"building for the CPU only: {reason}.")
            # pip hides that warning, so the extension keeps the reason for `info` and `train`.
            text = json.dumps(str(reason).encode("ascii", "replace").decode())
            (build / "no_cuda_reason.h").write_text(f"#define MMREC_NO_CUDA_REASON {text}\n")
            return "", dict(os.environ)
        return os.environ.get("MMREC_FAST_CUDA_ARCHS") or nvcc.architectures(), nvcc.environment()


# The extension is a top-level module, so a checkout that shadows the installed package finds it.
setup(ext_modules=[Extension("_mmrec_fast", sources=[])], cmdclass={"build_ext": CMakeBuild})
