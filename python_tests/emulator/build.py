"""Compiles kernels for hardware that this machine may lack. Results are cached by content."""

import hashlib
import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
from filelock import FileLock

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
COMPILER = os.environ.get("CXX", "g++")
COMMON = ["-std=c++17", "-fPIC", "-w", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"]
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# See counting.cpp. The last flag keeps a 16-byte load whole, as it is on a GPU.
COUNT_LOADS = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-fno-tree-sra"]


def compiler(*arguments):
    done = subprocess.run([COMPILER, *map(str, arguments)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def _cached(cache, key, suffix, *arguments):
    target = cache / (hashlib.sha256(key).hexdigest()[:24] + suffix)
    # Under pytest-xdist, several processes want the same file at once.
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            partial = target.with_suffix(".partial")
            compiler(*arguments, "-o", partial)
            partial.rename(target)
    return target


def build(cache, csrc=CSRC, instrument=SANITIZE):
    """The path of an extension that runs the CUDA sources in `csrc` on the host."""
    units = {source: ["-O1", "-g1", *instrument] for source in sorted(csrc.glob("cuda/*.cu"))}
    units[csrc / "build_facts.cpp"] = ['-DMMREC_CUDA_ARCHITECTURES="emulated"']
    units |= {
        source: ["-O2", "-fno-semantic-interposition"] for source in sorted(HERE.glob("*.cpp"))
    }
    return _extension(cache, units, [HERE, csrc], SANITIZE)


def build_avx512(cache):
    """The path of an extension whose "portable" kernels are the AVX-512 ones, in plain code."""
    flags = ["-Og", "-D__AVX512F__", "-DMMREC_ISA=portable"]
    units = dict.fromkeys(sorted(CSRC.glob("cpu/*.cpp")), flags)
    units[CSRC / "build_facts.cpp"] = []
    return _extension(cache, units, [HERE / "avx512", CSRC], ["-ldl"])


def _extension(cache, units, includes, link_flags):
    """Compiles each source in `units` with its flags, and links them with the bindings."""
    units = {CSRC / "bindings.cpp": ["-O0", "-fvisibility=hidden"]} | units
    includes = [*includes, pybind11.get_include(), sysconfig.get_path("include")]

    def compile_unit(source):
        flags = [*COMMON, *units[source]]
        inputs = [*(f"-I{folder}" for folder in includes), "-x", "c++", source]
        key = compiler("--version") + repr(flags).encode() + compiler(*flags, "-E", "-P", *inputs)
        return _cached(cache, key, ".o", *flags, "-c", *inputs)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_unit, units))
    return _cached(cache, repr(objects).encode(), ".so", "-shared", *link_flags, *objects)
