"""`load_dataset`: from users' files to a `Dataset`."""

import inspect
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmrec_fast._runtime.defaults import cpu_by_default, outside_inference_mode
from mmrec_fast._runtime.pages import MAPPED_FROM_BYTES, paged_rows
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.catalogue import Catalogue, Column, Pictures
from mmrec_fast.data.content import Content, read_content
from mmrec_fast.data.dataset import Dataset, Modality, no_pairs
from mmrec_fast.data.features.thumbnails import thumbnails
from mmrec_fast.data.features.vectors import Vectors
from mmrec_fast.data.ids import in_order, require_same_zeros
from mmrec_fast.data.interactions import Interactions, report_dropped, report_share
from mmrec_fast.data.io.items import ItemTable, open_items, require_best_id_column
from mmrec_fast.data.io.log import read_interactions
from mmrec_fast.data.io.mmrec import mmrec_files, read_mmrec_features
from mmrec_fast.data.io.sources import is_path, log_sources, unused_neighbours
from mmrec_fast.data.io.tables import quoted, reading
from mmrec_fast.data.io.triples import links_source
from mmrec_fast.data.knowledge import numbered_entities, numbered_triples
from mmrec_fast.data.likes import Pairs, like_threshold
from mmrec_fast.data.options import DataOptions
from mmrec_fast.data.splits import split_dataset

log = logging.getLogger(__name__)


def _check_overlap(label: str, ids: Iterable[str], log_items: list[str], advice: str = "") -> None:
    """Content that matches none of the log's items is an error, and under half is a warning."""
    ids = set(ids)
    advice = advice or f"If that is the wrong column, name another with {option('item_id')}."
    if not (matched := len(ids.intersection(log_items))):
        theirs = f"IDs such as {quoted(min(ids))}" if ids else "nothing"
        raise ValueError(
            f"{label}: found {theirs}, but none of the log's items, such as {quoted(log_items[0])}. {advice}"
        )
    if 2 * matched < len(log_items):
        lacking = quoted(next(item for item in log_items if item not in ids))
        counts = f"{matched:,} of the log's {len(log_items):,}"
        log.warning(
            "%s: found only %s items, and not %s, for example. %s", label, counts, lacking, advice
        )


def _require_column_order(table_ids: list[str], user_ids: list[str], item_ids: list[str]) -> None:
    """For a log without a header. Some of Amazon's have the item first."""
    known = set(table_ids)
    users, items = (len(known.intersection(ids)) / len(ids) for ids in (user_ids, item_ids))
    if items < 0.9 and users > items:
        raise ValueError(
            f"the item table's IDs match {users:.0%} of the log's column 1 and {items:.0%} of its column 2, "
            f"so the items may come first. If so, pass {option('user_column', 2)} and "
            f"{option('item_column', 1)}. If not, pass {option('user_column', 1)}."
        )


def _check_content(content: Content, options: DataOptions, log_items: list[str]) -> None:
    if table := content.table:
        require_same_zeros(log_items, table.ids, f"the log and {table.label}")
        _check_overlap(table.label, table.ids, log_items)
        if table.kept:
            lacking = len({*log_items} - {*table.ids})
            message = "%s lacks %s of the log's items, so no filter offers those"
            report_share(lacking, len(log_items), message, table.label, f"{lacking:,}")
        for asked, items in (
            (", ".join(options.text), table.texts),
            (options.image, table.images),
            (", ".join(options.entity), (item for item, _ in table.entities)),
        ):
            if asked:
                _check_overlap(
                    f"{table.label}, {asked}", items, log_items, "Their cells are blank."
                )
    if options.triples is not None:
        advice = (
            f"If entities have IDs of their own, link them to items with {option('entity_links')}."
        )
        _check_overlap(
            "the triples", (item for item, _ in content.triples.attributes()), log_items, advice
        )


def _report_unused_files(used: list[Any], options: DataOptions, is_doubtful: bool) -> None:
    links = links_source(options)
    used = [*used, options.items, options.triples, links, *options.features.values()]
    if not (unused := unused_neighbours(used)):
        return
    if options.triples is not None and links is None and re.search("entit|link", unused.lower()):
        log.warning(
            "Files that are not used: %s. The triples' entities are taken to be item IDs. "
            f"If one of those files links the two, give it with {option('entity_links')}.",
            unused,
        )
    else:
        log.log(
            logging.WARNING if is_doubtful else logging.INFO, "Files that are not used: %s", unused
        )


def _modality(
    name: str, vectors: Vectors, item_ids: list[str], neighbors: np.ndarray | None
) -> Modality:
    rows = {item: row for row, item in enumerate(vectors.ids)}
    source = torch.tensor([rows.get(item, -1) for item in item_ids])
    present, features = source >= 0, torch.from_numpy(vectors.values)
    if (
        vectors.ids != item_ids
        or not vectors.values.flags.owndata
        or features.nbytes >= MAPPED_FROM_BYTES
    ):
        features = paged_rows(features, source.clamp_min(0))
    lacking = len(item_ids) - int(present.sum())
    if lacking:
        features[~present] = torch.from_numpy(features.numpy()[present.numpy()].mean(0))
    log.info("%s features: %d wide, lacking for %s items", name, features.shape[1], f"{lacking:,}")
    given = None if neighbors is None else torch.from_numpy(neighbors)
    return Modality(name, features, given, present if lacking else None, vectors.encoder)


def _clean(rows: Interactions, options: DataOptions) -> Interactions:
    if options.split != "auto" and rows.splits is not None:
        log.info("Ignoring the given split, for %s", option("split", options.split))
        rows = replace(rows, splits=None)
    if options.min_rating is not None and rows.ratings is None:
        raise ValueError(
            f"{option('min_rating')} needs ratings. Name their column with {option('rating_column')}."
        )
    rows = rows.sorted_by_pair()
    if options.core:
        pairs, counted = Pairs(rows), np.zeros(len(rows), bool)
        counted[pairs.starts] = pairs.liked(like_threshold(rows, options))
        rows = rows.core(options.core, counted)
    return rows


def _kept_of(table: ItemTable | None, item_ids: list[str]) -> Catalogue:
    if table is None:
        return Catalogue()
    columns = {
        name: Column(separator).updated(
            {n: cells[item] for n, item in enumerate(item_ids) if item in cells}
        )
        for (name, separator), cells in table.kept.items()
    }
    paths = {n: table.images[item] for n, item in enumerate(item_ids) if item in table.images}
    return Catalogue(columns, Pictures().updated(thumbnails(paths)))


def _item_ids(
    log_items: list[str], content: Content, numbered: list[str], filtered: bool
) -> list[str]:
    """The log's items, and those that have no interaction yet but can be placed by their content."""
    if filtered:
        return log_items
    ids = {*log_items, *numbered, *(item for v in content.vectors.values() for item in v.ids)}
    if content.table:
        report_dropped(
            len(set(content.table.ids) - ids), "items with neither interactions nor features"
        )
    return in_order(ids)


@cpu_by_default
@outside_inference_mode
def load_dataset(source: Any, **keywords: Any) -> Dataset:
    """Reads a log of interactions, and splits it.

    The log is a table file, a folder, a glob pattern, a DataFrame or a SciPy matrix, or a list of
    them. The keywords are the flags of `mmrec-fast train`. What was read and dropped is logged.
    """
    options = DataOptions(**keywords)
    return split_dataset(load_unsplit(source, options), options.protocol)


# So that `help` and a notebook's completion show the keywords.
load_dataset.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        inspect.Parameter("source", inspect.Parameter.POSITIONAL_OR_KEYWORD),
        *(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
            for name, value in vars(DataOptions()).items()
        ),
    ]
)


def load_unsplit(
    source: Any, options: DataOptions, earlier: Mapping[str, Any] | None = None
) -> Dataset:
    """A dataset with its `interactions`, and with every split empty. `earlier` is as in
    `read_interactions`."""
    sources = log_sources(source)
    with reading(options.encoding) as reader:
        item_table = open_items(reader, options)
        rows = read_interactions(reader, sources, options, item_table, earlier or {})
        by_position = not (rows.item_heading or options.user_column or options.item_column)
        options = replace(options, item_column=rows.item_heading or options.item_column)
        if item_table is not None:
            require_best_id_column(reader, item_table, options, rows.item_ids)
        content = read_content(reader, options, item_table)
    if content.table and by_position:
        _require_column_order(content.table.ids, rows.user_ids, rows.item_ids)

    used, first = [source.content for source in sources], sources[0].content
    is_folder = is_path(source) and Path(source).is_dir()
    numbered: list[str] = []
    neighbors: dict[str, np.ndarray] = {}
    if is_folder or (is_path(first) and first.suffix.lower() == ".inter"):
        numbered, found, neighbors = read_mmrec_features(first, rows.item_ids)
        used += mmrec_files(first)
        for name, vectors in found.items():
            content.add(name, vectors)
    # A folder's files were picked by their names, and a further one may belong to the log too.
    _report_unused_files(used, options, is_doubtful=is_folder and len(sources) > 1)

    rows, table = _clean(rows, options), content.table
    user_ids, log_items = rows.active_ids()
    _check_content(content, options, log_items)
    content.encode(options)
    for name, vectors in content.vectors.items():
        require_same_zeros(log_items, vectors.ids, f"the log and the {name} features")
        _check_overlap(f"the {name} features", vectors.ids, log_items)
    if options.split == "cold" and not content.vectors:
        raise ValueError(
            f"{option('split')} cold needs item features: give {option('text')}, "
            f"{option('image')} or {option('features')}"
        )

    item_ids = _item_ids(log_items, content, numbered, filtered=options.core > 0)
    if neighbors and item_ids != numbered:
        log.info(
            "The items are not those of the given kNN graphs, so the graphs come from the features"
        )
        neighbors = {}
    modalities = {
        name: _modality(name, content.vectors[name], item_ids, neighbors.get(name))
        for name in sorted(content.vectors)
    }
    if table and table.texts:
        modalities["text"] = replace(
            modalities["text"], texts=[table.texts.get(i, "") for i in item_ids]
        )
    attributes = table.entities if table else []
    return Dataset(
        user_ids,
        item_ids,
        no_pairs(),
        no_pairs(),
        no_pairs(),
        modalities=modalities,
        titles={item: table.titles[item] for item in item_ids if item in table.titles}
        if table
        else {},
        catalogue=_kept_of(table, item_ids),
        entities=numbered_entities([*attributes, *content.triples.attributes()], item_ids),
        triples=numbered_triples(attributes, content.triples, item_ids),
        interactions=rows.numbered_by(user_ids, item_ids),
        options=options,
    )
