"""Quantities and weights as people write them, with a point or a comma for decimals and thousands."""

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.io.tables import Reader, Table, quoted

_MARKS = {",": "comma", ".": "point"}


def _may_have_returns(reader: Reader, table: Table, roles: dict[str, int]) -> bool:
    if roles.keys() & {"event", "weight"}:
        return True
    is_negative = f"prefix({table.text(roles['quantity'])}, '-')"
    return bool(reader.value(f"SELECT 1 FROM {table.relation} WHERE {is_negative} LIMIT 1"))


def plain_numbers(
    reader: Reader, table: Table, roles: dict[str, int], role: str, *, is_whole_log: bool
) -> str:
    """SQL for a role's cells as text, with a decimal point and no thousands separator.

    A cell such as 1,200 is read as the column's other cells show. If they leave a doubt, that is an
    error, unless the table is the whole log and only the signs are used.
    """
    cells = table.text(column := roles[role])
    has_ids = " AND ".join(f"{table.text(roles[side])} IS NOT NULL" for side in ("user", "item"))

    def first(condition: str) -> str | None:
        rows = f"(SELECT {cells} AS cell FROM {table.relation} WHERE {has_ids})"
        return reader.value(f"SELECT cell FROM {rows} WHERE {condition} LIMIT 1")

    if table.types[column] != "VARCHAR" or not first("regexp_matches(cell, '[,.]')"):
        return cells
    for mark, other in ((",", "."), (".", ",")):
        has_mark = f"contains(cell, '{mark}')"
        grouped = (
            rf"regexp_full_match(cell, '[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{other}]\d+)?')"
        )
        if not first(has_mark) or first(f"{has_mark} AND NOT {grouped}"):
            continue
        if first(f"contains(cell, '{other}') OR cell LIKE '%{mark}%{mark}%'"):
            return f"replace(replace({cells}, '{mark}', ''), ',', '.')"
        # A point usually marks decimals, but those would not end in 0 beside whole numbers.
        doubtful = first(has_mark if mark == "," else f"{has_mark} AND suffix(cell, '0')")
        if not (doubtful and first(r"regexp_full_match(cell, '[-+]?[1-9]\d*')")):
            continue
        # The size of a quantity only says whether a return was in full.
        if not is_whole_log or _may_have_returns(reader, table, roles):
            raise ValueError(
                f"{table.label}: in the {role} {quoted(doubtful)}, the {_MARKS[mark]} could mark decimals "
                "or thousands. Save the column with no thousands separator and no trailing zeros, and with "
                f"a decimal point. To ignore it, pass {option(f'{role}_column', 'none')}."
            )
    return f"replace({cells}, ',', '.')"
