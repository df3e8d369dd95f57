"""Reranks a long list into a short one whose items are less alike (maximal marginal relevance)."""

import torch
from torch import Tensor

_NUMBERS_AT_ONCE = 1 << 22


def pool_size(k: int) -> int:
    """How many of the best items the k are picked from."""
    return max(100, 5 * k)


def _picks(scores: Tensor, vectors: Tensor, k: int, diversity: float) -> Tensor:
    is_open = scores > -torch.inf
    lowest = scores.where(is_open, torch.inf).amin(1, keepdim=True)
    relevance = (scores - lowest) / (scores[:, :1] - lowest).clamp_min(1e-30)
    rows, likeness, picks = torch.arange(len(scores)), torch.zeros_like(scores), []
    for _ in range(k):
        values = (1 - diversity) * relevance - diversity * likeness
        pick = values.where(is_open, -torch.inf).argmax(1)
        picks.append(pick.where(is_open[rows, pick], -1))
        is_open[rows, pick] = False
        likeness = likeness.maximum((vectors @ vectors[rows, pick, :, None])[:, :, 0])
    return torch.stack(picks, 1)


def diversified(
    scores: Tensor, found: Tensor, units: Tensor, k: int, diversity: float
) -> tuple[Tensor, Tensor]:
    """Picks k of each row in turn. An item's worth is (1 − diversity) times its score, scaled from 0
    to 1 within the row, less `diversity` times its largest cosine with an earlier pick."""
    k, step = min(k, found.shape[1]), 1 + _NUMBERS_AT_ONCE // (found.shape[1] * units.shape[1])
    blocks = zip(scores.double().split(step), found.split(step), strict=True)
    picks = torch.cat([_picks(part, units[items].double(), k, diversity) for part, items in blocks])
    places = picks.clamp_min(0)
    return scores.gather(1, places).where(picks >= 0, -torch.inf), found.gather(1, places).where(
        picks >= 0, -1
    )
