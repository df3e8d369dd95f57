"""Compares a nightly job's data with that of the run it starts from, to notice a damaged export."""

import logging
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.interactions import SPLIT_NAMES
from mmrec_fast.data.io import columns
from mmrec_fast.data.splits import is_among
from mmrec_fast.recommender.run import Run
from mmrec_fast.recommender.scoring import numbers_of, numbers_or_minus_one

log = logging.getLogger(__name__)

_USUAL_LOSS = 0.02  # the share of pairs that may go unremarked, as when a log keeps one year
_FEWEST_CASES = 10  # for their share to mean something
_RESPELT_SHARE = 0.1  # of the new IDs; short IDs in mixed case look alike by chance
_COMPARED_ITEMS = 1000
_LEAST_COSINE = 0.5
_NOUNS = {"returned": "returns"}


def _new_numbers(earlier_ids: list[str], ids: list[str]) -> Tensor:
    """Each earlier ID's number in the new data, or -1."""
    # Looked up this way round, so that a stored ID such as 11.0 is found as 11.
    earlier = numbers_or_minus_one(ids, numbers_of(earlier_ids))
    numbers = torch.full((len(earlier_ids),), -1)
    numbers[earlier[earlier >= 0]] = (earlier >= 0).nonzero()[:, 0]
    return numbers


def _warn_of_lost_ids(start: Run, data: Dataset, users: Tensor, items: Tensor) -> None:
    for kind, ids, is_lost, cure in (
        ("users", start.user_ids, start.tables.known_users & (users < 0), "the whole log"),
        ("items", start.item_ids, start.tables.known_items & (items < 0), "their rows or features"),
    ):
        if is_lost.any():
            log.warning(
                "This data lacks %s of the earlier run's %s, such as %r, so the new run will too. "
                "To keep them, give %s.",
                f"{int(is_lost.sum()):,}",
                kind,
                ids[int(is_lost.nonzero()[0])],
                f"{cure}, with no {option('core')}" if data.options.core else cure,
            )


def _warn_of_respelt_ids(kind: str, earlier_ids: list[str], ids: list[str]) -> None:
    def plain(name: str) -> str:
        return name.casefold().lstrip("0")

    new, earlier = {*ids} - {*earlier_ids}, {plain(name): name for name in earlier_ids}
    respelt = sorted(name for name in new if plain(name) in earlier)
    if len(respelt) >= max(_FEWEST_CASES, _RESPELT_SHARE * len(new)):
        log.warning(
            "%s new %s differ from earlier ones only in letter case or leading zeros, as %r does "
            "from %r. They count as other %s.",
            f"{len(respelt):,}",
            kind,
            respelt[0],
            earlier[plain(respelt[0])],
            kind,
        )


def _warn_of_other_features(start: Run, data: Dataset, items: Tensor) -> None:
    for name in sorted(start.anchors.keys() & data.modalities.keys()):
        anchors, modality = start.anchors[name], data.modalities[name]
        rows = items[anchors.rows]
        has_features = modality.present_mask()[rows]
        if (lost := int(((rows >= 0) & ~has_features).sum())) > _USUAL_LOSS * len(rows):
            log.warning(
                "%s items have lost their %s features since the earlier run", f"{lost:,}", name
            )
        shared = ((rows >= 0) & has_features).nonzero()[:, 0]
        shared = shared[:: 1 + len(shared) // _COMPARED_ITEMS]
        earlier, features = anchors.units[shared], modality.features[rows[shared]]
        if earlier.shape == features.shape:
            cosines = torch.cosine_similarity(earlier, features - anchors.mean)[earlier.any(1)]
            if not len(cosines) or cosines.median() >= _LEAST_COSINE:
                continue
        log.warning(
            "Most items have other %s features than in the earlier run. Unless they were made anew, "
            "check that their rows are in the items' order.",
            name,
        )


def _warn_of_lost_options(start: Run, data: Dataset) -> None:
    lost = [name for name in start.source.get("log", ()) if name not in data.options.log_reading()]
    earlier_weights, weights = (
        {columns.key(event): weight for event, weight in events.items()}
        for events in (start.source.get("log", {}).get("events", {}), data.options.events)
    )
    if any(weights.get(event, weight) != weight for event, weight in earlier_weights.items()):
        lost.append("events")
    for name, earlier in start.source["encoders"].items():
        encoder = data.modalities[name].encoder if name in data.modalities else None
        if encoder and encoder["name"] != earlier["name"]:
            lost.append(f"{name}_encoder")
    if start.titles and not data.titles:
        lost.append("items")
    if start.catalogue.columns.keys() - data.catalogue.columns.keys():
        lost.append("keep_column")
    if lost:
        log.warning(
            "The earlier run's data was read with %s, which this job does not repeat",
            ", ".join(map(option, lost)),
        )


def _warn_of_blank_columns(start: Run, data: Dataset) -> None:
    for name, column in data.catalogue.columns.items():
        earlier = start.catalogue.columns.get(name)
        if earlier is not None and earlier.values and not column.values:
            log.warning(
                "The kept column %r is now blank, so a filter on it will offer nothing", name
            )


def _warn_of_other_threshold(start: Run, data: Dataset) -> None:
    has_ratings = data.interactions is not None and data.interactions.ratings is not None
    if has_ratings and (earlier := start.source["min_rating"]) not in (None, data.min_rating):
        log.warning(
            "In the earlier run a rating of %g was the lowest like, and in this job %s. Check the "
            "scale of the ratings, or pass %s.",
            earlier,
            "no rating is too low" if data.min_rating is None else f"it is {data.min_rating:g}",
            option("min_rating", earlier),
        )


def _lost_column(start: Run, data: Dataset) -> str | None:
    """The role of a column that tells likes from other rows, if it is gone and no flag rules it out."""
    if data.interactions is None:
        return None
    for role in ("rating", "event", "quantity", "returned"):
        is_gone = role in start.source.get("roles", ()) and role not in data.interactions.roles
        if is_gone and getattr(data.options, f"{role}_column") != "none":
            return role
    return None


def _changed_pairs(
    start: Run, data: Dataset, users: Tensor, items: Tensor
) -> Iterator[tuple[str, bool]]:
    """A sentence for each change to the earlier run's pairs, and whether it is grave."""

    def share_among(earlier_groups: Iterable[Tensor], pairs: Tensor) -> float:
        earlier = torch.cat([*earlier_groups], 1)
        renumbered = torch.stack([users[earlier[0]], items[earlier[1]]])
        found = is_among(renumbered[:, (renumbered >= 0).all(0)], pairs, data.shape[1])
        return int(found.sum()) / earlier.shape[1]

    lost_share = 1 - share_among(start.splits.values(), torch.cat([*data.splits.values()], 1))
    if lost_share > _USUAL_LOSS:
        cause = "the log is whole, and that its IDs are spelt as before"
        if data.options.core:
            cause = f"{option('core')} is as before, that {cause}"
        yield (
            f"This data lacks {lost_share:.0%} of the earlier run's pairs of a user and an item. "
            f"Check that {cause}.",
            lost_share > 0.5,
        )
    if role := _lost_column(start, data):
        yield (
            f"The earlier run's log had a column for the {_NOUNS.get(role, role)}, and this one has "
            f"none, or a blank one. To do without it, pass {option(f'{role}_column', 'none')}.",
            start.splits["seen"].shape[1] > 0,
        )
    has_new_threshold = data.options.min_rating not in (None, start.source["min_rating"])
    if data.seen.shape[1] and data.protocol == start.protocol and not has_new_threshold:
        unliked_share = share_among((start.splits[name] for name in SPLIT_NAMES), data.seen)
        if unliked_share > 0.5:
            yield (
                f"Of the earlier run's likes, {unliked_share:.0%} are no likes in this data. "
                "Check its quantities, its events and the scale of its ratings.",
                True,
            )


def check_against_start(start: Run, data: Dataset, *, replaces_a_run: bool) -> None:
    """Warns of each change. A grave one is an error if the job would replace a finished run."""
    users = _new_numbers(start.user_ids, data.user_ids)
    items = _new_numbers(start.item_ids, data.item_ids)
    _warn_of_lost_ids(start, data, users, items)
    _warn_of_respelt_ids("users", start.user_ids, data.user_ids)
    _warn_of_respelt_ids("items", start.item_ids, data.item_ids)
    _warn_of_lost_options(start, data)
    _warn_of_other_threshold(start, data)
    _warn_of_blank_columns(start, data)
    _warn_of_other_features(start, data, items)
    for change, is_grave in _changed_pairs(start, data, users, items):
        if is_grave and replaces_a_run:
            raise ValueError(
                f"no run was replaced. {change} If the change is meant, save to a new folder, "
                f"or train without {option('start_from')}."
            )
        log.warning(change)
