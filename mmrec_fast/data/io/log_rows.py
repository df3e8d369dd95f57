"""Gathers the usable rows of a log's files in one table, as text."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.ids import NULLS
from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.formats import open_table
from mmrec_fast.data.io.numbers import plain_numbers
from mmrec_fast.data.io.returned_columns import came_back_condition, returned_columns
from mmrec_fast.data.io.roles import find_roles, with_earlier_columns
from mmrec_fast.data.io.shopify import is_order_export, with_shared_cells
from mmrec_fast.data.io.sources import Source
from mmrec_fast.data.io.tables import Reader, Table, quoted, unless_null
from mmrec_fast.data.io.totals import without_totals
from mmrec_fast.data.io.unread_returns import require_no_unread_returns
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)


def _require_exact_floats(reader: Reader, table: Table, column: int) -> None:
    largest = f"SELECT max(abs(c{column})) FROM {table.relation} WHERE isfinite(c{column})"
    if table.types[column] == "FLOAT" and (reader.value(largest) or 0) > 2**24:
        raise ValueError(
            f"{table.label}: column {quoted(table.names[column])} is float32, which has rounded its "
            "IDs above 16,777,216. Export it again, as text or as integers."
        )


def _item_cells(table: Table, column: int, separator: str | None) -> str:
    """SQL for the items of a row, of which there may be several."""
    if table.types[column].endswith("]"):
        return f"unnest(c{column})::VARCHAR"
    if separator is None and table.names[column].endswith(":token_seq"):
        separator = " "
    if separator in (None, "none"):
        return table.text(column)
    escaped = str(separator).replace("'", "''")
    return f"""nullif(trim(unnest(split({table.text(column)}, '{escaped}')), ' []"'''), '')"""


def _without_decimals(cell: str) -> str:
    """SQL for an ID such as 11.0 as 11, so that rows of different files can be compared."""
    whole = rf"regexp_replace({cell}, '^(-?[0-9]+)\.0+$', '\1')"
    return f"CASE WHEN contains({cell}, '.0') THEN {whole} ELSE {cell} END"


def _order_column(table: Table, roles: Mapping[str, int], is_part: bool) -> int | None:
    """Order numbers matter only beside events, and among several files."""
    if "event" not in roles and not is_part:
        return None
    return columns.find(table.names, ["name"] if is_order_export(table) else columns.ORDER)


def _append_rows(
    reader: Reader,
    table: Table,
    roles: dict[str, int],
    split: int | None,
    options: DataOptions,
    *,
    returned: list[int],
    part: int | None,
) -> None:
    """Appends a file's usable rows to the table `log`, as text. `returned` are its `returned_columns`.
    `part` is the file's number, or None if it is the whole log."""
    filled = reader.value(f"SELECT count(*) {table.filled_rows()}")
    if len(table.ragged) > max(2, filled // 10) or (table.ragged and not filled):
        raise ValueError(
            f"{table.label}: {len(table.ragged):,} rows, such as line {table.ragged[0][0]:,}, do not have "
            f"{len(table.names)} cells. Put quotes around cells that hold the separator."
        )
    if table.ragged and all(re.fullmatch(r"\d+:", first) for _, first in table.ragged):
        raise ValueError(
            f"{table.label}: lines such as {quoted(table.ragged[0][1])} seem to name the item of the "
            "rows below them, as in the Netflix Prize. Put the item in every row."
        )
    for role in ("user", "item"):
        _require_exact_floats(reader, table, roles[role])
    cells = {role: table.text(roles.get(role)) for role in columns.ROLES}
    cells["item"] = _item_cells(table, roles["item"], options.item_separator)
    for role in sorted(roles.keys() & {"quantity", "weight"}):
        cells[role] = plain_numbers(reader, table, roles, role, is_whole_log=part is None)
    if split is not None:
        cells["split"] = f"'{split}'"
    elif "split" in roles:
        cells["split"] = f"coalesce({cells['split']}, '')"  # a blank is an error, and not no split
    values = {role: unless_null(f'"{role}"', (*NULLS, "-")) for role in cells} | {"split": "split"}
    values |= {role: unless_null(f'"{role}"') for role in ("user", "item")}
    headings = {
        role: table.names[roles[role]] if table.has_header else "" for role in ("user", "item")
    }
    as_roles = ", ".join(f'{cell} AS "{role}"' for role, cell in cells.items())
    order = table.text(_order_column(table, roles, is_part=part is not None))
    values["order_id"] = unless_null("order_id")
    inserted = values | {
        role: _without_decimals(values[role]) for role in ("user", "item", "order_id")
    }
    came_back = came_back_condition(reader, table, returned, cells["quantity"])
    kept = reader.value(
        f"""INSERT INTO log SELECT {", ".join(inserted.values())}, came_back, $part
        FROM (SELECT {as_roles}, {order} AS order_id, {came_back} AS came_back FROM {table.relation})
        WHERE {values["user"]} IS NOT NULL AND {values["item"]} IS NOT NULL
            AND ("user" <> $user OR item <> $item) AND NOT (prefix("user", '---') AND prefix(item, '---'))""",
        headings | {"part": part},
    )
    total = filled + len(table.ragged)
    read = [*roles.items(), *(("returned", column) for column in returned)]
    found = ", ".join(f"{role} = {quoted(table.names[column])}" for role, column in read)
    log.info("Read %s rows from %s: %s", f"{total:,}", table.label, found)
    report_dropped(len(table.ragged), f"rows without {len(table.names)} cells", of=total)
    report_dropped(
        max(0, filled - kept),
        "rows with a blank ID or a null, such as guests' orders, or that repeat the header",
        of=total,
    )


def gather_rows(
    reader: Reader,
    sources: Sequence[Source],
    options: DataOptions,
    item_table: Table | None,
    earlier: Mapping[str, Any],
) -> tuple[Table, dict[str, int]]:
    """Makes the table `log`, with a column for each role. It returns the first file's table and roles,
    which files with the same columns follow."""
    texts = ", ".join(f"{quoted(role)} VARCHAR" for role in columns.ROLES)
    reader.db.execute(f"CREATE TABLE log ({texts}, order_id VARCHAR, came_back BOOL, part INT)")
    expected = [options.user_column, options.item_column, *columns.LOG_NAMES]
    expected += [earlier.get("user_column"), earlier.get("item_column")]
    first = None
    for number, (content, split) in enumerate(sources):
        table = open_table(reader, content, expected, as_lists=first[0].is_lists if first else None)
        table = with_shared_cells(reader, table)
        named = with_earlier_columns(options, earlier, table)
        is_alike = first is not None and table.names == first[0].names
        roles = first[1] if first and is_alike else find_roles(reader, table, named, item_table)
        table = without_totals(reader, table, (roles["user"], roles["item"]))
        returned = returned_columns(reader, table, roles, named)
        used = {*roles.values(), *returned, _order_column(table, roles, is_part=len(sources) > 1)}
        unused = [name for column, name in enumerate(table.names) if column not in used]
        if unused and not is_alike:
            log.info("Columns that are not used: %s", ", ".join(map(quoted, unused[:20])))
        if first and split is None and (odd := roles.keys() ^ first[1].keys()):
            raise ValueError(
                f"only one of {first[0].label} and {table.label} has a {min(odd)} column. If they are "
                f"parts of one log, pass {option(f'{min(odd)}_column', 'none')}."
            )
        require_no_unread_returns(reader, table, roles, named)
        part = number if len(sources) > 1 else None
        _append_rows(reader, table, roles, split, options, returned=returned, part=part)
        reader.close(table)
        first = first or (table, roles)
    assert first is not None
    return first
