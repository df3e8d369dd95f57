"""The page at /, and the routes that it reads."""

import itertools
from collections.abc import Callable, Iterable
from importlib import resources
from typing import Annotated, Any

from fastapi import FastAPI, Query
from starlette.responses import Response

from mmrec_fast.recommender.requests import UnknownIdError, numbers_of_known
from mmrec_fast.server.guards import json_response
from mmrec_fast.server.live_run import LiveRun

_FILES = {
    "/": ("index.html", "text/html"),
    "/docs": ("docs.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/docs.js": ("docs.js", "text/javascript"),
    "/common.js": ("common.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
# The browser then runs no script and fetches nothing but ours, whatever a title or a picture holds.
_PAGE_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
_PICTURE_POLICY = "default-src 'none'; sandbox"
_MOST_MATCHES = 12
_MOST_SHOWN_HISTORY = 60
_MOST_SHOWN_VALUES = 200


def _guarded(content: bytes, media_type: str, policy: str) -> Response:
    headers = {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"}
    return Response(content, headers=headers, media_type=media_type)


def _file_route(name: str, media_type: str) -> Callable[[], Response]:
    content = (resources.files("mmrec_fast.server") / "static" / name).read_bytes()
    return lambda: _guarded(content, media_type, _PAGE_POLICY)


def _matches(ids: Iterable[str], exact: bool, text: str, titles: dict[str, str]) -> list[str]:
    wanted = text.casefold()
    found = (name for name in ids if wanted in f"{name}\n{titles.get(name, '')}".casefold())
    first = itertools.islice(found, _MOST_MATCHES)
    return [*dict.fromkeys([text, *first] if exact else first)]


def add_page(app: FastAPI, live: LiveRun) -> None:
    for path, file in _FILES.items():
        app.add_api_route(path, _file_route(*file), include_in_schema=False)

    @app.get("/run")
    def summary() -> Response:
        """The run's test figures and its baselines', and the first values of each kept column."""
        run = live.scorer.run
        figures = [{"name": run.model, "test": run.metrics["test"]}, run.metrics.get("baseline")]
        with_repeats = run.metrics.get("with_repeats", {}).get("test")
        if baseline := run.metrics.get("baseline_with_repeats"):
            figures.append({"name": f"{run.model}, with repeats", "test": with_repeats})
            figures.append(baseline | {"name": f"{baseline['name']}, with repeats"})
        facts: dict[str, Any] = {"model": run.model, "users": run.shape[0], "items": run.shape[1]}
        facts["figures"] = [row for row in figures if row and row["test"]]
        facts["columns"] = [
            {"name": name, "values": sorted(column.values[:_MOST_SHOWN_VALUES])}
            for name, column in run.catalogue.columns.items()
        ]
        return json_response(facts | {"has_pictures": len(run.catalogue.pictures) > 0})

    @app.get("/search")
    def search(text: Annotated[str, Query(max_length=200)] = "") -> Response:
        """A few users whose ID holds the text, and items whose ID or title does."""
        scorer = live.scorer
        run = scorer.run
        items = _matches(run.item_ids, text in scorer.item_numbers, text, run.titles)
        users = _matches(run.user_ids, text in scorer.user_numbers, text, {})
        return json_response(
            {"users": users, "items": items, "titles": [*map(run.titles.get, items)]}
        )

    @app.get("/history")
    def history(user: str) -> Response:
        """A user's liked items, the latest first where the run has dates, and how many there are."""
        scorer = live.scorer
        (number,) = numbers_of_known("user", [user], scorer.user_numbers)
        liked = scorer.history_of(number)[0].flip(0)
        items = [scorer.run.item_ids[item] for item in liked[:_MOST_SHOWN_HISTORY].tolist()]
        return json_response(
            {"items": items, "titles": [*map(scorer.run.titles.get, items)], "count": len(liked)}
        )

    @app.get("/titles")
    def titles(item: Annotated[list[str], Query(max_length=100)]) -> Response:
        """Each item's title, or null."""
        return json_response([*map(live.scorer.run.titles.get, item)])

    @app.get("/picture")
    def picture(item: str) -> Response:
        """The small picture that the run keeps of an item."""
        scorer = live.scorer
        (number,) = numbers_of_known("item", [item], scorer.item_numbers)
        if not (file := scorer.run.catalogue.pictures.file(number)):
            raise UnknownIdError(f"item {item!r} has no picture")
        return _guarded(
            file, "image/svg+xml" if file.startswith(b"<svg") else "image/jpeg", _PICTURE_POLICY
        )
