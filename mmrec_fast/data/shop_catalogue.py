"""Titles, columns and drawn pictures for the generated shop."""

from dataclasses import replace

from mmrec_fast.data.catalogue import Catalogue, Column, Pictures
from mmrec_fast.data.dataset import Dataset

# SVG paths, in a square of 24.
_OUTLINES = {
    "tent": "M3 19 12 5l9 14zM9 19l3-6 3 6",
    "kettle": "M7 19l1-9h8l1 9zM9 10c0-6 6-6 6 0M7.5 15 4 11",
    "lamp": "M9 4h6l3 8H6zM12 12v7M8 20h8",
    "boots": "M7 4h6v8l6 3v4H7zM7 16h12M11 7h2M11 10h2",
    "novel": "M6 4h12v16H6zM9 4v16M11 8h5M11 11h5",
    "drill": "M5 6h11v5H5zM16 8.5h5M7 11v6h4v-6M6 17h7v3H6z",
    "scarf": "M6 5q6 4 12 0v4q-6 4-12 0zM13 11v9h4V10M13 17h4",
    "puzzle": "M5 8h4c-1-5 5-5 4 0h4v4c5-1 5 5 0 4v4H5z",
    "guitar": "M19 4l-8 9M11 9a3 3 0 0 0-3 2 4.5 4.5 0 1 0 5 5 3 3 0 0 0-2-7M18 3l2 2",
    "pan": "M3 11h12l-1 6H4zM15 12l6-2M7 8V5M11 8V5",
}
_HUES = {"alpine": 150, "coastal": 200, "retro": 350, "urban": 260, "rustic": 25, "minimal": 55}


def _picture(style: str, kind: str, number: str) -> bytes:
    hue = _HUES[style] + int(number) % 15 - 7
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24">'
        f'<path d="M0 0h24v24H0z" fill="hsl({hue},60%,88%)"/>'
        f'<path d="{_OUTLINES[kind]}" fill="none" stroke="hsl({hue},55%,30%)" stroke-linejoin="round"/>'
        "</svg>"
    ).encode()


def with_catalogue(shop: Dataset) -> Dataset:
    """`shop` is from `generate_shop`, whose item IDs are a style, a kind and a number."""
    parts = [item.split("-") for item in shop.item_ids]
    columns = {
        name: Column().updated({item: [part[place]] for item, part in enumerate(parts)})
        for name, place in (("category", 1), ("style", 0))
    }
    titles = (f"{style.capitalize()} {kind} no. {number}" for style, kind, number in parts)
    catalogue = Catalogue(columns, Pictures.of(_picture(*part) for part in parts))
    return replace(shop, titles=dict(zip(shop.item_ids, titles, strict=True)), catalogue=catalogue)
