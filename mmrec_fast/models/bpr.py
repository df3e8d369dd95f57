"""Matrix factorisation (Rendle et al., 2009)."""

from dataclasses import dataclass

from mmrec_fast.models.objective import Output
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import RankerSettings
from mmrec_fast.models.settings import bounded


@dataclass(frozen=True)
class BPRSettings(RankerSettings):
    l2: float = bounded(1e-3, 0)


class BPR(Ranker):
    settings_type = BPRSettings
    by_columns = True
    tables_held = (5, 5)

    def forward(self) -> Output:
        return Output(self.users.weight, self.items.weight)
