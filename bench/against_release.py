"""An epoch's time here and in another checkout, in turns, so that both meet the same noise.

python -m bench.against_release FOLDER USERS ITEMS EDGES MODEL...

FOLDER is the other checkout, with its extension built in place. Each side has its own defaults.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

TURNS = 7

# It runs in either checkout, and times one epoch for each line that it reads.
WORKER = """
import sys, time, torch
from bench.cases import OURS, long_tailed_pairs
from bench.jobs import Job, trainer_for

class Counts:
    shape = {users}, {items}
    def pairs(self, device):
        return long_tailed_pairs({users}, {items}, {edges}, device)

trainer = trainer_for(Job({model!r}, Counts()), OURS, torch.device("cpu"))[0]
for epoch, _ in enumerate(sys.stdin, 1):
    started = time.perf_counter()
    trainer.train_epoch(epoch)
    print(time.perf_counter() - started, flush=True)
"""


def epoch_seconds(worker):
    print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    for name in ("users", "items", "edges"):
        parser.add_argument(name, type=int)
    parser.add_argument("models", nargs="+")
    options = parser.parse_args()
    for model in options.models:
        command = [sys.executable, "-c", WORKER.format(model=model, **vars(options))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as here,
            subprocess.Popen(command, cwd=options.folder, **pipes) as there,
        ):
            turns = [(epoch_seconds(here), epoch_seconds(there)) for _ in range(1 + TURNS)][1:]
        ours = statistics.median(own for own, _ in turns)
        ratio = statistics.median(other / own for own, other in turns)
        print(f"{model}: {ours:.2f} s here, and {ratio:.2f} times that there", flush=True)


if __name__ == "__main__":
    main()
