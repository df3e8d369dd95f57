"""What a user is told when the GPU cannot be used, and which GPU each process takes."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import cuda_setup, native
from mmrec_fast.ops import device
from mmrec_fast.training import distributed
from python_tests.cli.test_commands import run


@pytest.fixture
def machine(monkeypatch):
    """machine(...) pretends to a driver, a build of torch, and a build of the kernels."""

    def set_up(driver=(13, 0), torch_cuda="13.0", sees_gpu=True, release=13, launch_error=None):
        for module in (cuda_setup, device):
            monkeypatch.setattr(module, "driver_version", lambda: driver)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: sees_gpu)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (12, 0))
        monkeypatch.setattr(
            device, "exercise_kernels", Mock(side_effect=RuntimeError(launch_error))
        )
        monkeypatch.setattr(native.extension, "cuda_release", release)
        monkeypatch.setattr(native.extension, "no_cuda_reason", "Set CUDAHOSTCXX")
        monkeypatch.setitem(native.BACKENDS, "cuda", Mock())
        if release is None:
            monkeypatch.delitem(native.BACKENDS, "cuda")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    device.cuda_obstacle.cache_clear()
    yield set_up
    device.cuda_obstacle.cache_clear()


NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"
CAUSES = {
    "no NVIDIA driver": {"driver": None, "sees_gpu": False},
    "Install a CUDA build of torch": {"torch_cuda": None, "sees_gpu": False},
    "or install a torch built for CUDA 12": {"driver": (12, 4), "sees_gpu": False},
    "Check that nvidia-smi": {"sees_gpu": False},
    "no CUDA kernels: Set CUDAHOSTCXX": {"release": None},
    "or put an nvcc from CUDA 12 on PATH": {"driver": (12, 8), "torch_cuda": "12.8"},
    "MMREC_FAST_CUDA_ARCHS=120": {"launch_error": f"mmrec-fast: {NO_IMAGE}"},
    f"self-test failed: {NO_IMAGE}": {"launch_error": NO_IMAGE},  # of one of torch's kernels
}


@pytest.mark.parametrize("cause", CAUSES)
def test_info_and_train_name_the_cause(machine, cause, capsys, caplog, shop_files, tmp_path):
    machine(**CAUSES[cause])
    assert cause in run(capsys, "info")[1]
    train = ["train", shop_files / "orders.csv", "--out", tmp_path / "run", "--device", "cuda"]
    status, _, error = run(capsys, *train)
    assert status == 1
    assert cause in error
    assert device.choose_device().type == "cpu"
    assert cause in caplog.records[-1].message
    assert caplog.records[-1].levelname == ("INFO" if cause == "no NVIDIA driver" else "WARNING")


def test_a_hidden_gpu(machine, monkeypatch):
    machine(sees_gpu=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES=''" in device.cuda_obstacle()


@pytest.fixture
def second_of_two_ranks(monkeypatch):
    """On a machine with four GPUs, whose first rank has GPU 0."""
    for scope in ("", "LOCAL_"):
        monkeypatch.setenv(f"{scope}RANK", "1")
        monkeypatch.setenv(f"{scope}WORLD_SIZE", "2")
    monkeypatch.setenv("MASTER_ADDR", "localhost")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(device, "cuda_obstacle", lambda index=None: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda d: SimpleNamespace(uuid=d.index)
    )
    group = SimpleNamespace(size=2, all_gather_object=lambda own: ["0", own])
    monkeypatch.setattr(distributed, "init_process_group", lambda on_gpus: group)


@pytest.mark.parametrize(("wanted", "index"), [("auto", 1), ("cuda", 1), ("cuda:3", 3)])
def test_each_rank_takes_its_own_gpu(second_of_two_ranks, wanted, index):
    assert distributed.join_processes(wanted)[0] == torch.device("cuda", index)
    torch.cuda.set_device.assert_called_with(index)


@pytest.mark.parametrize("wanted", ["auto", "cuda"])
def test_work_that_ranks_do_not_share_takes_the_ranks_gpu(second_of_two_ranks, wanted, monkeypatch):
    """Such as encoding the items, or `fit` with distributed=False."""
    assert device.choose_device(wanted) == torch.device("cuda:1")
    torch.cuda.set_device.assert_not_called()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert device.choose_device(wanted) == torch.device("cuda:0")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    assert device.choose_device(wanted) == torch.device("cuda:3")


def test_ranks_may_not_share_a_gpu(second_of_two_ranks, shop):
    with pytest.raises(ValueError, match=r'same GPU.*device="cuda", with no number'):
        mf.fit("bpr", shop, device="cuda:0")
