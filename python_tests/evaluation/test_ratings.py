import math

import pytest
import scipy.stats
import torch

from mmrec_fast.evaluation import make_evaluator
from mmrec_fast.evaluation.ratings import auc, ndcg


def test_auc_is_the_mann_whitney_statistic():
    scores, likes = torch.randint(9, (300,)).float(), torch.rand(300) < 0.3
    u = scipy.stats.mannwhitneyu(scores[likes], scores[~likes]).statistic
    assert auc(scores, likes) == pytest.approx(u / likes.sum().item() / (~likes).sum().item())


def test_ndcg_worked_on_paper():
    """User 0 ranks dislike, like, like. User 2 has one like. User 5 has none, and does not count."""
    users, scores = torch.tensor([0, 2, 0, 5, 0]), torch.tensor([1.0, 0, 3, 9, 2])
    likes = torch.tensor([True, True, False, False, True])
    second = 1 / math.log2(3)
    assert ndcg(users, scores, likes, [2]) == pytest.approx(
        {"ndcg@2": (second / (1 + second) + 1) / 2}
    )


@pytest.mark.parametrize(("users", "evaluated"), [(4, [0]), (5, [0, 1, 2, 3, 4])])
def test_who_is_evaluated(users, evaluated):
    """Only user 0 has ten of each. Where that is under a quarter of the users, all count."""
    everyone = torch.arange(users)
    train = torch.stack([torch.cat([everyone, torch.zeros(9).long()]), torch.arange(users + 9)])
    held_out = [torch.stack([everyone, everyone * 0 + item]) for item in (20, 21)]
    splits = {
        "train": train,
        "train_dislikes": train,
        "test": held_out[0],
        "test_dislikes": held_out[1],
    }
    evaluator = make_evaluator(splits, (users, 22), ["test"])
    assert evaluator.populations["test"].evaluated.tolist() == evaluated
    assert evaluator(torch.ones(users, 1), torch.ones(22, 1))["test"]["auc"] == 0.5
