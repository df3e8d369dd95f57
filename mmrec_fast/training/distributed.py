"""A job on several processes: their devices, their agreement, and their training steps."""

import contextlib
import functools
import signal
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime.launch import is_distributed, local_rank_and_size
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.distributed import SINGLE_PROCESS, PeerError, ProcessGroup, init_process_group
from mmrec_fast.models import Model
from mmrec_fast.ops.device import choose_device
from mmrec_fast.training.trainer import Trainer


def _local_device(wanted: str | torch.device) -> torch.device:
    """The CPU, the named GPU, or the GPU of this process's rank on its machine."""
    processes, gpus = local_rank_and_size()[1], torch.cuda.device_count()
    if 0 < gpus < processes and str(wanted) in ("auto", "cuda"):
        raise ValueError(
            f"{processes} processes need a GPU each, but this machine has {gpus}. "
            f"Lower torchrun's --nproc-per-node, or pass {option('device', 'cpu')}."
        )
    device = choose_device(wanted)
    if device.type == "cuda":
        torch.cuda.set_device(device.index)
    return device


def join_processes(wanted: str | torch.device) -> tuple[torch.device, ProcessGroup]:
    """This process's device, and its group: all that the launcher started, or itself alone."""
    if not is_distributed():
        return choose_device(wanted), SINGLE_PROCESS
    device = _local_device(wanted)
    group = init_process_group(device.type == "cuda")
    if device.type == "cuda":
        # An index would not show a shared GPU, since each process may see different GPUs.
        gpus = group.all_gather_object(str(torch.cuda.get_device_properties(device).uuid))
        if len(set(gpus)) < len(gpus):
            raise ValueError(
                f"several of the {group.size} processes were given the same GPU. "
                f"Pass {option('device', 'cuda')}, with no number, and each takes the GPU of its rank."
            )
    return device, group


def require_same_job(group: ProcessGroup, *facts: Any) -> None:
    if len(set(group.all_gather_object(facts))) > 1:
        raise ValueError(
            "the processes of one job must have the same data, model and settings, and see the same "
            "run folder. To train a model in each, pass distributed=False."
        )


@contextlib.contextmanager
def reporting_termination() -> Iterator[None]:
    """For the command line. When one process dies, torchrun ends the others, which then say why."""
    if not is_distributed():
        yield
        return

    def stop(*_: Any) -> None:
        raise PeerError("the launcher stopped this process, as it does when another has stopped")

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is about to end, with its message


def _require_user_tables(
    model: Model, view: TrainingView, build: Callable[[TrainingView], Model]
) -> None:
    """Refuses weights for each user outside a user table, since the processes share all other weights.

    Any size that could hold this process's users is suspect, unless it is just the number of items. A
    suspect model is built again for all the users, and is refused only if a shape changes.
    """
    sharded, (users, items) = model.sharded, view.shape
    shapes = {name: p.shape for name, p in model.named_parameters() if name not in sharded}
    is_suspect = any(
        size == users or (size > users and size != items)
        for shape in shapes.values()
        for size in shape
    )
    if not any(view.shard.group.all_gather_object(is_suspect)):
        return
    whole = build(view.unsharded)
    del view.unsharded  # the cache would keep every user's edges
    for name, shape in shapes.items():
        if whole.get_parameter(name).shape != shape:
            raise ValueError(
                f"{name} has weights for each user. To train over several processes, "
                "make it with self.user_table(width)."
            )


class ShardedTrainer(Trainer):
    """Every process shuffles all the examples alike, and takes its own users' part of each batch."""

    can_capture = False

    def _build(self, model_type: type[Model], view: TrainingView) -> Model:
        build = functools.partial(super()._build, model_type)
        model = build(view)
        if not model_type.is_built_in():
            _require_user_tables(model, view, build)
        sharded = model.sharded
        self.copied = [p for name, p in model.named_parameters() if name not in sharded]
        return model

    def _own_examples(self, examples: Tensor) -> Tensor:
        users = self.shard.rows.positions[examples[0]]
        self.is_own = (users >= 0).to(self.device)
        return torch.cat([users[None], examples[1:]])[:, users >= 0]

    def _batch_positions(self) -> list[Tensor]:
        positions = self.is_own.cumsum(0) - 1
        return [positions[batch[self.is_own[batch]]] for batch in super()._batch_positions()]

    def _backward(self, loss: Tensor, terms: Tensor | int) -> None:
        group, own_terms = self.shard.group, torch.as_tensor(terms, device=self.device)
        super()._backward(loss * (own_terms / group.all_reduce(own_terms)), terms)
        group.all_reduce_many_([p.grad for p in self.copied if p.grad is not None])
