"""Many jobs on one dataset: `tune` and `compare`."""

from mmrec_fast.studies.comparison import compare
from mmrec_fast.studies.tuning import tune

__all__ = ["compare", "tune"]
