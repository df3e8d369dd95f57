"""Items that share groups: entities, or users."""

import torch

from mmrec_fast import native
from mmrec_fast.graph import Graph


def most_shared(groups: Graph, k: int, least: int, recount: Graph | None = None) -> torch.Tensor:
    """For each row of an items × groups graph on the CPU, the k others that share the most groups
    with it, and `least` at least: best first, and then -1. Ties go by a hash of the pair.

    With `recount`, the pairs that share any of `groups` are judged by its groups instead. The time
    is the sum of the squares of the groups' sizes, and the memory is linear.
    """
    indices = torch.empty(groups.shape[0], min(k, groups.shape[0]), dtype=torch.int64)
    graphs = (groups, groups.T, recount)
    parts = (part for g in graphs for part in ((g.indptr, g.indices) if g else (None, None)))
    native.cpu_backend().run("most_shared", indices.device, *parts, least, indices)
    return indices
