"""SmoothGCN: item vectors smoothed over content and co-occurrence neighbours, and then LightGCN."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.graph import Graph, weighted_sum
from mmrec_fast.models.content import NeighborSettings
from mmrec_fast.models.objective import ALL_ROWS, Output, Rows
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import SoftmaxSettings
from mmrec_fast.models.settings import NO_TERMS, bounded
from mmrec_fast.nn import SpMM
from mmrec_fast.ops import propagate_bipartite


@dataclass(frozen=True)
class SmoothGCNSettings(SoftmaxSettings, NeighborSettings):
    PAPER: ClassVar[dict[str, Any]] = NO_TERMS | {"rounded_products": False}  # it has no paper
    SPACE: ClassVar[dict[str, str]] = {
        "table_decay": "0.1:6",
        "smoothing": "0.25:4.0",
        "together_weight": "0.0:1.5",
        "layers": "1:4",
    }

    time_terms: bool = True
    sparse_term: bool = True
    half_life: float | None = bounded(None, 0)
    width: int = bounded(128, 1)
    layers: int = bounded(3, 0)
    smoothing: float = bounded(2.0, 0)
    rank_power: float = bounded(0.5, 0, 8)
    agreed_weight: float = bounded(0.3, 0)
    together: int = bounded(20, 0)
    together_weight: float = bounded(0.6, 0)


def _ranked(nearest: Tensor, power: float, norm: Literal["row"] | None) -> Graph:
    """The neighbour at rank r, counted from 1, weighs r to the minus `power`."""
    rows, ranks = (nearest >= 0).nonzero().T
    values = (ranks + 1).double() ** -power
    return Graph.from_edges(
        rows, nearest[rows, ranks], (len(nearest),) * 2, norm=norm, values=values
    )


def _agreed(lists: list[Tensor], own: Tensor) -> Graph:
    """Each item itself, and its neighbours by every modality, if there are several."""
    nearest = own
    if len(lists) > 1:
        nearest, *others = lists
        for other in (other.sort(1).values for other in others):
            places = torch.searchsorted(other, nearest.contiguous()).clamp_max_(other.shape[1] - 1)
            nearest = nearest.where(other.gather(1, places) == nearest, -1)
    return Graph.from_neighbors(torch.cat([own, nearest], 1))


def smoother(data: TrainingView, s: SmoothGCNSettings, device: torch.device) -> Graph:
    """I + smoothing · G."""
    own, lists = torch.arange(data.shape[1], device=device)[:, None], s.nearest(data, device)
    co = _ranked(data.bought_together(s.together).to(device), 0, None)
    parts = {_agreed(lists, own): s.agreed_weight}
    parts[weighted_sum([co, co.T], [1, 1], "sym")] = s.together_weight
    if lists:
        graphs = [_ranked(nearest, s.rank_power, "row") for nearest in lists]
        both_ways = [*graphs, *(graph.T for graph in graphs)]
        parts[weighted_sum(both_ways, 2 * s.modality_weights(data), "sym")] = 1
    weights = [1, *(s.smoothing * weight for weight in parts.values())]
    return weighted_sum([Graph.from_neighbors(own), *parts], weights)


class SmoothGCN(Ranker):
    settings_type = SmoothGCNSettings
    by_columns = True
    initial_std = 0.01
    tables_held = (6.5, 7)

    def __init__(
        self, data: TrainingView, settings: SmoothGCNSettings, device: torch.device
    ) -> None:
        super().__init__(data, settings, device)
        self.smooth = SpMM(smoother(data, settings, device))

    def forward(self, rows: Rows = ALL_ROWS) -> Output:
        tables = (self.users.weight, self.smooth(self.items.weight))
        return Output(*propagate_bipartite(self.graph, *tables, self.settings.layers, rows=rows))
