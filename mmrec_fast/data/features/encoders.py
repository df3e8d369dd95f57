"""Features from raw texts and images, through pretrained models."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from mmrec_fast._runtime.cache import cached, digest
from mmrec_fast._runtime.extras import require
from mmrec_fast._runtime.files import checksum
from mmrec_fast._runtime.seeding import seeded
from mmrec_fast.data.features.vectors import Vectors, checked
from mmrec_fast.ops.device import choose_device

log = logging.getLogger(__name__)


def pretrained(kind: str, name: str, load: Callable[[str], Any]) -> Any:
    try:
        # Any weights that the checkpoint lacks are random, and must be the same every time.
        with seeded(0, torch.device("cpu")):
            return load(str(name))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ValueError(f"cannot load the {kind} encoder {name}: {cause}") from error


def identity(name: str, model: torch.nn.Module) -> dict[str, Any]:
    """What a run keeps of an encoder, to find it again and to know that it has not changed."""
    weights = digest(*sorted(digest(parameter) for parameter in model.parameters()))
    return {
        "name": str(Path(name).resolve()) if Path(name).is_dir() else str(name),
        "weights": weights,
    }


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


def encode_texts(texts: Mapping[str, str], name: str, device: str) -> Vectors:
    """`texts` maps item IDs to texts, and is not empty."""
    library = require("sentence_transformers", "encoding texts")
    where = str(choose_device(device, quiet=True))
    model = pretrained("text", name, lambda name: library.SentenceTransformer(name, device=where))
    encoder = identity(name, model)
    distinct = sorted(set(texts.values()), key=lambda text: (-len(text), text))  # little padding

    def encode(batch: Sequence[str]) -> Tensor:
        return model.encode(list(batch), convert_to_tensor=True, show_progress_bar=False)

    # One encoded text stands for the tokenizer, pooling and prompts, which the weights do not show.
    key = digest("text", encoder["weights"], model.max_seq_length, encode(distinct[:1]), distinct)
    return _per_item(
        texts, distinct, cached(key, lambda: _in_batches(distinct, encode, "texts")), encoder
    )


def encode_images(images: Mapping[str, str], name: str, device: str) -> Vectors:
    """`images` maps item IDs to local paths. An item whose file cannot be read is left out."""
    transformers, pil, pil_ops = (
        require(module, "encoding images")
        for module in ("transformers", "PIL.Image", "PIL.ImageOps")
    )
    where = choose_device(device, quiet=True)
    hashes, paths = {}, {}
    for item, path in images.items():
        try:
            hashes[item] = checksum(path)
            paths[hashes[item]] = path
        except OSError:
            pass  # counted below

    def picture(path: str) -> Any:
        try:
            with pil.open(path) as image:
                upright = pil_ops.exif_transpose(image).convert("RGBA")
        except (OSError, ValueError, SyntaxError, pil.DecompressionBombError):
            return None
        return pil.alpha_composite(pil.new("RGBA", upright.size, "white"), upright).convert("RGB")

    vectors = None
    if distinct := sorted(paths):
        processor = pretrained("image", name, transformers.AutoImageProcessor.from_pretrained)
        model = pretrained("image", name, transformers.AutoModel.from_pretrained).to(where).eval()
        encoder, blank = identity(name, model), pil.new("RGB", (64, 64))

        def encode(batch: Sequence[str]) -> Tensor:
            pictures = [picture(paths[content]) for content in batch]
            pixels = processor([p or blank for p in pictures], return_tensors="pt")["pixel_values"]
            rows = _pooled(model, pixels.to(where, model.dtype)).float().cpu()
            return torch.nn.functional.normalize(rows) * torch.tensor(
                [[p is not None] for p in pictures]
            )

        key = digest("image", encoder["weights"], processor.to_json_string(), distinct)
        vectors = _per_item(
            hashes, distinct, cached(key, lambda: _in_batches(distinct, encode, "images")), encoder
        )
    unread = sorted(images.keys() - set(vectors.ids if vectors else ()))
    if vectors is None or not vectors.ids:
        raise ValueError(
            f"no image can be read, such as {images[unread[0]]}. Images must be local files."
        )
    if unread:
        log.info("%s images cannot be read, such as %s", f"{len(unread):,}", images[unread[0]])
    return vectors


def _pooled(model: Any, pixels: Tensor) -> Tensor:
    if hasattr(model, "vision_model"):  # CLIP and its kin
        model = model.vision_model
    out = model(pixel_values=pixels)
    # A plain ViT's pooler is often absent from its checkpoint, and so would be random.
    if getattr(out, "pooler_output", None) is None or hasattr(
        getattr(model, "pooler", None), "dense"
    ):
        return out.last_hidden_state[:, 0]
    return out.pooler_output.flatten(1)
