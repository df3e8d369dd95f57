"""Results that are slow to compute, kept under a hash of everything that they depend on."""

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

from mmrec_fast._runtime.files import replacing


def digest(*parts: Any) -> str:
    """The SHA-256 of tensors and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            state.update(f"{part.dtype}{tuple(part.shape)}".encode())
            state.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            state.update(json.dumps(part, sort_keys=True).encode() + b"\0")
    return state.hexdigest()


def cache_folder() -> Path:
    if folder := os.environ.get("MMREC_FAST_CACHE"):
        return Path(folder)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mmrec-fast"
    except RuntimeError as error:  # as in a container that runs under a bare user ID
        raise FileNotFoundError("there is no home folder. Set MMREC_FAST_CACHE.") from error


def lookup(key: str) -> Tensor | None:
    """None if the entry is missing or damaged."""
    with contextlib.suppress(OSError, SafetensorError, ValueError):
        ((checksum, value),) = load_file(cache_folder() / f"{key}.safetensors").items()
        if checksum == digest(value):
            return value
    return None


def store(key: str, value: Tensor) -> Tensor:
    """Returns the value, on the CPU. A cache that cannot be written only costs time."""
    value = value.cpu().contiguous()
    with contextlib.suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(cache_folder() / f"{key}.safetensors") as partial:
            partial.write_bytes(save({digest(value): value}))
    return value


def cached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    found = lookup(key)
    return store(key, compute()) if found is None else found
