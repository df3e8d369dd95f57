"""`Ranking`: an answer, in users' own IDs."""

from dataclasses import dataclass, field
from typing import Any

from mmrec_fast._runtime.extras import require


@dataclass(frozen=True)
class Ranking:
    """One row per query, best first. A row is shorter than k when fewer items are left."""

    items: list[list[str]]
    scores: list[list[float]]
    # True for a user with no known like. The row is then the trending items, scored by their buyers.
    popular: list[bool]
    asked: str = "user"  # what a query is: a user, or for similar items an item
    queries: list[str | None] = field(default_factory=list)  # their IDs; None is a new user
    titles: list[list[str | None]] | None = None  # if the run has any
    because: list[list[list[str]]] | None = None  # each item's reasons, if they were asked for
    # How many unknown IDs were left out of `allow`, `deny`, `history` and `dislikes`, where any were.
    skipped: dict[str, int] = field(default_factory=dict)

    def _per_item(self) -> dict[str, Any]:
        lists = {name: getattr(self, name) for name in ("items", "scores", "titles", "because")}
        return {name: rows for name, rows in lists.items() if rows is not None}

    def records(self) -> list[dict[str, Any]]:
        """One dict per query, as `--json` prints them and the server sends them."""
        lists = self._per_item()
        return [
            {self.asked: query}
            | {name: rows[row] for name, rows in lists.items()}
            | ({"popular": True} if self.popular[row] else {})
            | ({"skipped": self.skipped} if self.skipped else {})
            for row, query in enumerate(self.queries)
        ]

    def to_pandas(self) -> Any:
        """A DataFrame with one row per recommended item."""
        pandas = require("pandas", "a DataFrame")
        item = "item" if self.asked == "user" else "similar"
        headings = {"items": item, "scores": "score", "titles": "title", "because": "because"}
        lists = self._per_item()
        rows = [
            [query, rank, *cells, self.popular[row]]
            for row, query in enumerate(self.queries)
            for rank, cells in enumerate(zip(*(x[row] for x in lists.values()), strict=True), 1)
        ]
        return pandas.DataFrame(
            rows, columns=[self.asked, "rank", *map(headings.get, lists), "popular"]
        )
