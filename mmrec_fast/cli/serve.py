"""Commands that use a saved run."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import mmrec_fast as mf
from mmrec_fast.cli import options as o
from mmrec_fast.cli.printing import print_metrics, print_table
from mmrec_fast.data.options import DataOptions

K = Annotated[int, Option("-k", help="How many items.")]
Allow = Annotated[list[str] | None, o.text("Offer only these items. Repeat for several.", "ID")]
Deny = Annotated[list[str] | None, o.text("Never offer these items. Repeat for several.", "ID")]
AllowFile = Annotated[Path | None, o.text("As --allow, with one ID per line.", "FILE")]
DenyFile = Annotated[Path | None, o.text("As --deny, with one ID per line.", "FILE")]
IncludeSeen = Annotated[bool, Option("--include-seen", help="Also offer what the user has.")]


def _lists(arguments: dict[str, Any]) -> dict[str, Any]:
    lists = {name: arguments[name] for name in ("allow", "deny")}
    for name in lists:
        if file := arguments[f"{name}_file"]:
            try:
                lines = file.read_text(encoding="utf-8-sig").splitlines()
            except UnicodeError:
                raise ValueError(f"{file} is not UTF-8 text") from None
            lists[name] = [*(lists[name] or ()), *filter(None, map(str.strip, lines))]
    return lists


def _show(rec: Any, kind: str, queries: list[Any], ranking: Any, as_json: bool) -> None:
    records: list[dict[str, Any]] = [
        {kind: query, "items": items, "scores": scores}
        | ({"titles": [rec.titles.get(item) for item in items]} if rec.titles else {})
        | ({"popular": True} if popular else {})
        for query, items, scores, popular in zip(
            queries, ranking.items, ranking.scores, ranking.popular, strict=True
        )
    ]
    if as_json:
        print(json.dumps(records))
        return
    rows = (
        [record[kind] or "(new)", item, f"{score:.4f}", rec.titles.get(item, "")]
        for record in records
        for item, score in zip(record["items"], record["scores"], strict=True)
    )
    print_table(
        [kind, "item" if kind == "user" else "similar", "score", "title" if rec.titles else ""],
        rows,
    )


def recommend(
    run: o.Run,
    user: Annotated[list[str] | None, o.text("A known user. Repeat for several.", "ID")] = None,
    history: Annotated[
        list[str] | None,
        o.text("An item that a new user likes. Repeat for several, oldest first.", "ID"),
    ] = None,
    dislike: Annotated[list[str] | None, o.text("An item that a new user dislikes.", "ID")] = None,
    k: K = 10,
    allow: Allow = None,
    deny: Deny = None,
    allow_file: AllowFile = None,
    deny_file: DenyFile = None,
    include_seen: IncludeSeen = False,
    as_json: o.AsJson = False,
) -> None:
    """Recommend items to known users, or to a new one."""
    keywords = _lists(locals()) | {"include_seen": include_seen}
    if bool(user) == bool(history or dislike):
        raise ValueError("give either --user, for a known user, or --history, for a new one")
    rec = mf.load(run)
    ranking = (
        rec.recommend(user, k, **keywords)
        if user
        else rec.recommend_for(history or [], k, dislikes=dislike or [], **keywords)
    )
    _show(rec, "user", user or [None], ranking, as_json)


def similar(
    run: o.Run,
    item: Annotated[list[str], o.text("Repeat for several.", "ID")],
    k: K = 10,
    allow: Allow = None,
    deny: Deny = None,
    allow_file: AllowFile = None,
    deny_file: DenyFile = None,
    as_json: o.AsJson = False,
) -> None:
    """Find the items most like an item."""
    keywords = _lists(locals())
    rec = mf.load(run)
    _show(rec, "item", item, rec.similar(item, k, **keywords), as_json)


def export(
    run: o.Run,
    out: Annotated[Path | None, o.text("Every user's top k, as .csv or .parquet.", "FILE")] = None,
    embeddings: Annotated[Path | None, o.text("The vectors, with their IDs.", "FOLDER")] = None,
    k: K = 10,
    allow: Allow = None,
    deny: Deny = None,
    allow_file: AllowFile = None,
    deny_file: DenyFile = None,
    include_seen: IncludeSeen = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Write every user's recommendations, or the embeddings."""
    keywords = _lists(locals())
    if out is None and embeddings is None:
        raise ValueError("give --out for recommendations, --embeddings for vectors, or both")
    rec = mf.load(run)
    if out is not None:
        rec.export(out, k, include_seen=include_seen, overwrite=overwrite, **keywords)
        print(f"Wrote {out}")
    if embeddings is not None:
        rec.export_embeddings(embeddings, overwrite=overwrite)
        print(f"Wrote {embeddings}")


def add_items(
    run: o.Run,
    items: o.Items = None,
    item_id: o.ItemId = None,
    title: o.Title = None,
    text: o.Text = None,
    image: o.Image = None,
    features: o.Features = None,
    encoding: o.Encoding = "utf-8",
    device: o.Device = "auto",
    out: Annotated[Path | None, o.text("Save here, and leave RUN as it is.", "FOLDER")] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Add new items to a run by their content, without retraining."""
    options = DataOptions(**o.data_keywords(locals()))
    if items is None and not features:
        raise ValueError("give the new items with --items or --features")
    from mmrec_fast._runtime.files import locked
    from mmrec_fast.recommender.additions import add_from_files
    from mmrec_fast.recommender.run_format import destination, write_run

    target = destination(out or run)
    # Locked before it is read, so that this adds to the result of any job that is changing the run.
    with locked(out or run, wait=True):
        rec = mf.load(run)
        extended, added = add_from_files(rec.scorer, options)
        if added or out:
            write_run(extended, target, overwrite or out is None, rec.revisions)
    print(f"Added {added:,} items to {out or run}")


def evaluate(
    run: o.Run,
    data: Annotated[
        Path | None, o.text("A newer log to evaluate on, in place of the run's splits.", "FILE")
    ] = None,
    k: Annotated[
        list[int] | None,
        Option("-k", help="A cutoff. Repeat for several."),
    ] = None,
    user_column: o.UserColumn = None,
    item_column: o.ItemColumn = None,
    rating_column: o.RatingColumn = None,
    event_column: o.EventColumn = None,
    event: o.Event = None,
    quantity_column: o.QuantityColumn = None,
    item_separator: o.ItemSeparator = None,
    min_rating: o.MinRating = None,
    encoding: o.Encoding = "utf-8",
    include_seen: Annotated[
        bool, Option("--include-seen", help="Rank the user's own items too, and count repeats.")
    ] = False,
    as_json: o.AsJson = False,
) -> None:
    """Compute a saved run's metrics."""
    keywords = o.data_keywords(locals())
    results = mf.evaluate(mf.load(run), data, k or (), include_seen=include_seen, **keywords)
    print(json.dumps(results)) if as_json else print_metrics(results)
