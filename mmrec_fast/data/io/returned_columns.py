"""Columns that say whether a row's own purchase came back, such as `returned` or `qty_refunded`."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.interactions import Interactions
from mmrec_fast.data.io import columns
from mmrec_fast.data.io.tables import Reader, Table, as_number
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)

# Most of a library's loans are returned, and are likes all the same.
_MOST_RETURNED, _FEWEST_ROWS = 0.5, 20


def _number(table: Table, column: int) -> str:
    """SQL for the size of a cell's number, which is 0 if it has none."""
    number = f"abs({as_number(table.text(column))})"
    return f"if(isfinite({number}), {number}, 0)"


def _is_flag(reader: Reader, table: Table, column: int) -> bool:
    """Whether it says yes or no. A column called `refunded` may also hold sums of money."""
    if columns.key(table.names[column]) in columns.RETURNED_QUANTITY:
        return False
    is_amount = f"{_number(table, column)} NOT IN (0, 1)"
    return not reader.value(f"SELECT 1 FROM {table.relation} WHERE {is_amount} LIMIT 1")


def returned_columns(
    reader: Reader, table: Table, roles: Mapping[str, int], options: DataOptions
) -> list[int]:
    if options.returned_column == "none":
        return []
    if options.returned_column is not None:
        return [table.find("returned", "returned_column", options.returned_column, ())]
    flags = columns.find_all(table.names, columns.WAS_RETURNED)
    found = columns.find_all(table.names, columns.RETURNED_QUANTITY)
    found += [column for column in flags if _is_flag(reader, table, column)]
    return [column for column in found if column not in roles.values()]


def came_back_condition(reader: Reader, table: Table, returned: list[int], quantity: str) -> str:
    """SQL for whether the `returned` columns cover all that a row bought. `quantity` is SQL for the
    row's quantity, as text."""
    if not returned:
        return "NULL::BOOL"
    conditions, cancelled, sent_back = [], ["0"], ["0"]
    for column in returned:
        number = _number(table, column)
        if _is_flag(reader, table, column):
            is_yes = f"lower({table.text(column)}) IN ('true', 't', 'yes', 'y')"
            conditions.append(f"{number} = 1 OR {is_yes}")
        else:
            is_cancelled = "cancel" in columns.key(table.names[column])
            (cancelled if is_cancelled else sent_back).append(number)
    # What is returned is refunded too, so only a cancelled quantity adds to another.
    undone = f"greatest({', '.join(cancelled)}) + greatest({', '.join(sent_back)})"
    conditions.append(f"{undone} >= coalesce(try_cast({quantity} AS DOUBLE), 1)")
    return f"coalesce({' OR '.join(conditions)}, false)"


def mark_copies_as_returned(reader: Reader) -> None:
    """Where exports overlap, only the later one knows that a purchase has come back since."""
    reader.db.execute(
        """UPDATE log SET came_back = true FROM (FROM log WHERE came_back) AS other
        WHERE (log."user", log.item, log.time) = (other."user", other.item, other.time)
            AND log.order_id IS NOT DISTINCT FROM other.order_id
            AND log.time IS NOT NULL AND log.part <> other.part"""
    )


def with_return_rows(
    rows: Interactions, came_back: np.ndarray, options: DataOptions, label: str
) -> Interactions:
    """With a return beside each purchase that came back. A pair that has rows for its returns already
    is left to those, so that no return counts twice."""
    keys = rows.pair_keys()
    quantities = np.full(len(rows), np.nan, np.float32)
    if rows.quantities is not None:
        quantities = rows.quantities.copy()
    is_purchase = rows.is_positive() & (True if rows.browsed is None else ~rows.browsed)
    came_back = came_back & is_purchase & ~np.isin(keys, keys[quantities < 0])
    count, purchases = int(came_back.sum()), int(is_purchase.sum())
    if not count:
        return rows
    is_doubtful = purchases >= _FEWEST_ROWS and count > _MOST_RETURNED * purchases
    if is_doubtful and options.returned_column is None:
        raise ValueError(
            f"{label}: {count / purchases:.0%} of the purchases are marked as returned. If they are "
            f"likes all the same, as loans are, pass {option('returned_column', 'none')}. If they are "
            f"not, name the column that marks them with {option('returned_column')}."
        )
    log.info("%s purchases are marked as returned in full", f"{count:,}")
    # A purchase of no stated quantity counts as one, so that its return cancels no other.
    quantities[np.isin(keys, keys[came_back]) & np.isnan(quantities)] = 1
    with_copies = np.concatenate([np.arange(len(rows)), np.flatnonzero(came_back)])
    signed = np.concatenate([quantities, -quantities[came_back]])
    return replace(rows.take(with_copies), quantities=signed)
