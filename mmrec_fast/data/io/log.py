"""Reads an interaction log: finds its columns, drops unusable rows and numbers the IDs."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from mmrec_fast.data.interactions import SPLIT_LABELS, Interactions, in_order, report_dropped
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.dates import LIKE_A_DATE, time_expression
from mmrec_fast.data.io.formats import open_table
from mmrec_fast.data.io.tables import Reader, Table, quoted, text_array
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

_ABSENT = "('na', 'n/a', 'nan', 'null', 'none', 'nat', '#n/a', '-')"
_RATING = """coalesce(try_cast(rating AS FLOAT), try_cast(replace(rating, ',', '.') AS FLOAT),
    CASE lower(rating) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END)"""
_SPLIT = (
    "CASE lower(split) "
    + " ".join(f"WHEN '{name}' THEN {number}" for name, number in SPLIT_LABELS.items())
    + " END::TINYINT"
)


def _guess_roles(reader: Reader, table: Table, taken: Collection[int]) -> dict[str, int]:
    """Of the first four columns that are not taken: a rating if it is small, and a date."""
    roles: dict[str, int] = {}
    for column in sorted(set(range(min(4, len(table.names)))) - set(taken)):
        value = table.text(column)
        number = f"try_cast(replace({value}, ',', '.') AS DOUBLE)"
        ((rating, date),) = reader.db.execute(
            f"""SELECT avg((abs({number}) <= 10 IS TRUE)::INT) > 0.99,
                avg((({number} > 1e7) IS TRUE OR regexp_matches({value}, ?))::INT) > 0.9
            FROM {table.relation} WHERE {value} IS NOT NULL""",
            [LIKE_A_DATE],
        ).fetchall()
        if rating or date:
            roles.setdefault("rating" if rating else "time", column)
    return roles


def _roles(reader: Reader, table: Table, options: DataOptions) -> dict[str, int]:
    usual = {"user": columns.USER, "item": columns.ITEM, "rating": columns.RATING}
    usual |= {"time": columns.TIME, "split": columns.SPLIT}
    if not table.has_header:
        usual |= {"user": ("1",), "item": ("2",)}
    roles = {}
    for role, names in usual.items():
        given = getattr(options, f"{role}_column")
        wanted = columns.find(table.names, names) is not None if given is None else given != "none"
        if wanted or role in ("user", "item"):
            roles[role] = table.find(role, f"--{role}-column", given, names)
    if not table.has_header:
        guessed = _guess_roles(reader, table, roles.values())
        roles |= {
            role: at for role, at in guessed.items() if getattr(options, f"{role}_column") is None
        }
    if roles["user"] == roles["item"]:
        raise ValueError(
            f"{table.label}: the user and the item are both in column {quoted(table.names[roles['user']])}"
        )
    return roles


def _add_file(
    reader: Reader, source: Any, split: int | None, options: DataOptions
) -> tuple[str, str]:
    """Appends a file's usable rows to the table `log`, as text. Returns its label and item heading."""
    named = (options.user_column, options.item_column)
    table = open_table(
        reader, source, [*named, *columns.USER, *columns.ITEM, *columns.RATING, *columns.TIME]
    )
    roles = _roles(reader, table, options)
    user, item, rating, time, given = (
        table.text(roles.get(r)) for r in ("user", "item", "rating", "time", "split")
    )
    ((filled,),) = reader.db.execute(f"SELECT count(*) {table.filled_rows()}").fetchall()
    if len(table.ragged) > max(2, filled // 10) or (table.ragged and not filled):
        raise ValueError(
            f"{table.label}: {len(table.ragged):,} rows, such as line {table.ragged[0][0]:,}, do not have "
            f"{len(table.names)} cells. Put quotes around cells that hold the separator."
        )
    given = f"coalesce({given}, '')" if "split" in roles else "NULL"
    headings = {
        role: table.names[roles[role]] if table.has_header else "" for role in ("user", "item")
    }
    ((kept,),) = reader.db.execute(
        f"""INSERT INTO log
        SELECT u, i, if(lower(r) IN {_ABSENT}, NULL, r), if(lower(t) IN {_ABSENT}, NULL, t), s
        FROM (
            SELECT {user} AS u, {item} AS i, {rating} AS r, {time} AS t, coalesce($split, {given}) AS s
            FROM {table.relation}
        ) WHERE u IS NOT NULL AND i IS NOT NULL AND (u <> $user OR i <> $item)
            AND NOT (prefix(u, '---') AND prefix(i, '---'))""",
        {"split": None if split is None else str(split), **headings},
    ).fetchall()
    found = ", ".join(f"{role} = {quoted(table.names[column])}" for role, column in roles.items())
    log.info("Read %s rows from %s: %s", f"{filled + len(table.ragged):,}", table.label, found)
    report_dropped(len(table.ragged), f"rows without {len(table.names)} cells")
    report_dropped(filled - kept, "rows with a blank ID, or that repeat the header")
    reader.close(table)
    return table.label, headings["item"]


def _numbered(reader: Reader, column: str) -> list[str]:
    """The distinct IDs in order, which are also left in the table <column>_ids with their numbers."""
    found = reader.db.execute(f"SELECT DISTINCT {column} FROM log").fetchnumpy()[column]
    ids = in_order(found.tolist())
    reader.db.register(
        f"{column}_ids", {"id": text_array(ids), "n": np.arange(len(ids), dtype=np.int32)}
    )
    return ids


def read_interactions(
    reader: Reader, sources: Sequence[tuple[Any, int | None]], options: DataOptions
) -> Interactions:
    """Each source comes with the split that it holds, or None. Repeats are not yet merged."""
    db = reader.db
    db.execute(
        "CREATE TABLE log (u VARCHAR, i VARCHAR, rating VARCHAR, time VARCHAR, split VARCHAR)"
    )
    labels, headings = zip(
        *(_add_file(reader, *source, options) for source in sources), strict=True
    )
    label = " and ".join(labels)
    ((rows, *present),) = db.execute(
        "SELECT count(*), count(rating), count(time), count(split) FROM log"
    ).fetchall()
    if not rows:
        raise ValueError(f"{label} has no row with both a user and an item")
    for column, value, expected in (
        ("rating", _RATING, "a number"),
        ("split", _SPLIT, "0, 1, 2, train, valid or test"),
    ):
        unread = f"{column} IS NOT NULL AND NOT coalesce(isfinite({value}), false)"
        if bad := db.execute(f"SELECT {column} FROM log WHERE {unread} LIMIT 1").fetchone():
            raise ValueError(
                f"{label}: a {column} must be {expected}, got {quoted(bad[0])}. "
                f"To ignore the column, pass --{column}-column none."
            )
    time = time_expression(db, "log", label, options.date_format) if present[1] else "NULL"
    user_ids, item_ids = _numbered(reader, "u"), _numbered(reader, "i")
    values = {
        "ratings": f"coalesce({_RATING}, 'nan')",
        "times": f"coalesce({time}, '-inf')",
        "splits": _SPLIT,
    }
    extra = "".join(
        f", {sql} AS {name}" for (name, sql), n in zip(values.items(), present, strict=True) if n
    )
    arrays = db.execute(
        f"""SELECT u_ids.n AS users, i_ids.n AS items {extra}
        FROM log JOIN u_ids ON u = u_ids.id::VARCHAR JOIN i_ids ON i = i_ids.id::VARCHAR"""
    ).fetchnumpy()
    db.execute("DROP TABLE log")
    return Interactions(
        user_ids,
        item_ids,
        item_heading=headings[0],
        **{name: np.asarray(a) for name, a in arrays.items()},
    )
