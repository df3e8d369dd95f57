"""The usual names of columns, in order of preference, and finding a column by them."""

import functools
import re
import unicodedata
from collections.abc import Sequence


@functools.lru_cache(4096)
def key(name: str) -> str:
    """A name without its case, spacing, punctuation or RecBole type."""
    name = re.sub(r":(token|float)(_seq)?$", "", unicodedata.normalize("NFKC", name).strip())
    return re.sub(r"[\W_]", "", name.casefold())


def _identifiers(*things: str) -> tuple[str, ...]:
    endings = ("id", "idx", "no", "number", "code", "")
    return tuple(thing + ending for ending in endings for thing in things)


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
    *_identifiers(
        "user", "customer", "client", "reviewer", "visitor", "member", "shopper", "buyer"
    ),
    "customeruniqueid",
    "uid",
    "username",
)
KINDS_OF_ITEM = (
    *("item", "product", "movie", "article", "book", "artist"),
    *("track", "song", "video", "business", "game"),
)
ITEM = (
    *_identifiers(*KINDS_OF_ITEM, "stock")[:-1],  # "stock" alone is a quantity
    *("iid", "sku", "asin", "parentasin", "isbn", "lineitemsku"),
)
RATING = ("rating", "ratings", "stars", "overall", "starrating", "bookrating", "reviewscore")
LABEL = ("score", "label", "liked")  # ratings too, where there is none of the above
EVENT = (
    *(
        word + end
        for word in ("event", "action", "behavior", "behaviour")
        for end in ("type", "", "name")
    ),
    *("interactiontype", "transactiontype", "orderstatus", "financialstatus", "status", "type"),
)
QUANTITY = (
    *("quantity", "qty", "units", "orderquantity", "quantityordered", "qtyordered"),
    *("itemquantity", "lineitemquantity", "productqty"),
)
_UNDONE = ("returned", "refunded", "cancelled", "canceled")
WAS_RETURNED = tuple(verb + word for word in _UNDONE for verb in ("", "is", "was"))
RETURNED_QUANTITY = tuple(
    name
    for word in (*_UNDONE, "return", "refund")
    for count in ("quantity", "qty", "units")
    for name in (count + word, word + count)
)
TIME = (
    *(event + when for when in ("timestamp", "datetime", "date", "time") for event in _EVENTS),
    *("createdat", "orderedat", "purchasedat", "ratedat", "ts"),
)
ORDER = (*_identifiers("order"), "ordernum", "orderref", "amazonorderid", "incrementid")
SPLIT = ("xlabel", "split")
TITLE = tuple(
    thing + word for word in ("title", "name") for thing in ("", "item", "product", "movie", "book")
)
LOG_NAMES = (*USER, *ITEM, *RATING, *LABEL, *TIME)
ROLES = ("user", "item", "rating", "split", "event", "quantity", "time", "weight")


def find_all(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The positions of the wanted names, most preferred first. An exact spelling beats a loose one."""
    keys, found = [key(name) for name in names], []
    for name in wanted:
        wanted_key = key(name)
        found += [at for at, own in enumerate(names) if own == name]
        found += [at for at, own in enumerate(keys) if own and own == wanted_key]
    return [*dict.fromkeys(found)]


def find(names: Sequence[str], wanted: Sequence[str]) -> int | None:
    return next(iter(find_all(names, wanted)), None)


def without_name_columns(names: Sequence[str], rivals: list[int]) -> list[int]:
    """Beside product_id, a column called product holds names, and so does username beside user_id."""
    keys = {column: key(names[column]) for column in rivals}
    return [
        column
        for column, own in keys.items()
        if not any(
            other != own and other.startswith(own.removesuffix("name")) for other in keys.values()
        )
    ]
