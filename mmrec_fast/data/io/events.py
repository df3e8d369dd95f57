"""What each row of the table `log` counts for, given its event, quantity and weight."""

import logging
import re
from collections.abc import Collection

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.tables import Reader, quoted
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

QUANTITY = "try_cast(quantity AS FLOAT)"
WEIGHT = "try_cast(weight AS FLOAT)"
# Events, as `columns.key` spells them, that undo a purchase, and that are merely no like.
_RETURNS = re.compile(
    "(order|item|product|purchase|wc)?(refund(s|ed)?|return(s|ed)?|cancel(l?ed|l?ation)?|chargeback)"
    "|voided|(un|dis)liked?|thumbsdown"
)
# Events that are likes but no purchases, so that they cannot make up for a return.
_BROWSING = re.compile(
    "(?!.*(purchase|order|buy|bought|paid)).*"
    "(view|click|impression|visit|search|select|detail|cart|basket|wishlist|fav|added).*"
    "|pv|addto.*|(begin|start)checkout|checkoutstarted|add(payment|shipping)info"
)
_REMOVALS = re.compile("removed?(from.*)?")
_MOST_LONE_REVERSALS = 0.2  # which are of purchases from before the log
_FEWEST_REVERSALS = 5  # for that share to be evidence against the order numbers


def is_return(event: str) -> bool:
    return _RETURNS.fullmatch(columns.key(event)) is not None


def _event_weights(reader: Reader, label: str, options: DataOptions) -> dict[str, float]:
    """For each event as it is spelt in the log: negative for a return, and 0 if it counts for nothing."""
    counts = reader.db.execute(
        "SELECT coalesce(event, ''), count(*) AS n FROM log GROUP BY 1 ORDER BY n DESC, 1"
    ).fetchall()
    given, weights = {columns.key(name): weight for name, weight in options.events.items()}, {}
    unlisted = []
    for event, count in counts:
        key = columns.key(event)
        weights[event] = given.get(
            key, -1 if is_return(event) else 0 if _REMOVALS.fullmatch(key) else 1
        )
        if key not in given and weights[event] > 0:
            unlisted.append((event, count))
    listing = ", ".join(f"{quoted(event)} ({count:,})" for event, count in unlisted[:8])
    flag = option("events")
    if given and unlisted:
        raise ValueError(
            f"{label}: these events have no weight: {listing}. "
            f"Give each one with {flag}, or 0 to leave it out."
        )
    if len({columns.key(event) for event, _ in unlisted}) > 1:
        log.warning(
            "These events all count as likes, equally: %s. Weigh them with %s.", listing, flag
        )
    return weights


def _void_order_condition(reader: Reader, factor: str) -> str:
    """SQL for whether a row with a status such as "cancelled" is that order itself, and so undoes no
    other. It is if no row with its order number bought the item."""
    reader.db.execute(
        f"""CREATE TABLE bought AS SELECT DISTINCT "user" AS buyer, order_id AS number, item AS product
        FROM log WHERE order_id IS NOT NULL AND {factor} > 0"""
    )
    return f"""{factor} < 0 AND coalesce({QUANTITY}, 0) >= 0 AND order_id IS NOT NULL
        AND NOT EXISTS (FROM bought WHERE buyer = log."user" AND number = order_id AND product = item)"""


def _warn_of_doubtful_statuses(reader: Reader, factor: str, is_void: str, heading: str) -> None:
    """If cancelled or refunded rows are the reversals of purchases, nearly all have a purchase beside
    them. Either reading of them gets a warning where that evidence is against it."""
    ((lone_unnumbered, lone_void, void_pairs),) = reader.db.execute(
        f"""WITH undone AS (
            SELECT "user", item, bool_or(order_id IS NULL) AS is_unnumbered, bool_or({is_void}) AS is_void
            FROM log WHERE {factor} < 0 GROUP BY ALL
        ), pairs AS (
            SELECT *, NOT EXISTS (
                FROM log WHERE log."user" = undone."user" AND log.item = undone.item AND {factor} > 0
            ) AS is_lone FROM undone
        )
        SELECT avg(is_lone::INT) FILTER (is_unnumbered), avg(is_lone::INT) FILTER (is_void),
            count(*) FILTER (is_void) FROM pairs"""
    ).fetchall()
    if void_pairs >= _FEWEST_REVERSALS and lone_void <= _MOST_LONE_REVERSALS:
        log.warning(
            "The cancelled or refunded rows of column %s have order numbers of their own, so they undo "
            "no other purchase. If they are returns of earlier ones, give them a weight of -1 with %s.",
            quoted(heading),
            option("events"),
        )
    if _MOST_LONE_REVERSALS < (lone_unnumbered or 0) < 1:
        log.warning(
            "With no order numbers, a cancelled or refunded row of column %s undoes the user's earlier "
            "purchase of the item. If each row is an order of its own, add a column order_id.",
            quoted(heading),
        )


def weigh_rows(
    reader: Reader, roles: Collection[str], event_heading: str, label: str, options: DataOptions
) -> dict[str, str]:
    """Drops the rows that count for nothing, and returns SQL for the `quantities`, `weights` and
    `browsed` of the others, if there are any. `roles` are the columns that have values."""
    if options.events and "event" not in roles:
        raise ValueError(
            f"{label}: the events have weights, but no column. Name it with {option('event_column')}."
        )
    weight = f"coalesce({WEIGHT}, 1)" if "weight" in roles else "1"
    values, is_void = {}, "false"
    if "event" in roles:
        weights = _event_weights(reader, label, options)
        browsing = [w > 0 and bool(_BROWSING.fullmatch(columns.key(e))) for e, w in weights.items()]
        reader.db.execute(
            "CREATE TABLE events AS SELECT unnest(?::VARCHAR[]) AS name, unnest(?::FLOAT[]) AS factor, "
            "unnest(?::BOOLEAN[]) AS browsing",
            [[*weights], [*map(float, weights.values())], browsing],
        )
        if any(browsing):
            values["browsed"] = "coalesce(event, '') IN (SELECT name FROM events WHERE browsing)"
        factor = "(SELECT factor FROM events WHERE name = coalesce(event, ''))"
        names_returns = any(weight < 0 for weight in options.events.values())
        if columns.key(event_heading).endswith(("status", "state")) and not names_returns:
            is_void = _void_order_condition(reader, factor)
            _warn_of_doubtful_statuses(reader, factor, is_void, event_heading)
        weight = f"(CASE WHEN {factor} < 0 THEN -1 ELSE {factor} * {weight} END)"
    elif "weight" not in roles:
        return {"quantities": f"coalesce({QUANTITY}, 'nan')"} if "quantity" in roles else {}

    total = reader.value("SELECT count(*) FROM log")
    dropped = reader.value(f"DELETE FROM log WHERE {weight} = 0")
    report_dropped(
        dropped, "rows with a weight of 0, or that only remove an item from a list", of=total
    )
    if dropped == total:
        raise ValueError(f"{label}: every row has a weight of 0")
    # A return of no stated quantity returns everything.
    returned = f"-abs(coalesce(nullif({QUANTITY}, 0), 'inf'))"
    values["quantities"] = f"""(CASE WHEN {is_void} THEN 0 WHEN {weight} < 0 THEN {returned}
        ELSE coalesce({QUANTITY}, 'nan') END)::FLOAT"""
    return values | ({"weights": f"{weight}::FLOAT"} if options.events or "weight" in roles else {})
