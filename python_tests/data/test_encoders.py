"""Through real pretrained models, where the extras are installed and the models can be had."""

import numpy as np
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

    stored = rec.run.source["encoders"]["text"]
    stored["weights"] = "as another release of a library loads them"
    rec.add_items(["still fine"], texts=["mug"])
    stored["probe"].reverse()
    with pytest.raises(ValueError, match="has changed since"):
        rec.add_items(["newest"], texts=["cup"])
    del stored["probe"]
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


def test_add_items_replaces_only_the_columns_that_are_named(tmp_path, capsys):
    require_model("sentence_transformers", TEXT_ENCODER)
    require_model("transformers", IMAGE_ENCODER)
    pytest.importorskip("PIL.Image").new("RGB", (32, 32), "red").save(tmp_path / "red.png")
    rows = [(n, f"thing {n}", "plain", "red.png") for n in range(12)]
    items = write_csv(tmp_path / "items.csv", [("id", "name", "about", "photo"), *rows])
    data = mf.load_dataset(two_tastes(tmp_path), items=items, text=["name", "about"], image="photo")
    mf.fit("bpr", data, epochs=1, out=tmp_path / "run")

    write_csv(items, [("id", "blurb", "photo"), ("new", "a kettle", "red.png")])
    assert run(capsys, "add-items", tmp_path / "run", "--items", items, "--text", "blurb")[0] == 0
    write_csv(items, [("id", "name"), (3, "renamed")])
    status, _, errors = run(capsys, "add-items", tmp_path / "run", "--items", items, "--update")
    assert (status, "no column about" in errors) == (0, True)
    saved = mf.load(tmp_path / "run").run
    assert saved.catalogue.pictures.file(saved.item_ids.index("new"))
    assert saved.titles["3"] == "renamed"


def test_e5_gets_its_prefix_unless_the_run_had_none():
    require_model("sentence_transformers", name := "intfloat/e5-small-v2")
    model = pytest.importorskip("sentence_transformers").SentenceTransformer(name, device="cpu")
    vectors = encoders.encode_texts({"a": "boots"}, name, "cpu")
    torch.testing.assert_close(vectors.values, model.encode(["query: boots"]))
    earlier = encoders.encode_texts(
        {"a": "boots"}, name, "cpu", {"weights": vectors.encoder["weights"]}
    )
    torch.testing.assert_close(earlier.values, model.encode(["boots"]))


def test_clip_gives_its_projected_vectors_unless_the_run_had_others(tmp_path):
    transformers, pil = pytest.importorskip("transformers"), pytest.importorskip("PIL.Image")
    tiny = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    model = transformers.CLIPModel(
        transformers.CLIPConfig(text_config=tiny, vision_config=tiny, projection_dim=5)
    )
    model.save_pretrained(folder := tmp_path / "clip")
    (processor := transformers.CLIPImageProcessor()).save_pretrained(folder)
    (picture := pil.radial_gradient("L").convert("RGB")).save(tmp_path / "a.png")
    pixels = processor([picture], return_tensors="pt")["pixel_values"]
    expected = model(pixel_values=pixels, input_ids=torch.zeros(1, 1).long()).image_embeds

    images = {"a": tmp_path / "a.png"}
    vectors = encoders.encode_images(images, folder, "cpu")
    torch.testing.assert_close(torch.from_numpy(vectors.values), expected)
    earlier = encoders.encode_images(images, folder, "cpu", {"weights": vectors.encoder["weights"]})
    assert earlier.values.shape == (1, 16)


def test_a_16_bit_picture_keeps_its_greys(tmp_path):
    greys = np.arange(256).reshape(16, 16)
    pytest.importorskip("PIL.Image").fromarray((257 * greys).astype(np.uint16)).save(
        tmp_path / "a.png"
    )
    assert (np.asarray(encoders.open_picture(tmp_path / "a.png"))[:, :, 1] == greys).all()


def test_loading_an_encoder_leaves_the_progress_bars_alone():
    require_model("sentence_transformers", TEXT_ENCODER)
    bars = pytest.importorskip("transformers").utils.logging
    bars.enable_progress_bar()
    encoders.encode_texts({"a": "one"}, TEXT_ENCODER, "cpu")
    assert bars.is_progress_bar_enabled()
