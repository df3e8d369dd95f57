from typing import NamedTuple

import pytest
import torch

import mmrec_fast as mf
from bench.cases import OURS, WIDTH, Size, block_rows, tables


class Case(NamedTuple):
    size: Size
    k: int = 20
    width: int = WIDTH
    queries: int | None = None

    def __str__(self):
        others = f", {self.queries:,} queries, {self.width} wide" if self.queries else ""
        return f"{self.size}, k = {self.k:,}{others}"


JOB = "masked top-k"
CONTENDERS = [OURS, "faiss, no mask", "blocked torch"]
CASES = {
    "tiny": [Case(Size(0.02))],
    "cpu": [Case(Size(1))],
    "cpu full": [Case(Size(10))],
    "sweep": [
        Case(Size(0.01), 5, 16, 1),
        Case(Size(0.01), 5, 16, 100),
        *(Case(Size(1), 10, 64, queries) for queries in (1, 8, 16, 64, 256)),
        *(Case(Size(14), 10, 128, queries) for queries in (1, 8, 16, 64, 256)),
        Case(Size(1), 1, 4, 4000),
        Case(Size(1, 2), 100, 200, 2000),
        Case(Size(1), 1000, 64, 500),
    ],
    "cuda": [Case(Size(1)), Case(Size(10))],
}


def test_topk(race, case, contender, device):
    shape, k = (case.queries or case.size.shape[0], case.size.shape[1]), case.k
    users, items = tables(shape, device, case.width)
    pairs = case.size.pairs(device)
    graph = mf.Graph.from_pairs(pairs[:, pairs[0] < shape[0]], shape, norm=None)
    rows, cols = graph.edges()
    step, bounds = block_rows(len(items), device), graph.indptr.tolist()

    def blocked():
        best = []
        for first in range(0, len(users), step):
            scores = users[first : first + step] @ items.T
            edges = slice(bounds[first], bounds[first + len(scores)])
            scores[rows[edges] - first, cols[edges]] = -torch.inf
            best.append(scores.topk(k).values)
        return torch.cat(best)

    if contender == OURS:
        race(lambda: mf.topk(users, items, k, exclude=graph))
    elif contender == "blocked torch":
        torch.testing.assert_close(race(blocked), mf.topk(users, items, k, exclude=graph)[0])
    elif device.type == "cuda":
        pytest.skip("not on this device")
    else:
        faiss = pytest.importorskip("faiss")
        faiss.omp_set_num_threads(torch.get_num_threads())
        index = faiss.IndexFlatIP(items.shape[1])
        index.add(items.numpy())
        scores, _ = race(lambda: index.search(users.numpy(), k))
        torch.testing.assert_close(torch.from_numpy(scores), mf.topk(users, items, k)[0])
