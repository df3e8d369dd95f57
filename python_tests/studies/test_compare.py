import csv
import importlib.util
import statistics

import numpy as np
import pytest
from scipy import stats

import mmrec_fast as mf
from mmrec_fast.studies import comparison, report
from python_tests.cli.test_commands import run
from python_tests.helpers import whole_score


def test_the_figures_are_those_of_fit(shop):
    result = mf.compare(["popularity", "smoothgcn:width=8"], shop, seeds=[1, 4], epochs=4)
    best, popularity = result.rows
    recs = [mf.fit("smoothgcn", shop, width=8, epochs=4, seed=seed) for seed in (1, 4)]
    recalls = [rec.metrics["test"]["recall@20"] for rec in recs]
    assert best["recall@20"] == pytest.approx(statistics.mean(recalls))
    assert best["recall@20_sd"] == pytest.approx(statistics.stdev(recalls))

    def by_user(rec):
        scores = whole_score(rec)
        scores[tuple(shop.train)] = -np.inf
        top = scores.argsort(dim=1, descending=True, stable=True)[:, :20].tolist()
        wanted = {u: set(shop.test[1, shop.test[0] == u].tolist()) for u in shop.test[0].tolist()}
        covered = len({item for u in wanted for item in top[u]}) / 80
        return [len(items & set(top[u])) / len(items) for u, items in wanted.items()], covered

    theirs, covered = by_user(mf.fit("popularity", shop))
    ours = np.mean([by_user(rec)[0] for rec in recs], 0)
    assert popularity["p"] == pytest.approx(stats.ttest_rel(ours, theirs).pvalue, rel=1e-3)
    assert (best["p"], popularity["coverage"]) == (None, covered)


def test_holm_on_paper():
    assert report.holm({"a": 0.04, "b": 0.01, "c": 0.03}) == pytest.approx(
        {"b": 0.03, "c": 0.06, "a": 0.06}
    )


def test_the_command_writes_its_reports_and_resumes(capsys, shop_files, tmp_path, monkeypatch):
    command = ["compare", shop_files / "orders.csv", "--out", tmp_path, "--epochs", 2, "--seeds", 2]
    status, out, _ = run(capsys, *command, "--set", "layers=1")
    table = (tmp_path / "comparison.md").read_text()
    with open(tmp_path / "comparison.csv", newline="") as file:
        assert {row["model"] for row in csv.DictReader(file)} == {
            "popularity",
            "itemknn",
            "ease",
            "bpr",
            "lightgcn",
            "smoothgcn",
        }
    assert status == 0
    assert table in out
    assert (tmp_path / "comparison.png").exists() == bool(importlib.util.find_spec("matplotlib"))
    assert "--resume" in run(capsys, *command)[2]
    monkeypatch.setattr(comparison, "_measure", pytest.fail)
    assert table in run(capsys, *command, "--set", "layers=1", "--resume")[1]


def test_crmman_variants_are_paired_on_their_ratings(shop_files):
    result = mf.compare(
        ["crmman", "crmman:views=likes"], shop_files / "orders.csv", seeds=1, epochs=1
    )
    assert result.metric == "ndcg@10"
    assert "| auc |" in result.markdown()


@pytest.mark.parametrize(
    ("models", "keywords", "message"),
    [
        (["bpr", "crmman"], {"protocol": "top-k"}, "crmman runs only under"),
        (["bpr:width"], {}, "NAME:SETTING=VALUE"),
        (["bpr", "vbpr"], {"widht": 3}, "Did you mean width"),
        (["bpr"], {"seed": 3}, "Give seeds"),
        (["bpr"], {"seeds": 0}, "at least one"),
    ],
)
def test_bad_arguments_are_refused_before_the_data_is_read(models, keywords, message):
    with pytest.raises(ValueError, match=message):
        mf.compare(models, pytest.fail, **keywords)
