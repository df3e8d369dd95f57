import random

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.features.structure import structural_vectors
from mmrec_fast.data.knowledge import NamedTriples, numbered_triples
from mmrec_fast.data.training_view import TrainingView
from python_tests.helpers import write_csv

LOG = [("user", "item"), *((user, item) for user in "uvw" for item in "abc")]
TRIPLES = [("a", "by", "ann"), ("b", "by", "ann"), ("ann", "born in", "york"), ("a", "sequel", "b")]


def test_relations_and_triples_between_entities_are_kept(tmp_path):
    items = write_csv(tmp_path / "items.csv", [("item", "genre"), ("c", "folk")])
    data = mf.load_dataset(
        write_csv(tmp_path / "log.csv", LOG),
        items=items,
        entity="genre",
        triples=write_csv(tmp_path / "kg.csv", [("head", "relation", "tail"), *TRIPLES]),
    )
    a, b, c, folk, ann, york = range(6)
    genre, by, sequel, born_in = range(4)
    expected = [[a, by, ann], [a, sequel, b], [b, by, ann], [c, genre, folk], [ann, born_in, york]]
    assert data.triples.T.tolist() == expected
    both_ways = TrainingView.of(data, with_cold_items=True).triples.T.tolist()
    assert both_ways[:2] == [[a, 2 * by, ann], [ann, 2 * by + 1, a]]
    assert len(both_ways) == 2 * len(expected)


def test_the_numbers_depend_on_neither_the_order_of_rows_nor_their_repeats():
    expected = numbered_triples([], NamedTriples(TRIPLES), ["a", "b"])
    for seed in range(5):
        rows = random.Random(seed).sample(2 * TRIPLES, 8)
        assert torch.equal(numbered_triples([], NamedTriples(rows), ["a", "b"]), expected)


def test_links_turn_entities_into_items():
    triples = NamedTriples([("e1", "by", "a")], {"e1": ["a", "b"]})
    assert numbered_triples([], triples, ["a", "b"]).T.tolist() == [[0, 0, 2], [1, 0, 2]]


def test_structural_vectors_follow_shared_entities():
    vectors = structural_vectors(torch.tensor([[0, 1, 2, 3], [0, 0, 1, 1]]), items=5, width=3)
    expected = torch.block_diag(torch.ones(2, 2), torch.ones(2, 2), torch.zeros(1, 1))
    torch.testing.assert_close(vectors @ vectors.T, expected)


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("source,target,relation", (0, 2, 1)),
        ("h,t,r", (0, 2, 1)),
        ("source,type,target", (0, 1, 2)),
        ("from,to,relation", (0, 2, 1)),
    ],
)
def test_triples_under_other_headers(tmp_path, header, order):
    log = write_csv(tmp_path / "log.csv", LOG)
    usual = write_csv(tmp_path / "usual.csv", [("head", "relation", "tail"), *TRIPLES])
    rows = [header.split(","), *([triple[n] for n in order] for triple in TRIPLES)]
    got, expected = (
        mf.load_dataset(log, triples=file).triples
        for file in (write_csv(tmp_path / "other.csv", rows), usual)
    )
    assert torch.equal(got, expected)
