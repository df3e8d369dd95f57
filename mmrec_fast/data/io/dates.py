"""Dates as people write them. Only their order matters, so numbers of any one unit stay as they are."""

import numpy as np
from duckdb import DuckDBPyConnection, Error

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.io.tables import quoted

_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S.%f", " %H:%M:%S%z")
_NAMED = (
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d-%b-%y",
    "%d-%b-%Y",
    "%Y.%m.%d",
    "%Y/%m/%d",
    "%Y-%m-%d",
)
_DAY_FIRST = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y")
_MONTH_FIRST = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y")

_NUMBER = "try_cast(replace(time, ',', '.') AS DOUBLE)"
# DuckDB's cast wants seconds before an offset, and no space.
_TIDIED = r"""regexp_replace(
    regexp_replace(time, ' ([-+]\d\d:?\d\d)$', '\1'), '([ T]\d\d:\d\d)([-+Z])', '\1:00\2')"""
_ISO = rf"""CASE WHEN regexp_matches(time, '^\d{{4}}[-/]')
    THEN epoch(coalesce(try_cast(time AS TIMESTAMPTZ), try_cast({_TIDIED} AS TIMESTAMPTZ))) END"""
LIKE_A_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ](\d\d){1,2}"
    r"|[A-Za-z]{3,9} \d+,? \d{4})([ T,]|$)"
)
# Numbers that are really dates, and would sort wrongly by value: each with its likely format.
_DATES_AS_NUMBERS = {
    r"[0-3]?\d[0-3]\d(19[7-9]\d|20[0-9]\d)": "%d%m%Y",
    r"(0?[1-9]|1[0-2])[.,](19|20)\d\d": "%m.%Y",
    r"(19|20)\d\d[.,](0?[1-9]|1[0-2])": "%Y.%m",
}
_YEAR_FIRST = ("%y/%m/%d", "%y-%m-%d", "%y.%m.%d")


def _spelt(days: tuple[str, ...]) -> str:
    formats = [day + clock for clock in _CLOCKS for day in days]
    # %Y would also read the "15" of 15/03/24, as a year, which the last test turns down.
    parsed = f"epoch(try_strptime(replace(time, ',', ''), {formats}))"
    return f"coalesce({_ISO}, list_filter([{parsed}], lambda t: t > -1e10)[1])"


class _Column:
    """The filled cells of a column of text. SQL about them calls a cell `time`."""

    def __init__(self, db: DuckDBPyConnection, cell: str, relation: str) -> None:
        self.db = db
        self.rows = f"FROM (SELECT {cell} AS time FROM {relation}) WHERE time IS NOT NULL"

    def first(self, condition: str) -> str | None:
        row = self.db.execute(f"SELECT time {self.rows} AND {condition} LIMIT 1").fetchone()
        return row[0] if row else None

    def first_unread(self, reading: str) -> str | None:
        return self.first(f"NOT coalesce(isfinite({reading}), false)")

    def span(self, reading: str) -> float:
        return self.db.execute(f"SELECT max({reading}) - min({reading}) {self.rows}").fetchall()[0][
            0
        ]


def _ask_for_format(label: str, cause: str, example: str) -> ValueError:
    return ValueError(
        f"{label}: {cause}. Give the format, as in {option('date_format', example)}, "
        f"or pass {option('time_column', 'none')}."
    )


def _require_plain_numbers(column: _Column, label: str) -> None:
    for pattern, date_format in _DATES_AS_NUMBERS.items():
        if column.first(f"NOT regexp_full_match(time, '{pattern}')") is None:
            cause = (
                f"dates such as {quoted(column.first('true') or '')} would sort wrongly as numbers"
            )
            raise _ask_for_format(label, cause, date_format)


def _guess_reading(column: _Column, label: str) -> str:
    if column.first_unread(_NUMBER) is None:
        _require_plain_numbers(column, label)
        return _NUMBER
    if column.first_unread(_ISO) is None:
        return _ISO
    readings = [_spelt(_DAY_FIRST + _NAMED), _spelt(_MONTH_FIRST + _NAMED)]
    fitting = [reading for reading in readings if column.first_unread(reading) is None]
    if not fitting:
        readings += [_NUMBER, _ISO]
        if stray := column.first(f"coalesce({', '.join(readings)}) IS NULL"):
            raise _ask_for_format(label, f"cannot read the date {quoted(stray)}", "%d/%m/%Y")
        unread = sorted({column.first_unread(reading) or "" for reading in readings})
        cause = f"the dates are spelt in more than one way, such as {' and '.join(map(quoted, unread[:3]))}"
        raise _ask_for_format(label, cause, "%d/%m/%Y")
    # Most dates with a year of two digits can also be read year-first, and then span decades.
    year_first = _spelt(_YEAR_FIRST)
    if column.first_unread(year_first) is None and column.span(year_first) < min(
        map(column.span, fitting)
    ):
        cause = f"the date {quoted(column.first('true') or '')} could have its year first or last"
        raise _ask_for_format(label, cause, "%y/%m/%d")
    if len(fitting) == 2 and (value := column.first(" <> ".join(fitting))):
        raise _ask_for_format(
            label, f"the date {quoted(value)} could be day-first or month-first", "%d/%m/%Y"
        )
    return fitting[0]


def _reading_of_format(column: _Column, label: str, date_format: str) -> str:
    escaped = date_format.replace("'", "''")
    # As a number, 01022024 has lost its first zero.
    text = (
        "lpad(time, greatest(8, length(time))::INT, '0')"
        if date_format in ("%d%m%Y", "%m%d%Y")
        else "time"
    )
    reading = f"coalesce(epoch(try_strptime({text}, '{escaped}')), {_ISO})"
    try:
        unread = column.first_unread(reading)
    except Error as error:
        raise ValueError(
            f"{option('date_format', date_format)}: {str(error).splitlines()[0]}"
        ) from error
    if unread is not None:
        raise ValueError(
            f"{label}: cannot read the date {quoted(unread)} with {option('date_format', date_format)}"
        )
    return reading


def date_reading(
    db: DuckDBPyConnection, cell: str, relation: str, label: str, date_format: str | None
) -> str:
    """SQL that turns text called `time` into a number. It reads the whole column `cell` in one way."""
    column = _Column(db, cell, relation)
    if date_format is None:
        return _guess_reading(column, label)
    return _reading_of_format(column, label, date_format)


def require_one_unit(times: np.ndarray, label: str) -> None:
    """Seconds beside milliseconds, or beside days, leave a gap of whole powers of ten."""
    large = times[times >= 1e4]
    if not len(large) or large.max() < 1e9 or large.max() < 30 * large.min():
        return
    if (np.diff(np.unique(np.log10(large).astype(np.int8))) > 1).any():
        raise ValueError(
            f"{label}: the dates seem to be in more than one unit, such as {large.min():.0f} and "
            f"{large.max():.0f}. Convert them to one, or pass {option('time_column', 'none')}."
        )
