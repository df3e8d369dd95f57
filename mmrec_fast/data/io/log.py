"""Reads an interaction log: parses its rows' values and numbers the IDs."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.ids import canonical_id, in_order, require_unrounded
from mmrec_fast.data.interactions import SPLIT_LABELS, Interactions, report_share
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.dates import LIKE_A_DATE, date_reading, require_one_unit
from mmrec_fast.data.io.events import QUANTITY, WEIGHT, weigh_rows
from mmrec_fast.data.io.item_properties import require_no_item_properties
from mmrec_fast.data.io.log_rows import gather_rows
from mmrec_fast.data.io.overlaps import drop_overlaps
from mmrec_fast.data.io.returned_columns import mark_copies_as_returned, with_return_rows
from mmrec_fast.data.io.roles import with_earlier_columns
from mmrec_fast.data.io.sources import Source
from mmrec_fast.data.io.tables import Reader, Table, as_number, quoted, text_array
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

_RATING = f"""coalesce(try_cast(rating AS FLOAT), {as_number("rating", "FLOAT")},
    CASE lower(rating) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END)"""
_SPLIT = (
    "CASE lower(split) "
    + " ".join(f"WHEN '{name}' THEN {number}" for name, number in SPLIT_LABELS.items())
    + " END::TINYINT"
)
_LIST_SEPARATOR = r"[\s,;|]+"
_NAMES_RATINGS = re.compile(r"rating|review|^u\.data$", re.IGNORECASE)


def _numbered(reader: Reader, role: str, label: str) -> list[str]:
    """The distinct IDs in order. The table <role>_ids is left with the number of each spelling."""
    spellings = (
        reader.db.execute(f'SELECT DISTINCT "{role}" AS id FROM log').fetchnumpy()["id"].tolist()
    )
    canonical = [canonical_id(spelling) for spelling in spellings]
    ids = in_order(set(canonical))
    require_unrounded(ids, label)
    if ids[-1].startswith('{"'):
        raise ValueError(f"{label}: the {role} must be an ID, got the object {quoted(ids[-1])}")
    numbers = {name: number for number, name in enumerate(ids)}
    coded = np.array([numbers[name] for name in canonical], dtype=np.int32)
    reader.db.register(f"{role}_ids", {"id": text_array(spellings), "n": coded})
    return ids


def _require_single_items(item_ids: list[str], one_row_per_user: bool, label: str) -> None:
    """Lists show by sharing their parts. A key of several parts does too, but it has no brackets,
    always has as many parts, and does not come once per user."""
    cells = item_ids[:: 1 + len(item_ids) // 10_000]
    lists = [re.split(_LIST_SEPARATOR, cell.strip("[]")) for cell in cells]
    parts = [part for cell in lists for part in cell if cell != [""]]
    numbered = all(re.search(r"\d", part) for part in parts)
    are_words = all(re.fullmatch(r"['\"]?\w[\w.-]*['\"]?", part) for part in parts)
    has_list_form = are_words and (numbered or not any(re.search(r"\w \w", cell) for cell in cells))
    mostly_several = 2 * sum(len(cell) > 1 for cell in lists) > len(cells) >= 3
    like_a_key = (
        len({*map(len, lists)}) == 1 and not one_row_per_user and not cells[0].startswith("[")
    )
    if has_list_form and mostly_several and not like_a_key and len(parts) >= 1.5 * len(set(parts)):
        separator = re.findall(_LIST_SEPARATOR, cells[-1]) or [" "]
        raise ValueError(
            f"{label}: an item such as {quoted(cells[-1])} looks like a list of items. If it is, give "
            f"the separator, {quoted(separator[0].strip() or ' ')}, with {option('item_separator')}. "
            f"If it is one ID, pass {option('item_separator', 'none')}."
        )


def _require_likely_ids(ids: list[str], column: str, label: str) -> None:
    """For a column that was taken for its place alone."""
    sample = ids[:: 1 + len(ids) // 1000]
    for pattern, what in ((LIKE_A_DATE, "dates"), (r"-?\d*\.\d+$", "fractions")):
        if 2 * sum(bool(re.match(pattern, name)) for name in sample) > len(sample):
            raise ValueError(
                f"{label}: column {column} holds {what}, such as {quoted(ids[-1])}, and so hardly IDs. "
                f"Name the columns by number, with {option('user_column')} and {option('item_column')}."
            )


def _warn_of_guests(users: np.ndarray, user_ids: list[str]) -> None:
    rows = np.bincount(users)
    if len(rows) >= 20 and rows.max() > max(len(users) // 10, 10 * int(np.sort(rows)[-2])):
        log.warning(
            "The user %s has %.0f%% of the rows. If that ID stands for all guests, leave it blank.",
            quoted(user_ids[rows.argmax()]),
            100 * rows.max() / len(users),
        )


def _value_columns(
    reader: Reader, has: Collection[str], event_heading: str, label: str, options: DataOptions
) -> dict[str, str]:
    """SQL for each optional field of `Interactions`, given the roles that the log `has` values for."""
    if "user" not in has:
        raise ValueError(f"{label} has no row with both a user and an item")
    for role, value, expected in (
        ("rating", _RATING, "a number"),
        ("quantity", QUANTITY, "a number"),
        ("weight", WEIGHT, "a number"),
        ("split", _SPLIT, "0, 1, 2, train, valid or test"),
    ):
        unread = f"{role} IS NOT NULL AND NOT coalesce(isfinite({value}), false)"
        if (bad := reader.value(f"SELECT {role} FROM log WHERE {unread} LIMIT 1")) is not None:
            raise ValueError(
                f"{label}: a {role} must be {expected}, got {quoted(bad)}. "
                f"To ignore the column, pass {option(f'{role}_column', 'none')}."
            )
    values = weigh_rows(reader, has, event_heading, label, options)
    if "rating" in has:
        values["ratings"] = f"coalesce({_RATING}, 'nan')"
    if "time" in has:
        time = date_reading(reader.db, "time", "log", label, options.date_format)
        values["times"] = f"coalesce({time}, '-inf')"
    if "split" in has:
        values["splits"] = _SPLIT
    return values


def read_interactions(
    reader: Reader,
    sources: Sequence[Source],
    options: DataOptions,
    item_table: Table | None,
    earlier: Mapping[str, Any],
) -> Interactions:
    """Every usable row, in no set order. An `item_table` helps to choose between two item columns.

    `earlier` is another log's `DataOptions.log_reading`. It applies as far as this log has its columns
    and the `options` are silent.
    """
    options = replace(
        options,
        item_separator=options.item_separator or earlier.get("item_separator"),
        date_format=options.date_format or earlier.get("date_format"),
    )
    db = reader.db
    table, roles = gather_rows(reader, sources, options, item_table, earlier)
    if "event" in roles:
        options = replace(options, events={**earlier.get("events", {}), **options.events})
    label = table.label + (f" and {len(sources) - 1:,} more" if len(sources) > 1 else "")
    event_heading = table.names[roles["event"]] if "event" in roles else ""
    filled = [role for role in columns.ROLES if reader.value(f'SELECT count("{role}") FROM log')]
    values = _value_columns(reader, filled, event_heading, label, options)
    if reader.value("SELECT bool_or(came_back) FROM log"):
        filled.append("returned")
        values["came_back"] = "coalesce(came_back, false)"
        if len(sources) > 1:
            mark_copies_as_returned(reader)
    if len(sources) > 1 and "times" in values:
        drop_overlaps(reader, values["times"], _RATING)
    if "quantity" in filled:
        values["written_quantities"] = f"coalesce({QUANTITY}, 'nan')"
    user_ids, item_ids = _numbered(reader, "user", label), _numbered(reader, "item", label)
    arrays = db.execute(
        f"""SELECT user_ids.n AS users, item_ids.n AS items
            {"".join(f", {sql} AS {name}" for name, sql in values.items())}
        FROM log JOIN user_ids ON log."user" = user_ids.id::VARCHAR
            JOIN item_ids ON item = item_ids.id::VARCHAR"""
    ).fetchnumpy()
    db.execute("DROP TABLE log")
    written_quantities = arrays.pop("written_quantities", None)
    came_back = arrays.pop("came_back", None)

    for role, ids in (("user", user_ids), ("item", item_ids)):
        if not (table.has_header or getattr(options, f"{role}_column") or earlier):
            _require_likely_ids(ids, table.names[roles[role]], label)
    one_row_per_user = len(arrays["users"]) == len(user_ids)
    if options.item_separator is None:
        _require_single_items(item_ids, one_row_per_user, label)
    by_position = not table.has_header and options.user_column is None
    if by_position and one_row_per_user and len(user_ids) >= 5 and len(table.names) > 2:
        raise ValueError(
            f"{label}: column {table.names[roles['user']]} has a different value in every row, so it "
            f"looks like a row number and not a user. Name the columns by number, with "
            f"{option('user_column')} and {option('item_column')}."
        )
    if "times" in arrays and "epoch(" not in values["times"]:  # they were numbers in the file
        require_one_unit(arrays["times"], label)
    if "times" in arrays:
        undated, total = int(np.isneginf(arrays["times"]).sum()), len(arrays["times"])
        report_share(
            undated, total, "%s rows have no date, so they count as the oldest", f"{undated:,}"
        )
    _warn_of_guests(arrays["users"], user_ids)
    log.info("IDs look like user %s and item %s", quoted(user_ids[0]), quoted(item_ids[0]))
    # A file's name is evidence of what a column without a header holds.
    is_certain = (
        table.has_header or options.rating_column or _NAMES_RATINGS.search(Path(table.label).name)
    )
    rows = Interactions(
        user_ids,
        item_ids,
        roles=tuple(filled),
        item_heading=table.names[roles["item"]] if table.has_header else "",
        guessed_rating_column=""
        if is_certain or "rating" not in roles
        else table.names[roles["rating"]],
        **{name: np.asarray(array) for name, array in arrays.items()},
    )
    headings = {role: table.names[column] for role, column in roles.items()}
    named = with_earlier_columns(options, earlier, table)
    require_no_item_properties(rows, written_quantities, headings, named, label)
    return rows if came_back is None else with_return_rows(rows, came_back, named, label)
