"""How much memory a job will need, and the refusal of one that cannot have it."""

import contextlib
import logging
import math
import resource
from pathlib import Path

import psutil
import torch

from mmrec_fast._runtime.launch import local_rank_and_size
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.features.links import EASE_MOST_ITEMS, require_few_items_for_ease
from mmrec_fast.data.features.neighbors import is_approximate
from mmrec_fast.evaluation.ranking import RANKS_AT_ONCE
from mmrec_fast.models.baselines import EASE
from mmrec_fast.models.content import ContentSettings, NeighborSettings
from mmrec_fast.ops.rounding import MOST_KEPT_BYTES
from mmrec_fast.ops.softmax import block_scores
from mmrec_fast.training.job import Job
from mmrec_fast.training.term_likelihood import expected_scores

log = logging.getLogger(__name__)

_BYTES_PER_LIKE = 140  # the graphs, examples, shuffle and history, and the sort that builds a graph
_BYTES_PER_NEIGHBOR = 60
_BYTES_PER_DENSE_WEIGHT = 32  # with its gradient, moments, average and saved copies
_FIXED_BYTES = 48 << 20  # code that is loaded on first use, and the threads' stacks
_ALLOCATOR_SLACK = 1.1
_BYTES_PER_RANK = 96  # of the top 50 lists that are evaluated at once
_BYTES_PER_SOFTMAX_SCORE = 8
_BYTES_PER_LIKELIHOOD_SCORE = 112  # of a small shop: the terms of two models, in float64
_FOLD_IN_BYTES = 56  # per width squared: `HistoryMap.fitted` solves a system in float64

_CGROUP_ROOT, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller, which is blank in version 2: the limit's file, and the usage's name in memory.stat.
_CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def _cgroup_free_bytes() -> float:
    """psutil sees the whole machine, and not the limit of a container, a Slurm job or a service. That
    may be set on the process's own control group, or on any above it."""
    free, groups = math.inf, []
    with contextlib.suppress(OSError):
        groups = [line.split(":", 2)[1:] for line in _OWN_CGROUPS.read_text().splitlines()]
    for controller, path in groups:
        if controller not in _CGROUP_NAMES:
            continue
        limit_file, usage = _CGROUP_NAMES[controller]
        own = Path(path.lstrip("/"))
        for folder in (_CGROUP_ROOT / controller / group for group in (own, *own.parents)):
            with contextlib.suppress(OSError, KeyError, ValueError):
                lines = (folder / "memory.stat").read_text().splitlines()
                used = int(dict(map(str.split, lines))[usage])
                free = min(free, int((folder / limit_file).read_text()) - used)
    return free


def free_bytes(device: torch.device) -> float:
    """What this process may still take: the least that the system, its control group and its own
    limit allow."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    limits = [psutil.virtual_memory().available + psutil.swap_memory().free, _cgroup_free_bytes()]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space - psutil.Process().memory_info().vms)
    return min(limits)


def needed_bytes(job: Job) -> int:
    """An estimate of what training adds to the loaded data, in each process, at its peak."""
    model_type, data, settings, group = job.model_type, job.data, job.settings, job.group
    users, items = data.shape[0] / group.size, data.shape[1]
    modalities = settings.chosen_modalities(data) if isinstance(settings, ContentSettings) else []
    user_tables, item_tables = (
        held + more * len(modalities) + bool(settings.averaging)
        for held, more in zip(
            model_type.tables_held, model_type.tables_held_per_modality, strict=True
        )
    )
    width = getattr(settings, "width", 1)
    if job.shares_columns:  # the loss has whole rows, and their gradients
        user_tables, item_tables = user_tables + 2, item_tables / group.size + 3
    total = 4 * width * (user_tables * users + item_tables * items)
    if model_type.uses_triples and data.triples.numel():  # the other entities count as items do
        total += 4 * width * item_tables * max(0, int(data.triples[::2].max()) - items)
    inputs = model_type.square_weights * width + sum(m.features.shape[1] for m in modalities)
    total += _BYTES_PER_DENSE_WEIGHT * inputs * width
    total += _BYTES_PER_LIKE * data.train.shape[1] * (1 / group.size + job.shares_columns)
    if isinstance(settings, NeighborSettings):
        total += _BYTES_PER_NEIGHBOR * items * min(items, settings.neighbors) * len(modalities)
    if job.device.type == "cuda":
        total += sum(modality.features.nbytes for modality in modalities)
    elif settings.rounded_products and any(model_type.tables_held_per_modality):
        total += sum(m.features.nbytes for m in modalities if m.features.nbytes <= MOST_KEPT_BYTES)
    scratch = _FIXED_BYTES + _BYTES_PER_RANK * min(50 * users, RANKS_AT_ONCE)
    scratch += _FOLD_IN_BYTES * (width * model_type.output_widths) ** 2
    if getattr(settings, "loss", None) == "softmax":
        scratch += _BYTES_PER_SOFTMAX_SCORE * min(users * items, block_scores(job.device))
    if job.fits_terms and job.start is None:
        scratch += _BYTES_PER_LIKELIHOOD_SCORE * expected_scores(data)
    if issubclass(model_type, EASE):
        scratch += 12 * min(items, EASE_MOST_ITEMS) ** 2
    return round(_ALLOCATOR_SLACK * total + scratch)


def _most_trained_items(job: Job) -> int:
    """Those of the job's last refit."""
    data = job.data
    splits = [data.train, data.valid] if job.refits_for_test else [data.train]
    if job.refits_on_all_rows or job.start is not None:
        splits = [data.train, data.valid, data.test]
    return len(torch.cat(splits, 1)[1].unique())


def require_room(job: Job) -> None:
    data, settings, device, group = job.data, job.settings, job.device, job.group
    if isinstance(settings, NeighborSettings):
        for modality in settings.chosen_modalities(data):
            if modality.neighbors is None:
                is_approximate(settings.knn, modality.features.shape, group)
    if issubclass(job.model_type, EASE):
        require_few_items_for_ease(_most_trained_items(job))
    needed = needed_bytes(job)
    sharing = local_rank_and_size()[1] if group.size > 1 else 1
    free = min(
        group.all_gather_object(free_bytes(device) / (sharing if device.type == "cpu" else 1))
    )
    where = "on the GPU" if device.type == "cuda" else "of memory"
    if needed > free and job.memory_check:
        raise MemoryError(
            f"this job needs about {needed / 2**30:,.1f} GiB {where}, and {free / 2**30:,.1f} GiB "
            f"is free. Lower width, keep fewer users and items with {option('core')}, or share the users out "
            f"among more machines or GPUs with torchrun. To try anyway, pass {option('memory_check', False)}."
        )
    if needed > 2**30:
        log.info("Training will take about %.1f GiB %s, beside the data", needed / 2**30, where)
