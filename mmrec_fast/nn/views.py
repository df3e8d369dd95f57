"""Encodes a user from two views: the liked items and the disliked items."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmrec_fast._runtime.gather import take
from mmrec_fast.graph import Graph
from mmrec_fast.ops import sample_neighbors
from mmrec_fast.ops.history_attention import history_attention

LONGEST_HISTORY = 512  # a longer one is sampled down, since attention costs its square
_WEIGHTS_AT_ONCE = 1 << 20
_USUAL_LOG_COUNT = 3.5


def _dropout_factors(shape: tuple[int, ...], rate: float, device: torch.device) -> Tensor:
    """On the CPU, four from each 64 random bits: `F.dropout` took a quarter of a training step."""
    if device.type != "cpu":
        return F.dropout(torch.ones(shape, device=device), rate)
    count = math.prod(shape)
    words = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    kept = words.view(torch.int16)[:count].view(shape) >= round(rate * 2**16) - 2**15
    return kept.float().div_(1 - rate)


class _View(nn.Module):
    """Multi-head self-attention over a history, and then the mean."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, projected: Tensor, history: Tensor) -> Tensor:
        """`projected` is `project` of each item, once. `history` is users × slots; -1 is an empty slot."""
        (users, length), kept = history.shape, None
        if self.training and self.dropout:
            kept = _dropout_factors(
                (users, self.heads, length, length), self.dropout, history.device
            )
        slots = take(projected, history.clamp_min(0))
        return self.out(history_attention(slots, history, self.heads, kept))


class TwoViewEncoder(nn.Module):
    """user = w₁·(attention over likes) + w₂·(attention over dislikes), then two more columns: 1, for
    an item's bias, and the user's own bias. An item's row is its vector, its bias and 1."""

    def __init__(
        self,
        width: int,
        heads: int = 4,
        dropout: float = 0.0,
        dislikes: bool = True,
        like_rate: bool = True,
        history: int | None = None,
        counts: bool = False,
    ) -> None:
        """`history` is how many items to draw for each view in `forward`; None takes them all.

        With `counts`, the user's numbers of likes and of dislikes scale the views, and add a vector.
        """
        super().__init__()
        if width % heads:
            raise ValueError(f"heads must divide the item vector's width, {width}, got {heads}")
        self.config: dict[str, Any] = {
            "width": width,
            "heads": heads,
            "dislikes": dislikes,
            "like_rate": like_rate,
            "history": history,
            "counts": counts,
        }
        self.views = nn.ModuleList(_View(width, heads, dropout) for _ in range(1 + dislikes))
        self.view_weights = nn.Parameter(torch.tensor([1.0, -1.0][: 1 + dislikes]))
        self.rate = nn.Parameter(torch.tensor([1.0, 0.0])) if like_rate else None
        self.from_counts = nn.Parameter(torch.zeros(3, width + len(self.views))) if counts else None

    def _rows(self, views: list[Tensor], likes: Tensor, dislikes: Tensor) -> Tensor:
        weights, shift = self.view_weights, views[0].new_zeros(())
        if self.from_counts is not None:
            logs = torch.stack([likes, dislikes], 1).to(shift.dtype).log1p() - _USUAL_LOG_COUNT
            learned = F.pad(logs, (0, 1), value=1) @ self.from_counts
            shift, scales = learned.split([views[0].shape[1], len(views)], 1)
            weights = weights * 2 * scales.sigmoid()[:, None]
        vectors = (torch.stack(views, 2) * weights).sum(2) + shift
        bias = vectors.new_zeros(len(vectors))
        if self.rate is not None:
            bias = self.rate[0] * ((likes + 1).to(bias.dtype) / (dislikes + 1)).log() + self.rate[1]
        return torch.cat([vectors, torch.ones_like(bias)[:, None], bias[:, None]], 1)

    def encode_samples(
        self, items: Tensor, histories: list[Tensor], likes: Tensor, dislikes: Tensor
    ) -> Tensor:
        """From drawn histories of likes and of dislikes, and each user's whole counts of both."""
        pairs: Any = zip(self.views, histories, strict=False)
        views = [view(view.project(items[:, :-2]), history) for view, history in pairs]
        return self._rows(views, likes, dislikes)

    def _encode_histories(self, view: Any, graph: Graph, items: Tensor) -> Tensor:
        """Users go in groups of about one length, so that little is padding."""
        used = graph._indices.unique()
        out = items.new_zeros(graph.shape[0], items.shape[1] - 2)
        projected, drawn = view.project(items[used, :-2]), self.config["history"]
        lengths = graph.degrees().clamp_max(LONGEST_HISTORY)
        slots = (lengths + 7) // 8 * 8 if drawn is None else lengths.sign() * drawn
        for count in slots[slots > 0].unique().tolist():
            for users in (
                (slots == count)
                .nonzero()[:, 0]
                .split(1 + _WEIGHTS_AT_ONCE // (count * max(count, 64)))
            ):
                history = torch.searchsorted(
                    used, sample_neighbors(graph, users, count, seed=0).int()
                )
                if drawn is None:
                    history[torch.arange(count, device=graph.device) >= lengths[users, None]] = -1
                out[users] = view(projected, history)
        return out

    def forward(self, likes: Graph, dislikes: Graph, items: Tensor) -> Tensor:
        """A row for each row of the users × items graphs."""
        views = [
            self._encode_histories(view, graph, items)
            for view, graph in zip(self.views, (likes, dislikes), strict=False)
        ]
        return self._rows(views, likes.degrees(), dislikes.degrees())
