"""Typed settings, from keyword arguments or from the text of `--set name=value`."""

import difflib
import functools
import inspect
import math
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Self, get_origin, get_type_hints

from mmrec_fast.data.dataset import Dataset
from mmrec_fast.models.parsing import as_flag_value, parsed

# The settings with which a model's score is its two trained tables alone.
NO_TERMS: dict[str, Any] = {"time_terms": False, "sparse_term": False, "half_life": 0.0}
# A stored job that lacks one of these settings had this value.
IMPLIED: dict[str, Any] = NO_TERMS | {
    "schedule": "constant",
    "schedule_factor": 0.96,
    "stop_on": "auto",
    "rounded_products": False,
    "popularity_term": False,
    "history_counts": False,
}


def bounded(default: Any, least: float, most: float = math.inf) -> Any:
    """A dataclass field for a number that must lie in a range."""
    return field(default=default, metadata={"bounds": (least, most)})


@functools.cache
def _annotations(kind: type) -> dict[str, Any]:
    """By setting. Without the decorator or an annotation, a subclass would keep its parent's values."""
    hints = {
        n: hint for n, hint in get_type_hints(kind).items() if get_origin(hint) is not ClassVar
    }
    own = inspect.get_annotations(kind).keys() & hints.keys()
    if own and "__dataclass_fields__" not in vars(kind):
        raise ValueError(f"{kind.__name__} needs the decorator @dataclass(frozen=True)")
    for base in kind.__mro__:
        if bare := (vars(base).keys() & hints.keys()) - inspect.get_annotations(base).keys():
            name = min(bare)
            raise ValueError(
                f"{base.__name__}.{name} needs a type annotation, or its value is ignored. "
                f"Write {name}: {type(vars(base)[name]).__name__} = {vars(base)[name]!r}"
            )
    return hints


@dataclass(frozen=True)
class Settings:
    """What the training loop needs. Each model adds its own."""

    PAPER: ClassVar[dict[str, Any]] = {}
    RATINGS: ClassVar[dict[str, Any]] = NO_TERMS  # its defaults under the ratings protocol
    # The defaults that stored jobs had, where those have since changed.
    EARLIER: ClassVar[dict[str, Any]] = {}
    SPACE: ClassVar[dict[str, str]] = {}  # what `tune` searches, unless it is told

    seed: int = bounded(0, 0, 2**63 - 1)
    epochs: int = bounded(1000, 1)
    patience: int = bounded(20, 1)
    stop_on: str = "auto"  # the validation metric that picks the best epoch, such as ndcg@10
    refit: bool = True  # on all the rows, after evaluating on a split of our own
    batch_size: int | None = bounded(2048, 1)
    learning_rate: float | None = bounded(1e-3, 0)  # None, or "auto", leaves it to `for_data`
    weight_decay: float = bounded(0.0, 0)
    # The decay per step of a moving average of the weights. With 0 there is no average.
    averaging: float = bounded(0.0, 0, 0.9999)
    momentum: float = bounded(0.9, 0, 0.9999)  # Adam's first beta
    # How the learning rates fall: along a cosine that ends at `epochs`, or by a factor each epoch.
    schedule: Literal["constant", "cosine", "exponential"] = "constant"
    schedule_factor: float = bounded(0.96, 0, 1)
    rounded_products: bool = False  # training steps on the CPU multiply in 16 bits
    # The ID tables have a rate and a decay of their own.
    table_learning_rate: float | None = bounded(1e-3, 0)
    table_decay: float | None = bounded(0.0, 0)
    # What a top-k model may add to its score, each as far as validation supports it.
    time_terms: bool = False  # the trend, and the user's latest items
    sparse_term: bool = False  # links between items, and repeat purchases
    half_life: float | None = bounded(0.0, 0)  # of a like's weight in training; with 0, none fades

    def __post_init__(self) -> None:
        kinds = _annotations(type(self))  # type: ignore[arg-type]
        for setting in fields(self):
            name, bounds = setting.name, setting.metadata.get("bounds")
            object.__setattr__(self, name, parsed(name, kinds[name], getattr(self, name), bounds))

    def rate_share(self, epoch: int) -> float:
        """What the learning rates are multiplied by in this epoch, counted from 1."""
        if self.schedule == "cosine":
            return (1 + math.cos(math.pi * (epoch - 1) / self.epochs)) / 2
        return self.schedule_factor ** (epoch - 1) if self.schedule == "exponential" else 1.0

    def allowed_terms(self, is_dated: bool) -> set[str]:
        """The terms that may be added to the model's score."""
        names = {"trend", "popularity", "latest"} if self.time_terms and is_dated else set()
        return names | ({"links", "repeats"} if self.sparse_term else set())

    def for_data(self, data: Dataset) -> Self:
        """With every automatic setting decided, but for a decay that validation is to choose."""
        return self.decided(batch_size=2048, learning_rate=1e-3, table_learning_rate=1e-3)

    def first_decay(self, data: Dataset) -> float:
        """Where the search for `table_decay` starts."""
        return 1.0

    def decided(self, **automatic: Any) -> Self:
        return replace(self, **{k: v for k, v in automatic.items() if getattr(self, k) is None})

    @classmethod
    def with_earlier_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """For a job that an earlier release stored."""
        preset = cls.PAPER if given.get("preset") == "paper" else {}
        return {name: value for name, value in cls.EARLIER.items() if name not in preset} | given

    @classmethod
    def names(cls) -> list[str]:
        return [setting.name for setting in fields(cls)] + ["preset"]

    @classmethod
    def described(cls) -> str:
        """One line per setting, with its default."""
        return "\n".join(
            f"    {f.name}={as_flag_value(f.name, f.default)}"
            for f in fields(cls)
            if f.default is not MISSING
        )

    @classmethod
    def build(cls, given: dict[str, Any], protocol: str = "top-k") -> Self:
        """The defaults, or the paper's settings under `preset="paper"`, changed as given."""
        changes = dict(given)
        preset = changes.pop("preset", "default")
        if preset not in ("default", "paper"):
            raise ValueError(f"preset must be default or paper, got {preset!r}")
        _annotations(cls)  # type: ignore[arg-type]
        names = cls.names()
        for name in changes:
            if name not in names:
                close = difflib.get_close_matches(name, names, n=1)
                hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(names)}."
                raise ValueError(f"there is no setting {name!r}. {hint}")
        defaults = cls.RATINGS if protocol == "ratings" else {}
        return cls(**(defaults | (cls.PAPER if preset == "paper" else {}) | changes))
