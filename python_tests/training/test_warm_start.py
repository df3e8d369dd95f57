from dataclasses import replace

import pytest
import torch

import mmrec_fast as mf
from python_tests.cli.test_commands import run
from python_tests.training.dated_log import dated_log


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """The second night's log has lost a user and an item, and gained others that sort first."""
    folder, log = tmp_path_factory.mktemp("nights"), dated_log()
    log[(log.time < 4900) & (log.user > 0) & (log.item > 0)].to_csv(
        folder / "first.csv", index=False
    )
    log[(log.user != 5) & (log.item != 5)].to_csv(folder / "second.csv", index=False)
    mf.fit(
        "smoothgcn", folder / "first.csv", out=folder / "first", width=16, epochs=8, table_decay=1
    )
    return folder


def test_the_vectors_stay_and_nothing_is_searched(nights, tmp_path, capsys):
    status, out, errors = run(
        capsys,
        "train",
        nights / "second.csv",
        "--from",
        nights / "first",
        "--out",
        tmp_path / "run",
    )
    first, second = mf.load(nights / "first"), mf.load(tmp_path / "run")
    assert (status, "Trying" in errors, "on all the rows" in out) == (0, False, True)
    assert (second.settings, second.run.terms) == (first.settings, first.run.terms)
    assert mf.evaluate(second) == {"valid": {}, "test": {}}
    assert second.recommend("0").popular == [False]
    both = sorted({*first.item_ids} & {*second.item_ids})
    vectors = [
        rec.item_embeddings[[rec.scorer.item_numbers[item] for item in both], :16]
        for rec in (first, second)
    ]
    assert 0.9 < torch.cosine_similarity(*vectors).mean() < 1 - 1e-5
    third = mf.fit(
        "smoothgcn",
        nights / "second.csv",
        start_from=tmp_path / "run",
        out=tmp_path / "run",
        overwrite=True,
    )
    assert third.metrics["warm_start_epochs"] == second.metrics["warm_start_epochs"]


def test_a_start_that_does_not_fit_is_refused(nights, shop, shop_run, shop_files):
    log = nights / "second.csv"
    for message, model, data, start, settings in (
        ("is a smoothgcn model", "bpr", log, nights / "first", {}),
        ("no weights of this shape", "smoothgcn", log, nights / "first", {"width": 4}),
        (
            "none of the items",
            "smoothgcn",
            dated_log().assign(item=lambda x: x.item + 500),
            nights / "first",
            {},
        ),
        ("uses dates", "smoothgcn", mf.load_dataset(log, time_column="none"), nights / "first", {}),
        ("has text features", "upgcn", shop_files / "orders.csv", shop_run, {}),
    ):
        with pytest.raises(ValueError, match=message):
            mf.fit(model, data, start_from=start, **settings)


@pytest.mark.parametrize("model", ["crmman", "upgcn", "itemknn"])
def test_other_models_start_from_their_runs(shop_files, model):
    data = mf.load_dataset(shop_files / "orders.csv", features={"text": shop_files / "vectors.npz"})
    first = mf.fit(model, data, epochs=2)
    second = mf.fit(model, data, start_from=first, learning_rate=0, table_learning_rate=0)
    torch.testing.assert_close(second.tables, first.tables)


def test_lost_users_and_items_are_named(nights, tmp_path, capsys):
    command = ["train", nights / "second.csv", "--from", nights / "first"]
    errors = run(capsys, *command, "--out", tmp_path / "run")[2]
    for kind in ("users", "items"):
        assert f"lacks 1 of the earlier run's {kind}, such as '5'" in errors
    assert "holds no rows out" in run(capsys, "evaluate", tmp_path / "run")[1]


def test_a_run_that_used_no_dates_needs_none_and_a_lost_option_is_named(warned):
    log = dated_log().drop(columns="time").assign(amount=2)
    first = mf.fit("itemknn", mf.load_dataset(log, weight_column="amount"))
    assert mf.fit("itemknn", log, start_from=first).item_ids == first.item_ids
    assert "`weight_column`" in warned()


def test_a_preset_changes_the_earlier_settings(nights):
    log, start = nights / "second.csv", nights / "first"
    rec = mf.fit("smoothgcn", log, start_from=start, preset="paper", sparse_term=True)
    assert (rec.settings["time_terms"], rec.settings["sparse_term"]) == (False, True)
    rec = mf.fit("smoothgcn", log, start_from=rec, preset="default")
    assert (rec.settings["time_terms"], rec.settings["width"]) == (True, 16)
    assert rec.settings["table_decay"] > 0


def test_another_encoder_is_named(warned):
    data = mf.load_dataset(dated_log(), features={"text": (range(9), torch.eye(9).numpy())})

    def encoded_by(name):
        text = replace(data.modalities["text"], encoder={"name": name, "columns": ["text"]})
        return replace(data, modalities={"text": text})

    first = mf.fit("vbpr", encoded_by("one"), epochs=1, table_decay=1)
    mf.fit("vbpr", encoded_by("one"), start_from=first)
    assert "encoder" not in warned()
    mf.fit("vbpr", encoded_by("other"), start_from=first)
    assert "`text_encoder`" in warned()
