"""Columns that say whether a row's own purchase was undone, such as `returned` or `qty_refunded`."""

import logging
from collections.abc import Mapping

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.tables import Reader, Table, quoted, unless_null

log = logging.getLogger(__name__)

_YES = "('1', '1.0', 'true', 't', 'yes', 'y')"
_NO = "('0', '0.0', 'false', 'f', 'no', 'n', '-')"
# Nearly all of a library's loans are returned, and are likes all the same.
_MOST_RETURNED, _FEWEST_ROWS = 0.75, 20


def _is_yes_or_no(reader: Reader, table: Table, column: int) -> bool:
    """A column called `refunded` may also hold sums of money, or dates."""
    cell = f"lower({unless_null(table.text(column))})"
    is_other = f"{cell} NOT IN {_YES} AND {cell} NOT IN {_NO}"
    return not reader.value(f"SELECT 1 FROM {table.relation} WHERE {is_other} LIMIT 1")


def returned_columns(reader: Reader, table: Table, roles: Mapping[str, int]) -> list[int]:
    """The columns of returned quantities, and those that say yes or no."""
    if not table.has_header:
        return []
    flags = columns.find_all(table.names, columns.WAS_RETURNED)
    found = columns.find_all(table.names, columns.RETURNED_QUANTITY)
    found += [column for column in flags if _is_yes_or_no(reader, table, column)]
    return [column for column in found if column not in roles.values()]


def undone_condition(reader: Reader, table: Table, returned: list[int], quantity: str) -> str:
    """SQL for whether one of the `returned` columns undoes all that a row bought. `quantity` is SQL
    for the row's quantity, as text."""
    bought, conditions = f"coalesce(try_cast({quantity} AS FLOAT), 1)", []
    for column in returned:
        heading, cell = table.names[column], table.text(column)
        undoes_all = f"abs(try_cast(replace({cell}, ',', '.') AS FLOAT)) >= {bought}"
        if columns.key(heading) in columns.WAS_RETURNED:
            undoes_all = f"lower({cell}) IN {_YES}"
        conditions.append(f"coalesce({bought} > 0 AND {undoes_all}, false)")
        undone, total = reader.value(
            f"SELECT [count(*) FILTER ({conditions[-1]}), count(*)] {table.filled_rows()}"
        )
        if total >= _FEWEST_ROWS and undone > _MOST_RETURNED * total:
            raise ValueError(
                f"{table.label}: column {quoted(heading)} would undo {undone / total:.0%} of the "
                f"purchases. To count them as likes, pass {option('quantity_column', 'none')}, or "
                "rename that column."
            )
        log.info("Column %s undoes the purchase in %s rows", quoted(heading), f"{undone:,}")
    return " OR ".join(conditions) or "false"
