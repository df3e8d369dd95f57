"""Files that earlier releases wrote from `dataset()`, one for each stored format.

Release 0.1 wrote `run` and `unfinished.checkpoint` (format 1), which is the same UPGCN job after two
of its four epochs, with `SETTINGS`. Release 0.2 wrote the others, with `SEARCH_SETTINGS` and the
split marked as random: two SmoothGCN checkpoints in format 2, a tuning study and a comparison.

`dated` is a run in format 2, of `dated_log(30, 20, 260)`. `crmman.checkpoint` is in format 3, after
one epoch on `ratings()` with `CRMMAN_SETTINGS`.
"""

from dataclasses import replace
from pathlib import Path

import torch

import mmrec_fast as mf

HERE = Path(__file__).parent
SETTINGS = {"width": 4, "epochs": 4, "neighbors": 3, "device": "cpu"}
SEARCH_SETTINGS = {"width": 4, "patience": 1, "neighbors": 3, "device": "cpu"}


def dataset():
    ids = [f"i{n}" for n in range(13)]
    features = {
        name: (ids, [[n % step + 1, n // step, 1] for n in range(13)])
        for name, step in (("image", 3), ("text", 5))
    }
    return mf.load_dataset(HERE / "log.csv", features=features)


CRMMAN_SETTINGS = {"width": 2, "heads": 1, "parts": "semantic", "epochs": 3, "device": "cpu"}


def ratings():
    """Every third training pair of `dataset`, and every other held-out one, is a dislike."""
    data, steps = dataset(), {"train": 3, "valid": 2, "test": 2}
    disliked = {
        name: torch.arange(data.splits[name].shape[1]) % n == 0 for name, n in steps.items()
    }
    return replace(
        data,
        **{name: data.splits[name][:, ~mask] for name, mask in disliked.items()},
        dislikes={name: data.splits[name][:, mask] for name, mask in disliked.items()},
    )
