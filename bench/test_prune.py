import torch

import mmrec_fast as mf
from bench.cases import OURS, Size
from bench.sparse import sparse_product, symmetric

JOB = "edge pruning to a fifth, with both directions' CSR"
CONTENDERS = [OURS, "eager torch"]
CASES = {
    "tiny": [Size(0.02)],
    "cpu": [Size(1)],
    "sweep": [Size(0.01), Size(8, 1.6)],
    "cuda": [Size(10)],
}


def test_prune(race, case, contender, device):
    graph = mf.Graph.from_edges(*case.pairs(device), case.shape, norm="sym")
    pairs, weights = torch.stack(graph.edges()), graph.weights()

    def eager():
        kept = pairs[:, weights.multinomial(round(graph.nnz / 5))]
        return sparse_product(symmetric(kept, case.shape, torch.float32))

    race((lambda: mf.prune_edges(graph, 0.2)) if contender == OURS else eager)
    assert mf.prune_edges(graph, 0.2).nnz == round(graph.nnz / 5)
