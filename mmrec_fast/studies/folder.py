"""The folder in which a study keeps what it has finished."""

import json
import os
from pathlib import Path
from typing import Any

from mmrec_fast._runtime.files import replacing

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
        elif not self.file.exists():
            if self.file.parent.exists() and any(
                not p.name.startswith(".") for p in self.file.parent.iterdir()
            ):
                raise FileExistsError(f"{path} exists and has no {name}. Choose another folder.")
        elif resume:
            self.saved = _read(self.file)
        elif not overwrite:
            raise FileExistsError(f"{self.file} exists. Pass --resume to carry on, or --overwrite.")

    def save(self, facts: dict[str, Any]) -> None:
        if self.file is not None:
            self.write(self.file.name, json.dumps({"format": _FORMAT} | facts, indent=1).encode())

    def write(self, name: str, content: bytes) -> None:
        if self.file is not None:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.file.with_name(name)) as partial:
                partial.write_bytes(content)


def _read(file: Path) -> dict[str, Any]:
    try:
        facts = json.loads(file.read_bytes())
        newer = facts["format"] > _FORMAT
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{file} is damaged. Pass --overwrite to start again.") from None
    if newer:
        raise ValueError(f"{file} is from a newer release. Upgrade mmrec-fast.")
    return facts
