"""A modality's nearest items: exact, or past the exact range, by faiss."""

import importlib.util
import logging
import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmrec_fast.data.cache import cached, digest
from mmrec_fast.ops import knn, topk
from mmrec_fast.team import Team

log = logging.getLogger(__name__)

Search = Literal["auto", "exact", "approximate"]

EXACT_WORK = 5e14  # items² × width: about eight minutes on two Zen 5 cores
_CACHED_FROM_ITEMS = 2000  # a smaller search costs less than a file
_SAMPLE = 1000
_WANTED_RECALL = 0.95
_MOST_PROBED = 1 / 16  # of the lists; past this the exact search is faster


def is_approximate(search: Search, shape: tuple[int, ...], team: Team) -> bool:
    """Refuses at once what would take hours, or need a package that is missing."""
    if search == "exact" or (
        search == "auto" and shape[0] ** 2 * shape[1] <= EXACT_WORK * team.size
    ):
        return False
    if importlib.util.find_spec("faiss") is None:
        raise ImportError(
            f"an approximate kNN graph of {shape[0]:,} items needs faiss: "
            'pip install "mmrec-fast[ann]". Or set knn=exact, whose time grows as the items squared.'
        )
    return True


def _sample(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:_SAMPLE]


def _recall(units: Tensor, queries: Tensor, found: Tensor, exact: Tensor) -> float:
    """The share of the found neighbours that are as near as the last exact one, so ties count."""
    scores = (units[found] * units[queries, None]).sum(2)
    return float(((scores >= exact[:, -1:] - 1e-6) & (found >= 0)).double().mean())


def _others(found: Tensor, own: Tensor) -> Tensor:
    """One column fewer: each row without its own number, or else without its last."""
    order = (found == own[:, None]).int().argsort(dim=1, stable=True)
    return found.gather(1, order[:, :-1])


def _approximate(x: Tensor, k: int, team: Team) -> tuple[Tensor, float]:
    """An inverted file, with as few probes as reach the wanted recall on one sample. The recall
    that is returned is another sample's."""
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
    others = team.joined(search(numbers[team.part(len(x))]))
    recall = _recall(units, checking[0], others[checking[0]], checking[1])
    return torch.cat([numbers[:, None], others], 1), recall


def nearest_rows(
    x: Tensor, k: int, search: Search, device: torch.device, team: Team
) -> tuple[Tensor, float | None]:
    """Each row's k nearest by cosine, itself first, and the measured recall if they are not exact."""
    if k > 1 and is_approximate(search, x.shape, team):
        return _approximate(x, k, team)

    def exact() -> Tensor:
        return knn(x.to(device), k, team=team)[1].cpu()

    if len(x) < _CACHED_FROM_ITEMS:
        return exact(), None
    return cached(digest("knn", k, x), exact, team), None
