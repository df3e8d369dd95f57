"""How much one thread does in turn, and a step's launches and memory: counted, not timed."""

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast._runtime import native
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import plan
from mmrec_fast.models import MODELS
from mmrec_fast.training.trainer import Trainer
from python_tests.emulator.backend import EmulatedBackend
from python_tests.emulator.build import COUNT_LOADS, build

pytestmark = pytest.mark.emulated
HUB = 10_000


@pytest.fixture(scope="module")
def counting_emulator(emulator_cache):
    backend = EmulatedBackend(build(emulator_cache, instrument=COUNT_LOADS))
    yield backend
    backend.close()


@pytest.fixture
def counter(counting_emulator, monkeypatch):
    monkeypatch.setitem(native.BACKENDS, "cpu", counting_emulator)
    counting_emulator.reset(0)
    return counting_emulator


def most_loads(counter, op, transposed, width):
    """From any one table, index array or scratch buffer, by any one thread, forward and backward."""
    rows = torch.tensor([0] * HUB + [1, 2])
    graph = mf.Graph.from_edges(rows, [*range(HUB), 0, 1], (3, HUB), norm="sym")
    graph = graph.T if transposed else graph
    users, items = (torch.randn(size, width, requires_grad=True) for size in graph.shape)
    counter.reset(0)
    op(graph, users, items).sum().backward()
    return counter.most_loads


def layers(graph, users, items):
    return torch.cat(mf.propagate_bipartite(graph, users, items, layers=1))


def softmax(graph, users, items):
    return mf.softmax_loss(users, items, graph, torch.arange(len(users))[:300])


def attention(graph, users, items):
    return mf.gat(graph, items[:, None], users[:, :1], items[:, :1])


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("width", [1, 16, 128])
@pytest.mark.parametrize("op", [layers, softmax, attention])
def test_no_thread_walks_a_hub(counter, op, transposed, width):
    assert 0 < most_loads(counter, op, transposed, width) <= 100


def softmax_over_edges(graph, users, items):
    return mf.edge_softmax(graph, mf.sddmm(graph, users, items))


def pruning(graph, users, items):
    """The pruned graph is normalised afresh."""
    return mf.prune_edges(graph, 0.9, seed=0) @ items


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("op", [softmax_over_edges, pruning])
def test_no_thread_walks_a_hub_in_edge_softmax_or_pruning(counter, op, transposed):
    assert 0 < most_loads(counter, op, transposed, 4) <= 100


def test_no_thread_walks_a_bestsellers_triples(counter):
    users, items = (torch.randn(size, 32, requires_grad=True) for size in (2048, 500))
    bestseller, negatives = torch.zeros(2048, dtype=torch.int64), torch.randint(500, (2048,))
    mf.bpr_loss(users, items, torch.arange(2048), bestseller, negatives).backward()
    assert 0 < counter.most_loads <= 100


def test_a_large_k_needs_scratch_in_proportion_to_the_scores(counter):
    queries, items = torch.randn(16, 4), torch.randn(4096, 4)
    best = mf.topk(queries, items, 2000)[0]
    torch.testing.assert_close(best, (queries @ items.T).topk(2000).values)
    assert 0 < counter.most_scratch < 32 * len(queries) * len(items)


def test_the_count_sees_a_thread_that_does(counter, monkeypatch):
    monkeypatch.setattr(plan, "SHORT_ROW_EDGES", HUB)
    assert most_loads(counter, layers, False, 16) == HUB


def test_a_layer_of_both_sides_is_one_launch(counter, shop):
    kind = MODELS["smoothgcn"]
    settings = kind.settings_type(width=8, negatives=30)
    trainer = Trainer(kind, TrainingView.of(shop), settings, torch.device("cpu"))
    counter.reset(0)
    trainer.step(trainer.examples[:, :10])
    # Each way, the smoothing and the layers. The loss draws, scores the edges, normalises and sums.
    assert counter.launches == 2 * (1 + settings.layers) + 4
