"""Quantities and weights as people write them, with either mark for decimals and thousands."""

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.io.tables import Reader, quoted


def _grouped(cell: str, mark: str, decimal_mark: str) -> str:
    """SQL for whether a cell is a number in which `mark` could separate the thousands."""
    pattern = rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{decimal_mark}]\d+)?"
    return f"regexp_full_match({cell}, '{pattern}')"


def number_reading(reader: Reader, role: str, label: str, *, size_matters: bool) -> str:
    """SQL that turns the column `role` of the table `log` into numbers, all in one way.

    A cell such as 1,200 is read as the column's other cells suggest. If they do not settle it, that
    is an error, unless only the signs are used.
    """

    def first(condition: str) -> str | None:
        return reader.value(f"SELECT {role} FROM log WHERE {condition} LIMIT 1")

    has_comma, has_point = f"contains({role}, ',')", f"contains({role}, '.')"
    text = f"replace({role}, ',', '.')"
    if (example := first(has_comma)) is None:
        text = role
    elif first(f"{has_comma} AND NOT {_grouped(role, ',', '.')}"):  # the comma marks decimals
        if not first(f"{has_point} AND NOT {_grouped(role, '.', ',')}"):
            text = f"replace(replace({role}, '.', ''), ',', '.')"
    elif first(f"{has_point} OR {role} LIKE '%,%,%'"):
        text = f"replace({role}, ',', '')"
    elif size_matters and first(f"NOT {has_comma} AND try_cast({role} AS FLOAT) <> 0"):
        raise ValueError(
            f"{label}: in the {role} {quoted(example)}, the comma could mark decimals or thousands. "
            f"Save the column with a decimal point and no thousands separator, or pass "
            f"{option(f'{role}_column', 'none')}."
        )
    return f"try_cast({text} AS FLOAT)"
