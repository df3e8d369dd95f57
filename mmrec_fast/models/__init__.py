"""The models, and the parts from which to write another.

`MODELS` has each model by name, and `help(MODELS["lightgcn"])` lists one model's settings.
"""

from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models.base import Loss, Model
from mmrec_fast.models.content import ContentSettings, NeighborSettings, Projection
from mmrec_fast.models.knowledge.crmman import CRMMAN, CRMMANSettings
from mmrec_fast.models.multimodal.upgcn import UPGCN, UPGCNSettings
from mmrec_fast.models.objective import Output, Rows
from mmrec_fast.models.ranker import Ranker
from mmrec_fast.models.ranker_settings import RankerSettings, SoftmaxSettings
from mmrec_fast.models.registry import MODELS, ModelChoice, model_named, name_of
from mmrec_fast.models.settings import Settings, bounded

__all__ = [
    "CRMMAN",
    "MODELS",
    "UPGCN",
    "CRMMANSettings",
    "ContentSettings",
    "Loss",
    "Model",
    "ModelChoice",
    "NeighborSettings",
    "Output",
    "Projection",
    "Ranker",
    "RankerSettings",
    "Rows",
    "Settings",
    "SoftmaxSettings",
    "TrainingView",
    "UPGCNSettings",
    "bounded",
    "model_named",
    "name_of",
]
