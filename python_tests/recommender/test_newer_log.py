"""`evaluate` on a log that is newer than the run."""

from dataclasses import replace

import pandas as pd
import pytest

import mmrec_fast as mf
from python_tests.cli.test_commands import run
from python_tests.training.dated_log import dated_log

LOG = dated_log()
PAST, FUTURE = LOG[LOG.time < 4500], LOG[LOG.time >= 4500]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("newer") / "run"
    mf.fit("buyagain", PAST, out=folder)
    return folder


@pytest.mark.parametrize("include_seen", [False, True])
def test_a_log_that_goes_back_to_the_start_counts_by_its_later_rows(folder, include_seen):
    later, whole, overlapping = (
        mf.evaluate(mf.load(folder), log, include_seen=include_seen)
        for log in (FUTURE, LOG, LOG[LOG.time > 4000])
    )
    assert later == whole == overlapping


def test_the_runs_own_log_is_refused(folder):
    with pytest.raises(ValueError, match="no row that is later"):
        mf.evaluate(mf.load(folder), PAST, include_seen=True)


@pytest.mark.parametrize("lacks_dates", ["run", "log"])
def test_without_dates_the_runs_own_rows_are_refused(folder, lacks_dates):
    rec, columns = mf.load(folder), ["user", "item", "time"]
    expected = mf.evaluate(rec, FUTURE, include_seen=True)
    if lacks_dates == "run":
        source = {name: value for name, value in rec.run.source.items() if name != "last_date"}
        rec = mf.Recommender(replace(rec.run, source=source))
    else:
        columns.remove("time")
    assert mf.evaluate(rec, FUTURE[columns], include_seen=True) == expected
    with pytest.raises(ValueError, match="holds 100% of the run's own pairs"):
        mf.evaluate(rec, LOG[columns], include_seen=True)


@pytest.mark.parametrize(
    ("column", "good", "bad"), [("rating", 5, 1), ("event", "order", "refund")]
)
def test_a_pair_is_judged_by_its_latest_row(folder, column, good, bad):
    rec = mf.load(folder)
    first, second = rec.recommend("0", k=2).items[0]
    rows = [(first, good, 6000), (first, bad, 6001), (second, bad, 6000), (second, good, 6001)]
    newer = pd.DataFrame(rows, columns=["item", column, "time"]).assign(user="0")
    options = {"min_rating": 3} if column == "rating" else {}
    metrics = mf.evaluate(rec, newer, [1, 2], **options)["new"]
    assert (metrics["recall@1"], metrics["recall@2"]) == (0, 1)


def test_the_command_takes_a_date_format(folder, tmp_path, capsys):
    item = mf.load(folder).recommend("0", k=1).items[0][0]
    (tmp_path / "new.csv").write_text(f"user,item,date\n0,{item},03/04/2024\n")
    command = ["evaluate", folder, "--data", tmp_path / "new.csv"]
    assert "--date-format" in run(capsys, *command)[2]
    assert run(capsys, *command, "--date-format", "%d/%m/%Y")[0] == 0
    assert run(capsys, *command, "--time-column", "none")[0] == 0


def test_dates_in_another_unit_are_refused():
    seconds = LOG.assign(time=LOG.time + 1_700_000_000)
    rec = mf.fit("buyagain", seconds[LOG.time < 4500])
    with pytest.raises(ValueError, match="more than one unit"):
        mf.evaluate(rec, seconds.assign(time=1000 * seconds.time), include_seen=True)


def test_the_log_is_read_with_the_runs_options(tmp_path):
    log = LOG.assign(account=LOG.user, user=0, kind="view", amount=LOG.time % 3 - 1)
    log.loc[log.time % 2 == 0, "kind"] = "order"
    options = {"user_column": "account", "event_column": "kind", "weight_column": "amount"}
    options["events"] = {"view": 0, "order": 1}
    mf.fit("popularity", mf.load_dataset(log[log.time < 4000], **options), out=tmp_path / "run")
    rec, newer = mf.load(tmp_path / "run"), log[log.time >= 4000]
    expected = mf.evaluate(rec, mf.load_dataset(newer, **options))
    assert mf.evaluate(rec, newer) == expected != mf.evaluate(rec, newer, events={"view": 1})
    assert mf.evaluate(rec, FUTURE)["new"]  # which has none of those columns


@pytest.mark.parametrize("protocol", ["ratings", "top-k"])
def test_the_scale_is_not_guessed_from_the_newer_log(protocol):
    past = PAST.assign(rating=1 + PAST.time % 10, split=PAST.time // 2000)
    rec = mf.fit("popularity", past, protocol=protocol)
    newer = FUTURE.assign(rating=1 + FUTURE.time % 5)
    if protocol == "ratings":
        with pytest.raises(ValueError, match=r"no rating is 5\.5 or more"):
            mf.evaluate(rec, newer)
    else:  # in a given split, every rating counts
        assert mf.evaluate(rec, newer) == mf.evaluate(rec, FUTURE)


def test_columns_that_were_named_by_number_are_remembered(tmp_path):
    for name, rows in (("past", PAST), ("future", FUTURE)):
        rows[["item", "user"]].to_csv(tmp_path / f"{name}.csv", header=False, index=False)
    rec = mf.fit("popularity", mf.load_dataset(tmp_path / "past.csv", user_column=2, item_column=1))
    assert mf.evaluate(rec, tmp_path / "future.csv") == mf.evaluate(rec, FUTURE)


def test_a_label_of_zero_is_no_like():
    rec = mf.fit("popularity", PAST.assign(rating=PAST.time % 3 - 1), protocol="ratings")
    with pytest.raises(ValueError, match="no rating is"):
        mf.evaluate(rec, FUTURE.assign(rating=0))
