"""A spreadsheet's row of totals. A row is one only if its name and its numbers both say so."""

from collections.abc import Iterable

from mmrec_fast.data.io.tables import Reader, Table, as_number

TOTAL = r"(?i)\b(total|sum)s?\b"


def totals_condition(reader: Reader, table: Table, id_columns: Iterable[int]) -> str:
    """SQL for whether a log's row holds totals. Such a row looks like any other only if the IDs are
    numbers, and were summed with the rest."""
    is_named = f"coalesce(regexp_matches({table.text(0)}, '{TOTAL}'), false)"
    if not reader.value(f"SELECT 1 FROM {table.relation} WHERE {is_named} LIMIT 1"):
        return "false"
    are_sums = []
    for column in id_columns:
        number = as_number(table.text(column))
        total = reader.value(
            f"""SELECT sum({number}) FROM {table.relation} WHERE isfinite({number}) AND NOT {is_named}
            HAVING sum({number}) > max({number})"""
        )
        if total is not None:
            # A spreadsheet keeps 15 digits.
            are_sums.append(f"abs({number} / '{total}'::DOUBLE - 1) < 1e-12")
    return f"{is_named} AND coalesce({' OR '.join(are_sums) or 'false'}, false)"
