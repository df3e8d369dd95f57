"""Time and memory against size, on generated data. It prints the rows of docs/sizing.md.

python -m bench.scale USERS ITEMS ROWS MODEL...   two epochs of `train`, with its evaluation
python -m bench.scale USERS ITEMS EDGES           three layers of propagation, and their gradient
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FEATURE_WIDTH = 128


def generate(folder, users, items, rows):
    import duckdb
    import numpy as np
    import torch

    from bench.cases import long_tailed_pairs

    pairs = long_tailed_pairs(users, items, rows, torch.device("cpu")).numpy()
    with duckdb.connect() as db:
        db.register("log", {"userID": pairs[0], "itemID": pairs[1]})
        db.table("log").write_csv(f"{folder}/log.inter", sep="\t")
    np.save(f"{folder}/pairs.npy", pairs)
    for seed, name in enumerate(("image", "text")):
        features = np.random.default_rng(seed).standard_normal((items, FEATURE_WIDTH), np.float32)
        np.save(f"{folder}/{name}_feat.npy", features)


def propagate(folder, users, items):
    import numpy as np
    import torch

    import mmrec_fast as mf

    started = time.perf_counter()
    graph = mf.Graph.from_pairs(
        torch.from_numpy(np.load(f"{folder}/pairs.npy")), (users, items), norm="sym"
    )
    built = time.perf_counter() - started
    tables = [torch.randn(count, 64, requires_grad=True) for count in graph.shape]
    for _ in range(2):
        started = time.perf_counter()
        torch.autograd.grad(mf.propagate_bipartite(graph, *tables, 3), tables, tables)
    print(
        f"{graph.nnz:,} edges: built in {built:.1f} s, propagated in {time.perf_counter() - started:.1f} s"
    )


def measured(*command, **variables):
    """What a process printed, its seconds, and the peak resident GiB of it or any one child."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [sys.executable, *command], stdout=output, stderr=output, env=os.environ | variables
        )
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(text)
    return text, time.perf_counter() - started, usage.ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in ("users", "items", "rows"):
        parser.add_argument(name, type=int)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--no-refit", action="store_true")
    o = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def call(function, *arguments):
            code = f"from bench.scale import {function}; {function}({folder!r}, *{arguments})"
            return measured("-c", code)

        call("generate", o.users, o.items, o.rows)
        if not o.models:
            text, _, peak = call("propagate", o.users, o.items)
            print(f"{text.strip()}, in {peak:.2f} GiB")
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node", str(o.processes)] * (
            o.processes > 1
        )
        for model in o.models:
            run = Path(folder, model)
            command = [
                *launcher,
                "-m",
                "mmrec_fast",
                "train",
                folder,
                "--model",
                model,
                "--epochs",
                "2",
            ]
            command += ["--out", run, *["--no-refit"] * o.no_refit]
            text, seconds, peak = measured(*command, MMREC_FAST_CACHE=f"{run}.cache")
            last = json.loads((run / "metrics.json").read_text())["epochs"][-1]
            estimate = re.search(r"about ([\d.]+ GiB)", text)
            cells = [model, f"{o.users:,}", f"{o.items:,}", f"{o.rows:,}"]
            cells += [f"{last[name]:.2f} s" for name in ("train_seconds", "valid_seconds")]
            cells += [
                f"{seconds:.0f} s",
                f"{peak:.2f} GiB",
                estimate[1] if estimate else "under 1 GiB",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
