"""A run's figures: on its own splits, on cold items, or on a newer log."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmrec_fast import checks
from mmrec_fast.data import Dataset
from mmrec_fast.graph import Graph
from mmrec_fast.ops import spmm
from mmrec_fast.recommender import Recommender
from mmrec_fast.recommender.tables import Spread, Tables
from mmrec_fast.training.metrics import Evaluator
from mmrec_fast.training.rating_metrics import RatingEvaluator

log = logging.getLogger(__name__)


def evaluator(
    shape: tuple[int, int], splits: Mapping[str, Tensor], name: str, device: Any = "cpu"
) -> Evaluator | RatingEvaluator:
    """For the split `name` of `Dataset.splits`, under their protocol."""
    if "train_dislikes" in splits:
        train, held_out = ((splits[n], splits[f"{n}_dislikes"]) for n in ("train", name))
        return RatingEvaluator(shape, train, held_out)
    known, wanted = (
        Graph.from_pairs(splits[n].to(device), shape, norm=None) for n in ("train", name)
    )
    return Evaluator(known, wanted)


def cold_metrics(data: Dataset, tables: Tables, spread: Spread) -> dict[str, float]:
    """Recall@20 when only the held-out items are ranked: ours, plain content kNN's, and chance's.

    Content kNN scores an item by its mean cosine with the user's items, over the centred modalities.
    """
    cold, positions = data.test[1].unique(return_inverse=True)
    train = data.graph(data.train, norm="row")
    evaluate = Evaluator(
        train,
        Graph.from_edges(data.test[0], positions, (data.shape[0], len(cold)), norm=None),
        masked=False,
    )
    content = torch.cat(
        [
            normalize(m.features - spread.anchors[name].mean) * m.has()[:, None]
            for name, m in data.modalities.items()
        ],
        1,
    )
    contenders = {
        "recall@20": (tables.users.cpu(), tables.items.cpu()[cold]),
        "content_knn": (spmm(train, content), content[cold]),
    }
    recalls = {
        name: evaluate(*pair, [20]).get("recall@20", 0.0) for name, pair in contenders.items()
    }
    return recalls | {"chance": min(1.0, 20 / len(cold)), "items": len(cold)}


def _newer_pairs(rec: Recommender, source: Any, options: dict[str, Any]) -> Tensor:
    """The likes in a newer log that the run does not know of, between users and items that it does."""
    from mmrec_fast.data.load import load_dataset

    newer = source
    if not isinstance(source, Dataset):
        newer = load_dataset(source, **{"time_column": "none", "split_column": "none"} | options)
    if newer.origin and newer.origin[1].min_rating is None and rec.source["min_rating"] is not None:
        rows, given = newer.origin  # a few rows cannot show their scale
        newer = replace(
            newer, origin=(rows, replace(given, min_rating=rec.source["min_rating"]))
        ).split_for("top-k")
    pairs = newer.pooled().train
    sides = ((rec.user_numbers, newer.user_ids), (rec.item_numbers, newer.item_ids))
    users, items = (
        torch.tensor([numbers.get(name, -1) for name in ids])[side]
        for (numbers, ids), side in zip(sides, pairs, strict=True)
    )
    had_users, had_items = rec.had.edges()
    known = (users >= 0) & (items >= 0)
    fresh = known & ~torch.isin(
        users * len(rec.item_ids) + items, had_users * len(rec.item_ids) + had_items
    )
    log.info(
        "Evaluating on %d likes. Left out %d with an unknown user or item, and %d that the run has",
        fresh.sum(),
        (~known).sum(),
        (known & ~fresh).sum(),
    )
    if not fresh.any():
        raise ValueError("the log holds no new like between a user and an item of this run")
    return torch.stack([users, items])[:, fresh]


def evaluate(
    rec: Recommender, newer: Any = None, cutoffs: Sequence[int] = (), **options: Any
) -> dict[str, dict[str, float]]:
    """Metrics on the run's validation and test rows, from tables that never trained on them.

    Given a newer log, which `load_dataset` reads with the `options`, top-k
    metrics of the shipped tables on its likes instead, under the key "new".
    """
    at: dict[str, Any] = (
        {"cutoffs": sorted({checks.whole_number("k", k, 1, 10_001) for k in cutoffs})}
        if len(cutoffs)
        else {}
    )
    if newer is not None:
        held_out = Graph.from_pairs(_newer_pairs(rec, newer, options), rec.had.shape, norm=None)
        return {"new": Evaluator(rec.had, held_out)(*rec.tables[:2], **at)}
    users, items, *_ = rec.evaluated or rec.tables
    shape = (len(users), len(items))
    return {
        name: evaluator(shape, rec.splits, name)(users, items, **at) for name in ("valid", "test")
    }
