"""How much memory a job will need, and the refusal of one that cannot have it."""

import contextlib
import logging
import math
import re
import resource
from pathlib import Path

import torch

from mmrec_fast.data import Dataset
from mmrec_fast.data.neighbors import is_approximate
from mmrec_fast.launch import on_this_machine
from mmrec_fast.models import Model, Settings
from mmrec_fast.models.content import ContentSettings, NeighborSettings
from mmrec_fast.team import Team

log = logging.getLogger(__name__)

_BYTES_A_LIKE = 100  # the graphs, examples and shuffle, and the sort that builds a graph
_BYTES_A_NEIGHBOR = 60


def _numbers(path: str, *names: str) -> list[int]:
    text = Path(path).read_text()
    return [int(re.findall(rf"^{name}\W*(\d+)", text, re.MULTILINE)[0]) for name in names or ("",)]


def free_bytes(device: torch.device) -> float:
    """What this process may still take: the least that the system, its control group and its own
    limit allow. Infinite where none of them can be read."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    limits = [math.inf]
    with contextlib.suppress(OSError, IndexError):
        limits.append(1024 * sum(_numbers("/proc/meminfo", "MemAvailable", "SwapFree")))
    for limit, usage, name in (
        ("memory.max", "memory.stat", "anon "),
        ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss "),
    ):
        with contextlib.suppress(OSError, IndexError):
            used = _numbers(f"/sys/fs/cgroup/{usage}", name)[0]
            limits.append(_numbers(f"/sys/fs/cgroup/{limit}")[0] - used)
    if (most := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        with contextlib.suppress(OSError, IndexError):
            limits.append(most - 1024 * _numbers("/proc/self/status", "VmSize")[0])
    return min(limits)


def needed_bytes(
    model_type: type[Model], data: Dataset, settings: Settings, device: torch.device, team: Team
) -> int:
    """An estimate of what training adds to the loaded data, in each process, at its peak."""
    users, items = data.shape[0] / team.size, data.shape[1]
    modalities = settings.chosen_modalities(data) if isinstance(settings, ContentSettings) else []
    user_tables, item_tables = (
        held + more * len(modalities) + bool(settings.averaging)
        for held, more in zip(
            model_type.tables_held, model_type.tables_held_a_modality, strict=True
        )
    )
    total = 4 * getattr(settings, "width", 1) * (user_tables * users + item_tables * items)
    total += _BYTES_A_LIKE * data.train.shape[1] / team.size
    if isinstance(settings, NeighborSettings):
        total += _BYTES_A_NEIGHBOR * items * min(items, settings.neighbors) * len(modalities)
    if device.type == "cuda":
        total += sum(modality.features.nbytes for modality in modalities)
    return round(total)


def require_room(
    model_type: type[Model], data: Dataset, settings: Settings, device: torch.device, team: Team
) -> None:
    if isinstance(settings, NeighborSettings):
        for modality in settings.chosen_modalities(data):
            if modality.neighbors is None:
                is_approximate(settings.knn, modality.features.shape, team)
    needed = needed_bytes(model_type, data, settings, device, team)
    sharing = on_this_machine()[1] if team.size > 1 else 1
    free = min(team.everyones(free_bytes(device) / (sharing if device.type == "cpu" else 1)))
    where = "on the GPU" if device.type == "cuda" else "of memory"
    if needed > free:
        raise MemoryError(
            f"this job needs about {needed / 2**30:,.1f} GiB {where}, and {free / 2**30:,.1f} GiB "
            "is free. Lower width, keep fewer users and items with --core, or share the users out "
            "among more machines or GPUs with torchrun."
        )
    if needed > 2**30:
        log.info("Training will take about %.1f GiB %s, beside the data", needed / 2**30, where)
