"""A dataset's training rows as one process sees them, and a model that learns from them."""

import torch
from torch import Tensor

from mmrec_fast.data import Dataset
from mmrec_fast.graph import Graph
from mmrec_fast.models import Model, Settings
from mmrec_fast.recommender.tables import Spread, Tables
from mmrec_fast.team import Team
from mmrec_fast.training.evaluation import evaluator
from mmrec_fast.training.metrics import Evaluator
from mmrec_fast.training.rating_metrics import RatingEvaluator
from mmrec_fast.training.trainer import Trainer

WATCHED_USERS = 20_000  # past this many, each epoch is validated on a fixed sample


class Rows:
    """What models are built from and scored on. It remembers their graphs, so they can share it."""

    def __init__(self, data: Dataset, cold_items: bool, device: torch.device, team: Team) -> None:
        self.data = data
        self.device = device
        whole, users, items = data.for_training(cold_items)
        self.own = whole.share(team)
        self.spread = Spread(data, users, items)
        # Validation by epoch must not depend on which unknown items the test rows happen to name.
        self.watched_items = self.spread.items(torch.zeros(len(items), 1))[1].index_fill_(
            0, data.valid[1], True
        )

    def evaluator(self, name: str) -> Evaluator | RatingEvaluator:
        """For "valid" or "test", or "watched" for each epoch. A top-k evaluator has this process's
        users only, and numbers them as the model does."""
        return self.own.remembered(name, lambda: self._evaluator(name))

    def _evaluator(self, name: str) -> Evaluator | RatingEvaluator:
        data, users, watched = self.data, self.spread.rows[0], name == "watched"
        name = "valid" if watched else name
        if data.dislikes:
            return evaluator(data.shape, data.splits, name)
        held_out = data.splits[name]
        wanted = held_out[0].bincount(minlength=data.shape[0]) > 0
        able = users[wanted[users]]
        left_out = int(wanted.sum()) - len(able)
        if watched:
            order = torch.randperm(len(able), generator=torch.Generator().manual_seed(0))
            wanted[able[order[WATCHED_USERS:]]] = False
        else:
            wanted[:] = True
        users = users[self.own.shard.rows] if self.own.shard else users
        numbers = torch.full((data.shape[0],), -1).index_copy_(0, users, torch.arange(len(users)))
        wanted &= numbers >= 0
        ranked = self.watched_items if watched else torch.ones_like(self.watched_items)
        columns = ranked.cumsum(0) - 1

        def graph(pairs: Tensor) -> Graph:
            pairs = pairs[:, wanted[pairs[0]]]
            own = torch.stack([numbers[pairs[0]], columns[pairs[1]]]).to(self.device)
            return Graph.from_pairs(own, (len(users), int(ranked.sum())), norm=None)

        had = (
            graph(data.train) if watched else self.own.remembered("had", lambda: graph(data.train))
        )
        made = Evaluator(had, graph(held_out), team=self.own.team)
        made.left_out = left_out
        return made


class Stage:
    def __init__(self, rows: Rows, model_type: type[Model], settings: Settings) -> None:
        self.rows = rows
        self.trainer = Trainer(model_type, rows.own, settings, rows.device)

    def trained_tables(self) -> tuple[Tensor, Tensor]:
        """On the CPU, with every process's users."""
        users, items = (table.detach() for table in self.trainer.tables())
        shard = self.rows.own.shard
        return shard.whole(users) if shard else users.cpu(), items.cpu()

    def tables(self) -> Tables:
        """Over the whole dataset."""
        return self.rows.spread(*self.trained_tables())

    def measure(self, *names: str) -> list[dict[str, float]]:
        """The metrics of these of `Rows.evaluator`'s splits. "watched" goes alone."""
        first, *others = everyone = [self.rows.evaluator(name) for name in names]
        cutoffs = [[20]] * ("watched" in names)
        if isinstance(first, RatingEvaluator):
            users, items, *_ = self.tables()
            return [by(users, items, *cutoffs) for by in everyone]
        users, items = self.trainer.tables()
        items = self.rows.spread.items(items)[0]
        if first.items < len(items):
            items = items[self.rows.watched_items.to(items.device)]
        return first.with_others(others, users, items, *cutoffs)  # type: ignore[arg-type]
