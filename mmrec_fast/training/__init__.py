"""The training loop and its metrics."""

from mmrec_fast.training.evaluation import evaluate
from mmrec_fast.training.fitting import fit

__all__ = ["evaluate", "fit"]
