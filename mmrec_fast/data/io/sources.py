"""Which files are the interaction log, and which files beside them go unused."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mmrec_fast.data.ids import in_order
from mmrec_fast.data.interactions import SPLIT_LABELS, TRAIN

_TABLE = re.compile(
    r"(.*)\.(inter|csv|tsv|txt|dat|data|parquet|pq|jsonl|ndjson|json|xlsx|zip)(\.gz|\.bz2|\.xz)?"
)
_OTHER_DATA = (".item", ".user", ".kg", ".link", ".npy", ".npz")
_LOG_WORDS = re.compile(
    r"rating|interaction|order|purchase|event|transaction|click|review|^log$|^u$"
)


class Source(NamedTuple):
    content: Any  # a path, a DataFrame or a SciPy matrix
    split: int | None = None  # that the file's name gives


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _stem(path: Path) -> str | None:
    """In lower case. None for a file that is not a table."""
    match = _TABLE.fullmatch(path.name.lower())
    return match[1] if match and not path.name.lower().startswith((".", "~$", "readme")) else None


def _split_in_name(path: Path) -> int | None:
    """By the last word of the name, numbers aside: shop_train.csv, or test-00001.parquet."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"-of-\d+$", "", _stem(path) or path.stem.lower()))
    return SPLIT_LABELS.get(words[-1]) if words else None


def _with_splits(paths: list[Path]) -> list[Source] | None:
    """The files whose names give a split, if one of them is for training."""
    named = [Source(path, split) for path in paths if (split := _split_in_name(path)) is not None]
    splits = {source.split for source in named}
    if TRAIN not in splits:
        return None
    if len(splits) == 1:
        return [Source(source.content) for source in named]
    return sorted(named, key=lambda source: source.split or 0)


def _are_parts(paths: list[Path]) -> bool:
    """Whether the names differ only in their numbers, as those of daily files and Spark's parts do."""
    patterns = {re.sub(r"[0-9a-f-]{32,}|\d+", "0", path.name.lower()) for path in paths}
    return len(patterns) == 1


def _in_folder(folder: Path) -> list[Source]:
    tables = [path for path in sorted(folder.iterdir()) if _stem(path) is not None]
    tables = [path for path in tables if ".inter" in path.name.lower()] or tables
    if sources := _with_splits(tables):
        by_split = [[s.content for s in sources if s.split == split] for split in (None, 0, 1, 2)]
        # train1.csv beside train2.csv could as well be the folds of a cross-validation.
        if all(len(paths) < 2 or all("-of-" in p.name for p in paths) for paths in by_split):
            return sources
    likely = [path for path in tables if _LOG_WORDS.search(_stem(path) or "")] or tables
    if not likely:
        raise ValueError(
            f"{folder}: the interaction log is not there. Give the file's path instead."
        )
    if not _are_parts(likely):
        raise ValueError(
            f"{folder}: the interaction log could be any of {_listed(likely)}. "
            "Give the paths of its files, one or several, instead."
        )
    return [Source(path) for path in likely]


def _expand(source: Any) -> list[Any]:
    if not is_path(source):
        return [source]
    if str(source) == "-":
        return [Path("/dev/stdin")]
    if os.path.exists(source) or not re.search(r"[*?[]", str(source)):
        return [Path(source)]
    return [Path(name) for name in sorted(glob.glob(str(source), recursive=True))] or [Path(source)]


def log_sources(given: Any) -> list[Source]:
    """From a path, a pattern, a folder, a DataFrame or a SciPy matrix, or from a list of them."""
    several = given if isinstance(given, list | tuple) else [given]
    contents = [content for source in several for content in _expand(source)]
    if not contents:
        raise ValueError("the list of interaction logs is empty")
    paths = [content for content in contents if isinstance(content, Path)]
    if len(paths) > 1 and (sources := _with_splits(paths)) and sources[0].split is not None:
        if len(sources) < len(contents):
            others = [path for path in paths if _split_in_name(path) is None]
            raise ValueError(
                f"the names of some files give their split, but not those of {_listed(others)}. "
                "End each name in train, valid or test, or leave those files out."
            )
        return sources
    return [
        source
        for content in contents
        for source in (
            _in_folder(content)
            if isinstance(content, Path) and content.is_dir()
            else [Source(content)]
        )
    ]


def _listed(paths: list[Path]) -> str:
    names = in_order(path.name for path in paths)
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def unused_neighbours(used: Iterable[Any]) -> str:
    """The data files in the folders of the used files that are not among them, as a list in words."""
    files = {
        Path(source).resolve() for source in used if is_path(source) and Path(source).is_file()
    }
    folders = {file.parent for file in files if os.access(file.parent, os.R_OK)}
    return _listed(
        [
            path
            for folder in folders
            for path in folder.iterdir()
            if path not in files and (_stem(path) is not None or path.suffix.lower() in _OTHER_DATA)
        ]
    )
