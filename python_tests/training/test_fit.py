import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.dataset import no_pairs
from mmrec_fast.data.shop import generate_shop
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.training.checkpoint import Checkpoint
from mmrec_fast.training.trainer import Trainer
from python_tests.helpers import tables_of

SMALL = {"width": 16, "batch_size": 256, "table_decay": 0.5}


def assert_same_bits(a, b):
    torch.testing.assert_close(
        (a.tables, a.run.weights, a.run.user_encoder.state_dict()),
        (b.tables, b.run.weights, b.run.user_encoder.state_dict()),
        rtol=0,
        atol=0,
    )
    assert [a.metrics[k] for k in ("best_epoch", "valid", "test")] == [
        b.metrics[k] for k in ("best_epoch", "valid", "test")
    ]
    assert [e["loss"] for e in a.metrics["epochs"]] == [e["loss"] for e in b.metrics["epochs"]]


def test_it_stops_early_ships_the_best_epoch_and_beats_popularity(shop, real_device):
    rec = mf.fit("upgcn", shop, patience=3, device=real_device, **SMALL)
    metrics, recalls = rec.metrics, [epoch["recall@20"] for epoch in rec.metrics["epochs"]]
    assert len(recalls) == metrics["best_epoch"] + 3
    assert metrics["valid"]["recall@20"] == max(recalls) == recalls[metrics["best_epoch"] - 1]
    assert (
        metrics["test"]["recall@10"] > 1.5 * mf.fit("popularity", shop).metrics["test"]["recall@10"]
    )
    assert len(metrics["test"]) == 16
    assert mf.evaluate(rec)["test"] == pytest.approx(metrics["test"])
    assert rec.user_embeddings.is_cpu
    assert not rec.item_embeddings.requires_grad


def test_a_seed_gives_the_same_bits_and_leaves_torchs_generator_alone(shop, real_device):
    state = torch.get_rng_state()
    first, again, other = (
        mf.fit("upgcn", shop, epochs=3, seed=s, device=real_device, **SMALL) for s in (1, 1, 2)
    )
    assert_same_bits(first, again)
    assert not torch.equal(first.user_embeddings, other.user_embeddings)
    assert torch.equal(state, torch.get_rng_state())


def test_the_refit_learns_every_row_and_leaves_the_metrics_honest(shop):
    data = replace(shop, split="random")
    refitted, evaluated = (
        mf.fit("upgcn", data, epochs=10, refit=refit, **SMALL) for refit in (True, False)
    )
    assert refitted.metrics["test"] == evaluated.metrics["test"] == mf.evaluate(refitted)["test"]
    shipped = mf.Recommender(replace(refitted.run, evaluated=None))
    assert mf.evaluate(shipped)["test"]["ndcg@20"] > evaluated.metrics["test"]["ndcg@20"] + 0.05


def test_without_validation_rows_some_are_borrowed_and_given_back(shop):
    data = replace(shop, valid=no_pairs())
    rec = mf.fit("upgcn", data, patience=2, device="cpu", **SMALL)
    direct = Trainer(
        mf.models.UPGCN,
        TrainingView.of(data),
        mf.models.UPGCNSettings(**SMALL),
        torch.device("cpu"),
    )
    for epoch in range(1, rec.metrics["best_epoch"] + 1):
        direct.train_epoch(epoch)
    torch.testing.assert_close(rec.user_embeddings, tables_of(direct)[0])
    assert rec.metrics["counts"]["valid"] == 0


def test_nothing_is_served_from_an_untrained_row():
    rows = [(user, item, "train") for user in "abc" for item in "xyz" if (user, item) != ("b", "y")]
    rows += [("b", "y", "valid"), ("late", "x", "test"), ("a", "unseen", "test")]
    rec = mf.fit("upgcn", pd.DataFrame(rows, columns=["user", "item", "split"]), epochs=2, width=4)
    assert rec.metrics["users_left_out"] == {"valid": 0, "test": 1}
    top = rec.recommend(["late"])
    assert (sorted(top.items[0]), top.popular) == (["y", "z"], [False])
    with pytest.raises(ValueError, match="'unseen' has no vector"):
        rec.similar("unseen")


def test_a_log_too_small_to_evaluate_still_trains():
    rec = mf.fit("upgcn", pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"]}), epochs=3)
    assert (rec.metrics["test"], rec.recommend("a").items) == ({}, [["y"]])


def test_cold_items_are_found_by_their_content():
    shop = generate_shop(users=500, items=1200)
    users, items = torch.cat([shop.train, shop.valid, shop.test], 1)
    features = {
        name: (range(1200), modality.features) for name, modality in shop.modalities.items()
    }
    data = mf.load_dataset(
        pd.DataFrame({"user": users, "item": items}), features=features, split="cold"
    )
    assert not torch.isin(data.test[1], torch.cat([data.train[1], data.valid[1]])).any()
    cold = mf.fit("upgcn", data, epochs=8, refit=False, **SMALL).metrics["cold"]
    assert min(cold["recall@20"], cold["content_knn"]) > 2.5 * cold["chance"]


def test_divergence_is_an_error(shop):
    with pytest.raises(ValueError, match=r"loss became .* Lower learning_rate"):
        mf.fit("upgcn", shop, table_learning_rate=1e30, **SMALL)


@pytest.mark.parametrize("stop_after", [0, 1, 4, 5, 6])
def test_an_interrupted_job_resumes_to_the_same_bits(
    shop, tmp_path, monkeypatch, real_device, stop_after
):
    """The search takes five epochs, and the refit the rest."""
    data, settings = (
        replace(shop, split="random"),
        SMALL
        | {"epochs": 5, "averaging": 0.5, "table_learning_rate": 0.002, "device": real_device},
    )
    save, saves = Checkpoint.save, iter(range(99))

    def save_or_stop(self, *state):
        if next(saves) == stop_after:
            raise KeyboardInterrupt
        self.due = 0
        save(self, *state)

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_or_stop)
        with pytest.raises(KeyboardInterrupt):
            mf.fit("upgcn", data, out=tmp_path / "run", **settings)
    if stop_after:
        with pytest.raises(FileExistsError, match="unfinished job"):
            mf.fit("upgcn", data, out=tmp_path / "run", **settings)
        with pytest.raises(ValueError, match="was made with seed=0"):
            mf.fit("upgcn", data, out=tmp_path / "run", resume=True, seed=1, **settings)
        with pytest.raises(ValueError, match="was made with other data"):
            mf.fit("upgcn", shop, out=tmp_path / "run", resume=True, **settings)
    expected = mf.fit("upgcn", data, **settings)
    for _ in range(2):  # the second finds the job done
        assert_same_bits(
            mf.fit("upgcn", data, out=tmp_path / "run", resume=True, **settings), expected
        )
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("averaging", [0.5, 0.95])
def test_the_averaged_weights_are_a_weighted_sum_of_the_steps(shop, averaging):
    kind = mf.models.MODELS["bpr"]
    settings = kind.settings_type(
        averaging=averaging, width=4, batch_size=4, table_learning_rate=0.1
    )
    trainer = Trainer(kind, TrainingView.of(shop), settings, torch.device("cpu"))
    table, steps = trainer.model.items.weight.detach(), []
    trainer.train_epoch(1, lambda: steps.append(table.double()))
    assert len(steps) > 200  # well past the warm-up
    shares = [max(9 / (n + 9), 1 - averaging) for n in range(len(steps))]
    expected = sum(
        step * share * math.prod(1 - later for later in shares[n + 1 :])
        for n, (step, share) in enumerate(zip(steps, shares, strict=True))
    )
    for averaged in (tables_of(trainer)[1], trainer.weights()["items.weight"]):
        torch.testing.assert_close(averaged, expected.float())
    assert torch.equal(table.double(), steps[-1])
    torch.testing.assert_close(trainer.averaged_model().items.weight.detach(), expected.float())


def test_fits_in_several_threads_do_not_disturb_each_other(shop):
    def fit(seed):
        return mf.fit("upgcn", shop, epochs=4, seed=seed, device="cpu", **SMALL)

    state = torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(fit, range(3)))
    for seed, rec in enumerate(together):
        assert_same_bits(rec, fit(seed))
    assert torch.equal(state, torch.get_rng_state())
