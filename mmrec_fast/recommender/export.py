"""Recommendations and embeddings as files for other programs."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import duckdb
import numpy as np
import torch

from mmrec_fast._runtime.files import replacing
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.io.tables import literal, reading, text_array
from mmrec_fast.recommender.requests import Request
from mmrec_fast.recommender.run import Run

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1 << 20
_FORMULA, _NUMBER = r"^[ \t\n\f\r]*[=+@-]|^[\t\r]", r"[-+]?[0-9]+"


_TOP_COLUMNS = (
    ["user", "rank", "item", "score", "popular"],
    ["user", "rank", "item", "title", "score", "popular"],
)
_EMBEDDING_COLUMNS = (["id", "embedding"],)


def _columns_of(path: Path) -> list[str]:
    """Empty for a file that is not a table."""
    with contextlib.suppress(OSError, duckdb.Error):
        if path.suffix.lower() == ".parquet":
            with reading() as reader:
                return reader.db.read_parquet(literal(path), hive_partitioning=False).columns
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.readline(200).strip().split(",")
    return []


def _require_replaceable(
    path: Path, overwrite: bool, columns: Sequence[list[str]], judged_by: Path | None = None
) -> None:
    """Only an earlier export is replaced. It is known by its `columns`, or those of `judged_by`."""
    if not path.exists():
        return
    if path.stat().st_size and _columns_of(judged_by or path) not in columns:
        raise FileExistsError(f"{path} exists and is not an earlier export. Choose another name.")
    if not overwrite:
        raise FileExistsError(
            f"{path} exists. Choose another name, or pass {option('overwrite', True)}."
        )


def _warn_of_apostrophes(ids: Iterable[str], path: Path) -> None:
    changed = [
        name for name in ids if re.search(_FORMULA, name) and not re.fullmatch(_NUMBER, name)
    ]
    if changed:
        log.warning(
            "%s: %s IDs, such as %r, get a leading apostrophe so that a spreadsheet cannot run them "
            "as formulas. Parquet (.parquet) keeps them unchanged.",
            path,
            f"{len(changed):,}",
            changed[0],
        )


def _cell(column: str, path: Path) -> str:
    """In a CSV, an apostrophe keeps a spreadsheet from running text as a formula. Numbers are safe."""
    text = f"{column}::VARCHAR"
    if path.suffix.lower() != ".csv":
        return text
    risky = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"CASE WHEN {risky} THEN '''' || {text} ELSE {text} END"


def _write(db: duckdb.DuckDBPyConnection, query: str, path: Path, partial: Path) -> None:
    """Writes a query's rows to `partial`, the temporary file that is to replace `path`."""
    try:
        if path.suffix.lower() == ".csv":
            db.sql(query).write_csv(str(partial.resolve()), header=True)
        else:
            db.sql(query).write_parquet(str(partial.resolve()))
    except duckdb.IOException as error:
        raise OSError(f"cannot write {path}: {error}") from error


def export_top(request: Request, file: str | os.PathLike, overwrite: bool) -> None:
    path, run = Path(file), request.scorer.run
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise ValueError(f"{path}: the name must end in .csv or .parquet")
    _require_replaceable(path, overwrite, _TOP_COLUMNS)
    path.parent.mkdir(parents=True, exist_ok=True)
    with reading() as reader:
        db = reader.db
        db.execute("CREATE TABLE top (u INT, rank INT, i INT, score FLOAT)")
        for block in torch.arange(len(run.user_ids)).split(1 + _ROWS_AT_ONCE // request.k):
            scores, found = request.top_k(request.scorer.users(block))
            rows, ranks = (found >= 0).nonzero().T
            part = (block[rows], ranks + 1, found[rows, ranks], scores[rows, ranks])
            db.register(
                "part", {f"c{n}": column.contiguous().numpy() for n, column in enumerate(part)}
            )
            db.execute("INSERT INTO top FROM part")
        popular = (~run.tables.known_users).numpy()
        db.register(
            "users",
            {"u": np.arange(len(popular)), "id": text_array(run.user_ids), "popular": popular},
        )
        titles = text_array([run.titles.get(item, "") for item in run.item_ids])
        db.register(
            "items", {"i": np.arange(len(titles)), "id": text_array(run.item_ids), "title": titles}
        )
        title = f"nullif({_cell('title', path)}, '') AS title," if run.titles else ""
        query = f"""SELECT {_cell("users.id", path)} AS "user", rank, {_cell("items.id", path)} AS item,
            {title} score, popular FROM top JOIN users USING (u) JOIN items USING (i) ORDER BY u, rank"""
        if not reader.value("SELECT count(*) FROM top"):
            if path.exists() and path.stat().st_size:
                raise ValueError(
                    f"{path} was not replaced, since no item is left to offer. Check the filters."
                )
            log.warning("%s has no rows, since no item is left to offer. Check the filters.", path)
        with replacing(path) as partial:
            _write(db, query, path, partial)
        if path.suffix.lower() == ".csv":
            users, items = (
                db.execute(f"SELECT DISTINCT {c} FROM top").fetchnumpy()[c] for c in "ui"
            )
            written = [run.user_ids[u] for u in sorted(users)] + [
                run.item_ids[i] for i in sorted(items)
            ]
            _warn_of_apostrophes(written, path)
    if popular.any():
        log.warning(
            "No like is known for %d users, so they get popular items, marked as such",
            popular.sum(),
        )


def _write_vectors(
    ids: np.ndarray, vectors: np.ndarray, stem: Path, stack: contextlib.ExitStack
) -> None:
    """Writes .parquet, .csv and .npy files. They replace any earlier ones when `stack` closes."""
    _warn_of_apostrophes(ids, stem.with_suffix(".csv"))
    with reading() as reader:
        numbers = {f"v{n}": np.ascontiguousarray(column) for n, column in enumerate(vectors.T)}
        reader.db.register("rows", {"id": ids} | numbers)
        for path in (stem.with_suffix(".parquet"), stem.with_suffix(".csv")):
            query = (
                f"SELECT {_cell('id', path)} AS id, [{', '.join(numbers)}] AS embedding FROM rows"
            )
            _write(reader.db, query, path, stack.enter_context(replacing(path)))
    with stack.enter_context(replacing(stem.with_suffix(".npy"))).open("wb") as file:
        np.save(file, vectors)


def export_embeddings(run: Run, destination: str | os.PathLike, overwrite: bool) -> None:
    run.require_tables()
    folder = Path(destination)
    for side in ("users", "items"):
        table = folder / f"{side}.parquet"
        for path in (folder / f"{side}.csv", table):
            _require_replaceable(path, overwrite, _EMBEDDING_COLUMNS)
        _require_replaceable(folder / f"{side}.npy", overwrite, _EMBEDDING_COLUMNS, judged_by=table)
    folder.mkdir(parents=True, exist_ok=True)
    if run.score.sparse:
        cost, dense = "", run.metrics.get("valid_without_sparse_term")
        if dense:
            name = "Recall@20" if run.protocol == "top-k" else "AUC"
            without, whole = dense[name.lower()], run.metrics["valid"][name.lower()]
            cost = f" Validation {name} is {without:.4f} without it, and {whole:.4f} with it."
        log.warning(
            "The vectors lack this run's sparse term.%s To train a model without one, set sparse_term=false.",
            cost,
        )
    users, items, known_users, known_items = run.tables
    # No file is replaced before all are written, so a failure cannot leave two models' vectors mixed.
    with contextlib.ExitStack() as stack:
        for side, ids, rows, known in (
            ("users", run.user_ids, users, known_users),
            ("items", run.item_ids, items, known_items),
        ):
            if not known.all():
                log.info("Left out %d %s that have no vector", (~known).sum(), side)
            known_ids, vectors = text_array(ids)[known.numpy()], rows[known].numpy()
            _write_vectors(known_ids, vectors, folder / side, stack)
