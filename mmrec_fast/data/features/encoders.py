"""Features from raw texts and images, through pretrained models."""

import contextlib
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from mmrec_fast._runtime.cache import cached, digest
from mmrec_fast._runtime.extras import require
from mmrec_fast._runtime.files import checksum
from mmrec_fast._runtime.seeding import seeded
from mmrec_fast.data.features.vectors import Vectors, checked
from mmrec_fast.data.interactions import report_share
from mmrec_fast.ops.device import choose_device

log = logging.getLogger(__name__)

_PROBE_TEXT = "Waterproof leather hiking boots, size 42, with 2 spare laces (brown & grün)."
_PROBE_TOLERANCE = 0.03  # of the vector's length, which allows for half precision
_E5 = re.compile(r"(^|[-_])e5-(small|base|large)(?!-instruct)", re.IGNORECASE)


def pretrained(kind: str, name: str, load: Callable[[str], Any]) -> Any:
    try:
        # Any weights that the checkpoint lacks are random, and must be the same every time.
        with seeded(0, torch.device("cpu")):
            return load(str(name))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ValueError(f"cannot load the {kind} encoder {name}: {cause}") from error


def _identity(name: str, model: torch.nn.Module, probe: Tensor, **recipe: Any) -> dict[str, Any]:
    """What a run keeps of an encoder, to find it again and to know that it has not changed."""
    return {
        "name": str(Path(name).resolve()) if Path(name).is_dir() else str(name),
        "weights": digest(*sorted(digest(parameter) for parameter in model.parameters())),
        "probe": [float(f"{value:.5g}") for value in probe.flatten().tolist()],
    } | {key: value for key, value in recipe.items() if value}


def _require_same(kind: str, encoder: dict[str, Any], earlier: dict[str, Any] | None) -> None:
    """Judges by the vector of a fixed input, since a library's upgrade can change unused weights."""
    if earlier is None:
        return
    if "probe" in earlier:
        now, then = torch.tensor(encoder["probe"]), torch.tensor(earlier["probe"])
        same = now.shape == then.shape and bool(
            (now - then).norm() <= _PROBE_TOLERANCE * then.norm()
        )
    else:  # stored runs may have only the weights' digest
        same = encoder["weights"] == earlier["weights"]
    if not same:
        raise ValueError(
            f"the {kind} encoder {encoder['name']} has changed since this run was trained"
        )


def _in_batches(
    inputs: Sequence[str], encode: Callable[[Sequence[str]], Tensor], what: str
) -> Tensor:
    log.info("Encoding %s %s", f"{len(inputs):,}", what)
    console, starts = Console(stderr=True), range(0, len(inputs), 32)
    with torch.no_grad():
        steps = track(starts, what, console=console, disable=not console.is_terminal)
        return torch.cat([encode(inputs[start : start + 32]).float().cpu() for start in steps])


def _per_item(
    content: Mapping[str, str], distinct: list[str], values: Tensor, encoder: dict[str, Any]
) -> Vectors:
    rows = {value: row for row, value in enumerate(distinct)}
    vectors = checked(encoder["name"], content, values[[rows[value] for value in content.values()]])
    return vectors._replace(encoder=encoder)


def encode_texts(
    texts: Mapping[str, str], name: str, device: str, like: dict[str, Any] | None = None
) -> Vectors:
    """`texts` maps item IDs to texts, and is not empty. `like` is a run's record of this encoder,
    whose vectors the new ones must match."""
    library = require("sentence_transformers", "encoding texts")
    where = str(choose_device(device, quiet=True))
    model = pretrained("text", name, lambda name: library.SentenceTransformer(name, device=where))
    # E5 models were trained with a prefix, and take this one for tasks that compare like with like.
    prefix = "query: " if _E5.search(Path(name).name) else ""
    if like is not None:
        prefix = like.get("prefix", "")

    def encode(batch: Sequence[str]) -> Tensor:
        prefixed = [prefix + text for text in batch]
        return model.encode(prefixed, convert_to_tensor=True, show_progress_bar=False)

    encoder = _identity(name, model, encode([_PROBE_TEXT]), prefix=prefix)
    _require_same("text", encoder, like)
    distinct = sorted(set(texts.values()), key=lambda text: (-len(text), text))  # little padding
    # One encoded text stands for the tokenizer, pooling and prompts, which the weights do not show.
    key = digest("text", encoder["weights"], model.max_seq_length, encode(distinct[:1]), distinct)
    return _per_item(
        texts, distinct, cached(key, lambda: _in_batches(distinct, encode, "texts")), encoder
    )


def open_picture(path: str) -> Any:
    """As 8-bit RGB, upright and on white. None if the file cannot be read."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversion would clip
                image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
            image = image.convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def _probe_picture() -> Any:
    """Smooth coloured waves, which every resizing method treats alike."""
    from PIL import Image

    y, x = np.mgrid[:256, :256] / 16
    channels = [np.sin(x + np.sin(y)), np.cos(x * y / 16), np.sin(np.hypot(x - 8, y - 5))]
    waves = np.stack(channels, 2)
    return Image.fromarray((127 + 120 * waves).astype(np.uint8))


def encode_images(
    images: Mapping[str, str], name: str, device: str, like: dict[str, Any] | None = None
) -> Vectors:
    """`images` maps item IDs to local paths. An item whose file cannot be read is left out. `like`
    is as in `encode_texts`."""
    transformers = require("transformers", "encoding images")
    require("PIL", "encoding images")
    where = choose_device(device, quiet=True)
    hashes, paths = {}, {}
    for item, path in images.items():
        with contextlib.suppress(OSError):  # it is counted below
            hashes[item] = checksum(path)
            paths[hashes[item]] = path

    vectors = None
    if distinct := sorted(paths):
        processor = pretrained("image", name, transformers.AutoImageProcessor.from_pretrained)
        model = pretrained("image", name, transformers.AutoModel.from_pretrained).to(where).eval()
        projected = hasattr(model, "visual_projection") if like is None else "projected" in like
        probe = _probe_picture()

        @torch.no_grad()
        def encode_pictures(pictures: list[Any]) -> Tensor:
            pixels = processor([p or probe for p in pictures], return_tensors="pt")["pixel_values"]
            rows = _pooled(model, pixels.to(where, model.dtype))
            rows = model.visual_projection(rows) if projected else rows
            is_read = torch.tensor([[picture is not None] for picture in pictures])
            return torch.nn.functional.normalize(rows.float().cpu()) * is_read

        def encode(batch: Sequence[str]) -> Tensor:
            return encode_pictures([open_picture(paths[content]) for content in batch])

        encoder = _identity(name, model, encode_pictures([probe]), projected=projected)
        _require_same("image", encoder, like)
        key = digest("image", encoder["weights"], processor.to_json_string(), projected, distinct)
        vectors = _per_item(
            hashes, distinct, cached(key, lambda: _in_batches(distinct, encode, "images")), encoder
        )
    unread = sorted(images.keys() - set(vectors.ids if vectors else ()))
    if vectors is None or not vectors.ids:
        raise ValueError(
            f"no image can be read, such as {images[unread[0]]}. Images must be local files."
        )
    if unread:
        message = "%s images cannot be read, such as %s"
        report_share(len(unread), len(images), message, f"{len(unread):,}", images[unread[0]])
    return vectors


def _pooled(model: Any, pixels: Tensor) -> Tensor:
    if hasattr(model, "vision_model"):  # CLIP and its kin
        model = model.vision_model
    out = model(pixel_values=pixels)
    # A plain ViT's pooler is often absent from its checkpoint, and so would be random.
    has_dense_pooler = hasattr(getattr(model, "pooler", None), "dense")
    if getattr(out, "pooler_output", None) is None or has_dense_pooler:
        return out.last_hidden_state[:, 0]
    return out.pooler_output.flatten(1)
