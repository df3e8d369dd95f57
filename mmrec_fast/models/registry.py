"""The models by name, and the name under which a run records a model."""

import contextlib
import inspect
import pkgutil

from mmrec_fast._runtime.cache import digest
from mmrec_fast.models.base import Model
from mmrec_fast.models.baselines import EASE, BuyAgain, ItemKNN, Trending
from mmrec_fast.models.bpr import BPR
from mmrec_fast.models.knowledge.ckan import CKAN
from mmrec_fast.models.knowledge.cke import CKE
from mmrec_fast.models.knowledge.crmman import CRMMAN
from mmrec_fast.models.knowledge.kgat import KGAT
from mmrec_fast.models.knowledge.kgcn import KGCN
from mmrec_fast.models.lightgcn import LightGCN
from mmrec_fast.models.multimodal.dualgnn import DualGNN
from mmrec_fast.models.multimodal.freedom import FREEDOM
from mmrec_fast.models.multimodal.grcn import GRCN
from mmrec_fast.models.multimodal.lattice import LATTICE
from mmrec_fast.models.multimodal.mgat import MGAT
from mmrec_fast.models.multimodal.mmgcn import MMGCN
from mmrec_fast.models.multimodal.slmrec import SLMRec
from mmrec_fast.models.multimodal.upgcn import UPGCN
from mmrec_fast.models.multimodal.vbpr import VBPR
from mmrec_fast.models.popularity import LikeRate, Popularity
from mmrec_fast.models.smoothgcn import SmoothGCN

MODELS: dict[str, type[Model]] = {
    "smoothgcn": SmoothGCN,
    "upgcn": UPGCN,
    "crmman": CRMMAN,
    "freedom": FREEDOM,
    "lattice": LATTICE,
    "slmrec": SLMRec,
    "dualgnn": DualGNN,
    "grcn": GRCN,
    "mgat": MGAT,
    "mmgcn": MMGCN,
    "vbpr": VBPR,
    "ckan": CKAN,
    "kgat": KGAT,
    "kgcn": KGCN,
    "cke": CKE,
    "lightgcn": LightGCN,
    "bpr": BPR,
    "popularity": Popularity,
    "likerate": LikeRate,
    "trending": Trending,
    "buyagain": BuyAgain,
    "itemknn": ItemKNN,
    "ease": EASE,
}

# A name in MODELS, "package.module:Class", or the class itself.
ModelChoice = str | type[Model]


def model_named(model: ModelChoice) -> type[Model]:
    found: object = model
    if isinstance(model, str) and ":" in model:
        try:
            found = pkgutil.resolve_name(model)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"cannot import the model {model}: {error}") from error
    elif isinstance(model, str):
        found = MODELS.get(model.lower())
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise ValueError(
            f"model must be one of {', '.join(MODELS)}, or a subclass of mmrec_fast.models.Model, "
            f"which may be named as package.module:Class. Got {model!r}"
        )
    return found


def name_of(model: ModelChoice) -> str:
    kind = model_named(model)
    if isinstance(model, str) and model.lower() in MODELS:
        return model.lower()
    listed = (name for name, other in MODELS.items() if other is kind)
    return next(listed, f"{kind.__module__}:{kind.__qualname__}")


def code_digest(model: ModelChoice) -> str | None:
    """Of the source of a user's own class and its own base classes. None for our models, and where
    Python has no source, as in an interactive shell."""
    sources = []
    for kind in model_named(model).__mro__:
        if kind.__module__.partition(".")[0] not in ("mmrec_fast", "torch", "builtins"):
            with contextlib.suppress(OSError, TypeError):
                sources.append(inspect.getsource(kind))
    return digest(sources) if sources else None
