"""Why an item is recommended: the items in the history without which its score would fall the most."""

import torch
from torch import Tensor

from mmrec_fast.recommender.scoring import Scorer

_REASONS = 3
_LIKES_AT_ONCE = 1 << 18
_MOST_SUSPECTS = 128  # of a longer history, only the items that are nearest to the list are tried


def _suspects(scorer: Scorer, liked: Tensor, items: Tensor) -> Tensor:
    distinct = liked[scorer.run.tables.known_items[liked]].unique()
    if len(distinct) <= _MOST_SUSPECTS:
        return distinct
    nearness = (scorer.unit_items[distinct] @ scorer.unit_items[items].T).amax(1)
    return distinct[nearness.argsort(descending=True, stable=True)[:_MOST_SUSPECTS]]


def _scores_without(
    scorer: Scorer, liked: Tensor, disliked: Tensor, items: Tensor, left_out: Tensor
) -> Tensor:
    """A row of the items' scores for each of `left_out`, from the history without it."""
    owners, places = (liked != left_out[:, None]).nonzero().T
    rows = torch.arange(len(left_out))
    dislikes = torch.cartesian_prod(rows, disliked).T
    queries = scorer.folded_in(torch.stack([owners, liked[places]]), dislikes, len(rows))
    table = scorer.run.tables.items
    scores = queries.vectors.double() @ table[items].double().T
    if queries.sparse:
        users, columns = torch.cartesian_prod(rows, items).T
        scores += queries.sparse.at(users, columns, len(table)).view_as(scores)
    return scores


def reasons(scorer: Scorer, liked: Tensor, disliked: Tensor, items: Tensor) -> list[list[int]]:
    """For each of `items`, up to three liked items, the strongest first.

    The history is scored as a new user's, whole and then without each of its items in turn.
    """
    if not len(items):
        return []
    if not (scorer.has_item_vectors or scorer.run.score.sparse):  # all users get the same order
        return [[] for _ in items]
    suspects = _suspects(scorer, liked, items)
    left_out = torch.cat([suspects.new_full((1,), -1), suspects])
    blocks = left_out.split(1 + _LIKES_AT_ONCE // (1 + len(liked) + len(disliked)))
    scores = torch.cat([_scores_without(scorer, liked, disliked, items, block) for block in blocks])
    falls, order = (scores[0] - scores[1:]).T.sort(descending=True, stable=True)
    return [
        suspects[best[:_REASONS]][fall[:_REASONS] > 0].tolist()
        for fall, best in zip(falls, order, strict=True)
    ]
