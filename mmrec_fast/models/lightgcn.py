"""LightGCN (He et al., 2020)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from mmrec_fast.models.objective import ALL_ROWS, Output, Rows
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.models.settings import bounded
from mmrec_fast.ops import propagate_bipartite


@dataclass(frozen=True)
class LightGCNSettings(RankerSettings):
    SPACE: ClassVar[dict[str, str]] = RankerSettings.SPACE | {"layers": "1:4", "l2": "1e-6:1e-2"}
    EARLIER: ClassVar[dict[str, Any]] = {"rounded_products": False}
    BPR_RATE: ClassVar[float] = 4e-3

    rounded_products: bool = True
    layers: int = bounded(3, 0)
    l2: float = bounded(1e-4, 0)


class LightGCN(Ranker):
    settings_type = LightGCNSettings
    by_columns = True

    def forward(self, rows: Rows = ALL_ROWS) -> Output:
        tables = (self.users.weight, self.items.weight)
        return Output(*propagate_bipartite(self.graph, *tables, self.settings.layers, rows=rows))
