"""Weights, from the log to the graph and the losses."""

import pandas as pd
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.history import History
from mmrec_fast.data.training_view import TrainingView
from mmrec_fast.models import MODELS
from mmrec_fast.training.trainer import Trainer
from python_tests import twins
from python_tests.cli.test_commands import run
from python_tests.helpers import named_splits
from python_tests.training.dated_log import dated_log, with_ages


def weights_of(data):
    history = History.of(data)
    return {
        data.item_ids[item]: w
        for item, w in zip(history.pairs[1].tolist(), history.weights.tolist(), strict=True)
    }


EVENTS = [
    ("a", "View"),
    ("a", "purchase"),
    ("b", "view"),
    ("b", "view"),
    ("c", "purchase"),
    ("c", "refund"),
    ("d", "hover"),
]


def test_events_and_their_weights(said):
    log = pd.DataFrame(EVENTS, columns=["item", "action"]).assign(user="u", split="train")
    data = mf.load_dataset(log, events={"purchase": 4, "view": "1", "hover": 0})
    assert weights_of(data) == {"a": 4, "b": 1}
    assert named_splits(data)["seen"] == {("u", "c")}
    assert "Dropped 1 rows with a weight of 0" in said()
    with pytest.raises(ValueError, match='no weight: "hover"'):
        mf.load_dataset(log, events={"purchase": 4, "view": 1})
    with pytest.raises(ValueError, match="must be a number"):
        mf.load_dataset(log, events={"purchase": "much"})
    with pytest.raises(ValueError, match="but no column"):
        mf.load_dataset(log.drop(columns="action"), events={"purchase": 4})


def test_a_quantity_as_the_weight_still_shows_partial_returns():
    log = pd.DataFrame(
        {"user": "u", "item": [*"aabbc"], "qty": [5, -2, 1, -1, 2.5], "split": "train"}
    )
    assert weights_of(mf.load_dataset(log, weight_column="qty")) == {"a": 5, "c": 2.5}


@pytest.mark.parametrize("loss", ["softmax", "bpr"])
def test_weights_and_ages_reach_the_graph_and_the_loss(device, loss):
    log = dated_log(30, 20, 300).drop_duplicates(["user", "item"])
    log = log.assign(time=range(len(log)), w=1 + log.item % 3, split="train")
    view = TrainingView.of(mf.load_dataset(log, weight_column="w"))
    settings = MODELS["lightgcn"].settings_type(width=4, layers=1, loss=loss, half_life=0.5, l2=0)
    trainer = Trainer(MODELS["lightgcn"], view, settings, device)

    values = torch.tensor((log.w * 0.5 ** (with_ages(log).age / 0.5)).to_numpy())
    edges = torch.tensor(log[["user", "item"]].to_numpy()).T
    weights, graph = (
        twins.adjacency(*edges, view.shape, norm, values / values.mean()) for norm in (None, "sym")
    )
    users, items = (
        trainer.parameters[f"{side}.weight"].double().cpu() for side in ("users", "items")
    )
    tables = ((users + graph @ items) / 2, (items + graph.T @ users) / 2)
    batch = trainer.examples[:, ::2].contiguous()
    if loss == "softmax":
        expected = twins.softmax_loss(*tables, weights > 0, batch[0].cpu(), edge_weights=weights)
    else:
        negatives = mf.sample_negatives(trainer.model.graph, batch[0], 0, positions=batch[2]).cpu()
        pairs = tuple(batch[:2].cpu())
        expected = twins.bpr_loss(*tables, *pairs, negatives, weights=weights[pairs])
    torch.testing.assert_close(
        trainer.model.graph.to_scipy().toarray(), graph.numpy(), rtol=1e-5, atol=1e-6
    )
    assert trainer.model.loss(batch, trainer.seed).item() == pytest.approx(
        expected.item(), rel=1e-5
    )


def test_the_flags(tmp_path, capsys):
    rows = [(user, "looked", "view") for user in range(3)] + [(0, "bought", "purchase")]
    pd.DataFrame(rows, columns=["user", "item", "kind"]).to_csv(tmp_path / "log.csv", index=False)
    flags = [
        "--event-column",
        "kind",
        "--event",
        "purchase=4",
        "--event",
        "view=1",
        "--model",
        "popularity",
    ]
    assert run(capsys, "train", tmp_path / "log.csv", "--out", tmp_path / "run", *flags)[0] == 0
    assert mf.load(tmp_path / "run").recommend(1, include_seen=True).items == [["bought", "looked"]]


def test_a_view_before_a_purchase_is_a_repeat_of_its_own_weight():
    events = [("a", "view")] * 5 + [("a", "purchase")] + [("b", "purchase")] * 3
    log = pd.DataFrame(events, columns=["item", "event"])
    log = log.assign(user="u", time=range(9), split="train")
    history = History.of(mf.load_dataset(log, events={"purchase": 4, "view": 1}))
    assert history.fading_counts(0).tolist() == [9, 12]
