"""CRMMAN's studies on MovieLens-1M: python -m bench.crmman_studies RATINGS MOVIES

Each seed draws its own split and its own weights. Prints the table of docs/crmman.md.
"""

import argparse
import multiprocessing
import os
from statistics import mean, stdev

import torch

import mmrec_fast as mf
from mmrec_fast.evaluation import make_evaluator

PAPER_FORM = {"whole_history": False, "like_rate": False, "pointwise_weight": 0, "history": 10}
PAPER_FORM |= {"item_bias": False, "uniform_weight": 0, "history_counts": False}
PAPER_FORM |= {"sparse_term": False, "popularity_term": False}
STUDIES = {
    "the defaults": {},
    "the paper's form": PAPER_FORM,
    "… with likes only": PAPER_FORM | {"views": "likes"},
    "… with text only": PAPER_FORM | {"parts": "semantic"},
    "… with the graph only": PAPER_FORM | {"parts": "structural"},
    "… averaged, not concatenated": PAPER_FORM | {"aggregator": "average"},
    "… with B = 20": PAPER_FORM | {"history": 20},
    "… 64 + 64 wide": PAPER_FORM | {"width": 64},
}
METRICS = ("auc", "ndcg@5", "ndcg@10", "recall@20")


def figures(data, users, items, sparse=None):
    """The rating metrics, and Recall@20 of the test likes among all that a user has not rated."""
    as_lists = {"train": torch.cat([data.train, data.dislikes["train"]], 1), "test": data.test}
    lists = make_evaluator(as_lists, data.shape, ["test"])(users, items, [20], sparse)["test"]
    ratings = make_evaluator(data.splits, data.shape, ["test"])(users, items, (), sparse)["test"]
    return ratings | {"recall@20": lists["recall@20"]}


def measure(job):
    name, data, seed = job
    torch.set_num_threads(1)
    if name in STUDIES:
        rec = mf.fit("crmman", data, seed=seed, refit=False, progress=False, **STUDIES[name])
        return figures(data, rec.user_embeddings, rec.item_embeddings, rec.run.score.sparse)
    likes, dislikes = (
        p[1].bincount(minlength=data.shape[1]) for p in (data.train, data.dislikes["train"])
    )
    scores = likes.float() if name == "popularity" else (likes + 1) / (likes + dislikes + 2)
    return figures(data, torch.ones(data.shape[0], 1), scores[:, None])


def cell(values):
    return f"{mean(values):.4f}" + (f" ± {stdev(values):.4f}" if len(values) > 1 else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    parser.add_argument("movies")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    content = {"items": options.movies, "item_id": "MovielensID", "text": "Plot"}
    content["entity"] = ["Director", "Cast:,", "Genre:|"]
    splits = [
        mf.load_dataset(options.ratings, **content, protocol="ratings", split_seed=seed)
        for seed in range(options.seeds)
    ]
    names = ["popularity", "each item's like rate", *STUDIES]
    print("| model | AUC | NDCG@5 | NDCG@10 | Recall@20 |\n|---|--:|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        results = pool.imap(
            measure, [(name, data, seed) for name in names for seed, data in enumerate(splits)]
        )
        for name in names:
            runs = [next(results) for _ in splits]
            cells = (cell([run[metric] for run in runs]) for metric in METRICS)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
