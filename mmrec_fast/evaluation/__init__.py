"""Metrics. `make_evaluator` is the one way to get an evaluator."""

from mmrec_fast.evaluation.evaluator import Evaluator, Metrics
from mmrec_fast.evaluation.factory import make_evaluator

__all__ = ["Evaluator", "Metrics", "make_evaluator"]
