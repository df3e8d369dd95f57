"""One model's epochs."""

import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from mmrec_fast.data import Dataset, pages
from mmrec_fast.memory import recycling_all
from mmrec_fast.models import Model, Settings
from mmrec_fast.ops import check_faults
from mmrec_fast.team import Shard
from mmrec_fast.training.optimizer import MOMENTS, AdamW
from mmrec_fast.training.steps import Replayer


class DivergenceError(ValueError):
    pass


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Makes `device` current and seeds its generator and the CPU's, and afterwards restores all three."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            torch.cuda.manual_seed(seed)
        yield


class Trainer:
    """Shuffles, samples and steps on the model's device. An epoch's draws depend only on the seed
    and the epoch's number. Each process of a team takes its own users' part of every batch."""

    def __init__(
        self, model_type: type[Model], data: Dataset, settings: Settings, device: torch.device
    ) -> None:
        pages.release()
        whole, self.shard, self.team = data.whole, data.shard, data.team
        settings = settings.for_data(whole)
        if settings.table_decay is None:
            settings = settings.decided(table_decay=settings.first_decay(whole))
        self.settings, self.device = settings, device
        with seeded(settings.seed, device):
            self.model = model_type(data, settings, device).to(device)
            replayed = device.type == "cuda" and self.model.replayable and not self.shard
            self.replayer = Replayer() if replayed else None
        self.parameters = {name: p.detach() for name, p in self.model.named_parameters()}
        examples = self.model.examples(whole)
        self.count, self.step_size = examples.shape[1], self.model.examples_a_step(whole, settings)
        if self.parameters and not self.count:
            raise ValueError("there is nothing to learn: no user has both a liked item and another")
        if self.shard:
            users = self.shard.places()[examples[0]]
            self.own = (users >= 0).to(device)
            examples = torch.cat([users[None], examples[1:]])[:, users >= 0]
        self.examples = examples.to(device)

        pages.release()

        # A mean over a large batch has small gradients, which the usual epsilon would drown.
        eps = 1e-8 * min(1, 4096 / (settings.batch_size or 1))
        self.optimizer = AdamW(self.model.parameter_groups(settings), settings.momentum, eps)
        self.averages = {
            name: p.clone() for name, p in self.parameters.items() if settings.averaging
        }
        self.steps, self.seed = (
            torch.zeros((), dtype=torch.int64, device=device) for _ in range(2)
        )
        self.sums = torch.zeros(
            2, dtype=torch.float64, device=device
        )  # of the losses, and of terms
        sharded = [self.model.get_parameter(name) for name in self.model.sharded]
        numbers = [
            n for n, p in enumerate(self.optimizer.parameters) if any(p is s for s in sharded)
        ]
        self.sharded = {f"optimizer.{n}.{moment}" for n in numbers for moment in MOMENTS} | {
            group + name for name in self.model.sharded for group in ("", "model.", "average.")
        }

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(self.count / self.step_size)

    def step(self, batch: Tensor) -> None:
        self.replayer(self._step, batch) if self.replayer else self._step(batch)

    def _step(self, batch: Tensor) -> None:
        loss, terms = self.model.loss(batch, self.seed), self.model.terms(batch)
        if self.shard:
            own = torch.as_tensor(terms, device=self.device)
            (loss * (own / self.team.total(own))).backward()
            self._add_up_gradients()
        else:
            loss.backward()
        self.optimizer.step()
        self.seed += 1
        self.sums[0] += loss.detach().double() * terms
        self.sums[1] += terms
        if self.averages:
            # Early on the average is shorter, so that it does not drag the starting weights along.
            self.steps += 1
            share = (9 / (self.steps + 8)).clamp_min(1 - self.settings.averaging)
            for name, average in self.averages.items():
                average.lerp_(self.parameters[name], share)

    def _add_up_gradients(self) -> None:
        """Of the parameters that every process has a copy of, in one message."""
        named = self.model.named_parameters()
        grads = [p.grad for name, p in named if name not in self.sharded and p.grad is not None]
        totals = self.team.add_up(torch.cat([grad.flatten() for grad in grads]))
        for grad, total in zip(grads, totals.split([g.numel() for g in grads]), strict=True):
            grad.copy_(total.view_as(grad))

    def _batches(self) -> Iterator[Tensor]:
        batches = torch.randperm(self.count, device=self.device).split(self.step_size)
        if self.shard:
            places = self.own.cumsum(0) - 1
            batches = [places[batch[self.own[batch]]] for batch in batches]
        return (self.examples[:, batch] for batch in batches)

    def train_epoch(self, epoch: int, after_step: Callable[[], None] = lambda: None) -> float:
        """Returns the mean loss. The host waits for the device only here, not in the steps."""
        words = np.random.SeedSequence([self.settings.seed, epoch]).generate_state(3, np.uint64)
        torch_seed, kernel_seed, epoch_seed = (int(word) >> 3 for word in words)
        self.model.train()
        with seeded(torch_seed, self.device), torch.enable_grad(), recycling_all():
            if self.model.start_epoch(self.seed.fill_(epoch_seed)) and self.replayer:
                self.replayer = Replayer()
            self.seed.fill_(kernel_seed)
            self.sums.zero_()
            for batch in self._batches():
                self.step(batch)
                after_step()
        check_faults()
        total, terms = self.team.total(self.sums).tolist()
        if not math.isfinite(loss := total / terms):
            raise DivergenceError(
                f"the loss became {loss} in epoch {epoch}. "
                "Lower learning_rate and table_learning_rate, or scale the features down."
            )
        return loss

    @torch.no_grad()
    def tables(self) -> tuple[Tensor, Tensor]:
        """Of the averaged weights, if there are any. They may be the weights themselves."""
        self.model.eval()
        try:
            for name, average in self.averages.items():
                self.model.get_parameter(name).data = average
            users, items = self.model.tables()
            return users.detach(), items.detach()
        finally:
            for name in self.averages:
                self.model.get_parameter(name).data = self.parameters[name]

    def weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU, of what `tables` is computed from."""
        weights = self.model.state_dict() | self.averages
        return {name: value.to("cpu", copy=True) for name, value in weights.items()}

    def finish(self, weights: dict[str, Tensor]) -> None:
        """Ends training with these weights, if there are any."""
        if weights:
            self.model.load_state_dict(self._own_rows(weights))
        self.averages, self.optimizer.state, self.replayer = {}, {}, None
        self.examples = self.examples[:, :0].clone()

    def gathered(
        self, tensors: dict[str, Tensor], shard: Shard | None = None
    ) -> Iterator[tuple[str, Tensor]]:
        """Weights or state on the CPU, with every process's users. A loaded table is whole already."""
        shard = shard or self.shard
        for name, x in tensors.items():
            part = shard and name in self.sharded and len(x) < shard.total
            yield name, shard.whole(x) if shard and part else x.cpu()

    def _own_rows(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        shard = self.shard
        return {
            name: x[shard.rows] if shard and name in self.sharded and len(x) == shard.total else x
            for name, x in tensors.items()
        }

    def state(self) -> dict[str, Tensor]:
        """All that the next epoch depends on."""
        groups = {
            "model": self.model.state_dict(),
            "average": self.averages,
            "count": {"steps": self.steps},
        } | {f"optimizer.{n}": part for n, part in enumerate(self.optimizer.state.values())}
        return {f"{group}.{name}": x for group, part in groups.items() for name, x in part.items()}

    def load_state(self, saved: dict[str, Tensor]) -> None:
        state = self.state()
        for name, value in self._own_rows(saved).items():
            state[name].copy_(value)
