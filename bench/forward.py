"""The forward test on a dated log: python -m bench.forward LOG [--models ...]

The log is cut at 90 % of its likes. Each model is fitted to the past with its defaults, as `train`
would, and scored on the rest, for known users and items. "New" masks what a user has and counts only
new pairs. "With repeats" masks nothing and counts every pair. `als` is implicit's, if it is installed.

`--users N` makes a small shop of the log: each seed draws that many users, and all the models get the
same draws.

`--text COLUMN` gives the items a text: the first that this column of a CSV log has for each.

`--nightly N` fits the default model to the past without its last N days. It then adds one day at a
time, with a job that starts from the run before. The last one's recall is to be read beside that of
`smoothgcn`, which is a fresh job.
"""

import argparse
import importlib.util
import statistics
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import mmrec_fast as mf
from mmrec_fast.data.dataset import Modality
from mmrec_fast.data.load import load_unsplit
from mmrec_fast.data.options import DataOptions
from mmrec_fast.data.splits import merge_splits, split_dataset
from mmrec_fast.evaluation import make_evaluator
from mmrec_fast.graph import Graph
from mmrec_fast.recommender.run import Score
from mmrec_fast.recommender.terms import without_trend

MODELS = ["smoothgcn", "trending", "buyagain", "itemknn", "ease", "popularity", "als"]
SEEDED = ("smoothgcn", "als")
PAST_SHARE = 0.9
DAY = 86_400
ALS_GRID = [(factors, ridge) for factors in (32, 128) for ridge in (3, 30, 100)]


def read(path: str, text: str | None) -> mf.Dataset:
    whole = load_unsplit(path, DataOptions())
    if text is None:
        return whole
    item = whole.interactions.item_heading
    texts = pd.read_csv(path, dtype=str).groupby(item, as_index=False)[text].first()
    return load_unsplit(path, DataOptions(items=texts, text=text))


def with_items(whole: mf.Dataset, item_ids: list[str]) -> mf.Dataset:
    rows = torch.from_numpy(pd.Index(whole.item_ids).get_indexer(item_ids))
    modalities = {
        name: Modality(name, modality.features[rows], present=modality.present_mask()[rows])
        for name, modality in whole.modalities.items()
    }
    return replace(whole, item_ids=item_ids, modalities=modalities, titles={})


def with_some_users(whole: mf.Dataset, count: int, seed: int) -> mf.Dataset:
    rows = whole.interactions
    drawn = np.random.default_rng(seed).permutation(np.unique(rows.users))[:count]
    return replace(whole, interactions=rows.take(np.isin(rows.users, drawn)))


def cut(
    whole: mf.Dataset, share: float, seconds_earlier: float = 0
) -> tuple[mf.Dataset, mf.Dataset]:
    """The past, and the future's likes among the past's users and items."""
    rows = whole.interactions
    date = np.quantile(rows.times[rows.is_positive()], share, method="higher") - seconds_earlier
    past = rows.take(rows.times < date)
    user_ids, item_ids = past.active_ids()
    future = rows.take((rows.times >= date) & rows.is_positive()).numbered_by(user_ids, item_ids)
    future = replace(future.take((future.users >= 0) & (future.items >= 0)), times=None)
    known = replace(with_items(whole, item_ids), user_ids=user_ids)
    return tuple(
        split_dataset(replace(known, interactions=part), "top-k")
        for part in (past.numbered_by(user_ids, item_ids), future)
    )


def fit_als(data: mf.Dataset, seed: int) -> mf.Recommender:
    """With its width and ridge chosen on the validation rows, and then refitted to all the rows."""
    from implicit.als import AlternatingLeastSquares

    def tables(pairs: torch.Tensor, factors: int, ridge: float) -> tuple[torch.Tensor, ...]:
        model = AlternatingLeastSquares(factors, ridge, alpha=10, random_state=seed)
        model.fit(Graph.from_pairs(pairs, data.shape, norm=None).to_scipy(), show_progress=False)
        return torch.from_numpy(model.user_factors), torch.from_numpy(model.item_factors)

    validate = make_evaluator(data.splits, data.shape, ["valid"])
    best = max(ALS_GRID, key=lambda p: validate(*tables(data.train, *p))["valid"]["recall@20"])
    users, items = tables(merge_splits(data).train, *best)
    run = mf.fit("popularity", data).run
    return mf.Recommender(replace(run, score=Score(run.tables._replace(users=users, items=items))))


def recalls(rec: mf.Recommender, future: mf.Dataset) -> list[float]:
    """Recall@20 of new pairs, and with repeats."""
    results = (mf.evaluate(rec, future, [20], include_seen=seen)["new"] for seen in (False, True))
    return [metrics["recall@20"] for metrics in results]


def measure(model: str, past: mf.Dataset, future: mf.Dataset, seed: int) -> list[float]:
    name, *changes = model.split(":")
    settings = dict(change.split("=") for change in changes)
    settings = {"links_per_item": 10**6} | settings if name == "ease" else settings  # unpruned
    started = time.perf_counter()
    rec = fit_als(past, seed) if name == "als" else mf.fit(name, past, seed=seed, **settings)
    seconds = time.perf_counter() - started
    return [*recalls(rec, future), seconds]


def nightly(shop: mf.Dataset, nights: int, seed: int) -> str:
    before, latest, seconds = None, None, []
    for days_left in range(nights, -1, -1):
        past, future = cut(shop, PAST_SHARE, seconds_earlier=days_left * DAY)
        started = time.process_time()
        before, latest = latest, mf.fit("smoothgcn", past, seed=seed, start_from=latest)
        seconds.append(time.process_time() - started)
    share = seconds[-1] / seconds[0]
    _, *rows = np.intersect1d(before.run.item_ids, latest.run.item_ids, return_indices=True)
    vectors = (
        without_trend(run.tables.items, run.terms)[own]
        for run, own in zip((before.run, latest.run), rows, strict=True)
    )
    cosine = torch.cosine_similarity(*vectors).mean()
    new, repeats = recalls(latest, future)
    return (
        f"seed {seed}: Recall@20 {new:.4f} new and {repeats:.4f} with repeats, in {share:.2f} of the "
        f"first job's processor time, with a mean cosine of {cosine:.3f} between two nights' item vectors"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--models", nargs="+", default=MODELS, help="NAME or NAME:SETTING=VALUE")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--users", type=int)
    parser.add_argument("--text", metavar="COLUMN")
    parser.add_argument("--nightly", type=int, metavar="N")
    options = parser.parse_args()
    log = read(options.log, options.text)
    shops = [
        with_some_users(log, options.users, seed) if options.users else log
        for seed in range(options.seeds)
    ]
    if options.nightly:
        for seed, shop in enumerate(shops):
            print(nightly(shop, options.nightly, seed), flush=True)
        raise SystemExit
    print("| model | Recall@20, new | with repeats | seconds |\n|---|--:|--:|--:|")
    for model in options.models:
        if model == "als" and not importlib.util.find_spec("implicit"):
            continue
        seeds = range(options.seeds if options.users or model.partition(":")[0] in SEEDED else 1)
        runs = [measure(model, *cut(shops[seed], PAST_SHARE), seed) for seed in seeds]
        new, repeats, seconds = map(statistics.fmean, zip(*runs, strict=True))
        print(f"| `{model}` | {new:.4f} | {repeats:.4f} | {seconds:.0f} |", flush=True)
