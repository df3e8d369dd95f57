"""A saved run's metrics: on its own splits, or on a newer log."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mmrec_fast._runtime import checks
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.options import DataOptions
from mmrec_fast.data.splits import merge_splits, split_dataset
from mmrec_fast.evaluation import Metrics, make_evaluator
from mmrec_fast.recommender.recommender import Recommender
from mmrec_fast.recommender.run import Run, Score
from mmrec_fast.recommender.scoring import Scorer

log = logging.getLogger(__name__)


def _read_newer(run: Run, source: Any, options: dict[str, Any]) -> Dataset:
    from mmrec_fast.data.load import load_unsplit

    newer = source
    if not isinstance(source, Dataset):
        options = {"time_column": "none", "split_column": "none"} | options
        newer = load_unsplit(source, DataOptions(**options))
    if newer.interactions is None:
        return newer
    # A few rows cannot show their rating scale, so the run's threshold applies.
    if newer.options.min_rating is None:
        newer = replace(newer, options=replace(newer.options, min_rating=run.source["min_rating"]))
    return split_dataset(newer, "top-k")


def _newer_likes(scorer: Scorer, newer: Dataset, left_out: Tensor) -> Tensor:
    """The likes in a newer log between the run's users and items, except the pairs in `left_out`."""
    likes, width = merge_splits(newer).train, len(scorer.run.item_ids)
    users = torch.tensor([scorer.user_numbers.get(user, -1) for user in newer.user_ids])[likes[0]]
    items = torch.tensor([scorer.item_numbers.get(item, -1) for item in newer.item_ids])[likes[1]]
    known = (users >= 0) & (items >= 0)
    new = known & ~torch.isin(users * width + items, left_out[0] * width + left_out[1])
    log.info(
        "Evaluating on %d likes. Left out %d with an unknown user or item, and %d that the run has",
        new.sum(),
        (~known).sum(),
        (known & ~new).sum(),
    )
    if not new.any():
        raise ValueError("the log holds no new like between a user and an item of this run")
    return torch.stack([users, items])[:, new]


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
            splits, (len(users), len(items)), held_out, include_seen=include_seen
        )
        return evaluator(users, items, cutoffs, score.sparse)

    if newer is not None:
        run.require_tables()
        seen = torch.cat([*run.splits.values()], 1)
        likes = _newer_likes(
            scorer, _read_newer(run, newer, options), seen[:, :0] if include_seen else seen
        )
        return measure(run.score, {"train": seen, "new": likes}, "new")
    splits, tested = (
        run.splits | (run.with_repeats if include_seen else {}),
        run.evaluated or run.score,
    )
    if run.validated is None:
        return measure(tested, splits, "valid", "test")
    before_test = {"train": torch.cat([run.splits["train"], run.splits["valid"]], 1)}
    return measure(run.validated, splits, "valid") | measure(tested, splits | before_test, "test")
