"""Whole jobs on a GPU, against the same jobs on the CPU."""

import pytest
import torch
import torch.distributed as dist

import mmrec_fast as mf
from mmrec_fast.distributed import init_process_group
from mmrec_fast.ops import device
from mmrec_fast.training import distributed
from python_tests.training.distributed_worker import JOBS, dataset, settings_of
from python_tests.training.test_distributed import free_port, losses


@pytest.fixture
def shuffles_of_the_cpu(monkeypatch):
    """torch's generators differ by device. The kernels' own draws do not."""
    randperm = torch.randperm
    monkeypatch.setattr(
        torch, "randperm", lambda n, device="cpu", **options: randperm(n, **options).to(device)
    )


def assert_trains_as_on_the_cpu(name, device, epochs):
    settings = settings_of(name) | {"epochs": epochs, "rounded_products": False}
    model = name.split()[0]
    got = mf.fit(model, dataset(), device=device, **settings)
    expected = mf.fit(model, dataset(), device="cpu", distributed=False, **settings)
    if name == "crmman":  # its dropout is torch's
        assert losses(got) == pytest.approx(losses(expected), rel=0.05)
        return
    assert losses(got) == pytest.approx(losses(expected), rel=1e-4)
    assert got.metrics["test"] == pytest.approx(expected.metrics["test"], abs=0.01)
    torch.testing.assert_close(got.tables, expected.tables, atol=2e-3, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", JOBS)
def test_each_model(name, shuffles_of_the_cpu):
    assert_trains_as_on_the_cpu(name, "cuda", epochs=4)


@pytest.fixture
def one_rank(monkeypatch):
    """A job of one process that sends all the messages of a larger one."""
    place = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    for name, value in (place | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}).items():
        monkeypatch.setenv(name, value)
    for module in (distributed, device):
        monkeypatch.setattr(module, "is_distributed", lambda: True)
    yield
    init_process_group.cache_clear()
    dist.destroy_process_group()


def test_each_model_as_one_rank(real_device, one_rank, shuffles_of_the_cpu, monkeypatch):
    """On a GPU the messages go through NCCL."""
    all_reduce, sent = dist.all_reduce, set()

    def noting(x, group):
        sent.add((x.device.type, dist.get_backend(group)))
        all_reduce(x, group=group)

    monkeypatch.setattr(dist, "all_reduce", noting)
    # On the CPU, test_distributed.py has all the jobs.
    for name in JOBS if real_device.type == "cuda" else ("upgcn", "lightgcn wide", "crmman"):
        assert_trains_as_on_the_cpu(name, real_device.type, epochs=2)
    backend = "cpu:gloo,cuda:nccl" if real_device.type == "cuda" else "gloo"
    assert (real_device.type, backend) in sent
