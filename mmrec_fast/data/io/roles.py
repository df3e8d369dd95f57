"""Which column of a log is which. Between two plausible columns, evidence decides, or it is an error."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.ids import canonical_id
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.dates import LIKE_A_DATE, date_reading, has_falls
from mmrec_fast.data.io.items import item_ids_in
from mmrec_fast.data.io.tables import Reader, Table, as_number, quoted
from mmrec_fast.data.options import DataOptions

_DATE_WORD = re.compile(r"time|date|epoch|unix|[\W_](ts|at)$", re.IGNORECASE)


def _ambiguous(table: Table, role: str, rivals: list[int], reason: str = "") -> ValueError:
    names = " or ".join(quoted(table.names[column]) for column in rivals)
    what = "date" if role == "time" else role
    return ValueError(
        f"{table.label}: the {what} could be column {names}{reason}. "
        f"Name it with {option(f'{role}_column')}."
    )


def _count_distinct(reader: Reader, table: Table, *chosen: int) -> int:
    cells = ", ".join(map(table.text, chosen))
    return reader.value(f"SELECT count(*) FROM (SELECT DISTINCT {cells} FROM {table.relation})")


def _equivalent(reader: Reader, table: Table, rivals: list[int]) -> bool:
    """Whether the columns correspond one to one, as an ID and its name do."""
    together = _count_distinct(reader, table, *rivals)
    return all(_count_distinct(reader, table, column) == together for column in rivals)


def _best_joining(
    reader: Reader, table: Table, rivals: list[int], item_table: Table, options: DataOptions
) -> list[int]:
    """Those of the columns with the largest share of their IDs in the item table."""
    shares = []
    for column in rivals:
        ids = {canonical_id(cell) for cell in reader.distinct(table, column)}
        known = item_ids_in(reader, item_table, options, heading=table.names[column])
        shares.append(len(ids & known) / max(1, len(ids)))
    return [column for column, share in zip(rivals, shares, strict=True) if share == max(shares)]


def _id_column(
    reader: Reader, table: Table, role: str, item_table: Table | None, options: DataOptions
) -> int:
    usual = columns.USER if role == "user" else columns.ITEM
    preferred = table.find(role, f"{role}_column", None, usual)
    rivals = columns.without_name_columns(table.names, columns.find_all(table.names, usual))
    if len(rivals) > 1 and role == "item" and item_table is not None:
        rivals = _best_joining(reader, table, rivals, item_table, options)
    keys = [columns.key(table.names[column]) for column in rivals]
    if sorted(keys) == ["asin", "parentasin"]:  # Amazon's 2023 metadata is by the parent
        return rivals[keys.index("parentasin")]
    if len(rivals) > 1 and not _equivalent(reader, table, rivals):
        raise _ambiguous(table, role, rivals)
    return preferred if preferred in rivals else rivals[0]


def _sole_column(reader: Reader, table: Table, role: str, rivals: list[int]) -> int | None:
    """Several columns will do only if they hold the same values."""
    differ = " OR ".join(
        f"{table.text(rivals[0])} IS DISTINCT FROM {table.text(other)}" for other in rivals[1:]
    )
    if differ and reader.value(f"SELECT count(*) FROM {table.relation} WHERE {differ}"):
        raise _ambiguous(table, role, rivals)
    return next(iter(rivals), None)


def _share(reader: Reader, table: Table, column: int, condition: str, rows: int = 1000) -> float:
    """Of a column's first filled cells, the share that meet a condition on `cell` or its `number`."""
    share = reader.value(
        f"""SELECT avg((({condition}) IS TRUE)::INT) FROM (
            SELECT {table.text(column)} AS cell, {as_number("cell")} AS number
            FROM {table.relation} WHERE cell IS NOT NULL LIMIT {rows})"""
    )
    return share or 0.0


def _holds_dates(reader: Reader, table: Table, column: int, numbers_from: float | None) -> bool:
    condition = f"regexp_matches(cell, '{LIKE_A_DATE}')"
    if numbers_from is not None:
        condition += f" OR number >= {numbers_from}"
    return _share(reader, table, column, condition) > 0.9


def _date_column(
    reader: Reader, table: Table, roles: dict[str, int], options: DataOptions
) -> int | None:
    free = [column for column in range(len(table.names)) if column not in roles.values()]
    named = [column for column in columns.find_all(table.names, columns.TIME) if column in free]
    unnamed = [
        column
        for column in free
        if column not in named
        and _holds_dates(
            reader, table, column, 1e7 if _DATE_WORD.search(table.names[column]) else None
        )
    ]
    if len(named) > 1:
        named = [column for column in named if _holds_dates(reader, table, column, 0)] or named[:1]
    if len(named) == 1 and not unnamed:
        return named[0]

    def varies(column: int) -> bool:
        """A birthday or a release date is the same in all of a user's rows, or of an item's."""
        return all(
            _count_distinct(reader, table, owner, column) > _count_distinct(reader, table, owner)
            for owner in (roles["user"], roles["item"])
        )

    rivals = [column for column in named if varies(column)]
    if not rivals:
        rivals = [column for column in unnamed if varies(column)]
        if named and rivals:
            raise _ambiguous(table, "time", named + rivals)
        rivals = rivals or named
    if len(rivals) < 2:
        return next(iter(rivals), None)
    finest = max(rivals, key=lambda column: _count_distinct(reader, table, column))
    if not all(
        _same_order(reader, table, finest, other, options) for other in rivals if other != finest
    ):
        raise _ambiguous(table, "time", rivals, ", which put the rows in different orders")
    return finest


def _same_order(reader: Reader, table: Table, fine: int, coarse: int, options: DataOptions) -> bool:
    """Whether one column's dates never fall as the other's rise, as with a day and its timestamp."""
    cells = (table.text(fine), table.text(coarse))
    try:
        first, second = (
            date_reading(reader.db, cell, table.relation, table.label, options.date_format)
            for cell in cells
        )
    except ValueError:
        return False
    dates = f"""WITH texts AS (SELECT DISTINCT {cells[0]} AS time, {cells[1]} AS other FROM {table.relation}),
        halfway AS (SELECT {first} AS a, other FROM texts)
        SELECT a, {second} AS b FROM (SELECT a, other AS time FROM halfway)"""
    return not has_falls(reader.db, dates)


def _by_position(reader: Reader, table: Table, taken: Collection[int]) -> dict[str, int]:
    """Without a header, a column among the first four may be a small rating, or a date."""
    roles: dict[str, int] = {}
    for column in range(table.first_column, min(table.first_column + 4, len(table.names))):
        if column in taken:
            continue
        if _share(reader, table, column, "abs(number) <= 10", rows=100_000) > 0.95:
            roles.setdefault("rating", column)
        elif _holds_dates(reader, table, column, 1e7):
            roles.setdefault("time", column)
    return roles


def with_earlier_columns(
    options: DataOptions, earlier: Mapping[str, Any], table: Table
) -> DataOptions:
    """With the columns that were named for an earlier log, where the table has them too."""
    named: dict[str, Any] = {}
    for keyword in (f"{role}_column" for role in (*columns.ROLES, "returned")):
        name = earlier.get(keyword)
        is_usable = name is not None and (
            name == "none" or columns.find(table.names, [name]) is not None
        )
        if is_usable and getattr(options, keyword) is None:
            named[keyword] = name
    return replace(options, **named)


def find_roles(
    reader: Reader, table: Table, options: DataOptions, item_table: Table | None
) -> dict[str, int]:
    """The column of each role that the table has. Columns that the options name come first."""
    given = {role: getattr(options, f"{role}_column") for role in columns.ROLES}
    roles = {
        role: table.find(role, f"{role}_column", name, ())
        for role, name in given.items()
        if name is not None and (name != "none" or role in ("user", "item"))
    }
    for position, role in enumerate(("user", "item"), table.first_column + 1):
        if role not in roles and table.has_header:
            roles[role] = _id_column(reader, table, role, item_table, options)
        elif role not in roles:
            roles[role] = table.find(role, f"{role}_column", None, [str(position)])
    if roles["user"] == roles["item"]:
        name = quoted(table.names[roles["user"]])
        raise ValueError(f"{table.label}: the user and the item are both in column {name}")

    def free(usual: tuple[str, ...]) -> list[int]:
        """A quantity that serves as the weight still shows the returns."""
        taken = [c for role, c in roles.items() if role != "weight" or usual != columns.QUANTITY]
        return [column for column in columns.find_all(table.names, usual) if column not in taken]

    guessed = {} if table.has_header else _by_position(reader, table, roles.values())
    for role in (role for role in columns.ROLES if role not in roles and given[role] is None):
        if not table.has_header:
            column = guessed.get(role)
        elif role == "time":
            column = _date_column(reader, table, roles, options)
        elif role == "rating":
            column = _sole_column(reader, table, role, free(columns.RATING) or free(columns.LABEL))
        elif role == "split":
            column = _sole_column(reader, table, role, free(columns.SPLIT))
        elif role == "weight":
            column = None
        else:
            column = next(iter(free(columns.EVENT if role == "event" else columns.QUANTITY)), None)
        if column is not None:
            roles[role] = column
    return {role: roles[role] for role in columns.ROLES if role in roles}
