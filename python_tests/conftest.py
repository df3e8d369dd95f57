import importlib.util
import os
import sys
import zlib

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import mmrec_fast as mf
from mmrec_fast._runtime import native
from mmrec_fast.data.shop import generate_shop
from mmrec_fast.recommender import run_format
from python_tests.emulator.backend import EmulatedBackend
from python_tests.emulator.build import build, build_avx512
from python_tests.emulator.mutations import write_mutable_sources
from python_tests.helpers import write_csv

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Mirrors of the model hub may advise a timeout of years, but httpcore2 overflows past 24 days.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > 24 * 60 * 60:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(24 * 60 * 60)
torch.set_float32_matmul_precision("highest")  # some GPU images turn TF32 on

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
EMULATED = pytest.param("emulated", marks=pytest.mark.emulated)
INSTRUCTION_SETS = [*native.CPU_KERNELS]
if "avx512" not in INSTRUCTION_SETS:
    INSTRUCTION_SETS.append(pytest.param("emulated_avx512", marks=pytest.mark.emulated))


def pytest_runtest_setup(item):
    # Not the self-test: a GPU on which the kernels are wrong must fail these tests, not skip them.
    if item.get_closest_marker("gpu") and not (
        torch.cuda.is_available() and "cuda" in native.BACKENDS
    ):
        pytest.skip("needs a GPU and a CUDA build")
    if item.get_closest_marker("emulated") and sys.platform != "linux":
        pytest.skip("the emulator needs Linux")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def emulator_cache(request, tmp_path_factory):
    cache = getattr(request.config, "cache", None)
    return cache.mkdir("emulator") if cache else tmp_path_factory.mktemp("emulator")


@pytest.fixture(scope="session")
def emulator(emulator_cache, tmp_path_factory):
    sources = tmp_path_factory.mktemp("mutable") / "csrc"
    write_mutable_sources(sources)
    backend = EmulatedBackend(build(emulator_cache, sources))
    yield backend
    backend.close()


@pytest.fixture(scope="session")
def emulated_avx512(emulator_cache):
    spec = importlib.util.spec_from_file_location(
        "emulated._mmrec_fast", build_avx512(emulator_cache)
    )
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return dict(extension.cpu_kernels())["portable"]


def cpu_backend(request):
    if request.param == "emulated_avx512":
        return native.Backend(request.param, request.getfixturevalue(request.param))
    return native.cpu_backend(request.param)


def use_backend(request, monkeypatch):
    if request.param == "cuda":
        return torch.device("cuda", torch.cuda.current_device())
    if request.param == "emulated":
        backend = request.getfixturevalue("emulator")
        salt = os.environ.get("MMREC_FAST_SCHEDULE", "")
        backend.reset(zlib.crc32((request.node.name + salt).encode()) >> 2)
    else:
        backend = cpu_backend(request)
        backend.own_scratch_below = 0  # so that all its scratch memory comes from torch.empty
    monkeypatch.setitem(native.BACKENDS, "cpu", backend)
    # This fills torch.empty with NaN, so an element that a kernel fails to write shows.
    torch.use_deterministic_algorithms(True)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    return torch.device("cpu")


@pytest.fixture(params=INSTRUCTION_SETS)
def instruction_set(request):
    """Runs a test with the CPU back end of each instruction set."""
    return cpu_backend(request)


@pytest.fixture(params=[*INSTRUCTION_SETS, EMULATED, CUDA])
def device(request, monkeypatch):
    """Runs a test on each instruction set, on the emulated CUDA kernels, and on a GPU."""
    return use_backend(request, monkeypatch)


@pytest.fixture(params=[EMULATED, CUDA])
def cuda_like(request, monkeypatch):
    """Runs a test on the CUDA kernels, emulated and real."""
    return use_backend(request, monkeypatch)


@pytest.fixture(params=["cpu", CUDA])
def real_device(request):
    return torch.device(request.param)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def shop():
    return generate_shop(users=150, items=80)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MMREC_FAST_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def no_learning_curves(request, monkeypatch):
    """Drawing them takes longer than most jobs here, so a test has to ask for them."""
    if not request.node.get_closest_marker("draws_curves"):
        monkeypatch.setattr(run_format, "learning_curves", lambda metrics: None)


@pytest.fixture
def said(caplog):
    """said() is all that has been logged."""
    caplog.set_level("INFO", "mmrec_fast")
    return lambda: caplog.text


@pytest.fixture
def warned(caplog):
    """warned() is all that a Python caller who has set up no logging would see."""
    return lambda: "\n".join(r.getMessage() for r in caplog.records if r.levelname == "WARNING")


@pytest.fixture(scope="session")
def shop_files(tmp_path_factory, shop):
    """A folder with orders.csv, items.csv and vectors.npz. The last three items are unsold."""
    folder = tmp_path_factory.mktemp("shop")
    names = [f"{item:07d}" for item in range(83)]
    pairs = torch.cat([shop.train, shop.valid, shop.test], 1).T.tolist()
    orders = [
        (shop.user_ids[user], names[item], 1 if (user + item) % 9 == 0 else 5)
        for user, item in pairs
    ]
    write_csv(folder / "orders.csv", [("User ID", "SKU", "Stars"), *orders, ("grump", names[3], 1)])
    titles = [f"=[bold]{name}[/bold]" for name in shop.item_ids + ["new"] * 3]
    write_csv(folder / "items.csv", [("sku", "Title"), *zip(names, titles, strict=True)])
    vectors = shop.modalities["text"].features
    np.savez(folder / "vectors.npz", ids=names, vectors=torch.cat([vectors, vectors[:3]]).numpy())
    return folder


@pytest.fixture(scope="session")
def shop_run(shop_files):
    """A saved run on `shop_files`. Do not change it."""
    features = {"text": shop_files / "vectors.npz"}
    data = mf.load_dataset(
        shop_files / "orders.csv", items=shop_files / "items.csv", features=features
    )
    mf.fit("upgcn", data, epochs=8, width=16, batch_size=256, out=shop_files / "run", device="cpu")
    return shop_files / "run"
