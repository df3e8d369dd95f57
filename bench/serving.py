"""Loads `mmrec-fast serve` with wrk, beside the same app over faiss: python -m bench.serving 100000

The run is generated, in the default model's form: 128 columns and a trend, with item links.
"""

import argparse
import contextlib
import itertools
import json
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import replace
from pathlib import Path

import psutil
import torch

import mmrec_fast as mf
from mmrec_fast.data.catalogue import Catalogue, Column
from mmrec_fast.data.shop import generate_shop
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm
from mmrec_fast.recommender.new_users import HistoryMap
from mmrec_fast.recommender.run import Score, Tables
from mmrec_fast.recommender.terms import Terms

USERS, WIDTH, LIKES_PER_USER, LINKS_PER_ITEM, CATEGORIES = 50_000, 128, 10, 20, 20
SCRIPT = """
request = function()
  return wrk.format("GET", "/recommend?k=10&user=u" .. math.random(0, %d) .. %s)
end
"""
FILTERS = {
    "none": '""',
    "one of 20 categories": f'"&category=c" .. math.random(0, {CATEGORIES - 1})',
}


def generated_run(items, seed):
    torch.manual_seed(seed)

    def random_rows(rows, per_row):
        pairs = torch.stack(
            [torch.arange(rows).repeat_interleave(per_row), torch.randint(items, (rows * per_row,))]
        )
        pairs = torch.stack(mf.Graph.from_pairs(pairs, (rows, items), norm=None).edges())
        return pairs, SparseRows.from_sorted(pairs, torch.rand(pairs.shape[1]), rows)

    (likes, history), links = (
        random_rows(USERS, LIKES_PER_USER),
        random_rows(items, LINKS_PER_ITEM)[1],
    )
    vectors = (torch.randn(count, WIDTH + 1) / 3 for count in (USERS, items))
    tables = Tables(*vectors, *(torch.ones(count, dtype=torch.bool) for count in (USERS, items)))
    ids = [f"i{item}" for item in range(items)]
    category = Column().updated({item: [f"c{item % CATEGORIES}"] for item in range(items)})
    run = replace(
        mf.fit("popularity", generate_shop(20, 20)).run,
        user_ids=[f"u{user}" for user in range(USERS)],
        item_ids=ids,
        titles={item: f"The title of {item}" for item in ids},
        score=Score(tables, SparseTerm(history, links, None)),
        terms=Terms(trend=1.0, links=1.0),
        splits={"train": likes, "valid": likes[:, :0], "test": likes[:, :0]},
        user_encoder=HistoryMap(WIDTH),
        weights={"trained_items": torch.arange(items)},
        anchors={},
        catalogue=Catalogue({"category": category}),
    )
    return mf.Recommender(run)


def serve_over_faiss(arguments):
    """Our app and its batching, with faiss's exact index as the search. It has no sparse term."""
    import faiss
    import numpy as np

    from mmrec_fast.cli import main
    from mmrec_fast.recommender import scoring

    indexes = {}

    def search(queries, items, k, offered, exclude, _term, rows):
        if not indexes:
            indexes[0] = faiss.IndexFlatIP(items.shape[1])
            indexes[0].add(items.numpy())
        parameters = None
        if offered is not None:
            bits = np.packbits(offered.numpy(), bitorder="little")
            parameters = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bits))
        found = indexes[0].search(queries.numpy(), k + LIKES_PER_USER, params=parameters)
        scores, found = map(torch.from_numpy, found)
        owners, seen = exclude.edges_of(rows)
        is_seen = torch.isin(
            torch.arange(len(rows))[:, None] * len(items) + found, owners * len(items) + seen
        )
        kept = is_seen.int().argsort(dim=1, stable=True)[:, :k]
        return scores.gather(1, kept), found.gather(1, kept)

    scoring.merged_topk = search
    main(arguments)


@contextlib.contextmanager
def server(program, folder):
    command = [sys.executable, "-m", *program, "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(
                filter(None, (re.search(r"http://\S+", line) for line in process.stderr))
            )[0]
            revision(address)
            yield address, psutil.Process(process.pid)
        finally:
            process.terminate()


def revision(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{address}/health"
    ) as response:
        return json.load(response)["revision"]


def start_load(address, folder, condition, connections, seconds):
    (script := Path(folder) / "requests.lua").write_text(SCRIPT % (USERS - 1, condition))
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        "--timeout",
        "30s",
        "--latency",
        "-s",
        script,
        address,
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def figures(load):
    """Requests, requests a second, the 99th percentile, and failed requests."""
    report = load.communicate()[0]
    failures = re.findall(r"(?:Non-2xx or 3xx responses:|connect|read|write|timeout) (\d+)", report)
    count, rate, tail = (
        re.search(pattern, report)[1]
        for pattern in (r"(\d+) requests in", r"Requests/sec:\s+(\S+)", r"99%\s+(\S+)")
    )
    return int(count), float(rate), tail, sum(map(int, failures))


def check_endurance(folder, run, runs, connections):
    with server(["mmrec_fast"], run) as (address, process):
        total, sizes = 0, []
        while total < 100_000:
            total += figures(start_load(address, folder, FILTERS["none"], connections, 10))[0]
            sizes.append(f"{process.memory_info().rss / 2**20:,.0f}")
        print(f"\nMiB after each 10 s of {total:,} requests: {', '.join(sizes)}", flush=True)
        load, sizes = start_load(address, folder, FILTERS["none"], connections, 600), []
        for rec in itertools.islice(itertools.cycle(runs[::-1]), 10):
            before = revision(address)
            rec.revisions.clear()
            rec.save(run, overwrite=True)
            while revision(address) == before:
                time.sleep(0.1)
            sizes.append(f"{process.memory_info().rss / 2**20:,.0f}")
        load.send_signal(signal.SIGINT)
        count, rate, tail, failed = figures(load)
        print(
            f"Over ten swaps: {count:,} requests, {rate:,.0f} a second, {tail} at 99 %, {failed} failed"
        )
        print(f"MiB after each swap: {', '.join(sizes)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("items", type=int)
    parser.add_argument("--connections", type=int, nargs="+", default=[16])
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument(
        "--endurance", action="store_true", help="also 100,000 requests, and ten swaps"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (rec := generated_run(options.items, seed=0)).save(run := f"{folder}/run")
        print("| search | filter | connections | requests a second | 99th percentile | failed |")
        print("|---|---|--:|--:|--:|--:|")
        for name, program in (("ours", ["mmrec_fast"]), ("faiss", ["bench.serving", "--faiss"])):
            with server(program, run) as (address, _):
                for (label, condition), connections in itertools.product(
                    FILTERS.items(), options.connections
                ):
                    _, rate, tail, failed = figures(
                        start_load(address, folder, condition, connections, options.seconds)
                    )
                    print(
                        f"| {name} | {label} | {connections} | {rate:,.0f} | {tail} | {failed} |",
                        flush=True,
                    )
        if options.endurance:
            check_endurance(
                folder, run, [rec, generated_run(options.items, seed=1)], options.connections[-1]
            )


if __name__ == "__main__":
    serve_over_faiss(sys.argv[2:]) if sys.argv[1:2] == ["--faiss"] else main()
