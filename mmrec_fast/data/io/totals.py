"""A spreadsheet's rows of totals in a log. Most have a blank ID, and are dropped for that. They look
like any other row only if the IDs are numbers, and were summed with the rest."""

from collections.abc import Sequence
from dataclasses import replace

from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io.tables import Reader, Table, as_number, unless_null

# Excel calls the subtotal of user 101 "101 Total".
_LABEL = r"(?i)\s*((grand|sub|\d+)[ _-]?)?(total|sum)s?\W*"


def _has_label(table: Table, *columns: int) -> str:
    """SQL for whether a row has a label such as "Total" in one of these columns."""
    matches = [
        f"regexp_full_match(c{column}, '{_LABEL}')"
        for column in sorted(set(columns))
        if table.types[column] == "VARCHAR"
    ]
    return f"coalesce({' OR '.join(matches) or 'false'}, false)"


def _is_sum_or_label(reader: Reader, table: Table, column: int, has_label: str) -> str:
    """SQL for whether a cell is the sum of the other rows' IDs, or a label among numbers."""
    number = as_number(table.text(column))
    ((total, largest, are_all_numbers),) = reader.db.execute(
        f"""SELECT sum(number), max(number), count(number) = count(cell) FROM (
            SELECT {unless_null(table.text(column))} AS cell, {as_number("cell")} AS parsed,
                if(isfinite(parsed), parsed, NULL) AS number
            FROM {table.relation} WHERE NOT {has_label})"""
    ).fetchall()
    if total is None:
        return "false"
    # A spreadsheet keeps only 15 digits.
    is_sum = f"abs({number} / '{total}'::DOUBLE - 1) < 1e-12" if total > largest else "false"
    return f"{is_sum} OR {_has_label(table, column)}" if are_all_numbers else is_sum


def without_totals(reader: Reader, table: Table, id_columns: Sequence[int]) -> Table:
    """A user may be called Sum, so a label in the first cell or in an ID's is not enough alone."""
    has_label = _has_label(table, 0, *id_columns)
    if not reader.value(f"SELECT 1 FROM {table.relation} WHERE {has_label} LIMIT 1"):
        return table
    evidence = " OR ".join(
        _is_sum_or_label(reader, table, column, has_label) for column in id_columns
    )
    is_totals = f"{has_label} AND coalesce({evidence}, false)"
    if not (count := reader.value(f"SELECT count(*) FROM {table.relation} WHERE {is_totals}")):
        return table
    report_dropped(count, "rows of totals")
    name = reader.new_name()
    reader.db.execute(f"CREATE TABLE {name} AS FROM {table.relation} WHERE NOT ({is_totals})")
    reader.close(table)
    return replace(table, relation=name)
