"""Vectors for users that the model never trained, from their histories."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mmrec_fast.graph import Graph
from mmrec_fast.nn import TwoViewEncoder
from mmrec_fast.ops import spmm

_USERS_AT_ONCE = 1 << 16


class HistoryMap(nn.Module):
    """The linear map that best takes the mean of a user's liked items to the user's vector.

    On validation data its users rank as well as the trained ones, where the mean itself loses 6 to
    9 % of Recall@20.
    """

    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.config = {"width": width}
        self.register_buffer("matrix", torch.zeros(width + 1, width))

    @staticmethod
    def _means(likes: Graph, items: Tensor) -> Tensor:
        return spmm(likes, items).div_(likes.degrees().clamp_min(1)[:, None])

    @classmethod
    def fitted(cls, likes: Graph, users: Tensor, items: Tensor) -> Self:
        fitted = cls(items.shape[1])
        gram, moments = (torch.zeros(len(fitted.matrix), n).double() for n in fitted.matrix.shape)
        parts = (table.split(_USERS_AT_ONCE) for table in (cls._means(likes, items), users))
        for means, vectors in zip(*parts, strict=True):
            x = pad(means, (0, 1), value=1).double()
            gram.addmm_(x.T, x)
            moments.addmm_(x.T, vectors.double())
        ridge = 1e-3 * gram.diagonal()[:-1].mean().clamp_min(1e-30) * torch.eye(len(gram))
        fitted.matrix.copy_(torch.linalg.solve(gram + ridge, moments))
        return fitted

    def forward(self, likes: Graph, items: Tensor) -> Tensor:
        x = pad(self._means(likes, items), (0, 1), value=1)
        return (x.double() @ self.matrix.double()).float()


UserEncoder = HistoryMap | TwoViewEncoder


def encode_users(
    encoder: UserEncoder,
    item_table: Tensor,
    known_items: Tensor,
    likes: Tensor,
    dislikes: Tensor,
    count: int,
) -> tuple[Tensor, Tensor]:
    """Vectors for `count` users, from pairs of a user and an item, and which users have one."""

    def graph(pairs: Tensor) -> Graph:
        shape = (count, len(item_table))
        return Graph.from_pairs(pairs[:, known_items[pairs[1]]], shape, norm=None)

    liked = graph(likes)
    known = liked.degrees() > 0
    if isinstance(encoder, HistoryMap):
        return encoder(liked, item_table) * known[:, None], known
    disliked = graph(dislikes)
    known |= disliked.degrees() > 0
    return encoder(liked, disliked, item_table) * known[:, None], known
