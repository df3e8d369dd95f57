"""The routes that recommend. None of them changes anything."""

import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any

from fastapi import FastAPI
from fastapi import Request as HttpRequest
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

import mmrec_fast
from mmrec_fast.recommender.requests import Request, UnknownIdError, number_of
from mmrec_fast.recommender.scoring import Scorer
from mmrec_fast.server import schemas
from mmrec_fast.server.batching import Batcher
from mmrec_fast.server.guards import Guards, json_response
from mmrec_fast.server.live_run import LiveRun
from mmrec_fast.server.page import add_page
from mmrec_fast.server.schemas import RecommendBody, RecommendQuery, SimilarQuery

_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"model": list[schemas.Recommendations]},
    "4XX": {"model": schemas.Problem},
}


def _check_size(queries: int, k: int, is_slow: bool) -> None:
    most = schemas.MOST_RERANKED_RESULTS if is_slow else schemas.MOST_RESULTS
    if queries * k > most:
        when = " with explain or diversity" if is_slow else ""
        raise ValueError(
            f"a request may ask for {most:,} items in all{when}, got {queries:,} × {k:,}"
        )


def _recommend(
    scorer: Scorer, asked: RecommendBody | RecommendQuery, users: Sequence[Any]
) -> list[dict]:
    request = Request(
        scorer, asked.k, include_seen=asked.include_seen, explain=asked.explain, **asked.limits()
    )
    if not users:
        return request.for_history(asked.history, asked.dislikes).records()
    return request.for_users(users, asked.history, asked.dislikes, asked.unknown_users).records()


async def _refused(_: HttpRequest, error: Exception) -> Response:
    return json_response({"detail": str(error)}, 404 if isinstance(error, UnknownIdError) else 400)


async def _malformed(_: HttpRequest, error: Any) -> Response:
    causes = (f"{'.'.join(map(str, found['loc']))}: {found['msg']}" for found in error.errors()[:3])
    return json_response({"detail": "; ".join(causes)}, 422)


def create_app(live: LiveRun, host_names: Collection[str] | None = None) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with live.watching():
            yield

    # FastAPI's own page for OpenAPI fetches its script from another site, so ours takes its place.
    app = FastAPI(
        title="mmrec-fast",
        version=mmrec_fast.__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(Guards, host_names=host_names)
    app.add_exception_handler(ValueError, _refused)
    app.add_exception_handler(RequestValidationError, _malformed)
    app.add_exception_handler(ValidationError, _malformed)
    batcher = Batcher()

    async def answer(asked: RecommendBody | RecommendQuery) -> Response:
        scorer, users = live.scorer, asked.all_users()
        if not (users or asked.history or asked.dislikes):
            raise ValueError("give user for a known user, history for a new one, or both")
        _check_size(max(1, len(users)), asked.k, asked.explain or asked.diversity > 0)
        has_lists = (
            asked.history or asked.dislikes or asked.allow is not None or asked.deny is not None
        )
        # Only a quick request that cannot fail on its user may share a batch with others.
        if (
            len(users) != 1
            or has_lists
            or asked.explain
            or (asked.diversity and asked.k > schemas.MOST_BATCHED_DIVERSE_K)
            or (
                asked.unknown_users == "error" and number_of(str(users[0]), scorer.user_numbers) < 0
            )
        ):
            return json_response(await run_in_threadpool(_recommend, scorer, asked, users))
        kind = (scorer, asked.k, asked.include_seen, asked.unknown_users, repr(asked.limits()))
        return json_response(
            [await batcher.ask(kind, lambda names: _recommend(scorer, asked, names), str(users[0]))]
        )

    # FastAPI's own reading of these parameters takes longer than the search for one user.
    @app.get("/recommend", responses=_ANSWERS, openapi_extra=RecommendQuery.openapi())
    async def recommend(request: HttpRequest) -> Response:
        """Each user's best items. Any other parameter filters on the kept column of its name."""
        return await answer(RecommendQuery.of(request.query_params.multi_items()))

    @app.post("/recommend", responses=_ANSWERS)
    async def recommend_from_a_body(asked: RecommendBody) -> Response:
        """The same from a JSON body, which suits long lists."""
        return await answer(asked)

    @app.get("/similar", responses=_ANSWERS, openapi_extra=SimilarQuery.openapi())
    def similar(request: HttpRequest) -> Response:
        """The items most like each item. Any other parameter filters on the kept column of its name."""
        asked = SimilarQuery.of(request.query_params.multi_items())
        _check_size(len(asked.item), asked.k, asked.diversity > 0)
        return json_response(
            Request(live.scorer, asked.k, **asked.limits()).similar_to(asked.item).records()
        )

    @app.get("/health")
    async def health() -> Response:
        """Which run is being served. `reload_error` says why a newer one in its folder is not."""
        run = live.scorer.run
        facts = {"status": "ok", "model": run.model, "users": run.shape[0], "items": run.shape[1]}
        return json_response(facts | {"revision": live.revision, "reload_error": live.error})

    add_page(app, live)
    return app
