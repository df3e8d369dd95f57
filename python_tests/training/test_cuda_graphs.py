"""CUDA graphs: on a GPU the real thing, and on the CPU a stand-in that keeps to its rules."""

import contextlib
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mmrec_fast._runtime import native
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import MODELS
from mmrec_fast.training.cuda_graphs import CudaGraphRunner
from mmrec_fast.training.trainer import Trainer
from python_tests.helpers import tables_of, with_knowledge

WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class RecordedGraph(TorchDispatchMode):
    """Replays the captured ops on the same memory, with no Python of the step's between them."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.replays = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        by_number = op is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in args[1]
        )
        assert by_number or not WAITS & set(op.tags), f"{op} would wait for the device"
        out = op(*args, **(kwargs or {}))
        self.calls.append((op, args, kwargs or {}, out))
        return out

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        if self.replays == 1:  # unlike a GPU, the stand-in did the work while it captured
            return
        for op, args, kwargs, out in self.calls:
            for old, new in zip(tree_leaves(out), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def recorded_graphs(monkeypatch):
    monkeypatch.setattr(native, "can_leave_rows_out", lambda table: False)  # as on a GPU
    for name in ("Stream", "graph_pool_handle", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, **_: graph)


each_model = pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("upgcn", {"preset": "paper"}),
        ("smoothgcn", {"negatives": 30}),
        ("freedom", {"batch_size": 32}),
        ("lightgcn", {}),
        ("vbpr", {"schedule": "exponential", "batch_size": 60}),
        *((name, {}) for name in ("mgat", "grcn", "dualgnn", "slmrec", "kgat", "ckan")),
    ],
)


def trainer_for(shop, device, name, changes):
    exact = {"rounded_products": False}  # a captured step never rounds, since it is for a GPU
    settings = MODELS[name].settings_type.build({"width": 8, "batch_size": 200} | exact | changes)
    return Trainer(MODELS[name], TrainingView.of(with_knowledge(shop)), settings, device)


def assert_replay_equals_eager(*job):
    eager, replayed = trainer_for(*job), trainer_for(*job)
    eager.graph_runner, replayed.graph_runner = None, CudaGraphRunner(replayed.device)
    for epoch in range(1, 5):
        assert replayed.train_epoch(epoch) == eager.train_epoch(epoch)
        torch.testing.assert_close(tables_of(replayed), tables_of(eager), rtol=0, atol=0)
    assert replayed.graph_runner.graphs


@each_model
def test_a_recorded_step_trains_as_the_eager_one(shop, recorded_graphs, name, changes):
    assert_replay_equals_eager(shop, torch.device("cpu"), name, changes)


def test_a_users_class_is_captured_only_if_it_says_so():
    class Silent(MODELS["lightgcn"]):
        pass

    class Willing(Silent):
        capturable = True

    class Later(Willing):
        pass

    kinds = MODELS["lightgcn"], Silent, Willing, Later
    assert [kind.capturable for kind in kinds] == [True, False, True, False]


def test_the_stand_in_refuses_a_wait():
    with pytest.raises(AssertionError, match="would wait"), RecordedGraph():
        torch.ones(1).item()


@pytest.mark.gpu
@each_model
def test_a_cuda_graph_trains_as_the_eager_step(shop, name, changes):
    assert_replay_equals_eager(shop, torch.device("cuda"), name, changes)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "changes"), each_model.args[1][:5])  # those on our losses alone
def test_a_step_never_waits_and_a_bad_index_is_reported_by_the_epochs_end(shop, name, changes):
    trainer = trainer_for(shop, torch.device("cuda"), name, changes)
    trainer.train_epoch(1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer._step(trainer.examples)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    trainer.examples[0, 5] = 150
    with pytest.raises(IndexError, match=r"users must be .* below 150"):
        trainer.train_epoch(2)
