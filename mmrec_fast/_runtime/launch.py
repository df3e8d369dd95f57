"""Whether torchrun, or the like, has started this process as one of several. It imports no torch."""

import os


def is_distributed() -> bool:
    return {"RANK", "MASTER_ADDR"} <= os.environ.keys() and int(
        os.environ.get("WORLD_SIZE", "1")
    ) > 1


def is_main_process() -> bool:
    """Only the first process prints results and progress."""
    return not is_distributed() or os.environ["RANK"] == "0"


def local_rank_and_size() -> tuple[int, int]:
    """This process's rank among those on its machine, and their count."""
    return int(os.environ.get("LOCAL_RANK", "0")), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
