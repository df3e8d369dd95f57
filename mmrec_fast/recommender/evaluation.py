"""A saved run's metrics: on its own splits, or on a newer log."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks
from mmrec_fast._runtime.defaults import cpu_by_default
from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.evaluation import Metrics, make_evaluator
from mmrec_fast.recommender.newer_log import newer_likes
from mmrec_fast.recommender.recommender import Recommender
from mmrec_fast.recommender.run import Score


@cpu_by_default
def evaluate(
    rec: Recommender,
    newer: Any = None,
    cutoffs: Sequence[int] = (),
    *,
    include_seen: bool = False,
    **options: Any,
) -> dict[str, Metrics]:
    """Metrics on the run's validation and test rows, from tables that never trained on them.

    Given a `newer` log, which `load_dataset` reads with the `options`, it instead returns the top-k
    metrics of the shipped tables on that log's likes, under the key "new".

    With `include_seen`, a user's own items are ranked too, and repeat purchases count.
    """
    cutoffs = sorted({checks.whole_number("k", k, 1, 10_001) for k in cutoffs})
    scorer = rec.scorer
    run = scorer.run

    def measure(score: Score, splits: dict[str, Tensor], *held_out: str) -> dict[str, Metrics]:
        users, items = score.tables.users, score.tables.items
        evaluator = make_evaluator(
            splits,
            (len(users), len(items)),
            held_out,
            candidates=IndexMap.from_mask(score.tables.known_items),
            include_seen=include_seen,
        )
        return evaluator(users, items, cutoffs, score.sparse)

    if newer is not None:
        run.require_tables()
        seen = torch.cat([*run.splits.values()], 1)
        likes = newer_likes(scorer, newer, options, include_seen)
        return measure(run.score, {"train": seen, "new": likes}, "new")
    splits, tested = (
        run.splits | (run.with_repeats if include_seen else {}),
        run.evaluated or run.score,
    )
    if run.validated is None:
        return measure(tested, splits, "valid", "test")
    before_test = {"train": torch.cat([run.splits["train"], run.splits["valid"]], 1)}
    return measure(run.validated, splits, "valid") | measure(tested, splits | before_test, "test")
