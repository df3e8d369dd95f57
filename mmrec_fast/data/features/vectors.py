"""Item vectors with their IDs, and the checks that they must pass."""

from typing import Any, NamedTuple

import numpy as np

from mmrec_fast.data.ids import canonical_id, is_null, require_unrounded


class Vectors(NamedTuple):
    """Finite float32 rows for the items that have this modality."""

    ids: list[str]
    values: np.ndarray
    encoder: dict[str, Any] | None = None  # what made them from raw content


def _as_array(values: Any) -> Any:
    return values.detach().float().cpu().numpy() if hasattr(values, "detach") else values


def _with_zeros_for_none(values: Any) -> Any:
    """Tensors become arrays, and in a list of rows, None becomes zeros."""
    if isinstance(values, list | tuple) and (rows := [row for row in values if row is not None]):
        zeros = np.zeros(np.shape(rows[0]))
        return [zeros if row is None else _as_array(row) for row in values]
    return _as_array(values)


def checked(label: Any, ids: Any, values: Any, named_by: str = "") -> Vectors:
    """Leaves out rows of zeros, which mark a missing value, and rows with a blank ID or a null."""
    ids = [canonical_id(item) for item in (ids.tolist() if hasattr(ids, "tolist") else ids)]
    require_unrounded(ids, label)
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(_with_zeros_for_none(values)).astype(
                np.float32, order="C", copy=False
            )
    except (ValueError, TypeError) as error:
        raise ValueError(f"{label}: expected rows of numbers, all of one length") from error
    if values.ndim != 2 or not values.shape[1]:
        raise ValueError(f"{label}: expected one row of numbers per item, got shape {values.shape}")
    if len(values) != len(ids):
        raise ValueError(
            f"{label} has {len(values):,} rows, but {named_by or 'there are'} {len(ids):,} items"
        )
    has_id = np.array([bool(item) and not is_null(item) for item in ids], dtype=bool)
    if not (finite := np.isfinite(values).all(1) | ~has_id).all():
        row = finite.argmin()
        raise ValueError(
            f"{label}: row {row:,} (item {ids[row]}) holds a value that is not a finite number"
        )
    first: dict[str, int] = {}
    for row, item in enumerate(ids):
        if (
            has_id[row]
            and first.setdefault(item, row) != row
            and (values[row] != values[first[item]]).any()
        ):
            raise ValueError(f"{label}: item {item} has two different vectors")
    filled = values.any(1)
    rows = [row for row in first.values() if filled[row]]
    return Vectors([ids[row] for row in rows], values if len(rows) == len(ids) else values[rows])
