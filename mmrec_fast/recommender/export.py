"""Recommendations and embeddings as files for other programs."""

import logging
import os
import re
from pathlib import Path

import duckdb
import numpy as np
import torch
from torch import Tensor

from mmrec_fast._runtime.files import replacing
from mmrec_fast.data.io.tables import reading, text_array
from mmrec_fast.recommender.run import Run
from mmrec_fast.recommender.scoring import Scorer

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1 << 20
_FORMULA, _NUMBER = r"^\s*[=+@-]|^[\t\r]", r"[-+]?\d+"


def _check_free(paths: list[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")
    paths[0].parent.mkdir(parents=True, exist_ok=True)


def _cell(column: str, path: Path) -> str:
    """In a CSV, an apostrophe keeps a spreadsheet from running text as a formula. Numbers are safe."""
    text = f"{column}::VARCHAR"
    if path.suffix.lower() != ".csv":
        return text
    risky = f"regexp_matches({text}, '{_FORMULA}') AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"CASE WHEN {risky} THEN '''' || {text} ELSE {text} END"


def _write(db: duckdb.DuckDBPyConnection, query: str, path: Path) -> None:
    with replacing(path) as partial:
        try:
            if path.suffix.lower() == ".csv":
                db.sql(query).write_csv(str(partial.resolve()), header=True)
            else:
                db.sql(query).write_parquet(str(partial.resolve()))
        except duckdb.IOException as error:
            raise OSError(f"cannot write {path}: {error}") from error


def export_top(
    scorer: Scorer,
    file: str | os.PathLike,
    k: int,
    offered: Tensor | None,
    include_seen: bool,
    overwrite: bool,
) -> None:
    path, run = Path(file), scorer.run
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise ValueError(f"{path}: the name must end in .csv or .parquet")
    _check_free([path], overwrite)
    with reading() as reader:
        db = reader.db
        db.execute("CREATE TABLE top (u INT, rank INT, i INT, score FLOAT)")
        for users in torch.arange(len(run.user_ids)).split(1 + _ROWS_AT_ONCE // max(k, 1)):
            scores, found = scorer.for_users(users, k, offered, include_seen)
            rows, ranks = (found >= 0).nonzero().T
            part = (users[rows], ranks + 1, found[rows, ranks], scores[rows, ranks])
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
        _write(db, query, path)
    if popular.any():
        log.warning(
            "No like is known for %d users, so they get popular items, marked as such",
            popular.sum(),
        )


def export_embeddings(run: Run, destination: str | os.PathLike, overwrite: bool) -> None:
    folder = Path(destination)
    _check_free(
        [folder / f"{s}.{e}" for s in ("users", "items") for e in ("npy", "csv", "parquet")],
        overwrite,
    )
    users, items, known_users, known_items = run.tables
    for side, ids, table, known in (
        ("users", run.user_ids, users, known_users),
        ("items", run.item_ids, items, known_items),
    ):
        if not known.all():
            log.info("Left out %d %s that have no vector", (~known).sum(), side)
        vectors = table[known].numpy()
        if risky := [
            name for name in ids if re.search(_FORMULA, name) and not re.fullmatch(_NUMBER, name)
        ]:
            log.warning(
                "IDs such as %r get an apostrophe in %s.csv, but not in the .parquet file",
                risky[0],
                side,
            )
        with replacing(folder / f"{side}.npy") as partial, partial.open("wb") as file:
            np.save(file, vectors)
        with reading() as reader:
            numbers = {f"v{n}": np.ascontiguousarray(column) for n, column in enumerate(vectors.T)}
            reader.db.register("rows", {"id": text_array(ids)[known.numpy()]} | numbers)
            for path in (folder / f"{side}.csv", folder / f"{side}.parquet"):
                _write(
                    reader.db,
                    f"SELECT {_cell('id', path)} AS id, [{', '.join(numbers)}] AS embedding FROM rows",
                    path,
                )
