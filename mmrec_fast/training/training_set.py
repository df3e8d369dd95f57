"""One choice of training rows, and a model that has been fitted to them."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from mmrec_fast._runtime.index_map import IndexMap, renumber
from mmrec_fast.data.dataset import Dataset
from mmrec_fast.data.features.links import co_occurrence_links, ease_links
from mmrec_fast.data.history import likes_between, repeat_share
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.distributed import Shard
from mmrec_fast.evaluation import Evaluator, Metrics, make_evaluator
from mmrec_fast.graph import Graph
from mmrec_fast.models import Model, Settings
from mmrec_fast.nn import TwoViewEncoder
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm
from mmrec_fast.recommender.new_items import Anchors, Placement
from mmrec_fast.recommender.run import Score, Tables
from mmrec_fast.recommender.terms import Terms, item_table, sparse_term, user_table
from mmrec_fast.training.weights import state_of

MOST_VALIDATED_USERS = 20_000  # past this many, each epoch is validated on a fixed sample
_PAIRS_AT_ONCE = 1 << 15


class TrainingSet:
    """A dataset and the view of it that models train on. It takes their tables back to the dataset's
    numbers, where the items that were not trained are placed by their content.

    A knowledge-graph model (`uses_triples`) also has rows for items that nobody rated, and these do
    not count as trained. Under the top-k protocol such a row has learned only from being a negative,
    so it is kept only if the item has entities and cannot be placed. Under the ratings protocol,
    every item with entities keeps its row.
    """

    def __init__(
        self, data: Dataset, view: TrainingView, device: torch.device, *, uses_triples: bool = False
    ) -> None:
        self.data, self.view, self.device = data, view, device
        # The rows of a model's user table, in the dataset's numbers.
        self.shard = Shard(view.shard.group, view.users.subset(view.shard.rows))
        self._links: dict[tuple[float, int], SparseRows] = {}
        self.trained_items = view.items
        self.known_items = view.items.mask()
        if uses_triples:
            self.trained_items = IndexMap.from_numbers(data.rated_in_training[1], data.shape[1])
            self.known_items = self.trained_items.mask().index_fill_(0, data.entities[0], True)
        is_kept = self.known_items if data.protocol == "ratings" else self.trained_items.mask()
        self.cold_items = IndexMap.from_mask(~is_kept)
        content = {}
        for name, modality in data.modalities.items():
            if len(rows := self.cold_items.select(modality.present_mask()).nonzero()[:, 0]):
                content[name] = (rows, modality.features[self.cold_items.numbers[rows]])
        self.placement = None
        if content:
            shape = (len(self.cold_items), data.shape[1])
            self.placement = Placement.of(self.anchors, content, shape)
            is_placed = self.placement.placed()
            # The cold items that take the placement's row, which is zero if it found no neighbour.
            self._replaced = is_placed | ~self.cold_items.select(self.known_items)
            self.known_items[self.cold_items.numbers[is_placed]] = True

    @cached_property
    def anchors(self) -> dict[str, Anchors]:
        trained = self.trained_items.numbers
        return {name: Anchors.of(m, trained) for name, m in self.data.modalities.items()}

    def whole_item_table(self, trained: Tensor) -> Tensor:
        """A row for every item of the dataset, on the device of the model's table."""
        items = self.view.items.scatter(trained)
        if self.placement is not None:
            rows = self.cold_items.numbers[self._replaced]
            placed = self.placement.vectors(items.cpu())[self._replaced]
            items[rows.to(items.device)] = placed.to(items.device)
        return items

    @cached_property
    def with_repeats(self) -> dict[str, Tensor]:
        """A time split's held-out pairs with the repeat purchases, if the log had any by the end
        of validation. Otherwise it is empty."""
        data = self.data
        if data.cuts is None or not repeat_share(data, before=data.cuts[1]):
            return {}
        ends = {"valid": data.cuts, "test": (data.cuts[1], math.inf)}
        return {name: likes_between(data, *period) for name, period in ends.items()}

    def sample_users(self, held_out: Tensor) -> IndexMap:
        """The trained users who have one of these pairs, or a fixed sample of them."""
        users = (
            (held_out[0].bincount(minlength=self.data.shape[0]) > 0) & self.view.users.mask()
        ).nonzero()[:, 0]
        order = torch.randperm(len(users), generator=torch.Generator().manual_seed(0))
        return IndexMap.from_numbers(users[order[:MOST_VALIDATED_USERS]], self.data.shape[0])

    @cached_property
    def candidates(self) -> IndexMap:
        """The items that are ranked, which are those that could be recommended. Any other is in the
        catalogue only because of a held-out row, so a model must get no credit for it."""
        return IndexMap.from_mask(self.known_items)

    @cached_property
    def validator(self) -> Evaluator:
        """Scores each epoch."""
        splits, valid = self.data.splits, self.data.valid
        if not self.data.dislikes:
            splits["valid"] = valid[:, self.sample_users(valid).mask()[valid[0]]]
        return make_evaluator(
            splits,
            self.data.shape,
            ["valid"],
            shard=self.shard,
            candidates=self.candidates,
            device=self.device,
            is_repeated=True,
        )

    def evaluator(self, splits: Sequence[str], include_seen: bool = False) -> Evaluator:
        """For the final figures, over every user."""
        pairs = self.data.splits | (self.with_repeats if include_seen else {})
        return make_evaluator(
            pairs,
            self.data.shape,
            splits,
            shard=self.shard,
            candidates=self.candidates,
            include_seen=include_seen,
            device=self.device,
        )

    def evaluate(
        self, evaluator: Evaluator, score: Score, cutoffs: Sequence[int] = ()
    ) -> dict[str, Metrics]:
        users = self.shard.rows.select(score.tables.users)
        return evaluator(users, score.tables.items, cutoffs, score.sparse)

    def links(self, terms: Terms, settings: Settings) -> SparseRows | None:
        if not terms.links:
            return None
        key = (terms.ease_ridge, getattr(settings, "links_per_item", 0) if terms.ease_ridge else 0)
        if key not in self._links:
            history = self.view.history
            # EASE's matrices are large, so only the latest is kept.
            self._links = {old: links for old, links in self._links.items() if not old[0]}
            self._links[key] = (
                ease_links(history, *key) if terms.ease_ridge else co_occurrence_links(history)
            )
        return self._links[key]

    def item_mean(self, tables: Tables) -> Tensor:
        """The mean of the trained items' vectors."""
        return self.trained_items.select(tables.items).mean(0)

    def score(self, tables: Tables, terms: Terms, settings: Settings) -> Score:
        """A model's tables with the terms added, as of the end of these training rows."""
        if terms == Terms():
            return Score(tables)
        history = self.view.history
        users = user_table(terms, history, tables.users, tables.items, self.item_mean(tables))
        users[~tables.known_users] = 0
        items = item_table(terms, history, tables.items, len(self.candidates))
        items[~tables.known_items] = 0
        tables = tables._replace(users=users, items=items)
        return Score(tables, sparse_term(terms, history, self.links(terms, settings)))

    def empty_tables(self) -> Tables:
        """Those of a model whose score is all in its sparse term."""
        users, items = self.data.shape
        return Tables(
            torch.zeros(users, 1), torch.zeros(items, 1), self.view.users.mask(), self.known_items
        )

    def pair_scores(self, model: Model, *splits: str) -> SparseTerm:
        """What a model without tables gives these splits' ratings. No label is read."""
        data, view = self.data, self.view
        pairs = torch.cat(
            [x for name in splits for x in (data.splits[name], data.dislikes[name])], 1
        )
        own = Graph.from_pairs(renumber(pairs, view.users, view.items), view.shape, norm=None)
        users, items = own.edges()
        blocks = torch.stack([users, items]).to(self.device).split(_PAIRS_AT_ONCE, 1)
        scores = torch.cat([model.score_pairs(*block).cpu() for block in blocks])
        pairs = torch.stack([view.users.numbers[users], view.items.numbers[items]])
        return SparseTerm(None, None, SparseRows.from_sorted(pairs, scores, data.shape[0]))

    def validate(self, model: Model, metric: str) -> Metrics:
        """One validation metric of a model's own score, without any terms."""
        cutoffs, sparse = [int(metric.partition("@")[2] or 20)], None
        if model.has_tables:
            users, items = (table.detach() for table in model.tables())
            items = self.whole_item_table(items)
        else:
            (users, items, *_), sparse = self.empty_tables(), self.pair_scores(model, "valid")
        return {metric: self.validator(users, items, cutoffs, sparse)["valid"][metric]}


@dataclass(frozen=True)
class FittedModel:
    """What is kept of a trained model. It is on the CPU, and has every process's users."""

    training_set: TrainingSet
    tables: Tables  # in the dataset's numbers
    weights: dict[str, Tensor]
    user_encoder: TwoViewEncoder | None
    pair_scores: SparseTerm | None = None  # of the held-out ratings, if the model has no tables

    def score(self, terms: Terms, settings: Settings) -> Score:
        if self.pair_scores is not None:
            return Score(self.tables, self.pair_scores)
        return self.training_set.score(self.tables, terms, settings)

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, training_set: TrainingSet) -> Self:
        view = training_set.view
        weights = dict(view.shard.gather_state(state_of(model), model.sharded))
        if not model.has_tables:
            scores = training_set.pair_scores(model.eval(), "valid", "test")
            return cls(training_set, training_set.empty_tables(), weights, None, scores)
        # Some models' tables are their weights, which must not change with a recommender's tables.
        addresses = {parameter.data_ptr() for parameter in model.state_dict().values()}
        users, items = (
            table.detach().to("cpu", copy=table.data_ptr() in addresses)
            for table in model.eval().tables()
        )
        tables = Tables(
            training_set.shard.gather(users),
            training_set.whole_item_table(items),
            view.users.mask(),
            training_set.known_items,
        )
        return cls(training_set, tables, weights, copy.deepcopy(model.user_encoder()))
