"""Shopify's exports. They give the cells of an order, or of a product, on the first of its rows only."""

import logging
from dataclasses import replace

from mmrec_fast.data.io import columns
from mmrec_fast.data.io.tables import Reader, Table, unless_null

log = logging.getLogger(__name__)

# Each key lists the columns by which an export is known, and the first of them groups its rows. Each
# value lists the prefixes of the columns that belong to a single row, and so are never filled in.
_ORDERS = ("name", "financialstatus", "lineitemquantity")
_EXPORTS = {_ORDERS: ("lineitem",), ("handle", "variantsku"): ("variant", "option")}


def is_order_export(table: Table) -> bool:
    """Its column Name then holds the order numbers."""
    return {*_ORDERS} <= {*map(columns.key, table.names)}


def with_shared_cells(reader: Reader, table: Table) -> Table:
    """With those cells on every row, and without the rows that only add an image to a product. Any
    other table is returned as it is."""
    keys = [columns.key(name) for name in table.names]
    marks = next((marks for marks in _EXPORTS if {*marks} <= {*keys}), None)
    if marks is None:
        return table
    log.info("%s is a Shopify export, so later rows take their first row's cells", table.label)
    texts = [unless_null(table.text(column)) for column in range(len(keys))]
    group, own_prefixes = texts[keys.index(marks[0])], _EXPORTS[marks]
    own_cells = [
        text for text, key in zip(texts, keys, strict=True) if key.startswith(own_prefixes)
    ]
    cells, types = [], []
    for column, key in enumerate(keys):
        is_own, own = key.startswith(own_prefixes), texts[column]
        if key == "financialstatus" and "cancelledat" in keys:  # it may still say "pending"
            own = f"if({texts[keys.index('cancelledat')]} IS NULL, {own}, 'cancelled')"
        shared = f"if({group} IS NULL, NULL, first_value({own} IGNORE NULLS) OVER rows_of_one)"
        cells.append(f"c{column}" if is_own else f"coalesce({own}, {shared}) AS c{column}")
        types.append(table.types[column] if is_own else "VARCHAR")
    name = reader.new_name()
    reader.db.execute(
        f"""CREATE TABLE {name} AS SELECT {", ".join(cells)}
        FROM (SELECT *, row_number() OVER () AS place,
            coalesce({", ".join(own_cells)}) IS NOT NULL AS has_own_cells FROM {table.relation})
        WINDOW rows_of_one AS (PARTITION BY {group} ORDER BY place
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
        QUALIFY has_own_cells OR place = min(place) OVER rows_of_one
        ORDER BY place"""
    )
    reader.close(table)
    return replace(table, relation=name, types=types)
