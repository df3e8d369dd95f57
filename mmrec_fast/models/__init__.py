"""The models. Each turns a dataset into a user table and an item table."""

from mmrec_fast.models.base import Model
from mmrec_fast.models.baselines import EASE, BuyAgain, ItemKNN, Trending
from mmrec_fast.models.bpr import BPR
from mmrec_fast.models.crmman import CRMMAN, CRMMANSettings
from mmrec_fast.models.freedom import FREEDOM
from mmrec_fast.models.lightgcn import LightGCN
from mmrec_fast.models.popularity import Popularity
from mmrec_fast.models.ranker import Output, Ranker, RankerSettings
from mmrec_fast.models.settings import Settings
from mmrec_fast.models.smoothgcn import SmoothGCN
from mmrec_fast.models.upgcn import UPGCN, UPGCNSettings
from mmrec_fast.models.vbpr import VBPR

MODELS: dict[str, type[Model]] = {
    "smoothgcn": SmoothGCN,
    "upgcn": UPGCN,
    "crmman": CRMMAN,
    "freedom": FREEDOM,
    "lightgcn": LightGCN,
    "vbpr": VBPR,
    "bpr": BPR,
    "popularity": Popularity,
    "trending": Trending,
    "buyagain": BuyAgain,
    "itemknn": ItemKNN,
    "ease": EASE,
}

__all__ = [
    "CRMMAN",
    "MODELS",
    "UPGCN",
    "CRMMANSettings",
    "Model",
    "Output",
    "Ranker",
    "RankerSettings",
    "Settings",
    "UPGCNSettings",
    "model_named",
]


def model_named(name: str) -> type[Model]:
    if not isinstance(name, str) or name.lower() not in MODELS:
        raise ValueError(f"model must be one of {', '.join(MODELS)}, got {name!r}")
    return MODELS[name.lower()]
