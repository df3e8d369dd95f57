"""The likes in a log that is newer than a run, in the run's numbers."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.interactions import Interactions, report_dropped
from mmrec_fast.data.likes import Pairs, like_threshold
from mmrec_fast.data.options import DataOptions
from mmrec_fast.data.splits import is_among, merge_splits, require_likes
from mmrec_fast.recommender.run import Run
from mmrec_fast.recommender.scoring import Scorer, numbers_or_minus_one

log = logging.getLogger(__name__)

_MOST_REPEATED_SHARE = 0.9  # of a run's pairs; a log with more of them goes back to the start


def _read_newer(run: Run, source: Any, options: dict[str, Any]) -> Dataset:
    from mmrec_fast.data.load import load_unsplit

    if isinstance(source, Dataset):
        return source
    earlier = run.source.get("log", {}) | {"split_column": "none"}
    if not run.source.get("events"):  # the run's log had no dates
        earlier["time_column"] = "none"
    return load_unsplit(source, DataOptions(**options), earlier)


def _in_run_numbers(scorer: Scorer, newer: Dataset, pairs: Tensor) -> Tensor:
    """With -1 for a user or an item that the run lacks."""
    users = numbers_or_minus_one(newer.user_ids, scorer.user_numbers)
    items = numbers_or_minus_one(newer.item_ids, scorer.item_numbers)
    return torch.stack([users[pairs[0]], items[pairs[1]]])


def _run_has(scorer: Scorer, pairs: Tensor) -> Tensor:
    own = torch.cat([*scorer.run.splits.values()], 1)
    return (pairs >= 0).all(0) & is_among(pairs, own, scorer.run.shape[1])


def _require_later_rows(scorer: Scorer, pairs: Tensor) -> None:
    """Where dates cannot tell, a repeat purchase looks like a row that the run was trained on."""
    share = pairs[:, _run_has(scorer, pairs)].unique(dim=1).shape[1] / scorer.seen.nnz
    if share > _MOST_REPEATED_SHARE:
        raise ValueError(
            f"the log holds {share:.0%} of the run's own pairs, and with {option('include_seen', True)} "
            "they would count as repeat purchases. The log has no dates, or the run has kept none, "
            "so give only the rows that are later than the run's."
        )


def _later_rows(scorer: Scorer, newer: Dataset, rows: Interactions) -> Interactions:
    """Without the rows that the run was made from."""
    from mmrec_fast.data.io.dates import require_one_unit

    pairs = torch.from_numpy(np.stack([rows.users, rows.items])).long()
    pairs, last_date = _in_run_numbers(scorer, newer, pairs), scorer.run.source.get("last_date")
    if rows.times is None or last_date is None:
        _require_later_rows(scorer, pairs)
        return rows
    require_one_unit(np.append(rows.times, last_date), "this log and the run's")
    if rows.times.max() <= last_date:
        raise ValueError(
            "the log holds no row that is later than the run's own. If the run's log had a stray date, "
            f"give only the later rows, with {option('time_column', 'none')}."
        )
    is_earlier = _run_has(scorer, pairs).numpy() & (rows.times <= last_date)
    report_dropped(int(is_earlier.sum()), "rows that are no later than the run's own")
    return rows.take(~is_earlier)


def _likes_in(scorer: Scorer, newer: Dataset, include_seen: bool) -> Tensor:
    """In the newer log's own numbers."""
    rows, options = newer.interactions, newer.options
    if rows is None:
        likes = merge_splits(newer).train
        if include_seen:
            _require_later_rows(scorer, _in_run_numbers(scorer, newer, likes))
        return likes
    # A few rows cannot show their rating scale, so the run's threshold applies.
    if options.min_rating is None:
        source = scorer.run.source
        options = replace(options, min_rating=source.get("lowest_like", source["min_rating"]))
    threshold = like_threshold(rows, options)
    rows = replace(rows, splits=None)
    pairs = Pairs(_later_rows(scorer, newer, rows) if include_seen else rows)
    return pairs.tensor(require_likes(pairs, threshold))


def newer_likes(scorer: Scorer, source: Any, options: dict[str, Any], include_seen: bool) -> Tensor:
    """The likes between the run's users and items. Its own pairs count only with `include_seen`, and
    then only by their later rows."""
    newer = _read_newer(scorer.run, source, options)
    likes = _in_run_numbers(scorer, newer, _likes_in(scorer, newer, include_seen))
    known = (likes >= 0).all(0)
    new = known if include_seen else known & ~_run_has(scorer, likes)
    log.info(
        "Evaluating on %d likes. Left out %d with an unknown user or item, and %d that the run has",
        new.sum(),
        (~known).sum(),
        (known & ~new).sum(),
    )
    if not new.any():
        raise ValueError("the log holds no new like between a user and an item of this run")
    return likes[:, new]
