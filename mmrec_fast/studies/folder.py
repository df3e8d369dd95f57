"""The folder in which a study keeps what it has finished."""

import json
import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from mmrec_fast._runtime.files import locked, replacing
from mmrec_fast._runtime.spelling import option

_FORMAT = 1


class Folder:
    """One JSON file of results, replaced whole after each job, and reports beside it. Without a
    path, nothing is kept."""

    def __init__(
        self, path: str | os.PathLike | None, name: str, resume: bool, overwrite: bool
    ) -> None:
        self.file = None if path is None else Path(path) / name
        self.saved: dict[str, Any] = {}
        if self.file is None:
            if resume:
                raise ValueError("resume needs out, the folder whose study to carry on")
        elif not _is_a_study(self.file):
            folder = self.file.parent
            if folder.exists() and any(not p.name.startswith(".") for p in folder.iterdir()):
                raise FileExistsError(
                    f"{path} exists and holds no study of this kind. Choose another folder."
                )
        elif resume:
            self.saved = _read(self.file)
        elif not overwrite:
            raise FileExistsError(
                f"{self.file} exists. Pass {option('resume', True)} to carry on, or "
                f"{option('overwrite', True)}."
            )

    def save(self, facts: dict[str, Any]) -> None:
        if self.file is not None:
            self.write(self.file.name, json.dumps({"format": _FORMAT} | facts, indent=1).encode())

    def write(self, name: str, content: bytes) -> None:
        if self.file is not None:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.file.with_name(name)) as partial:
                partial.write_bytes(content)


def lock(path: str | os.PathLike | None) -> AbstractContextManager[None]:
    """Refuses a second study in the same folder."""
    return nullcontext() if path is None else locked(path, wait=False)


def is_other_code(saved: dict[str, Any], code: str | None) -> bool:
    """Whether saved results are known to be of another version of the user's class."""
    return None not in (saved.get("code"), code) and saved["code"] != code


def _is_a_study(file: Path) -> bool:
    """By how `save` begins it, so that a user's file of the same name is never replaced."""
    return file.is_file() and re.match(rb'\{\s*"format": \d+', file.read_bytes()) is not None


def _read(file: Path) -> dict[str, Any]:
    try:
        facts = json.loads(file.read_bytes())
        newer = facts["format"] > _FORMAT
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"{file} is damaged. Pass {option('overwrite', True)} to start again."
        ) from None
    if newer:
        raise ValueError(f"{file} is from a newer release. Upgrade mmrec-fast.")
    return facts
