"""Tables on the terminal. Every cell is plain text, never markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNWRAPPED = 1 << 20  # columns, so that an ID is never wrapped or cut


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(" ".join(printable(cell).split())) for cell in row))
    console = Console(width=_UNWRAPPED, color_system=None, markup=False)
    with console.capture() as capture:
        console.print(table)
    print(*map(str.rstrip, capture.get().splitlines()), sep="\n")


def printable(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_metrics(results: dict[str, dict[str, float]]) -> None:
    """A column for each named set of metrics that is not empty."""
    results = {title: metrics for title, metrics in results.items() if metrics}
    if not results:
        print("There are too few interactions to evaluate on.")
        return
    names = next(iter(results.values()))
    rows = ([name, *(f"{metrics[name]:.4f}" for metrics in results.values())] for name in names)
    print_table(["metric", *results], rows)
