import csv
from typing import NamedTuple

import torch

import mmrec_fast as mf
from bench.cases import OURS, tables
from mmrec_fast.data.features.co_occurrence import entity_graph
from python_tests.helpers import import_pyg


class Case(NamedTuple):
    nodes: int
    width: int
    heads: int
    head_width: int

    def __str__(self):
        return f"{self.nodes:,} nodes, {self.width} → {self.heads} heads × {self.head_width}"


JOB = "graph-attention layer, dropout 0.4, forward and backward"
CONTENDERS = [OURS, "PyG GATConv"]
LAYERS = [
    Case(3883, 256, 12, 32),
    Case(3883, 384, 2, 256),
    Case(3883, 32, 12, 8),
    Case(3883, 96, 2, 32),
]
CASES = {"tiny": [Case(50, 8, 2, 4)], "cpu": LAYERS, "cuda": LAYERS}
CASES["sweep"] = [
    Case(10, 4, 1, 4),
    Case(100, 20, 3, 7),
    Case(5000, 16, 1, 1),
    Case(1000, 64, 20, 16),
]


def item_graph(case, movies):
    """Of MovieLens, from a table with Director, Cast and Genre; or else a random one of its size."""
    if movies is None:
        pairs = torch.randint(
            case.nodes, (2, 45 * case.nodes), generator=torch.Generator().manual_seed(0)
        )
        return mf.Graph.from_pairs(pairs, (case.nodes, case.nodes), norm=None)
    with open(movies, encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    names = {}
    pairs = {
        (item, names.setdefault((column, name), len(names)))
        for item, row in enumerate(rows)
        for column, separator in (("Director", "\n"), ("Cast", ","), ("Genre", "|"))
        for name in filter(None, row[column].split(separator))
    }
    return entity_graph(torch.tensor(sorted(pairs)).T, len(rows), shared=2, most=100)


def test_gat(race, case, contender, device, request):
    graph = item_graph(case, request.config.getoption("bench_movies") if case in LAYERS else None)
    options = {"heads": case.heads, "dropout": 0.4}
    layer = ours = mf.nn.GraphAttention(graph, case.width, case.head_width, **options).to(device)
    (x,), (grad,) = (
        tables(graph.shape[:1], device, w) for w in (case.width, case.heads * case.head_width)
    )
    inputs = [x.requires_grad_()]
    if contender != OURS:
        conv = import_pyg("nn").GATConv
        layer = conv(case.width, case.head_width, add_self_loops=False, **options).to(device)
        layer.load_state_dict(ours.state_dict())
        inputs.append(torch.stack(ours.graph.edges()[::-1]))  # the self-loops are added once
        torch.testing.assert_close(layer.eval()(*inputs), ours.eval()(x), rtol=1e-3, atol=1e-4)
    layer.train()
    race(
        lambda: torch.autograd.grad(layer(*inputs), [x, *layer.parameters()], grad),
        memory=case in LAYERS,
    )
