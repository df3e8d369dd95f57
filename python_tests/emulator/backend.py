"""A back end that sends CPU tensors through the emulated CUDA kernels."""

import ctypes
import os
import pickle
import subprocess
import sys
import tempfile

import torch

from python_tests.emulator.build import HERE, compiler


class KernelCrash(AssertionError):
    pass


class EmulatedBackend:
    name = "emulated"
    is_cuda = True

    def __init__(self, library):
        self.library = library
        self.worker = None
        self.mutation = 0  # see mutations.py
        self.reset(0)

    def reset(self, seed):
        """Each call takes the next schedule, from `seed` on. The counts start again."""
        self.launches = 0
        self.most_loads = 0  # by one thread from one buffer, if the library was built to count them
        self.most_scratch = 0  # in bytes, of one call
        self.seed = seed
        self.multiprocessors = 132

    def _start(self):
        runtimes = (
            compiler(f"-print-file-name={n}").decode().strip()
            for n in ("libasan.so", "libstdc++.so")
        )
        sanitizer = {
            "LD_PRELOAD": " ".join(runtimes),
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        }
        self.report = tempfile.TemporaryFile()  # noqa: SIM115
        self.worker = subprocess.Popen(
            [sys.executable, "-I", "-S", HERE / "worker.py", self.library],
            env=os.environ | sanitizer,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.report,
        )

    def close(self):
        """Returns what the worker has complained of."""
        if self.worker is None:
            return ""
        worker, self.worker = self.worker, None
        worker.communicate()
        with self.report:
            self.report.seek(0)
            return self.report.read().decode()

    def run(self, kernel, device, *arguments):
        if self.worker is None:
            self._start()
        tensors = []

        def pack(argument):
            if isinstance(argument, list):
                return [pack(part) for part in argument]
            if not isinstance(argument, torch.Tensor):
                return argument
            assert argument.is_contiguous()
            tensors.append(argument)
            address = argument.data_ptr()
            return (
                ctypes.string_at(address, argument.nbytes),
                address % 16,
                tuple(argument.shape),
                str(argument.dtype),
            )

        self.seed += 1
        request = (self.seed, self.multiprocessors, self.mutation, kernel, [*map(pack, arguments)])
        try:
            pickle.dump(request, self.worker.stdin)
            self.worker.stdin.flush()
            contents, launches, most_loads, scratch = pickle.load(self.worker.stdout)
        except (EOFError, BrokenPipeError):
            raise KernelCrash(f"{kernel}, schedule {self.seed}:\n{self.close()}") from None
        self.launches += launches
        self.most_loads = max(self.most_loads, most_loads)
        self.most_scratch = max(self.most_scratch, scratch)
        for tensor, content in zip(tensors, contents, strict=True):
            ctypes.memmove(tensor.data_ptr(), content, len(content))
