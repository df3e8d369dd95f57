import csv
from dataclasses import replace

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.knowledge import NamedTriples, numbered_entities, numbered_triples
from mmrec_fast.training.checkpoint import Checkpoint
from python_tests import twins

# The largest error allowed, as a share of the result's largest element: a few roundings.
TOLERANCES = {
    torch.float64: 1e-13,
    torch.float32: 2e-6,
    torch.float16: 2**-11 + 2e-6,
    torch.bfloat16: 2**-8 + 2e-6,
}
DTYPES = list(TOLERANCES)


def import_pyg(module):
    """Imports a module of PyG, or skips the test. PyG 2.8 calls `torch.jit.script` as it loads, and
    torch 2.16 lacks that function, so a stand-in leaves the code as it is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.jit, "script", lambda code: code, raising=False)
        return pytest.importorskip(f"torch_geometric.{module}")


def assert_matches(got, expected, dtype=None):
    assert got.shape == expected.shape
    scale = float(expected.detach().abs().max()) if expected.numel() else 0
    tolerance = TOLERANCES[dtype or got.dtype] * scale
    torch.testing.assert_close(got.cpu().double(), expected.double(), rtol=0, atol=tolerance)


def random_edges(n, m, count):
    """With repeats. The last row and the last column have no edge."""
    return torch.randint(max(n - 1, 1), (count,)), torch.randint(max(m - 1, 1), (count,))


def graph_and_twin(edges, shape, device, norm="sym", values=None):
    rows, cols = edges
    moved = None if values is None else values.to(device)
    graph = mf.Graph.from_edges(rows.to(device), cols.to(device), shape, norm=norm, values=moved)
    return graph, twins.adjacency(rows, cols, shape, norm, values)


def random_graph(n, m, count, device, norm="sym"):
    return graph_and_twin(random_edges(n, m, count), (n, m), device, norm)


def hub_graph(device):
    """Rows that end on, just before and just after each device's cuts."""
    degrees = [1024, 1025, 1023, 0, 32, 33, 31, 512, 513, 2, 2600, 2048, 1, 2600]
    rows = torch.arange(len(degrees)).repeat_interleave(torch.tensor(degrees))
    cols = torch.cat([torch.randperm(2600)[:degree] for degree in degrees])
    return graph_and_twin((rows, cols), (len(degrees), 2600), device)


def assert_same_function(op, twin, inputs, device):
    """Compares outputs, and gradients under random output gradients, with a float64 twin's."""
    ours = [x.detach().to(device).requires_grad_() for x in inputs]
    theirs = [x.detach().double().requires_grad_() for x in inputs]
    got, expected = (
        out if isinstance(out, tuple) else (out,) for out in (op(*ours), twin(*theirs))
    )
    grads = [torch.randn(out.shape).to(out.dtype) for out in got]
    for out, reference in zip(got, expected, strict=True):
        assert_matches(out, reference)
    torch.autograd.backward(got, [grad.to(device) for grad in grads])
    torch.autograd.backward(expected, [grad.double() for grad in grads])
    for x, reference in zip(ours, theirs, strict=True):
        assert x.grad.dtype == x.dtype
        assert x.grad.layout == torch.strided
        assert_matches(x.grad, reference.grad)
    return got


def assert_same_ranking(got, expected):
    assert got[1].dtype == torch.int64
    assert torch.equal(got[1].cpu(), expected[1])
    close = 1e-12 if got[0].dtype == torch.float64 else 1.2e-7
    torch.testing.assert_close(got[0].cpu(), expected[0], rtol=close, atol=0)


def write_csv(path, rows, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def named_splits(data):
    """Each split as a set of (user ID, item ID)."""
    return {
        name: {(data.user_ids[user], data.item_ids[item]) for user, item in pairs.T.tolist()}
        for name, pairs in data.splits.items()
    }


def require_model(library, name):
    pytest.importorskip(library)
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def dense(rows, columns):
    parts = (rows.indptr.long(), rows.indices.long(), rows.values)
    return torch.sparse_csr_tensor(
        *parts, (len(rows.indptr) - 1, columns), check_invariants=False
    ).to_dense()


def whole_score(rec):
    """Users × items, with the sparse term."""
    scores, sparse = rec.user_embeddings @ rec.item_embeddings.T, rec.run.score.sparse
    history, links, repeats = (
        rows and dense(rows, scores.shape[1]) for rows in sparse or [None] * 3
    )
    return scores + (0 if links is None else history @ links) + (0 if repeats is None else repeats)


def fit_with_stops(monkeypatch, model, data, **options):
    """Interrupts the job after every checkpoint, and resumes it. Also returns the number of stops."""
    save, stops = Checkpoint.save, 0

    def save_and_stop(self, trainer):
        save(self, trainer)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save", save_and_stop)
    while True:
        try:
            return mf.fit(model, data, resume=True, **options), stops
        except KeyboardInterrupt:
            stops += 1


def tables_of(trainer):
    with trainer.evaluating() as model:
        return tuple(table.detach() for table in model.tables())


def with_knowledge(shop):
    """A generated shop with its kinds and styles as entities, and a triple between two of those."""
    attributes = [
        (item, f"{column}:{value}")
        for item in shop.item_ids[1:]
        for column, value in enumerate(item.split("-")[:2])
    ]
    triples = NamedTriples([(shop.item_ids[1], "goes with", shop.item_ids[2]), ("a", "near", "b")])
    return replace(
        shop,
        entities=numbered_entities(attributes, shop.item_ids),
        triples=numbered_triples(attributes, triples, shop.item_ids),
    )


def with_dislikes(shop):
    """Under the ratings protocol: users dislike some of the less popular items that they lack."""
    liked = mf.Graph.from_pairs(torch.cat([*shop.splits.values()], 1), shop.shape, norm=None)
    users = liked.edges()[0]
    pairs = torch.stack([users, mf.sample_negatives(liked, users, seed=0)]).unique(dim=1)
    counts = liked.T.degrees()
    pairs = pairs[:, counts[pairs[1]] <= counts.median()]
    turn = torch.arange(pairs.shape[1]) % 6
    return replace(
        shop,
        dislikes={
            "train": pairs[:, turn > 1],
            "valid": pairs[:, turn == 0],
            "test": pairs[:, turn == 1],
        },
    )
