"""Runs each case for us and for each peer, and ends with a table of ratios."""

import platform
import time
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from bench.cases import OURS
from bench.measures import copy_bandwidth, peak_bytes
from mmrec_fast._runtime import native

RESULTS = pytest.StashKey[dict]()
SECONDS_PER_CASE = {"tiny": 0, "sweep": 0.2, "default": 1, "full": 1}
LONG_SECONDS = 3.0  # a run this long is timed once


class Result(NamedTuple):
    seconds: float
    traffic: int | None
    peak: int | None


def pytest_generate_tests(metafunc):
    """Each module lists CASES by device and scale, and its CONTENDERS by name."""
    device, scale = (metafunc.config.getoption(name) for name in ("bench_device", "bench_scale"))
    cases = metafunc.module.CASES
    chosen = cases.get(scale, []) if scale in ("tiny", "sweep") else cases[device]
    chosen = chosen + (cases.get(f"{device} full", []) if scale == "full" else [])
    metafunc.parametrize("case", chosen, ids=str, scope="module")
    metafunc.parametrize("contender", metafunc.module.CONTENDERS)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """The cases that take minutes go last, so that a run which is cut short loses only those."""
    full = f"{config.getoption('bench_device')} full"

    def slow(item):
        cases = getattr(item.module, "CASES", {}).get(full)
        return bool(cases) and item.callspec.params["case"] in cases

    items.sort(key=slow)


@pytest.fixture(scope="session")
def device(request):
    device = torch.device(request.config.getoption("bench_device"))
    # A process's first gradient imports modules for a second or more, and would pass for a long run.
    x = torch.ones(1, device=device, requires_grad=True)
    torch.autograd.grad(x * 2, x, torch.ones_like(x))
    return device


@pytest.fixture
def race(request, benchmark, device, case, contender):
    """race(run) times `run` and returns its result. `traffic` is the bytes that it asks memory for."""
    config = request.config

    def timed(run, traffic=None, memory=False):
        def finished():
            result = run()
            if device.type == "cuda":
                torch.cuda.synchronize()
            return result

        started = time.perf_counter()
        result = finished()  # the warm-up
        seconds, budget = (
            time.perf_counter() - started,
            SECONDS_PER_CASE[config.getoption("bench_scale")],
        )
        if seconds < 1 and budget:
            started = time.perf_counter()
            finished()
            seconds = time.perf_counter() - started
        rounds = max(3, int(budget / seconds)) if budget and seconds < LONG_SECONDS else 1
        benchmark.group = f"{request.module.JOB}: {case}"
        benchmark.pedantic(lambda: finished() is None, rounds=rounds)
        results = config.stash.setdefault(RESULTS, {}).setdefault(
            (request.module.JOB, str(case)), {}
        )
        results[contender] = Result(
            benchmark.stats["median"], traffic, peak_bytes(run, device) if memory else None
        )
        if path := config.getoption("bench_table"):  # now, in case the run is cut short
            Path(path).write_text("\n".join(table(config)) + "\n", encoding="utf-8")
        return result

    return timed


def table(config):
    device = config.getoption("bench_device")
    cpu = f"{platform.machine()}, {native.BACKENDS['cpu'].name}, {torch.get_num_threads()} threads"
    machine = torch.cuda.get_device_name() if device == "cuda" else cpu
    yield f"{machine}, torch {torch.__version__}. Medians; a peer's time is a multiple of ours."
    yield ""
    yield "| job | case | ours, ms | peers, fastest first |"
    yield "|---|---|--:|---|"
    for (job, case), results in config.stash[RESULTS].items():
        if (ours := results.get(OURS)) is None:
            continue
        notes = [
            f"{name} {peer.seconds / ours.seconds:.1f}×"
            + (f" in {peer.peak / ours.peak:.0f}× the memory" if peer.peak and ours.peak else "")
            for name, peer in sorted(results.items(), key=lambda entry: entry[1].seconds)
            if name != OURS
        ]
        if ours.traffic:
            rate = ours.traffic / ours.seconds
            notes.append(
                f"we move {rate / 1e9:,.0f} GB/s ({rate / copy_bandwidth(device):.0%} of a copy's)"
            )
        yield f"| {job} | {case} | {ours.seconds * 1e3:,.2f} | {', '.join(notes)} |"


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if RESULTS in config.stash:
        terminalreporter.section("ratios")
        for line in table(config):
            terminalreporter.write_line(line)
