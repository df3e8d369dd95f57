"""Items that share groups: entities, or users."""

import torch

from mmrec_fast._runtime import native
from mmrec_fast.graph import Graph


def most_shared(groups: Graph, k: int, least: int, recount: Graph | None = None) -> torch.Tensor:
    """For each row of an items × groups graph on the CPU, the k other rows that share the most groups
    with it, best first. Rows that share fewer than `least` are replaced by -1. Ties go by a hash of the pair.

    With `recount`, the pairs that share any of `groups` are judged by its groups instead. The time
    is the sum of the squares of the groups' sizes, and the memory is linear.
    """
    indices = torch.empty(groups.shape[0], min(k, groups.shape[0]), dtype=torch.int64)
    recount_csr = (recount._indptr, recount._indices) if recount else (None, None)
    graphs = (groups._indptr, groups._indices, groups.T._indptr, groups.T._indices, *recount_csr)
    native.cpu_only_backend().run("most_shared", indices.device, *graphs, least, indices)
    return indices
