"""Which files of a folder are the interaction log."""

import re
from pathlib import Path

from mmrec_fast.data.interactions import SPLIT_LABELS, TRAIN

_TABLE = re.compile(r"(.*)\.(inter|csv|tsv|txt|dat|data|parquet|pq|jsonl|ndjson|json|xlsx)(\.gz)?")
_LOG_WORDS = re.compile(
    r"rating|interaction|order|purchase|event|transaction|click|review|^log$|^u$"
)


def log_files(folder: Path) -> list[tuple[Path, int | None]]:
    """Each file, with the split that its name gives, or None."""
    matches = {path: _TABLE.fullmatch(path.name.lower()) for path in sorted(folder.iterdir())}
    stems = {
        path: m[1]
        for path, m in matches.items()
        if m and not path.name.startswith((".", "~$", "README"))
    }
    stems = {path: stem for path, stem in stems.items() if ".inter" in path.name.lower()} or stems

    words = {path: re.split(r"[._-]", stem)[-1] for path, stem in stems.items()}
    splits = {
        path: SPLIT_LABELS[word]
        for path, word in words.items()
        if word.isalpha() and word in SPLIT_LABELS
    }
    if TRAIN in splits.values() and len(splits) == len(set(splits.values())):
        return [(path, split if len(splits) > 1 else None) for path, split in splits.items()]
    likely = [path for path, stem in stems.items() if _LOG_WORDS.search(stem)] or list(stems)
    if len(likely) != 1:
        among = (
            f"could be any of {', '.join(path.name for path in likely[:8])}"
            if likely
            else "is not there"
        )
        raise ValueError(f"{folder}: the interaction log {among}. Give the file's path instead.")
    return [(likely[0], None)]
