"""Commands that use a saved run."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import mmrec_fast as mf
from mmrec_fast.cli import options as o
from mmrec_fast.cli.printing import print_metrics, print_table
from mmrec_fast.data.filters import parsed_filter
from mmrec_fast.data.options import DataOptions

K = Annotated[int, Option("-k", help="How many items.")]
Allow = Annotated[list[str] | None, o.text("Offer only these items. Repeat for several.", "ID")]
Deny = Annotated[list[str] | None, o.text("Never offer these items. Repeat for several.", "ID")]
AllowFile = Annotated[Path | None, o.text("As --allow, with one ID per line.", "FILE")]
DenyFile = Annotated[Path | None, o.text("As --deny, with one ID per line.", "FILE")]
IncludeSeen = Annotated[bool, Option("--include-seen", help="Also offer what the user has.")]
FilterFlag = Annotated[
    list[str] | None,
    Option(
        "--filter",
        metavar="COLUMN=VALUE",
        help="Offer only the items with this value in a kept column.",
    ),
]
Diversity = Annotated[
    float, Option(help="From 0 to 1: how much to favour items that are less alike.")
]


def _limits(arguments: dict[str, Any]) -> dict[str, Any]:
    """The keywords that all the lists take."""
    lists = {name: arguments[name] for name in ("allow", "deny")}
    for name in lists:
        if file := arguments[f"{name}_file"]:
            try:
                lines = file.read_text(encoding="utf-8-sig").splitlines()
            except UnicodeError:
                raise ValueError(f"{file} is not UTF-8 text") from None
            lists[name] = [*(lists[name] or ()), *filter(None, map(str.strip, lines))]
    wanted = parsed_filter(arguments["filters"] or ())
    return lists | {"filter": wanted, "diversity": arguments["diversity"]}


def _show(ranking: Any, as_json: bool) -> None:
    if as_json:
        print(json.dumps(ranking.records()))
        return
    header = [ranking.asked, "item" if ranking.asked == "user" else "similar", "score"]
    header += [
        name
        for name, given in (("title", ranking.titles), ("because of", ranking.because))
        if given
    ]
    rows = []
    for record in ranking.records():
        for rank, (item, score) in enumerate(zip(record["items"], record["scores"], strict=True)):
            rows.append([record[ranking.asked] or "(new)", item, f"{score:.4f}"])
            if "titles" in record:
                rows[-1].append(record["titles"][rank] or "")
            if "because" in record:
                rows[-1].append(", ".join(record["because"][rank]))
    print_table(header, rows)


def recommend(
    run: o.Run,
    user: Annotated[list[str] | None, o.text("A known user. Repeat for several.", "ID")] = None,
    history: Annotated[
        list[str] | None,
        o.text("An item that a new user, or the one --user, likes. Repeat, oldest first.", "ID"),
    ] = None,
    dislike: Annotated[list[str] | None, o.text("An item that the user dislikes.", "ID")] = None,
    k: K = 10,
    allow: Allow = None,
    deny: Deny = None,
    allow_file: AllowFile = None,
    deny_file: DenyFile = None,
    filters: FilterFlag = None,
    diversity: Diversity = 0.0,
    include_seen: IncludeSeen = False,
    explain: Annotated[
        bool, Option("--explain", help="Name the history's items that count most.")
    ] = False,
    unknown_users: Annotated[
        str, Option(help="error, or trending to give them the trending items.")
    ] = "error",
    as_json: o.AsJson = False,
) -> None:
    """Recommend items to known users, or to a new one."""
    keywords = _limits(locals())
    keywords.update(include_seen=include_seen, explain=explain, dislikes=dislike or [])
    if not (user or history or dislike):
        raise ValueError("give --user for a known user, --history for a new one, or both")
    rec = mf.load(run, mapped=True)
    if user:
        keywords.update(history=history or [], unknown_users=unknown_users)
        _show(rec.recommend(user, k, **keywords), as_json)
    else:
        _show(rec.recommend_for(history or [], k, **keywords), as_json)


def similar(
    run: o.Run,
    item: Annotated[list[str], o.text("Repeat for several.", "ID")],
    k: K = 10,
    allow: Allow = None,
    deny: Deny = None,
    allow_file: AllowFile = None,
    deny_file: DenyFile = None,
    filters: FilterFlag = None,
    diversity: Diversity = 0.0,
    as_json: o.AsJson = False,
) -> None:
    """Find the items most like an item."""
    keywords = _limits(locals())
    _show(mf.load(run, mapped=True).similar(item, k, **keywords), as_json)


def export(
    run: o.Run,
    out: Annotated[Path | None, o.text("Every user's top k, as .csv or .parquet.", "FILE")] = None,
    embeddings: Annotated[Path | None, o.text("The vectors, with their IDs.", "FOLDER")] = None,
    k: K = 10,
    allow: Allow = None,
    deny: Deny = None,
    allow_file: AllowFile = None,
    deny_file: DenyFile = None,
    filters: FilterFlag = None,
    diversity: Diversity = 0.0,
    include_seen: IncludeSeen = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Write every user's recommendations, or the embeddings."""
    keywords = _limits(locals())
    if out is None and embeddings is None:
        raise ValueError("give --out for recommendations, --embeddings for vectors, or both")
    if out is None and (include_seen or any(keywords.values())):
        raise ValueError(
            "--allow, --deny, --filter, --diversity and --include-seen change only the lists of --out. "
            "--embeddings writes every vector."
        )
    rec = mf.load(run, mapped=True)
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
    update: Annotated[
        bool, Option("--update", help="Also change the items that the run has.")
    ] = False,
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
        rec = mf.load(run, mapped=True)
        extended, added, updated = add_from_files(rec.scorer, options, update)
        if added or updated or out:
            write_run(extended, target, overwrite or out is None, rec.revisions)
    print(
        f"Added {added:,} items to {out or run}" + (f", and updated {updated:,}" if update else "")
    )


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
    time_column: o.TimeColumn = None,
    date_format: o.DateFormat = None,
    event_column: o.EventColumn = None,
    event: o.Event = None,
    weight_column: o.WeightColumn = None,
    quantity_column: o.QuantityColumn = None,
    returned_column: o.ReturnedColumn = None,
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
    if data is None and DataOptions(**keywords) != DataOptions():
        raise ValueError("the flags that say how to read a log need one. Give it with --data.")
    rec = mf.load(run, mapped=True)
    results = mf.evaluate(rec, data, k or (), include_seen=include_seen, **keywords)
    if as_json:
        print(json.dumps(results))
    elif data is None and "warm_start_epochs" in rec.metrics:
        print(
            "A run that was trained with --from holds no rows out. Give later orders with --data."
        )
    else:
        print_metrics(results)
