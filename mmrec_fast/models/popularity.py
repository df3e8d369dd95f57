"""The same list for everyone: the items with the most likes."""

import torch
from torch import Tensor

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Model
from mmrec_fast.models.settings import Settings


class Popularity(Model):
    settings_type = Settings
    likes: Tensor

    def __init__(self, data: TrainingView, settings: Settings, device: torch.device) -> None:
        super().__init__(data, settings, device)
        self.user_count = data.shape[0]
        likes = data.all_users.train[1].bincount(data.like_weights(0), data.shape[1])
        self.register_buffer("likes", likes.float())

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.likes.new_ones(self.user_count, 1), self.likes[:, None]
