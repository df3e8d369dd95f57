"""Typed settings, from keyword arguments or from the text of `--set name=value`."""

import difflib
import math
import numbers
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from mmrec_fast.data.dataset import Dataset

# The settings with which a model's score is its two trained tables alone.
NO_TERMS: dict[str, Any] = {"time_terms": False, "sparse_term": False, "half_life": 0.0}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def bounded(default: Any, least: float, most: float = math.inf) -> Any:
    return field(default=default, metadata={"bounds": (least, most)})


def _converted(setting: Field, value: Any) -> Any:
    kind = setting.type
    text = str(value).strip().lower()
    if get_origin(kind) is Literal:
        expected = "one of " + ", ".join(get_args(kind))
        if text in get_args(kind):
            return text
    elif kind is str:
        return str(value)
    elif kind is bool:
        expected = "true or false"
        if text in _TRUTHS:
            return _TRUTHS[text]
    elif kind in (int, float, int | None, float | None):
        if get_args(kind) and (value is None or text == "auto"):
            return None
        kind = (*get_args(kind), kind)[0]
        least, most = setting.metadata["bounds"]
        expected = "a whole number" if kind is int else "a number"
        expected += f" of at least {least}" if most == math.inf else f" from {least} to {most}"
        try:
            number = int(text) if kind is int else float(text)
        except ValueError:
            number = math.nan
        if isinstance(value, str | numbers.Real) and least <= number <= most and number < math.inf:
            return number
    else:
        expected = "all, none or a list of names"
        if value is None or text == "all":
            return None
        if isinstance(value, str):
            value = [] if text in ("", "none") else [name.strip() for name in value.split(",")]
        if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
            return tuple(dict.fromkeys(value))
    raise ValueError(f"{setting.name} must be {expected}, got {value!r}")


def as_flag_value(name: str, value: Any) -> Any:
    """A setting's value in the form that `--set` takes."""
    if isinstance(value, tuple | list):
        return ",".join(value) or "none"
    return ("all" if name == "modalities" else "auto") if value is None else value


@dataclass(frozen=True)
class Settings:
    """What the training loop needs. Each model adds its own."""

    PAPER: ClassVar[dict[str, Any]] = {}
    SPACE: ClassVar[dict[str, str]] = {}  # what `tune` searches, unless it is told

    seed: int = bounded(0, 0, 2**63 - 1)
    epochs: int = bounded(1000, 1)
    patience: int = bounded(20, 1)
    refit: bool = True  # on all the rows, after evaluating on a split of our own
    batch_size: int | None = bounded(2048, 1)
    learning_rate: float | None = bounded(1e-3, 0)  # None, or "auto", leaves it to `for_data`
    weight_decay: float = bounded(0.0, 0)
    # The decay per step of a moving average of the weights. With 0 there is no average.
    averaging: float = bounded(0.0, 0, 0.9999)
    momentum: float = bounded(0.9, 0, 0.9999)  # Adam's first beta
    # The ID tables have a rate and a decay of their own.
    table_learning_rate: float | None = bounded(1e-3, 0)
    table_decay: float | None = bounded(0.0, 0)
    # What a top-k model may add to its score, each as far as validation supports it.
    time_terms: bool = False  # the trend, and the user's latest items
    sparse_term: bool = False  # links between items, and repeat purchases
    half_life: float | None = bounded(0.0, 0)  # of a like's weight in training; with 0, none fades

    def __post_init__(self) -> None:
        for setting in fields(self):
            object.__setattr__(self, setting.name, _converted(setting, getattr(self, setting.name)))

    def for_data(self, data: Dataset) -> Self:
        """With every automatic setting decided, but for a decay that validation is to choose."""
        return self.decided(batch_size=2048, learning_rate=1e-3, table_learning_rate=1e-3)

    def first_decay(self, data: Dataset) -> float:
        """Where the search for `table_decay` starts."""
        return 1.0

    def decided(self, **automatic: Any) -> Self:
        return replace(self, **{k: v for k, v in automatic.items() if getattr(self, k) is None})

    @classmethod
    def names(cls) -> list[str]:
        return [setting.name for setting in fields(cls)] + ["preset"]

    @classmethod
    def build(cls, given: dict[str, Any]) -> Self:
        """The defaults, or the paper's settings under `preset="paper"`, changed as given."""
        changes = dict(given)
        preset = changes.pop("preset", "default")
        if preset not in ("default", "paper"):
            raise ValueError(f"preset must be default or paper, got {preset!r}")
        names = cls.names()
        for name in changes:
            if name not in names:
                close = difflib.get_close_matches(name, names, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(names)}."
                raise ValueError(f"there is no setting {name!r}. {hint}")
        return cls(**(cls.PAPER | changes if preset == "paper" else changes))
