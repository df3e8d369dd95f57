"""Whether torchrun, or the like, has started this process as one of several. It imports no torch."""

import os


def launched() -> bool:
    return {"RANK", "MASTER_ADDR"} <= os.environ.keys() and int(
        os.environ.get("WORLD_SIZE", "1")
    ) > 1


def is_first() -> bool:
    """Only the first process prints results and progress."""
    return not launched() or os.environ["RANK"] == "0"


def on_this_machine() -> tuple[int, int]:
    """This process's number among those of its machine, and how many they are."""
    return int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
