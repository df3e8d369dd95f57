"""User and item IDs. They are text, with one spelling in every file and call."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any

# How databases, pandas, R, spreadsheets and Google Analytics write a missing value, in lower case.
NULLS = (
    "null",
    "(null)",
    "\\n",
    "nan",
    "none",
    "<na>",
    "na",
    "n/a",
    "#n/a",
    "nat",
    "undefined",
    "(not set)",
)

_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0+")
_SCIENTIFIC = re.compile(r"[1-9](?:[.,]([0-9]+))?([eE])\+([0-9]{1,3})")


def is_null(text: str) -> bool:
    return text.lower() in NULLS and text != "Nan"  # which is a name


def canonical_id(value: Any) -> str:
    """An ID as text. A whole number that has passed through a float, such as 11.0, is 11 again."""
    text = str(value).strip()
    if "." not in text and "+" not in text:
        return text
    if whole := _WHOLE_FLOAT.fullmatch(text):
        return whole[1]
    if scientific := _SCIENTIFIC.fullmatch(text):
        decimals, letter, exponent = scientific.groups("")
        # NumPy writes every digit, and R writes 100000 as 1e+05. Other such forms have lost digits.
        is_exact = len(decimals) >= int(exponent) or (not decimals and letter == "e")
        if (
            is_exact
            and (number := Decimal(text.replace(",", "."))) < 2**53
            and number == int(number)
        ):
            return str(int(number))
    return text


def value_key(value: Any) -> str:
    """Attributes, unlike IDs, match whatever their letter case and Unicode form, and 42.0 matches 42."""
    return canonical_id(unicodedata.normalize("NFKC", str(value))).casefold()


def require_unrounded(ids: Collection[str], label: str) -> None:
    """Refuses canonical IDs that have lost their last digits, since different IDs are then merged."""
    rounded = [name for name in ids if "+" in name and _SCIENTIFIC.fullmatch(name)]
    # A spreadsheet keeps 15 digits of a number, and fills the rest with zeros.
    long = [name for name in ids if len(name) > 16 and name.isdecimal()]
    if len(long) > 2 and not any(name[15:].strip("0") for name in long):
        rounded += long
    if rounded:
        raise ValueError(
            f"{label}: IDs such as {min(rounded)} have been rounded, by a spreadsheet or as floats, "
            "so different IDs may have become the same. Export the ID column again, as text."
        )


def require_same_zeros(wanted: Collection[str], known: Collection[str], sides: str) -> None:
    """Refuses IDs that are not among the `known` ones mostly because of their leading zeros."""
    others = {name.lstrip("0"): name for name in sorted({*known} - {*wanted}) if name.isdecimal()}
    lacking = sorted({*wanted} - {*known})
    changed = [name for name in lacking if name.lstrip("0") in others]
    if len(changed) > 2 and 2 * len(changed) > len(lacking):
        raise ValueError(
            f"{sides} have IDs that differ only in their leading zeros, such as {changed[0]} and "
            f"{others[changed[0].lstrip('0')]}. Write them alike in both. A spreadsheet drops the zeros "
            "unless the column is text."
        )


def in_order(ids: Iterable[str]) -> list[str]:
    """IDs are numbered in this order, whatever the order of the rows. It sorts numbers by value."""
    return sorted(sorted(ids), key=len)
