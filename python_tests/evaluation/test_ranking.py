import math

import pytest
import torch

from mmrec_fast._runtime.index_map import IndexMap
from mmrec_fast.evaluation import make_evaluator, ranking, rivals
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm
from python_tests.helpers import random_graph


def test_a_case_worked_on_paper():
    """User 0 sees items 1, 2, 3 and wants 1, 3, 4 and 5. User 1 has no training item."""
    splits = {
        "train": torch.tensor([[0], [0]]),
        "test": torch.tensor([[0, 0, 0, 0, 1], [1, 3, 4, 5, 0]]),
    }
    evaluator = make_evaluator(splits, (2, 6), ["test"])
    got = evaluator(torch.ones(2, 1), -torch.arange(6.0)[:, None], cutoffs=[3])["test"]
    expected = {
        "recall@3": 2 / 4,
        "ndcg@3": (1 + 1 / 2) / (1 + 1 / math.log2(3) + 1 / 2),
        "precision@3": 2 / 3,
        "map@3": (1 + 2 / 3) / 3,
    }
    assert got == pytest.approx(expected)
    assert evaluator.populations["test"].left_out == 1
    for candidates, recall in (([0, 1, 2], 1 / 4), ([2], 0)):
        fewer = make_evaluator(
            splits, (2, 6), ["test"], candidates=IndexMap.from_numbers(torch.tensor(candidates), 6)
        )
        assert fewer(torch.ones(2, 1), torch.ones(6, 1), cutoffs=[3])["test"]["recall@3"] == recall


@pytest.mark.parametrize("kind", ["drifting", "tied", "few items"])
def test_repeated_scoring_searches_less_and_gives_the_same_figures(kind, monkeypatch):
    monkeypatch.setattr(ranking, "RANKS_AT_ONCE", 800)
    searched, topk = [], rivals.topk

    def counting(queries, *arguments, **options):
        searched[-1] += len(queries)
        return topk(queries, *arguments, **options)

    monkeypatch.setattr(rivals, "topk", counting)
    shape = (400, 12 if kind == "few items" else 150)
    seen, wanted = (random_graph(*shape, n, "cpu")[1].nonzero().T for n in (1500, 700))
    whole, repeated = (
        make_evaluator({"train": seen, "valid": wanted}, shape, ["valid"], is_repeated=is_repeated)
        for is_repeated in (False, True)
    )
    tables = [torch.randn(count, 6) for count in shape]
    for step in (0, 0.1, 0.3, 3, 0.1, 0):
        tables = [table + step * torch.randn_like(table) for table in tables]
        scored = [table.sign() for table in tables] if kind == "tied" else tables
        searched.append(0)
        assert repeated(*scored, [3, 5]) == whole(*scored, [3, 5])
    assert searched[0] == len(whole.populations["valid"]) > 1.2 * searched[-1]
    with pytest.raises(ValueError, match="must be finite"):
        repeated(tables[0], tables[1].index_fill(0, torch.tensor([4]), torch.nan), [3, 5])


def test_other_sparse_terms_on_the_same_tables_need_no_new_search(monkeypatch):
    searches, dense_top = [], ranking.dense_top
    monkeypatch.setattr(ranking, "dense_top", lambda *a: searches.append(a) or dense_top(*a))
    shape = (100, 150)
    seen, wanted = (random_graph(*shape, n, "cpu")[1].nonzero().T for n in (500, 300))
    whole, repeated = (
        make_evaluator({"train": seen, "valid": wanted}, shape, ["valid"], is_repeated=is_repeated)
        for is_repeated in (False, True)
    )
    tables = [torch.randn(count, 6) for count in shape]
    for count, (table, k) in enumerate([(0, 5), (1, 5), (0, 5), (None, 40)], 1):
        if table is not None:
            tables[table].normal_()
        for weight in (0.1, 1, 10):
            values = weight * torch.rand(wanted.shape[1])
            term = SparseTerm(None, None, SparseRows.from_sorted(wanted, values, shape[0]))
            assert repeated(*tables, [k], term) == whole(*tables, [k], term)
        assert len(searches) == count


def test_against_a_loop_over_users(real_device, monkeypatch):
    monkeypatch.setattr(ranking, "RANKS_AT_ONCE", 800)
    seen, wanted = (random_graph(70, 40, n, "cpu")[1] for n in (150, 600))
    users, items = torch.randn(70, 5), torch.randn(40, 5)
    rows = []
    for user in range(70):
        targets = set(wanted[user].nonzero()[:, 0].tolist())
        if not targets or not seen[user].any():
            continue
        ranked = [
            i for i in (items @ users[user]).argsort(descending=True).tolist() if not seen[user, i]
        ]
        row = {}
        for k in (5, 10, 20, 50):
            ranks = [rank for rank, item in enumerate(ranked[:k], 1) if item in targets]
            ideal = range(1, min(k, len(targets)) + 1)
            row[f"recall@{k}"] = len(ranks) / len(targets)
            row[f"precision@{k}"] = len(ranks) / k
            row[f"ndcg@{k}"] = sum(1 / math.log2(r + 1) for r in ranks) / sum(
                1 / math.log2(r + 1) for r in ideal
            )
            row[f"map@{k}"] = sum(n / rank for n, rank in enumerate(ranks, 1)) / len(ideal)
        rows.append(row)
    expected = {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}
    splits = {"train": seen.nonzero().T, "test": wanted.nonzero().T}
    got = make_evaluator(splits, (70, 40), ["test"], device=real_device)(users, items)["test"]
    assert got == pytest.approx(expected)
