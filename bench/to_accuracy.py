"""Seconds from a command's start to a validation figure, for us and for the plain twin:

python -m bench.to_accuracy 0.11 train DATA --model smoothgcn --set negatives=1000000

The twin runs the same command with its own trainer and top-k, so the two read the data alike.
"""

import re
import subprocess
import sys
import tempfile
import time


def run_plain(arguments):
    from bench.plain import blocked_topk, plain_trainer
    from mmrec_fast.cli import main
    from mmrec_fast.evaluation import ranking, rivals
    from mmrec_fast.training import job

    job.Trainer, ranking.topk, rivals.topk = plain_trainer, blocked_topk, blocked_topk
    main(arguments)


def seconds_to(target, program, arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", *program, *arguments, "--out", f"{folder}/run"]
        started, epochs = time.perf_counter(), 0
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            for line in process.stderr:
                if found := re.search(r"valid \S+ ([\d.]+)", line):
                    epochs += 1
                    if float(found[1]) >= target:
                        seconds = time.perf_counter() - started
                        process.kill()
                        return f"{seconds:.1f} s ({epochs} epochs)"
    return f"never ({line.strip()})"


if __name__ == "__main__":
    first, *rest = sys.argv[1:]
    if first == "--plain":
        run_plain(rest)
    for name, program in (("ours", ["mmrec_fast"]), ("plain", ["bench.to_accuracy", "--plain"])):
        print(f"{name}: {seconds_to(float(first), program, rest)}", flush=True)
