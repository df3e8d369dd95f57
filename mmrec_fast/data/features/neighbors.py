"""A modality's nearest items: exact, or past the exact range, by faiss."""

import logging
import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmrec_fast._runtime.cache import digest, lookup, store
from mmrec_fast._runtime.extras import require
from mmrec_fast._runtime.pages import paged_rows
from mmrec_fast.data.dataset import Modality
from mmrec_fast.distributed import SINGLE_PROCESS, ProcessGroup
from mmrec_fast.ops import knn, topk

log = logging.getLogger(__name__)

Search = Literal["auto", "exact", "approximate"]

EXACT_WORK = 5e14  # items² × width: about eight minutes on two Zen 5 cores
_CACHED_FROM_ITEMS = 2000  # a smaller search costs less than a file
_SAMPLE = 1000
_WANTED_RECALL = 0.95
_MOST_PROBED = 1 / 16  # of the lists; past this the exact search is faster


def is_approximate(search: Search, shape: tuple[int, ...], group: ProcessGroup) -> bool:
    """Whether the search is approximate. If so and faiss is missing, it raises at once."""
    if search == "exact" or (
        search == "auto" and shape[0] ** 2 * shape[1] <= EXACT_WORK * group.size
    ):
        return False
    require(
        "faiss",
        f"an approximate kNN graph of {shape[0]:,} items",
        alternative="Or set knn=exact, whose time grows as the square of the items.",
    )
    return True


def _sample(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:_SAMPLE]


def _recall(units: Tensor, queries: Tensor, found: Tensor, exact: Tensor) -> float:
    """The share of the found neighbours that are as near as the last exact one, so ties count."""
    scores = (units[found] * units[queries, None]).sum(2)
    return float(((scores >= exact[:, -1:] - 1e-6) & (found >= 0)).double().mean())


def _others(found: Tensor, own: Tensor) -> Tensor:
    """Drops each row's own number from its results, or its last result if that is absent."""
    order = (found == own[:, None]).int().argsort(dim=1, stable=True)
    return found.gather(1, order[:, :-1])


def _approximate(x: Tensor, k: int, group: ProcessGroup) -> tuple[Tensor, float]:
    """Searches an inverted file with the fewest probes that reach the wanted recall on one sample.
    The recall that is returned is measured on a second sample."""
    import faiss

    units, numbers = normalize(x.float()), torch.arange(len(x))
    lists = max(1, min(len(x) // 40, round(2 * math.sqrt(len(x)))))
    faiss.omp_set_num_threads(torch.get_num_threads())
    index: Any = faiss.index_factory(x.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = 6, 40, 1
    index.train(units.numpy())
    index.add(units.numpy())

    def search(rows: Tensor) -> Tensor:
        parts = [index.search(units[part].numpy(), k)[1] for part in rows.split(1 << 16)]
        return _others(torch.cat([*map(torch.from_numpy, parts)]), rows)

    tuning, checking = (
        (rows, topk(units[rows], units, k)[0][:, 1:]) for rows in _sample(len(x)).tensor_split(2)
    )
    while index.nprobe < max(8, lists * _MOST_PROBED):
        if _recall(units, tuning[0], search(tuning[0]), tuning[1]) >= _WANTED_RECALL:
            break
        index.nprobe *= 2
    others = group.all_gather(search(numbers[group.row_range(len(x))]))
    recall = _recall(units, checking[0], others[checking[0]], checking[1])
    return torch.cat([numbers[:, None], others], 1), recall


def nearest_rows(
    x: Tensor, k: int, search: Search, device: torch.device, group: ProcessGroup
) -> tuple[Tensor, float | None]:
    """Each row's k nearest by cosine, itself first, and the measured recall if they are not exact."""
    if k > 1 and is_approximate(search, x.shape, group):
        return _approximate(x, k, group)

    if len(x) < _CACHED_FROM_ITEMS:
        return knn(x.to(device), k, group=group)[1].cpu(), None
    found = lookup(key := digest("knn", k, x))
    # The processes search together, so all must search if any one of them lacks the result.
    if not all(group.all_gather_object(found is not None)) or found is None:
        found = store(key, knn(x.to(device), k, group=group)[1])
    return found, None


def nearest_items(
    modality: Modality,
    k: int,
    device: torch.device,
    search: Search = "auto",
    group: ProcessGroup = SINGLE_PROCESS,
) -> tuple[Tensor, float | None]:
    """`nearest_rows` for a modality, or its given graph. An item that lacks it has only itself."""
    if (given := modality.neighbors) is not None:
        if k > given.shape[1]:
            raise ValueError(
                f"{modality.name}_neighbors.npy holds {given.shape[1]} neighbours per item, but "
                f"neighbors={k} was asked for. Lower it, or remove the file to use the features."
            )
        return given[:, :k], None
    rows = modality.present_mask().nonzero()[:, 0]
    x = modality.features if modality.present is None else paged_rows(modality.features, rows)
    found, recall = nearest_rows(x, max(1, min(k, len(rows))), search, device, group)
    nearest = torch.full((len(modality.features), found.shape[1]), -1)
    nearest[:, 0] = torch.arange(len(nearest))
    nearest[rows] = rows[found].where(found >= 0, -1)
    return nearest, recall
