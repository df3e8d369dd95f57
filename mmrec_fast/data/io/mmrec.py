"""MMRec's features: <modality>_feat.npy, whose row i belongs to the item with ID i."""

import logging
from pathlib import Path

import numpy as np

from mmrec_fast.data.features.vectors import Vectors, checked
from mmrec_fast.data.io.tables import quoted
from mmrec_fast.data.io.vectors import load_array

log = logging.getLogger(__name__)


def _neighbors(path: Path, items: int) -> np.ndarray:
    neighbors = load_array(path)
    if neighbors.ndim != 2 or neighbors.dtype.kind not in "iu" or len(neighbors) != items:
        raise ValueError(
            f"{path}: expected {items:,} rows of item numbers, "
            f"got {neighbors.dtype} of shape {neighbors.shape}"
        )
    if len(outside := neighbors[(neighbors < 0) | (neighbors >= items)]):
        raise ValueError(f"{path}: expected items from 0 to {items - 1:,}, got {outside[0]:,}")
    return neighbors.astype(np.int64)


def _without_the_mean(vectors: Vectors) -> Vectors:
    """MMRec's preprocessing fills a missing image with the mean of the others."""
    mean = vectors.values.mean(0, dtype=np.float64).astype(np.float32)
    distances = np.array([np.abs(row - mean).max() for row in vectors.values])
    real = distances > 1e-3 * np.median(np.unique(distances))  # the filled rows count once
    if real.all() or not real.any():
        return vectors
    return Vectors(
        [item for item, keep in zip(vectors.ids, real, strict=True) if keep], vectors.values[real]
    )


def mmrec_files(log_file: Path) -> list[Path]:
    """The files that `read_mmrec_features` reads."""
    features = sorted(log_file.parent.glob("*_feat.npy"))
    return features + [
        path.with_name(path.name.replace("_feat.", "_neighbors.")) for path in features
    ]


def read_mmrec_features(
    log_file: Path, item_ids: list[str]
) -> tuple[list[str], dict[str, Vectors], dict[str, np.ndarray]]:
    """The catalogue, and each modality's vectors and given neighbours. All empty without such files."""
    catalogue: list[str] = []
    content, neighbors = {}, {}
    for path in sorted(log_file.parent.glob("*_feat.npy")):
        name, values = path.name.removesuffix("_feat.npy"), load_array(path)
        for item in item_ids:
            if not (item.isdecimal() and item == str(int(item))):
                raise ValueError(
                    f"{log_file}: items must be row numbers of {path.name}, got {quoted(item)}"
                )
        if values.ndim and len(values) <= (last := int(item_ids[-1])):
            raise ValueError(
                f"{path} has {len(values):,} rows, but {log_file.name} names items up to {last:,}, "
                f"which needs {last + 1:,}."
            )
        catalogue = catalogue or [str(row) for row in range(len(np.atleast_1d(values)))]
        vectors = checked(path, catalogue, values, "the other features have")
        content[name] = _without_the_mean(vectors) if vectors.ids else vectors
        if (given := path.with_name(f"{name}_neighbors.npy")).exists():
            neighbors[name] = _neighbors(given, len(catalogue))
            log.info("Using %s as the %s kNN graph, as given", given.name, name)
    return catalogue, content, neighbors
