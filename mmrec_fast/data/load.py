"""`load_dataset`: from users' files to a `Dataset`."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mmrec_fast._runtime.pages import MAPPED_FROM_BYTES, paged_rows
from mmrec_fast.data import splits
from mmrec_fast.data.content import Content, read_content
from mmrec_fast.data.dataset import Dataset, Modality, no_pairs
from mmrec_fast.data.features.vectors import Vectors
from mmrec_fast.data.interactions import Interactions, in_order, report_dropped
from mmrec_fast.data.io.folders import log_files
from mmrec_fast.data.io.log import read_interactions
from mmrec_fast.data.io.mmrec import read_mmrec_features
from mmrec_fast.data.io.tables import quoted, reading
from mmrec_fast.data.options import DataOptions

log = logging.getLogger(__name__)


def _require_overlap(label: str, ids: Iterable[str], log_items: list[str]) -> None:
    if (ids := set(ids)).isdisjoint(log_items):
        theirs = f"IDs such as {quoted(min(ids))}" if ids else "nothing"
        raise ValueError(
            f"{label}: found {theirs}, but none of the log's items, such as {quoted(log_items[0])}. "
            "If that is the wrong column, name another with --item-id."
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
        log.info("Ignoring the given split, for --split %s", options.split)
        rows = replace(rows, splits=None)
    if options.min_rating is not None and rows.ratings is None:
        raise ValueError("--min-rating needs ratings. Name their column with --rating-column.")
    rows = rows.merged()
    if options.core:
        rows = rows.core(options.core, splits.liked(rows, splits.like_threshold(rows, options)))
    return rows


def _entities(named: list[tuple[str, str]], item_ids: list[str]) -> torch.Tensor:
    items = {item: number for number, item in enumerate(item_ids)}
    pairs = sorted({(entity, items[item]) for item, entity in named if item in items})
    names: dict[str, int] = {}
    numbered = [(item, names.setdefault(entity, len(names))) for entity, item in pairs]
    if named:
        log.info(
            "%s items have %s entities",
            f"{len({item for item, _ in numbered}):,}",
            f"{len(names):,}",
        )
    return torch.tensor(numbered, dtype=torch.int64).reshape(-1, 2).T.contiguous()


def _catalogue(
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


def load_dataset(source: Any, **keywords: Any) -> Dataset:
    """Reads a folder, a table file or a DataFrame of interactions, and splits it.

    The keywords are the fields of `DataOptions`. What was read and dropped is logged.
    """
    options = DataOptions(**keywords)
    is_path = isinstance(source, str | os.PathLike)
    sources = log_files(Path(source)) if is_path and Path(source).is_dir() else [(source, None)]
    with reading(options.encoding) as reader:
        rows = read_interactions(reader, sources, options)
        options = replace(options, item_column=rows.item_heading or None)
        content = read_content(reader, options)
    numbered: list[str] = []
    neighbors: dict[str, np.ndarray] = {}
    if is_path and (Path(source).is_dir() or Path(source).suffix.lower() == ".inter"):
        numbered, found, neighbors = read_mmrec_features(Path(sources[0][0]), rows.item_ids)
        for name, vectors in found.items():
            content.add(name, vectors)

    rows = _clean(rows, options)
    user_ids, log_items = rows.active_ids()
    if options.entity or options.triples is not None:
        _require_overlap("the entities", (item for item, _ in content.entities), log_items)
    if table := content.table:
        _require_overlap(table.label, table.ids, log_items)
        for asked, cells in ((options.text, table.texts), (options.image, table.images)):
            if asked:
                _require_overlap(f"{table.label}, {asked}", cells, log_items)
    content.encode(options)
    for name, vectors in content.vectors.items():
        _require_overlap(f"the {name} features", vectors.ids, log_items)
    if options.split == "cold" and not content.vectors:
        raise ValueError("--split cold needs item features: give --text, --image or --features")

    item_ids = _catalogue(log_items, content, numbered, filtered=options.core > 0)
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
    unsplit = Dataset(
        user_ids,
        item_ids,
        no_pairs(),
        no_pairs(),
        no_pairs(),
        modalities=modalities,
        titles={item: table.titles[item] for item in item_ids if item in table.titles}
        if table
        else {},
        entities=_entities(content.entities, item_ids),
        interactions=rows.numbered_by(user_ids, item_ids),
        options=options,
    )
    return splits.split_dataset(unsplit, options.protocol)
