"""Dates as people write them. Only their order matters, so numbers of any one unit stay as they are."""

import re

import numpy as np
from duckdb import DuckDBPyConnection, Error

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.io.tables import as_number, quoted

_CLOCKS = (
    "",
    " %H:%M:%S",
    " %H:%M",
    " %I:%M:%S %p",
    " %I:%M %p",
    " %H:%M:%S.%f",
    " %H:%M:%S%z",
    " %H:%M:%S %z",
)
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
    "%a %d %b %Y",
)
_DAY_FIRST = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y", "%d.%m.%y", "%d.%m.%Y", "%d. %m. %Y")
_MONTH_FIRST = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y")

_NUMBER = as_number("time")
_DIGITS = r"regexp_replace(time, '\.0+$', '')"  # beside a blank, pandas writes 311224 as 311224.0
# DuckDB's cast wants seconds before an offset, and no space.
_TIDIED = r"""regexp_replace(
    regexp_replace(time, ' ([-+]\d\d:?\d\d)$', '\1'), '([ T]\d\d:\d\d)([-+Z])', '\1:00\2')"""
_ISO = rf"""CASE WHEN regexp_matches(time, '^\d{{4}}[-/]')
    THEN epoch(coalesce(try_cast(time AS TIMESTAMPTZ), try_cast({_TIDIED} AS TIMESTAMPTZ))) END"""
LIKE_A_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ](\d\d){1,2}"
    r"|([A-Za-z]{3}, )?\d\d?\.? (\d\d?\.|[A-Za-zÀ-ž]{3,9}\.?) \d{4}"
    r"|[A-Za-z]{3,9} \d+,? \d{4})([ T,]|$)"
)
_YEAR_LAST = r"[0-3]?\d[0-3]\d(19[7-9]\d|20[0-9]\d)"
# Numbers that are really dates, and would sort wrongly by value: each with its likely format.
_DATES_AS_NUMBERS = {
    _YEAR_LAST: "%d%m%Y",
    _YEAR_LAST + r"[0-2]\d[0-5]\d": "%d%m%Y%H%M",
    _YEAR_LAST + r"[0-2]\d[0-5]\d[0-5]\d": "%d%m%Y%H%M%S",
    r"(0?[1-9]|1[0-2])[.,](19|20)\d\d": "%m.%Y",
    r"(19|20)\d\d[.,](0?[1-9]|1[0-2])": "%Y.%m",
}
# Day numbers and counters can look like these too, but would span many decades if they were read so.
_SHORT_DATES_AS_NUMBERS = ("%d%m%y", "%m%d%y", "%m%Y")
_CLOCK_BY_DIGITS = {6: "", 10: "%H%M", 12: "%H%M%S"}  # counting any first zero that was lost
_LONGEST_LOG_SECONDS = 25 * 365 * 86_400
_YEAR_FIRST = ("%y/%m/%d", "%y-%m-%d", "%y.%m.%d")


def _spelt(days: tuple[str, ...]) -> str:
    formats = [day + clock for clock in _CLOCKS for day in days]
    # %Y would also read the "15" of 15/03/24, as a year, which the last test turns down.
    parsed = f"epoch(try_strptime(replace(time, ',', ''), {formats}))"
    return f"coalesce({_ISO}, list_filter([{parsed}], lambda t: t > -1e10)[1])"


def _in_format(date_format: str) -> str:
    text = "time"
    if re.fullmatch("%[dmy](%[dmyYHMS])+", date_format):  # as a number, 010224 loses its first zero
        digits = len(date_format) + 2 * date_format.count("%Y")
        text = f"lpad({_DIGITS}, greatest({digits}, length({_DIGITS}))::INT, '0')"
    escaped = date_format.replace("'", "''")
    return f"epoch(try_strptime({text}, '{escaped}'))"


def has_falls(db: DuckDBPyConnection, pairs: str) -> bool:
    """Whether `b` ever falls as `a` rises, in the rows of a query that has those two columns."""
    falls = f"""SELECT count(*) FROM (
        SELECT b < lag(b) OVER (ORDER BY a, b) AS falls FROM ({pairs}) WHERE a + b IS NOT NULL
    ) WHERE falls"""
    return db.execute(falls).fetchall()[0][0] > 0


class _Column:
    """The filled cells of a column of text. SQL about them calls a cell `time`."""

    def __init__(self, db: DuckDBPyConnection, cell: str, relation: str) -> None:
        self.db = db
        self.rows = f"FROM (SELECT {cell} AS time FROM {relation}) WHERE time IS NOT NULL"

    def without_zeros(self) -> "_Column":
        """A 0 often stands for a missing date."""
        return _Column(self.db, "time", f"({self.rows} AND {_NUMBER} <> 0)")

    def first(self, condition: str) -> str | None:
        row = self.db.execute(f"SELECT time {self.rows} AND {condition} LIMIT 1").fetchone()
        return row[0] if row else None

    def all_match(self, pattern: str) -> bool:
        return self.first(f"NOT regexp_full_match({_DIGITS}, '{pattern}')") is None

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


def _likely_format(column: _Column, example: str) -> str | None:
    """Of a column of numbers, if they seem to be dates whose order is not that of the numbers."""
    for pattern, date_format in _DATES_AS_NUMBERS.items():
        if column.all_match(pattern):
            return date_format
    digits = len(example.partition(".")[0])
    if (clock := _CLOCK_BY_DIGITS.get(digits + digits % 2)) is None:
        return None
    longest, year_first = float(_LONGEST_LOG_SECONDS), _in_format("%y%m%d" + clock)
    if column.first_unread(year_first) is None:  # which sorts rightly
        longest = min(longest, column.span(year_first))
    for date_format in (day + clock for day in _SHORT_DATES_AS_NUMBERS):
        reading = _in_format(date_format)
        if (
            column.first_unread(reading) is None
            and column.span(reading) < longest
            and has_falls(
                column.db, f"SELECT DISTINCT {_NUMBER} AS a, {reading} AS b {column.rows}"
            )
        ):
            return date_format
    return None


def _require_plain_numbers(column: _Column, label: str) -> None:
    example = column.first("true")
    if example and (date_format := _likely_format(column, example)):
        cause = f"dates such as {quoted(example)} would sort wrongly as numbers"
        raise _ask_for_format(label, cause, date_format)


def _guess_reading(column: _Column, label: str) -> str:
    if column.first_unread(_NUMBER) is None:
        _require_plain_numbers(column.without_zeros(), label)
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
    reading = f"coalesce({_in_format(date_format)}, {_ISO})"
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
