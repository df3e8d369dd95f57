"""Links between items that share entities, or users."""

import numpy as np
import torch
from torch import Tensor

from mmrec_fast.graph import Graph
from mmrec_fast.ops.most_shared import most_shared

_LARGEST_EXACT = 2048  # all pairs of an entity's items are looked at up to this many
_RUN = 128  # past it, only pairs within runs of this many items that have similar entities
_LONGEST_HISTORY = 512


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)


def _in_runs(items: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """The entity numbers, with each very common entity cut into several."""
    common = np.flatnonzero(np.bincount(entities)[entities] > _LARGEST_EXACT)
    signatures = np.zeros(items.max() + 1, np.uint64)
    np.add.at(signatures, items[common], _scrambled(entities[common] + 1))
    keys: list[np.ndarray] = [items[common], signatures[items[common]], entities[common]]
    order = common[np.lexsort(keys)]
    starts = (np.arange(len(order)) % _RUN == 0) | (np.diff(entities[order], prepend=-1) != 0)
    cut = entities.copy()
    cut[order] = entities.max() + starts.cumsum()
    return cut


def _memberships(pairs: Tensor, count: int) -> Graph:
    entities = int(pairs[1].max()) + 1 if pairs.shape[1] else 0
    return Graph.from_pairs(pairs, (count, entities), norm=None)


def entity_graph(pairs: Tensor, count: int, shared: int, most: int) -> Graph:
    """Links each of `count` items to the `most` others with which it shares the most entities. A
    link needs at least `shared` of them. `pairs` holds distinct pairs of an item and an entity.

    Time and memory are linear in the pairs, however common an entity is.
    """
    whole = cut = _memberships(pairs, count)
    if pairs.shape[1] and whole.T.degrees().max() > _LARGEST_EXACT:
        runs = torch.from_numpy(_in_runs(*pairs.numpy()))
        cut = _memberships(torch.stack([pairs[0], runs]), count)
    nearest = most_shared(cut, most, shared, recount=None if cut is whole else whole)
    rows, ranks = (nearest >= 0).nonzero().T
    return Graph.from_edges(rows, nearest[rows, ranks], (count, count), norm=None)


def with_short_histories(likes: Graph) -> Graph:
    """Each long row split at random into short ones, so that counting pairs takes linear time."""
    degrees = likes.degrees()
    if not len(degrees) or degrees.max() <= _LONGEST_HISTORY:
        return likes
    users, items = likes.edges()
    parts = -(-degrees // _LONGEST_HISTORY)
    hashes = _scrambled((users * likes.shape[1] + items).numpy()) >> np.uint64(33)
    histories = (parts.cumsum(0) - parts)[users] + torch.from_numpy(hashes).long() % parts[users]
    return Graph.from_edges(histories, items, (int(parts.sum()), likes.shape[1]), norm=None)


def bought_together(likes: Graph, most: int) -> Tensor:
    """For each item, the `most` others that share the most users with it, best first. A pair needs
    two users, and -1 fills a short row."""
    return most_shared(with_short_histories(likes).T, most, 2)
