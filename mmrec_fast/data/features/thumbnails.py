"""Small copies of the items' images, which a run keeps so that it needs no image file to show them."""

import contextlib
import io
import os
from collections.abc import Mapping

from mmrec_fast._runtime.cache import digest, lookup, store
from mmrec_fast.data.catalogue import Pictures
from mmrec_fast.data.features.encoders import open_picture

_LONGEST_SIDE = 96  # pixels, which makes a file of about 2 kB


def _thumbnail(path: str) -> bytes:
    if (picture := open_picture(path)) is None:
        return b""
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    picture.save(file := io.BytesIO(), "JPEG", quality=75, optimize=True)
    return file.getvalue()


def _version(path: str) -> tuple:
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


def thumbnails(paths: Mapping[int, str]) -> dict[int, bytes]:
    """A JPEG for each item whose file can be read."""
    if not paths:
        return {}
    key = digest("thumbnails", _LONGEST_SIDE, [*map(_version, paths.values())])
    data, bounds = lookup(f"{key}-data"), lookup(f"{key}-bounds")
    if data is None or bounds is None:
        made = Pictures.of(map(_thumbnail, paths.values()))
        data, bounds = store(f"{key}-data", made.data), store(f"{key}-bounds", made.bounds)
    pictures = Pictures(data, bounds)
    return {item: file for place, item in enumerate(paths) if (file := pictures.file(place))}
