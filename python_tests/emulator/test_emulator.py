"""The emulated tests must fail when the kernels are wrong, and reach the paths of large inputs."""

import re
import shutil
import subprocess

import pytest
import torch

from mmrec_fast._runtime import native
from python_tests.emulator.backend import EmulatedBackend
from python_tests.emulator.build import CSRC, build
from python_tests.ops import test_bpr, test_gat, test_propagate, test_softmax, test_topk

CPU = torch.device("cpu")
BARRIER = re.compile(r"(__syncthreads|__syncwarp|wait_copies<[^>]*>)\(\);")


def search():
    queries = torch.randn(128, 70) * torch.logspace(-20, 5, 128)[:, None]
    test_topk.check_topk(queries, torch.randn(1300, 70), 20, CPU)


def hubs():
    test_propagate.test_hubs(CPU, 16)


def products():
    test_propagate.test_a_case_worked_on_paper(CPU)  # its last row ends within a batch of loads
    hubs()


def bpr():
    test_bpr.test_loss_and_gradients(CPU, 64, 2, 700)


def softmax():
    test_softmax.test_against_the_twin(CPU, 70, 33, None)
    test_softmax.test_the_same_bits_when_own_items_are_drawn(CPU)


CHECKS = {
    "topk.cu": search,
    "shortlist.cuh": search,
    "bpr.cu": bpr,
    "scatter.cuh": bpr,
    "gat.cu": lambda: test_gat.test_heads_and_widths(CPU, 12, 8),
    "rows.cu": softmax,
    "propagate.cu": products,
    "reduce_rows.cuh": hubs,
}
OFF_BY_ONE = [
    ("propagate.cu", "edges.end - 1", "edges.end"),
    ("reduce_rows.cuh", "number >= plan.short_count", "number > plan.short_count"),
    ("reduce_rows.cuh", "other < piece.count", "other <= piece.count"),
    ("reduce_rows.cuh", "arrivals[first_slot] = 0", "arrivals[first_slot] += 0"),
    ("gat.cu", "first + kInFlight,", "first + kInFlight + 1,"),
    ("rows.cu", "warp_number() < job.count()", "warp_number() <= job.count()"),
    ("bpr.cu", "b >= triples.count", "b > triples.count"),
    ("scatter.cuh", "term < terms.count()", "term <= terms.count()"),
    ("scatter.cuh", "lane < warp", "lane <= warp"),
    ("topk.cu", "item < search.items.rows", "item <= search.items.rows"),
    ("topk.cu", "wait_copies<kStages - 2>", "wait_copies<kStages - 1>"),
    ("shortlist.cuh", "j < count", "j <= count"),
]


def mutations():
    for name in CHECKS:
        text = (CSRC / "cuda" / name).read_text()
        edits = [(found.start(), found[0], ";") for found in BARRIER.finditer(text)]
        edits += [(text.index(old), old, new) for file, old, new in OFF_BY_ONE if file == name]
        for at, old, new in edits:
            line = text.count("\n", 0, at) + 1
            yield pytest.param(
                name, text[:at] + new + text[at + len(old) :], id=f"{name}:{line} {old}"
            )


@pytest.mark.emulated
@pytest.mark.parametrize("check", dict.fromkeys(CHECKS.values()))
def test_the_checks_pass_on_the_real_sources(emulator, monkeypatch, check):
    emulator.reset(0)
    monkeypatch.setitem(native.BACKENDS, "cpu", emulator)
    check()


@pytest.mark.emulated
@pytest.mark.parametrize(("name", "text"), list(mutations()))
def test_a_broken_kernel_is_caught(name, text, emulator_cache, tmp_path, monkeypatch, request):
    sources = shutil.copytree(CSRC, tmp_path / "csrc")
    (sources / "cuda" / name).write_text(text)
    backend = EmulatedBackend(build(emulator_cache, sources))
    request.addfinalizer(backend.close)
    monkeypatch.setitem(native.BACKENDS, "cpu", backend)
    with pytest.raises(AssertionError):
        CHECKS[name]()


@pytest.mark.emulated
def test_queries_in_several_batches(emulator, monkeypatch):
    emulator.reset(0)
    emulator.multiprocessors = 1
    monkeypatch.setitem(native.BACKENDS, "cpu", emulator)
    test_topk.check_topk(torch.randn(1500, 4), torch.randn(9, 4), 2, CPU)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("source", sorted(CSRC.glob("cuda/*.cu")), ids=lambda path: path.name)
def test_no_kernel_spills_registers(source, tmp_path):
    targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (75, 80, 90)]
    command = [
        "nvcc",
        "-std=c++17",
        "-O3",
        "-t0",
        "-Xptxas=-v",
        f"-I{CSRC}",
        *targets,
        "-c",
        source,
    ]
    report = subprocess.run(
        [*command, "-o", tmp_path / "out.o"], capture_output=True, text=True, check=True
    ).stderr
    sizes = re.findall(r"(\d+) bytes (?:stack frame|spill)", report)
    assert set(sizes) == (set() if source.name == "kernels.cu" else {"0"}), report
