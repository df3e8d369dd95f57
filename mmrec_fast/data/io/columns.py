"""The usual names of columns, in order of preference, and finding a column by them."""

import re
import unicodedata
from collections.abc import Sequence


def key(name: str) -> str:
    """A name without its case, spacing, punctuation or RecBole type."""
    name = re.sub(r":(token|float)(_seq)?$", "", unicodedata.normalize("NFKC", name).strip())
    return re.sub(r"[\W_]", "", name.casefold())


def _identifiers(things: str) -> tuple[str, ...]:
    endings = ("id", "idx", "no", "number", "code", "")
    return tuple(thing + ending for ending in endings for thing in things.split())


_EVENTS = (
    "",
    "order",
    "purchase",
    "invoice",
    "transaction",
    "event",
    "review",
    "unixreview",
    "rating",
)
USER = (
    *_identifiers("user customer client reviewer visitor member shopper buyer"),
    "uid",
    "username",
)
ITEM = (
    *_identifiers("item product movie article book artist track song video business game stock")[
        :-1
    ],
    *("iid", "sku", "asin", "parentasin", "isbn"),
)
RATING = (
    "rating",
    "ratings",
    "stars",
    "overall",
    "starrating",
    "bookrating",
    "score",
    "label",
    "liked",
)
TIME = (
    *(event + when for when in ("timestamp", "datetime", "date", "time") for event in _EVENTS),
    *("createdat", "orderedat", "purchasedat", "ratedat", "ts"),
)
SPLIT = ("xlabel", "split")
TITLE = tuple(
    thing + word for word in ("title", "name") for thing in ("", "item", "product", "movie", "book")
)


def find(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    """The position of the most preferred of `wanted`. An exact spelling beats a loose one."""
    keys = [key(name) for name in names]
    for name in wanted:
        if name in names:
            return names.index(name)
        if key(name) and key(name) in keys:
            return keys.index(key(name))
    return None
