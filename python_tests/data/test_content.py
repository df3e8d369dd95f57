import numpy as np
import pandas as pd
import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.dataset import Modality
from mmrec_fast.data.features import neighbors
from python_tests.helpers import write_csv

CPU = torch.device("cpu")
LOG = pd.DataFrame({"user": ["u"] * 3, "item": ["01", "02", "03"]})


@pytest.mark.parametrize("ending", ["", "\t"])
def test_a_ragged_item_row_is_left_blank(tmp_path, said, ending):
    rows = [
        "id\tauthor\ttitle",
        '01\tAnn\t"A" 5" nail',
        "02\tBob\t& Co\t",
        "03\tC",
        "04\tD\tUnsold",
        "05\tE\tToo",
    ]
    (tmp_path / "items.tsv").write_text("\n".join([rows[0], *(row + ending for row in rows[1:])]))
    assert mf.load_dataset(LOG, items=tmp_path / "items.tsv").titles == {"01": '"A" 5" nail'}
    assert "attributes of 2 ragged item rows" in said()
    assert "Dropped 2 items with neither" in said()


def test_own_vectors_are_matched_by_id_in_every_form(tmp_path):
    ids, vectors = ["09", "03", "01"], np.array([[9, 1.5], [3, 1], [1, 1]])
    np.savez(tmp_path / "v.npz", ids=ids, vectors=vectors)
    np.save(tmp_path / "v.npy", vectors)
    rows = [(item, *map(str, row)) for item, row in zip(ids, vectors, strict=True)]
    forms = [
        tmp_path / "v.npz",
        tmp_path / "v.npy",
        write_csv(tmp_path / "wide.csv", [("item_id", "a", "b"), *rows, ("02", "", "")]),
        write_csv(tmp_path / "bare.csv", rows),
        write_csv(
            tmp_path / "list.csv", [("id", "embedding"), *((i, f"[{a}, {b}]") for i, a, b in rows)]
        ),
        pd.DataFrame({"item": ids, "name": ids, "embedding": vectors.tolist()}),
        dict(zip(ids, vectors, strict=True)),
        (ids, torch.tensor(vectors)),
    ]
    for form in forms:
        data = mf.load_dataset(LOG, items=pd.DataFrame({"id": ids}), features={"own": form})
        assert data.item_ids == ["01", "02", "03", "09"]
        own = data.modalities["own"]
        assert own.present.tolist() == [True, False, True, True]
        assert own.features[own.present].tolist() == [[1, 1], [3, 1], [9, 1.5]]


def test_items_that_lack_a_modality_are_nobodys_neighbours():
    present = torch.arange(30) % 3 > 0
    graph = mf.Graph.from_neighbors(
        neighbors.nearest_items(Modality("image", torch.rand(30, 4), present=present), 5, CPU)[0]
    )
    rows, cols = graph.edges()
    assert ((present[rows] & present[cols]) | (rows == cols)).all()
    assert graph.degrees().tolist() == [1, 5, 5] * 10


def test_graphs_are_cached_by_content(tmp_path, monkeypatch):
    monkeypatch.setattr(neighbors, "_CACHED_FROM_ITEMS", 0)
    searches = []
    monkeypatch.setattr(neighbors, "knn", lambda x, k, group: searches.append(k) or mf.knn(x, k))
    x = torch.randn(30, 4)

    def check(k, total):
        assert torch.equal(
            neighbors.nearest_items(Modality("m", x.clone()), k, CPU)[0], mf.knn(x, k)[1]
        )
        assert len(searches) == total

    check(3, 1)
    check(3, 1)
    check(4, 2)
    x[7] *= -1
    check(3, 3)
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:-1] + b"\1")
    check(3, 4)


@pytest.fixture
def mmrec(tmp_path):
    rows = [(user, (user + step) % 5, max(0, step - 1)) for user in range(5) for step in range(4)]
    write_csv(tmp_path / "toy.inter", [("userID", "itemID", "x_label"), *rows], delimiter="\t")
    write_csv(tmp_path / "i_id_mapping.csv", [("asin", "itemID")])
    features = np.random.default_rng(0).random((6, 3))
    features[2] = np.delete(features, 2, 0).mean(0)
    np.save(tmp_path / "image_feat.npy", features)
    np.save(tmp_path / "text_feat.npy", np.eye(6, dtype=np.float16))
    np.save(tmp_path / "text_neighbors.npy", np.array([[i, 0 if i else 1] for i in range(6)]))
    return tmp_path


def test_most_rows_may_be_filled_with_the_mean(mmrec):
    features = np.random.default_rng(0).random((6, 3))
    features[2:] = features[:2].mean(0)
    np.save(mmrec / "image_feat.npy", features)
    assert mf.load_dataset(mmrec).modalities["image"].present.tolist() == [True] * 2 + [False] * 4


def test_mmrec_folders(mmrec, said):
    data = mf.load_dataset(mmrec)
    assert data.counts == {"users": 5, "items": 6, "train": 10, "valid": 5, "test": 5}
    assert data.modalities["image"].present.tolist() == [True, True, False, True, True, True]
    assert neighbors.nearest_items(data.modalities["text"], 2, CPU)[0][:, 1].tolist() == [
        1,
        0,
        0,
        0,
        0,
        0,
    ]
    assert "text_neighbors.npy as the text kNN graph, as given" in said()
    assert mf.fit("upgcn", mmrec, epochs=1, neighbors=2).tables.known_items.all()
    with pytest.raises(ValueError, match="holds 2 neighbours per item, but neighbors=10"):
        mf.fit("upgcn", data)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        (
            "text_feat.npy",
            np.ones((4, 2)),
            "has 4 rows, but toy.inter names items up to 4, which needs 5",
        ),
        ("text_feat.npy", np.ones((5, 2)), "has 5 rows, but the other features have 6"),
        ("text_feat.npy", np.diag([1, 1, 1, np.nan, 1, 1]), "row 3 .* not a finite number"),
        ("text_feat.npy", np.ones(6), "one row of numbers per item"),
        ("text_feat.npy", np.array([{}] * 6), "not a NumPy file of numbers"),
        ("text_neighbors.npy", np.full((6, 2), 6), "from 0 to 5, got 6"),
    ],
)
def test_bad_features(mmrec, name, array, message):
    np.save(mmrec / name, array)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        mf.load_dataset(mmrec)


def test_ids_that_match_nothing_are_refused():
    with pytest.raises(
        ValueError, match=r'IDs such as "1", but none of the log\'s items, such as "01"'
    ):
        mf.load_dataset(LOG, features={"own": {1: [1.0]}})


@pytest.mark.parametrize("heading", ["sku", "Artikel"])
def test_the_item_table_is_joined_on_the_logs_own_column(heading):
    items = pd.DataFrame(
        {"id": [1, 2], "product_id": [2, 1], heading: [0, 1], "title": ["zero", "one"]}
    )
    data = mf.load_dataset(
        pd.DataFrame({"user": "u", heading: [0, 1]}), item_column=heading, items=items
    )
    assert data.titles == {"0": "zero", "1": "one"}


def test_vector_columns_keep_their_order_and_lose_a_pandas_index(tmp_path):
    frame = pd.DataFrame({"item": ["01"]} | {f"f{n}": [n + 1.0] for n in range(12)})
    frame.to_csv(tmp_path / "v.csv")
    frame.to_json(tmp_path / "v.jsonl", orient="records", lines=True)
    for name in ("v.csv", "v.jsonl"):
        features = (
            mf.load_dataset(LOG, features={"own": tmp_path / name}).modalities["own"].features
        )
        assert features[0].tolist() == list(range(1, 13))
