"""How to read and split a dataset. `load_dataset` takes these as keywords, and `train` as flags."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmrec_fast._runtime.spelling import option

SPLITS = ("auto", "time", "random", "last", "cold")
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_ENCODER = "facebook/dinov2-small"


def _event_weight(name: str, given: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        if math.isfinite(float(given)):
            return float(given)
    raise ValueError(f"the weight of the event {name!r} must be a number, got {given!r}")


@dataclass(frozen=True)
class DataOptions:
    # Columns of the log. None finds one by its usual names, and "none" ignores it.
    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    split_column: str | None = None
    event_column: str | None = None
    quantity_column: str | None = None
    returned_column: str | None = None
    weight_column: str | None = None  # never found by its name
    events: Mapping[str, float] = field(default_factory=dict)  # the weight of each kind of event
    item_separator: str | None = (
        None  # between several items in one cell; "none" if a cell is one ID
    )
    date_format: str | None = None
    encoding: str = "utf-8"

    split: str = "auto"
    split_seed: int = 0
    min_rating: float | None = None
    core: int = 0
    protocol: str = "top-k"  # or "ratings"

    items: Any = None  # a table with one row per item
    item_id: str | None = None  # by default, the column that is named like the log's items
    title: str | None = None
    text: Sequence[str] = ()
    image: str | None = None
    entity: Sequence[str] = ()  # each COLUMN or COLUMN:SEPARATOR
    keep_column: Sequence[str] = ()  # to filter on when serving; each as in `entity`
    triples: Any = None  # a table of head, relation and tail
    entity_links: Any = None  # a table of item and entity, where the triples have their own IDs
    text_encoder: str = TEXT_ENCODER
    image_encoder: str = IMAGE_ENCODER
    features: Mapping[str, Any] = field(default_factory=dict)
    device: str = "auto"  # for the encoders

    def log_reading(self) -> dict[str, Any]:
        """The options that were given to say how the log is read."""
        names = [name for name in vars(self) if name.endswith("_column") and name != "keep_column"]
        names += ["events", "item_separator", "date_format"]
        return {name: value for name in names if (value := getattr(self, name))}

    def __post_init__(self) -> None:
        for name, value in vars(self).items():  # a column's number is its name
            if name in ("text", "entity", "keep_column"):
                object.__setattr__(
                    self, name, tuple(map(str, [value] if isinstance(value, str | int) else value))
                )
            elif value is not None and (
                name.endswith("_column") or name in ("item_id", "title", "image")
            ):
                object.__setattr__(self, name, str(value))
            elif name in ("split_seed", "core", "min_rating") and hasattr(value, "item"):
                object.__setattr__(self, name, value.item())  # a NumPy number
        if self.protocol not in ("top-k", "ratings"):
            raise ValueError(f"protocol must be top-k or ratings, got {self.protocol!r}")
        if self.split not in SPLITS:
            raise ValueError(f"split must be one of {', '.join(SPLITS)}, got {self.split!r}")
        for name in ("split_seed", "core"):
            if not isinstance(value := getattr(self, name), int) or value < 0:
                raise ValueError(f"{name} must be a whole number of at least 0, got {value!r}")
        if self.entity_links is not None and self.triples is None:
            raise ValueError(f"{option('entity_links')} needs {option('triples')}")
        object.__setattr__(
            self, "events", {str(name): _event_weight(name, w) for name, w in self.events.items()}
        )
        if self.item_separator == "":
            raise ValueError("item_separator must not be empty")
        if self.min_rating is not None and math.isnan(self.min_rating):
            raise ValueError("min_rating must be a number, got nan")
