"""The optional dependencies, and the extra that installs each."""

import importlib
import importlib.util
from typing import Any

_EXTRAS = {
    "sentence_transformers": "text",
    "transformers": "image",
    "PIL": "image",
    "optuna": "tune",
    "faiss": "ann",
    "matplotlib": "plot",
    "pandas": "pandas",
    "fastapi": "serve",
    "uvicorn": "serve",
}


def is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def how_to_install(package: str) -> str:
    return f'In the clone, run: pip install ".[{_EXTRAS[package]}]"'


def require(module: str, purpose: str, alternative: str = "") -> Any:
    """Imports an optional module, or raises an error that says what needs it and how to get it."""
    package = module.partition(".")[0]
    if not is_installed(package):
        advice = ". ".join(filter(None, [how_to_install(package), alternative]))
        raise ImportError(f"{purpose} needs {package}. {advice}")
    return importlib.import_module(module)
