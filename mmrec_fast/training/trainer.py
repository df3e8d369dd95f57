"""One model's epochs."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime import pages
from mmrec_fast._runtime.lookups import backward_with_lookups
from mmrec_fast._runtime.memory import recycling_all
from mmrec_fast._runtime.seeding import seeded
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.distributed import Shard
from mmrec_fast.models import Model, Settings
from mmrec_fast.models.base import Loss
from mmrec_fast.ops import check_faults
from mmrec_fast.ops.rounding import rounded_products
from mmrec_fast.training.cuda_graphs import CudaGraphRunner
from mmrec_fast.training.optimizer import MOMENTS, AdamW
from mmrec_fast.training.weights import copy_shared_features, load_state, require_dense, state_of


class DivergenceError(ValueError):
    pass


def build_model(
    model_type: type[Model], view: TrainingView, settings: Settings, device: torch.device
) -> Model:
    pages.release()
    with seeded(settings.seed, device):
        model = model_type(view, settings, device).to(device)
    require_dense(model)
    copy_shared_features(model, view)
    return model


def load_weights(model: Model, shard: Shard, weights: dict[str, Tensor]) -> None:
    """Gives a model its share of `Trainer.weights`."""
    load_state(model, shard.select_state(weights, model.sharded))


class Trainer:
    """Shuffles, samples and steps on the model's device. An epoch's draws depend only on the seed
    and the epoch's number."""

    can_capture: ClassVar[bool] = True  # a step as a CUDA graph

    def __init__(
        self, model_type: type[Model], view: TrainingView, settings: Settings, device: torch.device
    ) -> None:
        data, self.shard = view.all_users, view.shard
        settings = settings.for_data(data)
        if settings.table_decay is None:
            settings = settings.decided(table_decay=settings.first_decay(data))
        self.settings, self.device = settings, device
        self.model = self._build(model_type, view)
        self.parameters = {name: p.detach() for name, p in self.model.named_parameters()}
        captures = device.type == "cuda" and self.can_capture and self.model.capturable
        self.graph_runner = CudaGraphRunner(device) if captures else None

        examples = self.model.examples(data)
        self.count, self.step_size = examples.shape[1], self.model.examples_per_step(data, settings)
        if self.parameters and not self.count:
            raise ValueError("there is nothing to learn: no user has both a liked item and another")
        self.examples = self._own_examples(examples).to(device)
        pages.release()

        # A mean over a large batch has small gradients, which the usual epsilon would drown.
        eps = 1e-8 * min(1, 4096 / (settings.batch_size or 1))
        self.optimizer = AdamW(self.model.parameter_groups(settings), settings.momentum, eps)
        self.rate_share = 1.0
        self.averages = {
            name: p.clone() for name, p in self.parameters.items() if settings.averaging
        }
        self.steps = torch.zeros((), dtype=torch.int64, device=device)
        self.seed = torch.zeros((), dtype=torch.int64, device=device)
        # The epoch's total loss so far, and its number of terms.
        self.sums = torch.zeros(2, dtype=torch.float64, device=device)
        self.named_sums: dict[str, Tensor] = {}  # of the loss's parts, if the model names them
        self.named_losses: dict[str, float] = {}  # their means over the last epoch

    def _build(self, model_type: type[Model], view: TrainingView) -> Model:
        return build_model(model_type, view, self.settings, self.device)

    def _own_examples(self, examples: Tensor) -> Tensor:
        return examples

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.count / self.step_size)

    def step(self, batch: Tensor) -> None:
        if self.graph_runner:
            self.graph_runner(self._step, batch)
        else:
            with rounded_products(self.settings.rounded_products):
                self._step(batch)

    def _step(self, batch: Tensor) -> None:
        loss, terms = self._loss(batch)
        if isinstance(loss, Mapping):
            parts = {name: self._one_number(part) for name, part in loss.items()}
            for name, part in parts.items():
                if name not in self.named_sums:
                    self.named_sums[name] = self.sums.new_zeros(())
                self.named_sums[name] += part.detach().double() * terms
            loss = torch.stack([*parts.values()]).sum()
        loss = self._one_number(loss)
        self._backward(loss, terms)
        self.optimizer.step(self.rate_share)
        self.seed += 1
        self.sums[0].add_(loss.detach().double() * terms)
        self.sums[1].add_(terms)
        if self.averages:
            # Early on the average is shorter, so that it does not drag the starting weights along.
            self.steps += 1
            share = (9 / (self.steps + 8)).clamp_min(1 - self.settings.averaging)
            for name, average in self.averages.items():
                average.lerp_(self.parameters[name], share)

    def _one_number(self, loss: Tensor | float) -> Tensor:
        """A part that is switched off may be a plain 0."""
        if not isinstance(loss, Tensor):
            return torch.full((), float(loss), device=self.device)
        if loss.numel() != 1:
            raise ValueError(f"a loss must be one number, got the shape {tuple(loss.shape)}")
        return loss.reshape(()) if loss.dim() else loss

    def _loss(self, batch: Tensor) -> tuple[Loss, Tensor | int]:
        """The batch's loss, and the number of terms that it is the mean of."""
        return self.model.loss(batch, self.seed), self.model.terms(batch)

    def _backward(self, loss: Tensor, terms: Tensor | int) -> None:
        backward_with_lookups(loss)

    def _batch_positions(self) -> list[Tensor]:
        return [*torch.randperm(self.count, device=self.device).split(self.step_size)]

    def _batches(self) -> Iterator[Tensor]:
        return (self.examples[:, positions] for positions in self._batch_positions())

    def train_epoch(self, epoch: int, after_step: Callable[[], None] = lambda: None) -> float:
        """Returns the mean loss. The host waits for the device only here, not in the steps."""
        words = np.random.SeedSequence([self.settings.seed, epoch]).generate_state(3, np.uint64)
        torch_seed, kernel_seed, epoch_seed = (int(word) >> 3 for word in words)
        self.model.train()
        with seeded(torch_seed, self.device), torch.enable_grad(), recycling_all():
            earlier_share, self.rate_share = self.rate_share, self.settings.rate_share(epoch)
            has_changed = self.model.start_epoch(self.seed.fill_(epoch_seed))
            if self.graph_runner and (has_changed or self.rate_share != earlier_share):
                self.graph_runner = CudaGraphRunner(self.device)
            self.seed.fill_(kernel_seed)
            for total in (self.sums, *self.named_sums.values()):
                total.zero_()
            for batch in self._batches():
                self.step(batch)
                after_step()
            check_faults()  # its wait for the device would abort the next thread's capture
        sums = torch.stack([*self.sums, *self.named_sums.values()])
        total, terms, *parts = self.shard.group.all_reduce(sums).tolist()
        self.named_losses = {
            name: part / terms for name, part in zip(self.named_sums, parts, strict=True)
        }
        if not math.isfinite(loss := total / terms):
            raise DivergenceError(
                f"the loss became {loss} in epoch {epoch}. "
                "Lower learning_rate and table_learning_rate, or scale the features down."
            )
        return loss

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[Model]:
        """The model, in evaluation mode and with the averaged weights if there are any."""
        try:
            for name, average in self.averages.items():
                self.model.get_parameter(name).data = average
            with torch.no_grad():
                yield self.model.eval()
        finally:
            for name in self.averages:
                self.model.get_parameter(name).data = self.parameters[name]

    def weights(self) -> dict[str, Tensor]:
        """A copy of the weights that are evaluated, on the CPU and with every process's users."""
        weights = state_of(self.model) | self.averages
        copies = {name: value.to("cpu", copy=True) for name, value in weights.items()}
        return dict(self._gather(copies, self.model.sharded))

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """The reverse of `weights`. The averages start from them too."""
        load_state(self.model, self._select(weights, self.model.sharded))
        for name, average in self.averages.items():
            average.copy_(self.parameters[name])

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Takes another trainer's `weights`, as if they were the average of a long training."""
        self.load_weights(weights)
        self.steps.fill_(1 << 30)

    def averaged_model(self) -> Model:
        """Ends training: the model takes on the averaged weights, if there are any."""
        for name, average in self.averages.items():
            self.parameters[name].copy_(average)
        return self.model

    def _state(self) -> tuple[dict[str, Tensor], set[str]]:
        """All that the next epoch depends on, and the names of the tensors with one row per user."""
        groups = {
            "model": state_of(self.model),
            "average": self.averages,
            "count": {"steps": self.steps},
        }
        sharded = {
            f"{group}.{name}" for group in ("model", "average") for name in self.model.sharded
        }
        user_tables = [self.model.get_parameter(name) for name in self.model.sharded]
        for number, (parameter, state) in enumerate(self.optimizer.state.items()):
            groups[f"optimizer.{number}"] = state
            if any(parameter is table for table in user_tables):
                sharded |= {f"optimizer.{number}.{moment}" for moment in MOMENTS}
        flat = {f"{group}.{name}": x for group, part in groups.items() for name, x in part.items()}
        return flat, sharded

    def gather_state(self) -> Iterator[tuple[str, Tensor]]:
        """For a checkpoint: on the CPU, and with every process's users."""
        return self._gather(*self._state())

    def load_state(self, saved: dict[str, Tensor]) -> None:
        state, sharded = self._state()
        for name, value in self._select(saved, sharded).items():
            state[name].copy_(value)

    def _gather(
        self, state: Mapping[str, Tensor], sharded: Collection[str]
    ) -> Iterator[tuple[str, Tensor]]:
        return self.shard.gather_state(state, sharded)

    def _select(self, state: Mapping[str, Tensor], sharded: Collection[str]) -> dict[str, Tensor]:
        return self.shard.select_state(state, sharded)
