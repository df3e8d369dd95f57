"""Through real pretrained models, where the extras are installed and the models can be had."""

import pytest
import torch

import mmrec_fast as mf
from mmrec_fast.data.features import encoders
from mmrec_fast.data.features.neighbors import nearest_items
from mmrec_fast.data.options import IMAGE_ENCODER, TEXT_ENCODER
from python_tests.cli.test_commands import run
from python_tests.helpers import require_model, write_csv


def two_tastes(tmp_path):
    """Even users buy even items, and odd users odd ones."""
    rows = [
        (user, item) for user in range(20) for item in range(user % 2, 12, 2) if (user + item) % 5
    ]
    return write_csv(tmp_path / "log.csv", [("user", "item"), *rows])


def test_from_texts_to_new_items(tmp_path, capsys, monkeypatch):
    require_model("sentence_transformers", TEXT_ENCODER)
    things = ["running shoes", "frying pan", "leather boots", "soup pot", "sandals", "kettle"] * 2
    rows = [
        ("id", "name", "about"),
        *((n, thing, f"model {n}") for n, thing in enumerate(things[:11])),
        (11, "", ""),
    ]
    items = write_csv(tmp_path / "items.csv", rows)
    options = [
        "--items",
        items,
        "--text",
        "name",
        "--text",
        "about",
        "--epochs",
        30,
        "--set",
        "patience=30",
    ]
    assert (
        run(
            capsys,
            "train",
            two_tastes(tmp_path),
            *options,
            "--set",
            "neighbors=3",
            "--out",
            tmp_path / "run",
        )[0]
        == 0
    )

    write_csv(items, [*rows, ("new", "trail sneakers", "")])
    assert "Added 1 items" in run(capsys, "add-items", tmp_path / "run", "--items", items)[1]
    rec = mf.load(tmp_path / "run")
    rec.add_items(["newer"], texts=["steel saucepan"])
    assert [int(row[0]) % 2 for row in rec.similar(["new", "newer"], 1).items] == [0, 1]

    first = encoders.encode_texts({"a": "one", "b": "two"}, TEXT_ENCODER, "cpu").values
    with monkeypatch.context() as patch:
        patch.setattr(encoders, "_in_batches", None)
        assert (
            encoders.encode_texts({"b": "two", "a": "one"}, TEXT_ENCODER, "cpu").values[::-1]
            == first
        ).all()
    assert (
        encoders.encode_texts({"a": "one", "b": "six"}, TEXT_ENCODER, "cpu").values[1] != first[1]
    ).any()

    rec.run.source["encoders"]["text"]["weights"] = "other"
    with pytest.raises(ValueError, match="has changed since"):
        rec.add_items(["newest"], texts=["cup"])
    with pytest.raises(ValueError, match="cannot load the text encoder"):
        encoders.encode_texts({"a": "one"}, str(tmp_path), "cpu")


def test_from_image_files_to_new_items(tmp_path, said):
    require_model("transformers", IMAGE_ENCODER)
    pil, draw = pytest.importorskip("PIL.Image"), pytest.importorskip("PIL.ImageDraw")
    for n in range(14):
        image = pil.new("RGBA", (96, 96))
        shape = draw.Draw(image).rectangle if n % 2 else draw.Draw(image).ellipse
        shape((10, 10 + n, 60 + n, 70), fill="blue" if n % 2 else "red")
        image.save(tmp_path / f"{n}.png")
    (tmp_path / "10.png").write_text("not a picture")
    (tmp_path / "11.png").unlink()
    items = write_csv(
        tmp_path / "items.csv", [("id", "photo"), *((n, f"{n}.png") for n in range(12))]
    )
    data = mf.load_dataset(two_tastes(tmp_path), items=items, image="photo")
    assert "2 images cannot be read" in said()
    nearest = nearest_items(data.modalities["image"], 3, torch.device("cpu"))[0]
    assert (nearest[:10] % 2 == torch.arange(10)[:, None] % 2).all()
    assert nearest[10:].tolist() == [[10, -1, -1], [11, -1, -1]]

    rec = mf.fit("upgcn", data, epochs=30, patience=30, neighbors=3)
    rec.add_items(["round", "square"], images=[tmp_path / "12.png", tmp_path / "13.png"])
    assert rec.recommend(["0", "1"], 1, allow=["round", "square"]).items == [["round"], ["square"]]
