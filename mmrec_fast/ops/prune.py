"""Degree-sensitive edge pruning."""

import numbers

import torch

from mmrec_fast._runtime import native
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
    keys = torch.empty(graph.nnz, dtype=torch.float64, device=device)
    row_numbers = graph.shard and graph.shard.rows.numbers.to(device)
    edges = (
        graph._indptr,
        graph._indices,
        graph._weights_both_ways(torch.float32)[0].detach(),
        row_numbers,
    )
    native.run("prune_edges", device, *edges, seed_tensor(seed, device), keys)
    all_keys = graph.group.all_gather(keys)
    count = round(keep * len(all_keys))
    return graph.subgraph(keys <= (all_keys.kthvalue(count).values if count else -1))
