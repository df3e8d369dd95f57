"""Model classes with the habits of other code bases: ties, nested tables, buffers and plain parameters."""

import importlib
import sys

import pytest
import torch
from torch import nn

import mmrec_fast as mf
from mmrec_fast.models import Output, Ranker
from python_tests.helpers import fit_with_stops
from python_tests.training.dated_log import dated_log

QUICK = {"width": 8, "epochs": 3, "table_decay": 1, "batch_size": 256}
FROZEN = {"learning_rate": 0, "table_learning_rate": 0}


class Plain(Ranker):
    def forward(self):
        return Output(self.users.weight + self.graph @ self.items.weight, self.items.weight)


class Aliased(Plain):
    def __init__(self, data, settings, device):
        super().__init__(data, settings, device)
        self.user_embedding = self.users
        self.item_weights = self.items.weight


class TunesFeatures(Ranker):
    def __init__(self, data, settings, device):
        super().__init__(data, settings, device)
        self.text = nn.Embedding.from_pretrained(data.modalities["text"].features, freeze=False)

    def forward(self):
        return Output(self.users.weight, self.items.weight + self.text.weight[:, :8])


class Nested(Ranker):
    def __init__(self, data, settings, device):
        super().__init__(data, settings, device)
        self.tastes = nn.ModuleDict({"text": self.user_table(settings.width)})

    def forward(self):
        return Output(self.users.weight + self.tastes["text"].weight, self.items.weight)


class Untabled(Ranker):
    def __init__(self, data, settings, device):
        super().__init__(data, settings, device)
        self.tastes = nn.Parameter(torch.randn(data.shape[0], settings.width))
        self.nodes = nn.Parameter(torch.randn(sum(data.shape), settings.width))
        self.decoder = nn.Linear(settings.width, data.shape[1])
        self.encoder = nn.Linear(data.shape[1], settings.width)
        self.register_buffer("projection", torch.randn(settings.width, settings.width))
        self.register_buffer("buyers", data.train[1].bincount().float())

    def forward(self):
        users, items = self.split_nodes(self.nodes)[:2]
        return Output(
            users + self.tastes,
            items @ self.projection + self.decoder.weight + self.encoder.weight.T,
        )


def test_training_leaves_the_datasets_features_alone(shop):
    before = shop.modalities["text"].features.clone()
    rec = mf.fit(TunesFeatures, shop, **QUICK)
    assert torch.equal(shop.modalities["text"].features, before)
    assert not torch.equal(rec.run.weights["text.weight"], before)


def test_a_second_name_for_a_weight_changes_nothing(shop, tmp_path, monkeypatch):
    settings = QUICK | {"averaging": 0.9}
    plain = mf.fit(Plain, shop, **settings)
    aliased, stops = fit_with_stops(monkeypatch, Aliased, shop, out=tmp_path / "run", **settings)
    assert stops > 0
    assert torch.equal(aliased.item_embeddings, plain.item_embeddings)
    monkeypatch.undo()
    later = mf.fit(Aliased, shop, start_from=tmp_path / "run", **FROZEN)
    assert torch.equal(later.item_embeddings, plain.item_embeddings)


def test_a_nested_table_is_an_id_table(shop):
    short, long = (
        mf.fit(Nested, shop, **QUICK | {"table_learning_rate": 0, "learning_rate": rate})
        for rate in (0, 0.1)
    )
    assert torch.equal(short.user_embeddings, long.user_embeddings)


def test_a_nightly_job_follows_the_ids_in_any_parameter_and_keeps_buffers():
    log = dated_log()
    first = mf.fit(Untabled, log[(log.user != 0) & (log.item != 1)], **QUICK)
    second = mf.fit(Untabled, log[log.item != 140], start_from=first, **FROZEN)
    for rec, other in ((first, second), (second, first)):
        assert set(rec.item_ids) - set(other.item_ids)
    shared = sorted({*first.item_ids} & {*second.item_ids})
    before, after = (
        rec.recommend("7", 200, allow=shared, include_seen=True) for rec in (first, second)
    )
    assert after.items == before.items
    assert after.scores[0] == pytest.approx(before.scores[0], abs=1e-4)
    assert second.run.weights["buyers"].sum() == second.metrics["counts"]["train"]


def test_a_sparse_buffer_is_refused_unless_it_is_not_saved(shop):
    class Sparse(Plain):
        persistent = True

        def __init__(self, data, settings, device):
            super().__init__(data, settings, device)
            self.register_buffer("adjacency", torch.eye(3).to_sparse(), self.persistent)

    with pytest.raises(ValueError, match=r"adjacency is a sparse tensor.*persistent=False"):
        mf.fit(Sparse, shop, **QUICK)
    Sparse.persistent = False
    assert mf.fit(Sparse, shop, **QUICK).metrics["test"]


def test_a_part_of_a_loss_is_any_one_number(shop):
    class Parts(Plain):
        extra = torch.ones(1)

        def loss(self, batch, seed):
            return {"ranking": super().loss(batch, seed), "off": 0, "extra": self.extra}

    epoch = mf.fit(Parts, shop, **QUICK).metrics["epochs"][0]
    assert (epoch["loss/off"], epoch["loss/extra"]) == (0, 1)
    assert epoch["loss"] == pytest.approx(epoch["loss/ranking"] + 1)
    Parts.extra = torch.ones(2)
    with pytest.raises(ValueError, match=r"one number, got the shape \(2,\)"):
        mf.fit(Parts, shop, **QUICK)


def test_classes_of_one_name_are_refused(shop):
    classes = [type("Variant", (Plain,), {}) for _ in range(2)]
    with pytest.raises(ValueError, match="2 of the classes are named"):
        mf.compare(classes, shop)


def test_a_study_is_not_resumed_with_results_of_other_code(shop, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def model(share):
        (tmp_path / "idea.py").write_text(
            "from mmrec_fast.models import Output, Ranker\n"
            "class Idea(Ranker):\n"
            "    def forward(self):\n"
            "        users, items = self.users.weight, self.items.weight\n"
            f"        return Output(users + {share} * (self.graph @ items), items)\n"
        )
        monkeypatch.delitem(sys.modules, "idea", raising=False)
        importlib.invalidate_caches()
        return importlib.import_module("idea").Idea

    def compared(share, **where):
        row = mf.compare(model(share), shop, seeds=1, **where, **QUICK).rows[0]
        return row["ndcg@20"], row["seconds"]

    kept = {"out": tmp_path / "comparison", "resume": True}
    first = compared(0, **kept)
    assert compared(0, **kept) == first
    assert compared(5.5, **kept)[0] == compared(5.5)[0] != first[0]

    kept["out"] = tmp_path / "tuning"
    mf.tune(model(0), shop, {"l2": [0]}, **kept, **QUICK)
    with pytest.raises(ValueError, match="has been edited"):
        mf.tune(model(5.5), shop, {"l2": [0]}, **kept, **QUICK)


def test_forward_may_return_a_plain_pair_of_tables():
    class Pair(Plain):
        def forward(self):
            return tuple(super().forward()[:2])

    pair, plain = (mf.fit(model, dated_log(), **QUICK) for model in (Pair, Plain))
    assert pair.item_embeddings.equal(plain.item_embeddings)
