"""The same list for everyone: the items with the most likes, or with the largest share of likes."""

import torch
from torch import Tensor

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Model
from mmrec_fast.models.settings import Settings


class Popularity(Model):
    """Scores an item by its number of likes."""

    distributable = True
    scores: Tensor

    def __init__(self, data: TrainingView, settings: Settings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        self.user_count = data.shape[0]
        self.register_buffer("scores", self.item_scores(data).float(), persistent=False)

    def item_scores(self, data: TrainingView) -> Tensor:
        return data.all_users.train[1].bincount(data.like_weights(0), data.shape[1])

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.scores.new_ones(self.user_count, 1), self.scores[:, None]


class LikeRate(Popularity):
    """Scores an item by the log-odds of its ratings being likes, with one of each kind added."""

    protocols = ("ratings",)

    def item_scores(self, data: TrainingView) -> Tensor:
        ratings = (data.all_users.train, data.all_users.dislikes["train"])
        likes, dislikes = (pairs[1].bincount(minlength=data.shape[1]) + 1 for pairs in ratings)
        return (likes / dislikes).log()
