"""Imports the compiled extension, or says why it cannot be used."""

import hashlib
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_CLONE = Path(__file__).parents[2]  # if the package is run from one


def _is_stale(source_hashes: Mapping[str, str], clone: Path) -> bool:
    if not (clone / "csrc/cpu/kernels.cpp").exists():
        return False
    try:
        return not source_hashes or any(
            hashlib.sha256((clone / name).read_bytes()).hexdigest() != built
            for name, built in source_hashes.items()
        )
    except FileNotFoundError:
        return True


def load_extension() -> Any:
    try:
        extension = importlib.import_module("_mmrec_fast")
    except ModuleNotFoundError as error:
        raise ImportError("mmrec-fast's kernels are not built. Run: pip install -e .") from error
    except ImportError as error:
        if "libstdc++" not in str(error):
            raise
        raise ImportError(
            f"mmrec-fast's compiler is newer than the C++ library that is in use ({error}). "
            "Install it again with LDFLAGS=-static-libstdc++ set."
        ) from error
    if _is_stale(getattr(extension, "source_hashes", {}), _CLONE):
        raise ImportError(
            f"mmrec-fast's kernels were built from other sources than those in {_CLONE / 'csrc'}. "
            "Run this in that clone: pip install -e ."
        )
    return extension
