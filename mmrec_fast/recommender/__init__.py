"""A trained model as two tables, and all that is done with them. Nothing here knows a model."""

from mmrec_fast.recommender.evaluation import evaluate
from mmrec_fast.recommender.ranking import Ranking
from mmrec_fast.recommender.recommender import Recommender, load

__all__ = ["Ranking", "Recommender", "evaluate", "load"]
