"""Which kernels a training step runs, and for how long: python -m bench.step_kernels"""

import argparse
import re
from collections.abc import Iterator

import torch
from torch.profiler import ProfilerActivity, profile

from bench.cases import OURS, Size
from bench.jobs import Job, trainer_for

MODELS = ["smoothgcn", "upgcn", "upgcn preset=paper", "freedom", "lightgcn"]
NOISE = re.compile(r"^void |\(anonymous namespace\)::|at::native::|mmrec::cuda::|std::")


def table(job: Job, device: torch.device, longest: int) -> Iterator[str]:
    """An epoch's kernels as Markdown, with their counts and times divided by its steps."""
    trainer = trainer_for(job, OURS, device)[0]
    for epoch in range(1, 4):  # by then every shape of batch has been captured
        trainer.train_epoch(epoch)
    on_gpu = device.type == "cuda"
    with profile(
        activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]
    ) as profiler:
        trainer.train_epoch(4)
    steps = trainer.steps_per_epoch
    kernels = [
        (time / steps, event.count / steps, NOISE.sub("", event.key)[:100])
        for event in profiler.key_averages()
        if (time := event.self_device_time_total if on_gpu else event.self_cpu_time_total)
    ]
    times, launches, _ = zip(*kernels, strict=True)
    yield f"## {job}\n"
    yield f"Each of {steps} steps: {sum(launches):.0f} launches, {sum(times):,.0f} µs.\n"
    yield "| µs a step | launches | kernel |\n|--:|--:|---|"
    for time, count, name in sorted(kernels, reverse=True)[:longest]:
        yield f"| {time:,.1f} | {count:.1f} | `{name}` |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="each with its settings")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--size", type=float, default=1, help="as a multiple of Amazon Baby's")
    parser.add_argument("--longest", type=int, default=20, help="how many kernels to list")
    options = parser.parse_args()
    for model in options.models:
        job = Job(model, Size(options.size), image_width=4096)
        print(*table(job, options.device, options.longest), "", sep="\n", flush=True)
