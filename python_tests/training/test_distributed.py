"""Two processes on loopback, against one."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.distributed import ProcessGroup, Shard
from python_tests.training import distributed_worker

LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    place = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    command = [*launcher, *place, *map(str, arguments)]
    done = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        env=LOOPBACK,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done


def losses(rec):
    return [epoch["loss"] for epoch in rec.metrics["epochs"]]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    one, two = tmp_path_factory.mktemp("one"), tmp_path_factory.mktemp("two")
    torchrun("-m", distributed_worker.__name__, two)
    return (
        one,
        two,
        distributed_worker.train_all(one),
        [torch.load(two / f"{rank}.pt") for rank in (0, 1)],
    )


@pytest.mark.parametrize("name", [name for name in distributed_worker.JOBS if name != "crmman"])
def test_two_processes_train_the_model_of_one(trained, name):
    one, two = (mf.load(folder / name) for folder in trained[:2])
    assert losses(two) == pytest.approx(losses(one), rel=1e-4)
    assert two.settings == one.settings
    assert two.metrics["test"] == pytest.approx(one.metrics["test"], abs=0.01)
    assert two.metrics["users_evaluated"] == one.metrics["users_evaluated"]
    torch.testing.assert_close(
        (two.tables, two.run.weights), (one.tables, one.run.weights), atol=2e-3, rtol=1e-3
    )
    assert all(torch.equal(rank[name]["users"], two.user_embeddings) for rank in trained[3])


def test_two_processes_start_from_a_run_as_one_does(trained):
    one, two = (mf.load(folder / "warm") for folder in trained[:2])
    torch.testing.assert_close(two.tables, one.tables, atol=2e-3, rtol=1e-3)


def test_a_nested_user_table_is_shared_out_and_a_plain_parameter_refused(trained):
    for rank in trained[3]:
        torch.testing.assert_close(rank["nested"], trained[2]["nested"], atol=2e-3, rtol=1e-3)
        assert "tastes has weights for each user" in rank["Untabled"]
        assert "one_hot.weight has weights for each user" in rank["OneHotUsers"]
        assert "CoincidingSize" not in rank


def test_crmman_trains_alike_with_draws_of_its_own(trained):
    one, two = (mf.load(folder / "crmman") for folder in trained[:2])
    assert losses(two) == pytest.approx(losses(one), rel=0.05)
    assert two.user_embeddings.shape == one.user_embeddings.shape


@pytest.mark.parametrize(
    ("job", "what"),
    [("upgcn", "rows"), ("upgcn", "edges"), ("smoothgcn", "rows")]
    + [(job, "columns") for job in distributed_worker.JOBS if "wide" in job],
)
def test_each_holds_about_half(trained, job, what):
    whole, parts = trained[2][job][what], [rank[job][what] for rank in trained[3]]
    assert sum(parts) == whole
    assert parts == pytest.approx([whole / 2] * 2, rel=0.02)


def test_sorted_loads_are_dealt_evenly():
    loads = torch.arange(1000, 0, -1) ** 2
    shards = [Shard.balanced(ProcessGroup(rank, 3), loads) for rank in range(3)]
    assert torch.equal(
        torch.cat([s.rows.numbers for s in shards]).sort().values, torch.arange(1000)
    )
    assert [int(loads[s.rows.numbers].sum()) for s in shards] == pytest.approx(
        [int(loads.sum()) / 3] * 3, rel=0.01
    )


@pytest.mark.parametrize(
    ("victim", "resumed_by", "width"), [(1, "two", 8), (0, "two", 32), (0, "one", 32)]
)
def test_when_one_is_killed_the_other_says_so_and_the_job_resumes(
    shop_files, tmp_path, victim, resumed_by, width
):
    settings = {"width": width, "epochs": 8, "patience": 8, "table_decay": 1, "batch_size": 512}
    command = ["-m", "mmrec_fast", "train", shop_files / "orders.csv", "--out", tmp_path / "run"]
    command += ["--device", "cpu", *(f"--set={name}={value}" for name, value in settings.items())]
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    processes = [
        subprocess.Popen(
            [sys.executable, *command],
            env=LOOPBACK | place | {"RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        while not (tmp_path / "run.checkpoint").exists():
            assert all(process.poll() is None for process in processes)
            time.sleep(0.01)
        processes[victim].send_signal(signal.SIGKILL)
        message = processes[1 - victim].communicate(timeout=60)[1]
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert processes[1 - victim].returncode == 1
    assert "--resume carries on" in message
    assert message.splitlines()[-1].startswith("error: another process of this job has stopped: ")
    if resumed_by == "two":
        done = torchrun(*command, "--resume")
        assert (done.stderr.count("Resuming after"), done.stdout.count("Saved in")) == (1, 1)
    rec = mf.fit(
        "smoothgcn", shop_files / "orders.csv", out=tmp_path / "run", resume=True, **settings
    )
    expected = mf.fit("smoothgcn", shop_files / "orders.csv", **settings)
    assert losses(rec) == pytest.approx(losses(expected), rel=1e-3)


def test_a_wrong_interface_name_is_not_called_a_dead_peer(shop_files, tmp_path):
    place = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = [sys.executable, "-m", "mmrec_fast", "train", shop_files / "orders.csv"]
    environment = LOOPBACK | place | {"GLOO_SOCKET_IFNAME": "absent0"}
    processes = [
        subprocess.Popen(
            [*command, "--out", tmp_path / "run"],
            env=environment | {"RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        error = processes[0].communicate(timeout=60)[1].splitlines()[-1]
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert error.startswith("error: cannot set up the process group")
    assert "absent0" in error
