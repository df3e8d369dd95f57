"""Files that the release with checkpoint format 1 wrote, from `dataset()` with `SETTINGS`.

`run` is a finished run, and `unfinished.checkpoint` the same job after two of its four epochs.
"""

from pathlib import Path

import mmrec_fast as mf

HERE = Path(__file__).parent
SETTINGS = {"width": 4, "epochs": 4, "neighbors": 3, "device": "cpu"}


def dataset():
    ids = [f"i{n}" for n in range(13)]
    features = {
        name: (ids, [[n % step + 1, n // step, 1] for n in range(13)])
        for name, step in (("image", 3), ("text", 5))
    }
    return mf.load_dataset(HERE / "log.csv", features=features)
