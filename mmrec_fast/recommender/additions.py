"""Adds items to a run. Their content is checked against the run, and encoded as the run's was."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmrec_fast.data.content import read_content
from mmrec_fast.data.features.encoders import encode_images, encode_texts
from mmrec_fast.data.features.vectors import Vectors, checked
from mmrec_fast.data.ids import canonical_id, in_order, is_null
from mmrec_fast.data.interactions import report_dropped
from mmrec_fast.data.io.items import open_items
from mmrec_fast.data.io.tables import reading
from mmrec_fast.data.options import DataOptions
from mmrec_fast.recommender.new_items import Placement
from mmrec_fast.recommender.run import Run, Score
from mmrec_fast.recommender.scoring import Scorer
from mmrec_fast.recommender.terms import without_trend

NewContent = dict[str, tuple[Tensor, Tensor]]


def _encoded(run: Run, modality: str, cells: Mapping[str, str], device: str) -> Vectors:
    encoder = run.source["encoders"].get(modality)
    if encoder is None:
        raise ValueError(
            f"this run was not trained on raw {modality}s, so it needs vectors for new items"
        )
    encode = encode_texts if modality == "text" else encode_images
    return encode(cells, encoder["name"], device, like=encoder)


def _matched(run: Run, ids: list[str], content: Mapping[str, Vectors]) -> NewContent:
    have = ", ".join(run.anchors) or "none"
    if not content:
        raise ValueError(f"new items need content to be placed by. The run's modalities: {have}")
    positions, matched = {item: at for at, item in enumerate(ids)}, {}
    for name, vectors in content.items():
        if name not in run.anchors:
            raise ValueError(f"the run has no modality {name!r}. It has: {have}")
        if (got := vectors.values.shape[1]) != (width := len(run.anchors[name].mean)):
            raise ValueError(f"the {name} features must be {width} wide, as in training, got {got}")
        rows = [row for row, item in enumerate(vectors.ids) if item in positions]
        places = torch.tensor([positions[vectors.ids[row]] for row in rows], dtype=torch.int64)
        matched[name] = (places, torch.from_numpy(vectors.values[rows]))
    return matched


def _with_items(
    scorer: Scorer, ids: list[str], content: Mapping[str, Vectors], titles: dict[str, str]
) -> Run:
    """An ID may already be in the run, without a vector."""
    run, tables = scorer.run, scorer.run.tables
    placement = Placement.of(
        run.anchors, _matched(run, ids, content), (len(ids), len(tables.items))
    )
    if lacking := (~placement.placed()).nonzero()[:, 0].tolist():
        raise ValueError(f"item {ids[lacking[0]]!r} has no content to be placed by")
    appended = [item for item in ids if item not in scorer.item_numbers]
    numbers = scorer.item_numbers | {item: n for n, item in enumerate(appended, len(run.item_ids))}
    rows = torch.tensor([numbers[item] for item in ids], dtype=torch.int64)
    items = pad(tables.items, (0, 0, 0, len(appended)))
    known_items = pad(tables.known_items, (0, len(appended)))
    vectors = placement.vectors(without_trend(tables.items, run.terms))
    items[rows], known_items[rows] = pad(vectors, (0, run.terms.extra_columns)), True
    sparse = run.score.sparse
    if sparse and sparse.links:
        sparse = sparse._replace(links=sparse.links.with_empty_rows(len(appended)))
    return replace(
        run,
        item_ids=run.item_ids + appended,
        titles=run.titles | titles,
        score=Score(tables._replace(items=items, known_items=known_items), sparse),
        evaluated=run.evaluated or run.score,
    )


def add_from_rows(
    scorer: Scorer,
    given_ids: list[Any],
    features: Mapping[str, Any],
    texts: Iterable[Any] | None,
    images: Iterable[Any] | None,
    titles: Iterable[Any] | None,
    device: str,
) -> Run:
    run, ids = scorer.run, [canonical_id(item) for item in given_ids]
    for item, count in Counter(ids).items():
        if count > 1 or not item or is_null(item) or scorer.has_vector(item):
            raise ValueError(f"item {item!r} is blank, repeated or already in the run")

    def by_id(name: str, column: Iterable[Any] | None) -> dict[str, str]:
        if column is None:
            return {}
        cells = [column] if isinstance(column, str) else list(column)
        if len(cells) != len(ids):
            raise ValueError(
                f"{name} must have {len(ids):,} entries, one per ID, got {len(cells):,}"
            )
        # NaN, which is how pandas marks a blank, differs from itself.
        pairs = (
            (item, str(cell).strip())
            for item, cell in zip(ids, cells, strict=True)
            if cell is not None and cell == cell
        )
        return {item: text for item, text in pairs if text}

    content = {name: checked(f"the {name} features", ids, x) for name, x in features.items()}
    for modality, cells in (("text", by_id("texts", texts)), ("image", by_id("images", images))):
        if cells:
            content[modality] = _encoded(run, modality, cells, device)
    return _with_items(scorer, ids, content, by_id("titles", titles))


def add_from_files(scorer: Scorer, options: DataOptions) -> tuple[Run, int]:
    """Adds the items that the files hold and the run lacks, and also returns how many."""
    run = scorer.run
    if options.items is not None and not (options.text or options.image):
        used = {
            m: e["columns"] for m, e in run.source["encoders"].items() if m not in options.features
        }
        options = replace(options, text=used.get("text", ()), image=used.get("image", [None])[0])
    options = replace(options, item_column=run.source["item_column"])
    with reading(options.encoding) as reader:
        content = read_content(reader, options, open_items(reader, options))
    table = content.table
    named = {
        *(table.ids if table else ()),
        *(item for v in content.vectors.values() for item in v.ids),
    }
    new = {item for item in named if not scorer.has_vector(item)}
    report_dropped(len(named) - len(new), "items that the run already has")
    if not new:
        return run, 0
    for modality, cells in (("text", table.texts), ("image", table.images)) if table else ():
        if wanted := {item: cell for item, cell in cells.items() if item in new}:
            content.add(modality, _encoded(run, modality, wanted, options.device))
    ids = in_order(new & {item for v in content.vectors.values() for item in v.ids})
    report_dropped(len(new) - len(ids), "new items that have no content")
    titles = {item: table.titles[item] for item in ids if item in table.titles} if table else {}
    return _with_items(scorer, ids, content.vectors, titles), len(ids)
