"""What the package needs of its build and of the machine, and what it says when that is lacking."""

import ctypes
import importlib
import shutil
from pathlib import Path

import pytest
import torch

from mmrec_fast._runtime import cache, extension, native
from mmrec_fast.training import sizing
from python_tests.emulator.build import CSRC


def test_the_kernels_have_no_openmp_but_torchs():
    assert native.extension.has_openmp()
    assert not hasattr(ctypes.CDLL(native.extension.__file__), "omp_get_thread_num")


@pytest.mark.parametrize("change", [lambda path: path.write_text("// pulled"), Path.unlink])
def test_a_build_from_other_sources_is_refused(change, tmp_path, monkeypatch):
    monkeypatch.setattr(extension, "_CLONE", tmp_path)
    assert extension.load_extension() is native.extension  # as an installed package
    shutil.copytree(CSRC, tmp_path / "csrc")
    assert extension.load_extension() is native.extension
    change(tmp_path / "csrc/common/views.h")
    with pytest.raises(ImportError, match=r"built from other sources.*pip install -e"):
        extension.load_extension()


def test_an_old_cpp_library_is_named_with_its_cure(monkeypatch):
    def fail(name):
        raise ImportError("libstdc++.so.6: version `CXXABI_1.3.15' not found")

    monkeypatch.setattr(importlib, "import_module", fail)
    with pytest.raises(ImportError, match=r"CXXABI_1\.3\.15.*-static-libstdc"):
        extension.load_extension()


def test_the_cache_needs_no_home_folder(monkeypatch):
    def fail():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.setattr(Path, "home", fail)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    value = cache.store("key", torch.arange(3))
    assert cache.lookup("key").equal(value)
    monkeypatch.delenv("MMREC_FAST_CACHE")
    assert cache.store("key", value).equal(value)
    assert cache.lookup("key") is None


@pytest.mark.parametrize("limited", ["", "slurm", "slurm/job"])
@pytest.mark.parametrize(
    ("controller", "limit_file", "usage"),
    [("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss")],
)
def test_the_limit_of_any_enclosing_control_group_counts(
    controller, limit_file, usage, limited, tmp_path, monkeypatch
):
    (tmp_path / "own").write_text(f"3:cpu,cpuacct:/other\n0:{controller}:/slurm/job\n")
    for group in ("", "slurm", "slurm/job"):
        (folder := tmp_path / controller / group).mkdir(exist_ok=True)
        (folder / limit_file).write_text("5000\n" if group == limited else "max\n")
        (folder / "memory.stat").write_text(f"file 7\n{usage} 1000\n")
    monkeypatch.setattr(sizing, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(sizing, "_OWN_CGROUPS", tmp_path / "own")
    assert sizing.free_bytes(torch.device("cpu")) == 4000
