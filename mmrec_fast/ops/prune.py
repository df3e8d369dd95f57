"""Degree-sensitive edge pruning."""

import numbers

import torch

from mmrec_fast import native
from mmrec_fast.graph import Graph, require_graph
from mmrec_fast.ops.sampling import Seed, seed_tensor


def prune_edges(graph: Graph, keep: float, seed: Seed = None) -> Graph:
    """The share `keep` of the edges, drawn without replacement in proportion to their normalised
    weights, and normalised afresh. It builds a graph, so it waits for the device."""
    require_graph("graph", graph)
    if not isinstance(keep, numbers.Real) or not 0 <= keep <= 1:
        raise ValueError(f"keep must be a share from 0 to 1, got {keep!r}")
    if graph.transposed:
        return prune_edges(graph.T, keep, seed).T
    device = graph.device
    times = torch.empty(graph.nnz, dtype=torch.float64, device=device)
    rows = graph.shard and graph.shard.rows.to(device)
    inputs = (
        graph.indptr,
        graph.indices,
        graph.weights().detach(),
        rows,
        seed_tensor(seed, device),
    )
    native.run("race_edges", device, *inputs, times)
    everyones = graph.team.joined(times)
    count = round(keep * len(everyones))
    return graph.subgraph(times <= (everyones.kthvalue(count).values if count else -1))
