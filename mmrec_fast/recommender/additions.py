"""Adds items to a run, and updates them. Their content is encoded as the run's was."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.content import read_content
from mmrec_fast.data.features.encoders import encode_images, encode_texts
from mmrec_fast.data.features.thumbnails import thumbnails
from mmrec_fast.data.features.vectors import Vectors, checked
from mmrec_fast.data.ids import canonical_id, in_order, is_null, require_same_zeros
from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io.columns import find
from mmrec_fast.data.io.items import listed, open_items, words_of
from mmrec_fast.data.io.tables import Table, reading
from mmrec_fast.data.options import DataOptions
from mmrec_fast.recommender.new_items import Placement
from mmrec_fast.recommender.run import Run, Score
from mmrec_fast.recommender.scoring import Scorer, numbers_of
from mmrec_fast.recommender.terms import unsold_trend, without_trend

log = logging.getLogger(__name__)

NewContent = dict[str, tuple[Tensor, Tensor]]


def _encoded(run: Run, modality: str, cells: Mapping[str, str], device: str) -> Vectors:
    encoder = run.source["encoders"].get(modality)
    if encoder is None:
        raise ValueError(
            f"this run was not trained on raw {modality}s, so it needs vectors for new items"
        )
    encode = encode_texts if modality == "text" else encode_images
    return encode(cells, encoder["name"], device, like=encoder)


def _check_content(run: Run, content: Mapping[str, Vectors], *, is_needed: bool) -> None:
    have = ", ".join(run.anchors) or "none"
    if is_needed and not content:
        raise ValueError(f"new items need content to be placed by. The run's modalities: {have}")
    for name, vectors in content.items():
        if name not in run.anchors:
            raise ValueError(f"the run has no modality {name!r}. It has: {have}")
        if (got := vectors.values.shape[1]) != (width := len(run.anchors[name].mean)):
            raise ValueError(f"the {name} features must be {width} wide, as in training, got {got}")


def _matched(ids: list[str], content: Mapping[str, Vectors]) -> NewContent:
    positions, matched = {item: at for at, item in enumerate(ids)}, {}
    for name, vectors in content.items():
        rows = [row for row, item in enumerate(vectors.ids) if item in positions]
        places = torch.tensor([positions[vectors.ids[row]] for row in rows], dtype=torch.int64)
        matched[name] = (places, torch.from_numpy(vectors.values[rows]))
    return matched


@dataclass
class _Changes:
    """For some items, by ID. Each dict leaves out the items that it has nothing for."""

    vectors: dict[str, Vectors]
    texts: Mapping[str, str]
    images: Mapping[str, str]
    titles: Mapping[str, str]
    columns: Mapping[str, Mapping[str, list[str]]]

    def content(self, run: Run, ids: Collection[str], device: str) -> dict[str, Vectors]:
        """With the raw texts and images of these items encoded."""
        content = dict(self.vectors)
        for modality, cells in (("text", self.texts), ("image", self.images)):
            if wanted := {item: cell for item, cell in cells.items() if item in ids}:
                if modality in content:
                    raise ValueError(f"the modality {modality} is given twice")
                content[modality] = _encoded(run, modality, wanted, device)
        return content


def _placed(scorer: Scorer, ids: list[str], content: Mapping[str, Vectors]) -> Run:
    """With these items' vectors from their content. An ID may already be in the run."""
    run, tables = scorer.run, scorer.run.tables
    _check_content(run, content, is_needed=bool(ids))
    if not ids:
        return run
    placement = Placement.of(run.anchors, _matched(ids, content), (len(ids), len(tables.items)))
    if lacking := (~placement.placed()).nonzero()[:, 0].tolist():
        raise ValueError(f"item {ids[lacking[0]]!r} has no content to be placed by")
    appended = [item for item in ids if item not in scorer.item_numbers]
    numbers = scorer.item_numbers | {item: n for n, item in enumerate(appended, len(run.item_ids))}
    rows = torch.tensor([numbers[item] for item in ids], dtype=torch.int64)
    items = pad(tables.items, (0, 0, 0, len(appended)))
    known_items = pad(tables.known_items, (0, len(appended)))
    vectors = placement.vectors(without_trend(tables.items, run.terms))
    items[rows], known_items[rows] = pad(vectors, (0, run.terms.extra_columns)), True
    if run.terms.extra_columns:
        trained = run.weights["trained_items"]
        is_unsold = known_items.index_fill(0, trained, False)
        items[is_unsold, -1] = unsold_trend(run.terms, items[trained, -1], int(known_items.sum()))
    sparse = run.score.sparse
    if sparse and sparse.links:
        sparse = sparse._replace(links=sparse.links.with_empty_rows(len(appended)))
    return replace(
        run,
        item_ids=run.item_ids + appended,
        score=Score(tables._replace(items=items, known_items=known_items), sparse),
        evaluated=run.evaluated or run.score,
    )


def _described(run: Run, ids: Iterable[str], changes: _Changes) -> Run:
    """With these items' titles, kept columns and pictures."""
    known = numbers_of(run.item_ids)
    numbers = {item: known[item] for item in ids}

    def by_number(cells: Mapping[str, Any]) -> dict[int, Any]:
        return {numbers[item]: cell for item, cell in cells.items() if item in numbers}

    columns = {name: by_number(cells) for name, cells in changes.columns.items()}
    titles = {run.item_ids[number]: title for number, title in by_number(changes.titles).items()}
    catalogue = run.catalogue.updated(columns, thumbnails(by_number(changes.images)))
    return replace(run, titles=run.titles | titles, catalogue=catalogue)


def _changed(
    scorer: Scorer, ids: list[str], changes: _Changes, device: str, *, needs_content: bool
) -> tuple[Run, list[str]]:
    """Also returns the items that it added or updated. A trained item keeps its vector, which its
    buyers taught, and any other is placed again if it has new content."""
    run = scorer.run
    run.require_tables()
    trained = set(run.weights["trained_items"].tolist())
    untrained = {item for item in ids if scorer.item_numbers.get(item) not in trained}
    content = changes.content(run, untrained, device)
    placed = untrained & {item for vectors in content.values() for item in vectors.ids}
    if needs_content:
        placed |= {item for item in untrained if not scorer.has_vector(item)}
    run = _placed(scorer, [item for item in ids if item in placed], content)
    done = [item for item in ids if item in placed or item in scorer.item_numbers]
    report_dropped(len(ids) - len(done), "new items that have no content")
    return _described(run, done, changes), done


def _as_text(cell: Any) -> str:
    """A list is written as in JSON. A blank cell is None, or one of the values that pandas uses for
    it, none of which is equal to itself."""
    if isinstance(cell, np.ndarray | Tensor):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return json.dumps([*filter(None, map(_as_text, cell))])
    is_itself = cell == cell
    is_blank = cell is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)
    return "" if is_blank else str(cell).strip()


def _cells_by_id(name: str, column: Iterable[Any] | None, ids: list[str]) -> dict[str, Any]:
    """Without the blank cells. A dict is matched by ID, and anything else by position."""
    if isinstance(column, Mapping):
        by_id = {canonical_id(item): cell for item, cell in column.items()}
        if not by_id.keys() & set(ids):
            raise ValueError(f"{name} is a dict, but none of its keys is among the IDs")
        column = [by_id.get(item) for item in ids]
    if hasattr(column, "columns"):
        raise ValueError(f"{name} must be one column, but it is a table")
    cells = [] if column is None else [column] if isinstance(column, str) else list(column)
    if column is not None and len(cells) != len(ids):
        raise ValueError(f"{name} must have {len(ids):,} entries, one per ID, got {len(cells):,}")
    return {item: text for item, text in zip(ids, map(_as_text, cells), strict=False) if text}


def add_from_rows(
    scorer: Scorer,
    given_ids: list[Any],
    features: Mapping[str, Any] | None,
    cells: Mapping[str, Iterable[Any] | None],
    columns: Mapping[str, Iterable[Any]],
    update: bool,
    device: str,
) -> Run:
    """`cells` has the texts, the images and the titles, under those names."""
    if not isinstance(features, Mapping | None):
        raise ValueError('features must name their modality, as in {"text": vectors}')
    catalogue, ids = scorer.run.catalogue, [canonical_id(item) for item in given_ids]
    for item, count in Counter(ids).items():
        if count > 1 or not item or is_null(item):
            raise ValueError(f"item {item!r} is blank or repeated")
        if scorer.has_vector(item) and not update:
            raise ValueError(
                f"item {item!r} is already in the run. To change it, pass update=True."
            )
    kept = {}
    for name, column in columns.items():
        texts, separator = (
            _cells_by_id(name, column, ids),
            catalogue.columns[catalogue.column_named(name)].separator,
        )
        named = map(canonical_id, column) if isinstance(column, Mapping) else ids
        kept[name] = {item: listed(texts.get(item, ""), separator) for item in named}
    changes = _Changes(
        {name: checked(f"the {name} features", ids, x) for name, x in (features or {}).items()},
        **{name: _cells_by_id(name, column, ids) for name, column in cells.items()},
        columns=kept,
    )
    changes.texts, changes.titles = (
        {item: words for item, cell in column.items() if (words := words_of(cell))}
        for column in (changes.texts, changes.titles)
    )
    return _changed(scorer, ids, changes, device, needs_content=True)[0]


def _options_as_in_training(
    run: Run, options: DataOptions, table: Table | None, update: bool
) -> DataOptions:
    """A table may lack the run's columns of content if it updates items, or others are named."""
    if table is None:
        if run.catalogue.columns and not update:
            log.warning("Without %s, no filter offers these items", option("items"))
        return replace(options, item_id=options.item_id or run.source.get("item_id"))

    def has(name: str) -> bool:
        return find(table.names, [name]) is not None

    for name in ("item_id", "title"):
        if getattr(options, name) is None and (column := run.source.get(name)) and has(column):
            options = replace(options, **{name: column})
    may_lack_columns = update or options.text or options.image
    used = {}
    for modality, encoder in run.source["encoders"].items():
        if modality in options.features or getattr(options, modality):
            continue
        lacking = [name for name in encoder["columns"] if not has(name)]
        if not (lacking and may_lack_columns):
            used[modality] = encoder["columns"]
        elif len(lacking) < len(encoder["columns"]):
            log.warning(
                "The table has no column %s, so its texts place no item. "
                "To use the columns that it has, name them with %s.",
                lacking[0],
                option("text"),
            )
    text, image = used.get("text", ()), used.get("image", [None])[0]
    options = replace(options, text=options.text or text, image=options.image or image)
    columns = run.catalogue.columns
    if not update and (lacking := [name for name in columns if not has(name)]):
        log.warning("The table has no column %s, so no filter on it offers these items", lacking[0])
    return replace(
        options, keep_column=[f"{name}:{c.separator}" for name, c in columns.items() if has(name)]
    )


def add_from_files(scorer: Scorer, options: DataOptions, update: bool) -> tuple[Run, int, int]:
    """Adds the items that the files hold and the run lacks. With `update`, it also changes the others.
    It returns how many it added and how many it updated."""
    run = scorer.run
    options = replace(options, item_column=run.source["item_column"])
    item_id = options.item_id or run.source.get("item_id")
    with reading(options.encoding) as reader:
        opened = open_items(reader, replace(options, item_id=item_id))
        content = read_content(
            reader, _options_as_in_training(run, options, opened, update), opened
        )
    changes, named = _Changes(content.vectors, {}, {}, {}, {}), set()
    if table := content.table:
        kept = {name: cells for (name, _), cells in table.kept.items()}
        changes, named = (
            _Changes(content.vectors, table.texts, table.images, table.titles, kept),
            set(table.ids),
        )
    named |= {item for vectors in content.vectors.values() for item in vectors.ids}
    require_same_zeros(named, run.item_ids, "the new items and the run")
    ids = in_order(item for item in named if update or not scorer.has_vector(item))
    report_dropped(len(named) - len(ids), "items that the run already has")
    if ids and not (update or changes.vectors or changes.texts or changes.images):
        _check_content(run, {}, is_needed=True)
    changed, done = _changed(scorer, ids, changes, options.device, needs_content=False)
    added = int(changed.tables.known_items.sum() - run.tables.known_items.sum())
    return changed, added, len(done) - added
