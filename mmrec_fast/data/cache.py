"""Results that are dear to compute, kept under a hash of everything that they depend on."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from mmrec_fast.files import replacing
from mmrec_fast.team import ALONE, Team


def digest(*parts: Any) -> str:
    """Of tensors and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            state.update(f"{part.dtype}{tuple(part.shape)}".encode())
            state.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            state.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return state.hexdigest()


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("MMREC_FAST_CACHE") or home / "mmrec-fast")


def cached(key: str, compute: Callable[[], Tensor], team: Team = ALONE) -> Tensor:
    """A cache that is damaged or cannot be written only costs time. A team computes together."""
    path, found = cache_folder() / f"{key}.safetensors", None
    with contextlib.suppress(OSError, SafetensorError, ValueError):
        ((checksum, value),) = load_file(path).items()
        found = value if checksum == digest(value) else None
    if all(team.everyones(found is not None)) and found is not None:
        return found
    value = compute().cpu().contiguous()
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(save({digest(value): value}))
    return value
