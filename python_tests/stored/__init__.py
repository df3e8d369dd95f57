"""Files that earlier releases wrote from `dataset()`, one for each stored format.

Release 0.1 wrote `run` and `unfinished.checkpoint` (format 1), which is the same UPGCN job after two
of its four epochs, with `SETTINGS`. Release 0.2 wrote the others, with `SEARCH_SETTINGS` and the
split marked as random: two SmoothGCN checkpoints in format 2, a tuning study and a comparison.
"""

from pathlib import Path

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
