"""The time of each way to use a finished run, from Python and from the command line.

python -m bench.interfaces RUN
"""

import statistics
import subprocess
import sys
import tempfile
import time

import mmrec_fast as mf

SECONDS_PER_CALL = 0.5


def milliseconds(call):
    """Of the first call, which fills the run's caches, and the median of the later ones."""
    times, end = [], time.perf_counter() + SECONDS_PER_CALL
    while len(times) < 2 or time.perf_counter() < end:
        started = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - started))
    return times[0], statistics.median(times[1:])


def calls(path, folder):
    rec = mf.load(path)
    user, items = rec.user_ids[7], rec.recommend(rec.user_ids[0], 5).items[0]
    tenth = rec.item_ids[::10]

    def command(*arguments):
        line = [sys.executable, "-m", "mmrec_fast", *arguments]
        return lambda: subprocess.run(line, check=True, capture_output=True)

    return {
        "torch: one product and `topk`, with no mask or terms": lambda: (
            rec.item_embeddings @ rec.user_embeddings[7]
        ).topk(10),
        "`recommend`, one user": lambda: rec.recommend(user),
        "with `allow` of a tenth of the items": lambda: rec.recommend(user, allow=tenth),
        "with `diversity`": lambda: rec.recommend(user, diversity=0.3),
        "with `explain`": lambda: rec.recommend(user, explain=True),
        "with today's `history`": lambda: rec.recommend(user, history=items),
        "`recommend_for`, five items": lambda: rec.recommend_for(items),
        "`similar`": lambda: rec.similar(items[0]),
        "`recommend`, 1,000 users": lambda: rec.recommend(rec.user_ids[:1000]),
        "`load`": lambda: mf.load(path),
        "`load`, with `mapped=True`": lambda: mf.load(path, mapped=True),
        "`export`": lambda: rec.export(f"{folder}/top.parquet", overwrite=True),
        "`mmrec-fast recommend`": command("recommend", path, "--user", user),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("| call | first, ms | later, ms |\n|---|--:|--:|")
        for name, call in calls(sys.argv[1], scratch).items():
            print("| {} | {:,.2f} | {:,.2f} |".format(name, *milliseconds(call)), flush=True)
