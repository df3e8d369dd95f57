"""Makes the evaluator that suits a dataset's protocol."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.distributed import SINGLE_PROCESS, Shard
from mmrec_fast.evaluation.evaluator import Evaluator
from mmrec_fast.evaluation.ranking import RankingEvaluator
from mmrec_fast.evaluation.ratings import RatingEvaluator


def make_evaluator(
    splits: Mapping[str, Tensor],
    shape: tuple[int, int],
    held_out: Sequence[str],
    *,
    shard: Shard | None = None,
    candidates: IndexMap | None = None,
    include_seen: bool = False,
    device: torch.device | str = "cpu",
    is_repeated: bool = False,
) -> Evaluator:
    """For the splits named in `held_out`. `splits` has the form of `Dataset.splits`.

    With a `shard`, the evaluator takes a user table that has only the shard's rows, and all the
    processes get the metrics over everyone's users. The item table is always whole.

    The other options apply to top-k lists: only the `candidates` are ranked, on `device`, and a user's
    training items are left out unless `include_seen` is set. `is_repeated` says that similar tables
    will be scored again and again, which the evaluator can use to save time.
    """
    shard = shard or Shard(SINGLE_PROCESS, IndexMap.identity(shape[0]))
    if "train_dislikes" in splits:
        ratings = {
            name: (splits[name], splits[f"{name}_dislikes"]) for name in ("train", *held_out)
        }
        return RatingEvaluator(ratings.pop("train"), ratings, shape, shard)
    return RankingEvaluator(
        splits["train"],
        {name: splits[name] for name in held_out},
        shard,
        IndexMap.identity(shape[1]) if candidates is None else candidates,
        include_seen,
        torch.device(device),
        is_repeated,
    )
