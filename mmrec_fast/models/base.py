"""What the training loop asks of a model."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.settings import Settings
from mmrec_fast.nn import TwoViewEncoder

Loss = Tensor | Mapping[str, Tensor]  # one number, or named parts, which are added up and logged


class IdTable(nn.Embedding):
    """An embedding that counts as an ID table wherever in a model it is kept."""


class UserTable(IdTable):
    """An ID table with one row per user. Under several processes, each holds its own users' rows."""


class Model(nn.Module):
    """Turns a dataset into user vectors and item vectors, whose inner product is the score.

    `device` is where to build graphs. Parameters are made on the CPU, so that a seed gives the same
    start everywhere; the caller then moves the model. Its own `nn.Embedding`s count as ID tables.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    protocols: ClassVar[tuple[str, ...]] = ("top-k", "ratings")  # those that it can run under
    has_tables: ClassVar[bool] = True  # otherwise it writes `score_pairs`, and cannot serve
    distributable: ClassVar[bool] = False  # it can train over several processes
    encodes_cold_items: ClassVar[bool] = False  # otherwise they are placed by their neighbours
    uses_triples: ClassVar[bool] = False
    # How many tables of `width` columns training holds at its peak, for users and for items, and
    # how many more for each modality.
    tables_held: ClassVar[tuple[float, float]] = (7, 7)
    tables_held_per_modality: ClassVar[tuple[float, float]] = (0, 0)
    output_widths: ClassVar[float] = 1  # how many times `width` the final tables are
    square_weights: ClassVar[int] = 0  # its dense layers, counted in matrices of width × width
    # Every step launches the same kernels with the same Python values, so it can be a CUDA graph.
    capturable = True

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Adds the model's settings to what `help` shows. A user's class is captured only if it says
        so itself, since a captured step would silently go on with the Python values of its first run."""
        super().__init_subclass__(**keywords)
        if not cls.is_built_in():
            cls.capturable = vars(cls).get("capturable", False)
        summary = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = f"{summary}\n\nSettings:\n{cls.settings_type.described()}".strip()

    @classmethod
    def is_built_in(cls) -> bool:
        """False for a user's class, also for one that extends a model of ours."""
        return cls.__module__.startswith("mmrec_fast.")

    def __init__(self, data: TrainingView, settings: Settings, device: torch.device) -> None:
        super().__init__()
        self.settings: Any = settings

    def tables(self) -> tuple[Tensor, Tensor]:
        """The user table and the item table."""
        raise NotImplementedError(f"{type(self).__name__} must define tables()")

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """The score of each user with the item in the same place, for a model without tables."""
        raise NotImplementedError(f"{type(self).__name__} must define score_pairs(users, items)")

    def examples(self, data: Dataset) -> Tensor:
        """One epoch's examples, one per column, with the user in the first row. By default they are
        the training pairs, except those of a user who has every item."""
        lacks_an_item = data.train[0].bincount(minlength=data.shape[0]) < data.shape[1]
        return data.train[:, lacks_an_item[data.train[0]]]

    def examples_per_step(self, data: Dataset, settings: Settings) -> int:
        assert settings.batch_size is not None
        return settings.batch_size

    def start_epoch(self, seed: Tensor) -> bool:
        """Returns whether the steps now read other tensors, so that a CUDA graph is out of date."""
        return False

    def loss(self, batch: Tensor, seed: Tensor) -> Loss:
        """The loss of some columns of `examples`. If `capturable`, it must not wait for the device."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(batch, seed)")

    def terms(self, batch: Tensor) -> Tensor | int:
        """The number of terms that `loss` is the mean of."""
        return batch.shape[1]

    def user_encoder(self) -> TwoViewEncoder | None:
        """What gives a new user a vector. With None, a linear map of the history is fitted."""
        return None

    @property
    def sharded(self) -> tuple[str, ...]:
        """The names of the parameters that have one row per user."""
        return tuple(name for name, x in self.id_tables().items() if isinstance(x, UserTable))

    def id_tables(self) -> dict[str, nn.Embedding]:
        """Each `IdTable`, and the model's own embeddings, alone or in lists, by their weights' names."""
        found: list[nn.Module] = [
            module for module in self.modules() if isinstance(module, IdTable)
        ]
        for child in self.children():
            found += child if isinstance(child, nn.ModuleList) else [child]
        tables = {id(x.weight): x for x in found if isinstance(x, nn.Embedding)}
        return {name: tables[id(p)] for name, p in self.named_parameters() if id(p) in tables}

    def parameter_groups(self, settings: Any) -> list[dict[str, Any]]:
        """AdamW's groups: the ID tables, and all the other parameters."""
        tables = [table.weight for table in self.id_tables().values()]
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
