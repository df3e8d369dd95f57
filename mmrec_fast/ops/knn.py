"""Exact cosine nearest neighbours."""

import torch
from torch import Tensor

from mmrec_fast._runtime import checks, native
from mmrec_fast.distributed import SINGLE_PROCESS, ProcessGroup
from mmrec_fast.graph import Graph
from mmrec_fast.ops.library import define
from mmrec_fast.ops.search import find_copies, measure, results, searchable


def _search(x: Tensor, norms: Tensor, k: int, group: ProcessGroup) -> tuple[Tensor, Tensor]:
    mine = group.row_range(len(x))
    scores, indices = results(x[mine], k)
    if k and len(scores):
        weights = x.new_ones(len(x), dtype=torch.float32)
        native.run("knn", x.device, x[mine], mine.start, x, norms, weights, scores, indices)
    return group.all_gather(scores), group.all_gather(indices)


def _nearest_others(
    x: Tensor, norms: Tensor, fingerprints: Tensor, k: int, group: ProcessGroup
) -> tuple[Tensor, Tensor]:
    copies = find_copies(x, fingerprints, k + 1)
    if copies is None:
        return _search(x, norms, k, group)
    # In a set of identical rows, only the first k + 1 can be anyone's neighbour. The later rows are
    # left out of the search, and copy the result of row k + 1, whose neighbours are the same.
    surplus = copies.ranks > k
    stand_in = torch.arange(len(x), device=x.device)
    stand_in[copies.rows[surplus]] = copies.originals(k)[surplus]
    kept, position = stand_in.unique(return_inverse=True)
    scores, indices = _search(x[kept], norms[kept], k, group)
    return scores[position], kept[indices][position]


def _shared_knn(
    x: Tensor, k: int, include_self: bool, group: ProcessGroup
) -> tuple[Tensor, Tensor]:
    norms, fingerprints = measure("x", x)
    scores, indices = _nearest_others(x, norms, fingerprints, k - include_self, group)
    if not include_self:
        return scores, indices
    own_scores, own = (norms > 0).to(x.dtype), torch.arange(len(x), device=x.device)
    return torch.cat([own_scores[:, None], scores], 1), torch.cat([own[:, None], indices], 1)


def _knn(x: Tensor, k: int, include_self: bool) -> tuple[Tensor, Tensor]:
    return _shared_knn(x, k, include_self, SINGLE_PROCESS)


_op = define("knn", _knn, fake=lambda x, k: results(x, k))


def knn(
    x: Tensor, k: int, include_self: bool = True, *, group: ProcessGroup = SINGLE_PROCESS
) -> tuple[Tensor, Tensor]:
    """Each row's k most similar rows by cosine, as scores and indices, best first.

    A row's own index comes first, or is left out with `include_self=False`; other ties go to the
    lower index. A zero row has similarity 0 to every row. Scores carry no gradient, and are float32
    for half-precision input. The processes of a `group`, which all give the same x, share the rows out.
    """
    checks.table("x", x)
    k = checks.whole_number("k", k, 1, 2**29)
    most = len(x) if include_self else len(x) - 1
    if len(x) and k > most:
        raise ValueError(f"k must be at most {most:,} for {len(x):,} rows, got {k:,}")
    inputs = (searchable("x", x, x.dtype), k, bool(include_self))
    return _op(*inputs) if group.is_single else _shared_knn(*inputs, group)


def knn_graph(x: Tensor, k: int, include_self: bool = True) -> Graph:
    """The directed graph of `knn`, with weights 1/k."""
    return Graph.from_neighbors(knn(x, k, include_self)[1])
