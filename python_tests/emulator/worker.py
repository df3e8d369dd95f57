"""The process in which emulated kernels run, with AddressSanitizer preloaded.

Every tensor and scratch buffer gets a heap block of its own exact size, so a stray index is caught.
"""

import ctypes
import importlib.util
import pickle
import sys
from types import SimpleNamespace

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.malloc.argtypes = [ctypes.c_size_t]
libc.free.argtypes = [ctypes.c_void_p]


def call(emulator, kernels, name, arguments, poison):
    """A tensor is (bytes, address modulo 16, shape, name of its dtype).

    Returns each one's new bytes, the number of launches, the most loads of any thread and buffer, and
    the bytes of scratch memory.
    """
    blocks, tensors, sizes = [], [], []

    def allocate(size):
        blocks.append(libc.malloc(size))
        sizes.append(size)
        emulator.emulator_watch(ctypes.c_void_p(blocks[-1]), ctypes.c_size_t(size))
        return ctypes.memset(blocks[-1], poison, size)

    def place(argument):
        if isinstance(argument, list):
            return [place(part) for part in argument]
        if not isinstance(argument, tuple):
            return argument
        data, misalignment, shape, dtype = argument
        address = allocate(misalignment + len(data)) + misalignment if data else 0
        ctypes.memmove(address, data, len(data))
        tensors.append((address, len(data)))
        return SimpleNamespace(
            data_ptr=lambda: address, shape=shape, dtype=dtype, is_contiguous=lambda: True
        )

    placed = [*map(place, arguments)]
    sizes.clear()
    getattr(kernels, name)((1, 0, 0, allocate, 0), *placed)
    contents = [ctypes.string_at(address, size) for address, size in tensors]
    loads = [emulator.emulator_most_loads(ctypes.c_void_p(block)) for block in blocks]
    for block in blocks:
        libc.free(block)
    return contents, emulator.emulator_take_launches(), max(loads, default=0), sum(sizes)


def main(library):
    spec = importlib.util.spec_from_file_location("_mmrec_fast", library)
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    emulator = ctypes.CDLL(library)
    while sys.stdin.buffer.peek(1):
        seed, multiprocessors, mutation, name, arguments = pickle.load(sys.stdin.buffer)
        emulator.emulator_configure(seed, multiprocessors, mutation)
        # NaN spreads through arithmetic but loses every comparison, which a huge number wins.
        poison = (0xFF, 0x7F)[seed % 2]
        reply = call(emulator, extension.cuda_kernels, name, arguments, poison)
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
