"""Shopify's exports. They give the cells of an order, or of a product, on the first of its rows only."""

from dataclasses import replace

from mmrec_fast.data.io import columns
from mmrec_fast.data.io.tables import Reader, Table

# By a column that marks the kind of export: the column that groups its rows, and how the names of
# each row's own columns begin.
_EXPORTS = {
    "lineitemquantity": ("name", ("lineitem",)),
    "variantsku": ("handle", ("variant", "option")),
}


def with_shared_cells(reader: Reader, table: Table) -> Table:
    """With those cells on every row. Any other table is returned as it is."""
    keys = [columns.key(name) for name in table.names]
    found = [export for mark, export in _EXPORTS.items() if {mark, export[0]} <= {*keys}]
    if not found:
        return table
    group_key, own_prefixes = found[0]
    group = table.text(keys.index(group_key))
    cells, types = [], []
    for column, key in enumerate(keys):
        is_own, own = key.startswith(own_prefixes), table.text(column)
        shared = f"if({group} IS NULL, NULL, first_value({own} IGNORE NULLS) OVER rows_of_one)"
        cells.append(f"c{column}" if is_own else f"coalesce({own}, {shared}) AS c{column}")
        types.append(table.types[column] if is_own else "VARCHAR")
    name = reader.new_name()
    reader.db.execute(
        f"""CREATE TABLE {name} AS SELECT {", ".join(cells)}
        FROM (SELECT *, row_number() OVER () AS place FROM {table.relation})
        WINDOW rows_of_one AS (PARTITION BY {group} ORDER BY place
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
        ORDER BY place"""
    )
    reader.close(table)
    return replace(table, relation=name, types=types)
