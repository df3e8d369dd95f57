"""The cost of the score's terms against size: python -m bench.terms USERS ITEMS ROWS

It prints a row of the table in docs/terms.md, in processor seconds. The log is generated and dated.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

import mmrec_fast as mf
from bench.cases import long_tailed_pairs, tables
from mmrec_fast.data.features.links import co_occurrence_links
from mmrec_fast.data.history import History
from mmrec_fast.recommender.terms import Terms, item_table, sparse_term, user_table

CPU = torch.device("cpu")
WIDTH = 128
EVERY_TERM = Terms(
    trend=1, popularity=1, trend_half_life=0.01, latest=1, links=1, repeats=1, repeat_half_life=0.3
)


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def measure(users: int, items: int, rows: int) -> list[float]:
    pairs = long_tailed_pairs(users, items, rows, CPU).numpy()
    times = 1_600_000_000 + np.arange(pairs.shape[1])
    data = mf.load_dataset(pd.DataFrame({"user": pairs[0], "item": pairs[1], "timestamp": times}))
    user_vectors, item_vectors = tables(data.shape, CPU, WIDTH)
    history, history_seconds = timed(History.of, data)
    links, link_seconds = timed(co_occurrence_links, history)

    def add_terms() -> None:
        user_table(EVERY_TERM, history, user_vectors, item_vectors, item_vectors.mean(0))
        item_table(EVERY_TERM, history, item_vectors, len(item_vectors))
        sparse_term(EVERY_TERM, history, links)

    return [history_seconds, link_seconds, timed(add_terms)[1]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("users", "items", "rows"):
        parser.add_argument(name, type=int)
    sizes = vars(parser.parse_args())
    seconds = measure(**sizes)
    cells = [f"{size:,}" for size in sizes.values()] + [f"{part:.2f} s" for part in seconds]
    print(f"| {' | '.join(cells)} | {sum(seconds) / sizes['rows'] * 1e6:.2f} µs |")
