"""A filter on kept columns, as it is typed in a flag or a URL."""

from collections.abc import Iterable, Mapping


def parsed_filter(
    conditions: Iterable[str], others: Mapping[str, list[str]] | None = None
) -> dict[str, list[str]]:
    """Each column's wanted values, from conditions such as "category=shoes" and any `others`."""
    wanted = {column: [*values] for column, values in (others or {}).items()}
    for condition in conditions:
        column, equals, value = condition.partition("=")
        if not equals:
            raise ValueError(f"a filter is COLUMN=VALUE, got {condition!r}")
        wanted.setdefault(column.strip(), []).append(value)
    return wanted
