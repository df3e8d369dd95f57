"""The emulated tests must fail when the kernels are wrong, and reach the paths of large inputs."""

import pytest
import torch

from mmrec_fast._runtime import native
from python_tests.emulator.backend import EmulatedBackend
from python_tests.emulator.mutations import MUTATIONS
from python_tests.ops import test_bpr, test_gat, test_propagate, test_softmax, test_topk

pytestmark = pytest.mark.emulated
CPU = torch.device("cpu")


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


@pytest.fixture
def own_emulator(emulator, monkeypatch):
    """In a new process, which a broken kernel may leave in any state."""
    backend = EmulatedBackend(emulator.library)
    monkeypatch.setitem(native.BACKENDS, "cpu", backend)
    yield backend
    backend.close()


@pytest.mark.parametrize("check", dict.fromkeys(CHECKS.values()))
def test_the_checks_pass_with_no_mutation(own_emulator, check):
    check()


@pytest.mark.parametrize("mutation", MUTATIONS, ids=str)
def test_a_broken_kernel_is_caught(own_emulator, mutation):
    check = CHECKS[mutation.file]
    own_emulator.mutation = mutation.number
    with pytest.raises(AssertionError):
        check()


def test_queries_in_several_batches(emulator, monkeypatch):
    emulator.reset(0)
    emulator.multiprocessors = 1
    monkeypatch.setitem(native.BACKENDS, "cpu", emulator)
    test_topk.check_topk(torch.randn(1500, 4), torch.randn(9, 4), 2, CPU)
