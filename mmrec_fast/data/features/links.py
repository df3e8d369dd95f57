"""Sparse item × item matrices, from which a user's history recommends directly."""

import torch
from torch import Tensor

from mmrec_fast._runtime.index_map import IndexMap, renumber
from mmrec_fast.data.features.co_occurrence import with_short_histories
from mmrec_fast.data.history import History
from mmrec_fast.graph import Graph
from mmrec_fast.ops import spmm
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm, term_topk

EASE_MOST_ITEMS = 20_000  # it holds three float32 matrices of items × items: 4.5 GiB
# These were chosen on the validation rows of Amazon Baby and Gowalla. More links did worse on both.
_LINKS_PER_ITEM = 20
# The powers of the degrees that a co-occurrence is divided by.
_USER_POWER, _SOURCE_POWER, _TARGET_POWER = 0.5, 0.4, 0.4
_COLUMNS_AT_ONCE = 256


def _as_rows(graph: Graph, values: Tensor) -> SparseRows:
    return SparseRows(graph._indptr, graph._indices, values.float())


def _in_catalogue(values: Tensor, targets: Tensor, items: IndexMap) -> SparseRows:
    """From each of these items' links, as positions among them. A target of -1 is no link."""
    found = targets >= 0
    pairs = items.numbers[torch.stack([found.nonzero()[:, 0], targets[found]])]
    return SparseRows.from_sorted(pairs, values[found], items.total)


def co_occurrence_links(history: History) -> SparseRows:
    """Each item's strongest normalised co-occurrences. The time is linear in the pairs, since a long
    history counts as several short ones."""
    # Without the users and items that have no pair, so that they cannot change how a history is split.
    active = [
        IndexMap.from_numbers(*side) for side in zip(history.pairs, history.shape, strict=True)
    ]
    items, own = len(active[1]), torch.arange(len(active[1]))
    likes = Graph.from_pairs(renumber(history.pairs, *active), (len(active[0]), items), norm=None)
    likes = with_short_histories(likes)
    user_degrees, item_degrees = likes.degrees().float(), likes.T.degrees().float()
    sources, users = likes.T.edges()
    left = item_degrees[sources] ** -_SOURCE_POWER * user_degrees[users] ** -_USER_POWER
    right = item_degrees[likes._indices] ** -_TARGET_POWER
    itself = Graph.from_edges(own, own, (items, items), norm=None)
    product = SparseTerm(_as_rows(likes.T, left), _as_rows(likes, right), None)
    top = term_topk(product, items, _LINKS_PER_ITEM, itself)
    return _in_catalogue(*top, active[1])


def require_few_items_for_ease(items: int) -> None:
    if items > EASE_MOST_ITEMS:
        raise ValueError(
            f"ease inverts a matrix of items × items, and takes at most {EASE_MOST_ITEMS:,} items, "
            f"got {items:,}. itemknn has no such limit."
        )


def ease_links(history: History, ridge: float, links_per_item: int) -> SparseRows:
    """EASE (Steck, 2019), with each item's row cut to the entries of the largest magnitude."""
    items = IndexMap.from_numbers(history.pairs[1], history.shape[1])
    users, columns = history.pairs[0], items.positions[history.pairs[1]]
    shape = (history.shape[0], len(items))
    likes = Graph.from_edges(users, columns, shape, norm=None, values=history.weights)
    matrix = torch.eye(len(items))
    for block in matrix.split(_COLUMNS_AT_ONCE):
        block.copy_((spmm(likes.T, spmm(likes, block.T)) + ridge * block.T).T)
    matrix = torch.cholesky_inverse(torch.linalg.cholesky(matrix))
    matrix.div_(-matrix.diagonal().clone()).fill_diagonal_(0)
    kept = matrix.abs().topk(min(links_per_item, len(items)), sorted=False).indices
    return _in_catalogue(matrix.gather(1, kept), kept, items)
