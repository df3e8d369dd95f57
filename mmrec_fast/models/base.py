"""What the training loop asks of a model."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmrec_fast.data import Dataset
from mmrec_fast.models.settings import Settings
from mmrec_fast.nn import TwoViewEncoder


class Model(nn.Module):
    """Turns a dataset into user vectors and item vectors, whose inner product is the score.

    `device` is where to build graphs. Parameters are made on the CPU, so that a seed gives the same
    start everywhere; the caller then moves the model. Its own `nn.Embedding`s count as ID tables.
    Under several processes `data` holds this process's users, and `data.whole` everyone's.
    """

    settings_type: ClassVar[type[Settings]]
    protocol: ClassVar[str] = "top-k"
    encodes_cold_items: ClassVar[bool] = False  # otherwise they are placed by their neighbours
    sharded: ClassVar[tuple[str, ...]] = ()  # the parameters that have a row a user
    # How many tables of `width` columns training holds at its peak, for users and for items, and
    # how many more for each modality.
    tables_held: ClassVar[tuple[float, float]] = (7, 7)
    tables_held_a_modality: ClassVar[tuple[float, float]] = (0, 0)
    replayable = True  # every step launches the same kernels, so it can be a CUDA graph

    def __init__(self, data: Dataset, settings: Settings, device: torch.device) -> None:
        super().__init__()

    def tables(self) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def examples(self, data: Dataset) -> Tensor:
        """An epoch, a column an example, with its user first. Here, the pairs whose user has an
        item left to draw."""
        lacks_an_item = data.train[0].bincount(minlength=data.shape[0]) < data.shape[1]
        return data.train[:, lacks_an_item[data.train[0]]]

    def examples_a_step(self, data: Dataset, settings: Settings) -> int:
        assert settings.batch_size is not None
        return settings.batch_size

    def start_epoch(self, seed: Tensor) -> bool:
        """Returns whether the steps now read other tensors, so that a CUDA graph is out of date."""
        return False

    def loss(self, batch: Tensor, seed: Tensor) -> Tensor:
        """Of some columns of `examples`. If `replayable`, it must not wait for the device."""
        raise NotImplementedError

    def terms(self, batch: Tensor) -> Tensor | int:
        """Of how many terms the loss is the mean."""
        return batch.shape[1]

    def user_encoder(self) -> TwoViewEncoder | None:
        """What gives a new user a vector. With None, a linear map of the history is fitted."""
        return None

    def parameter_groups(self, settings: Any) -> list[dict[str, Any]]:
        """For AdamW."""
        tables = [module.weight for module in self.children() if isinstance(module, nn.Embedding)]
        others = [p for p in self.parameters() if all(p is not table for table in tables)]
        return [
            {
                "params": tables,
                "lr": settings.table_learning_rate,
                "weight_decay": settings.table_decay,
            },
            {"params": others, "lr": settings.learning_rate, "weight_decay": settings.weight_decay},
        ]

    def initialise(self) -> None:
        """Xavier weights and zero biases for the linear layers."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
