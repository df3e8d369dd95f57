"""The run folder's format: JSON and safetensors with checksums, written whole or not at all."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mmrec_fast._runtime.cache import digest
from mmrec_fast._runtime.files import checksum, flush, save_tensors
from mmrec_fast._runtime.spelling import option
from mmrec_fast.data.catalogue import Catalogue, Column, Pictures
from mmrec_fast.nn import TwoViewEncoder
from mmrec_fast.ops.sparse_topk import SparseRows, SparseTerm
from mmrec_fast.recommender.curves import learning_curves
from mmrec_fast.recommender.new_items import Anchors
from mmrec_fast.recommender.new_users import HistoryMap, UserEncoder
from mmrec_fast.recommender.run import Run, Score, Tables
from mmrec_fast.recommender.terms import Terms

# Format 2 lacks the catalogue and the dates. Format 1 also lacks the terms and a time split's files.
FORMAT = 3
MANIFEST = "run.json"
PICTURE = "curves.png"
_VERSION_KEY = "mmrec_fast_format"
_USER_ENCODERS: dict[str, type[UserEncoder]] = {"map": HistoryMap, "views": TwoViewEncoder}

# The folders that a run was read from or written to, each with the digest of its manifest then.
Revisions = dict[Path, str]


def _score_tensors(score: Score) -> dict[str, torch.Tensor]:
    tensors = score.tables._asdict()
    for name, rows in score.sparse._asdict().items() if score.sparse else ():
        tensors |= {f"{name}.{part}": x for part, x in rows._asdict().items()} if rows else {}
    return tensors


def _score_from(tensors: dict[str, torch.Tensor]) -> Score:
    matrices = [
        SparseRows(*(tensors[f"{name}.{part}"] for part in SparseRows._fields))
        if f"{name}.indptr" in tensors
        else None
        for name in SparseTerm._fields
    ]
    tables = Tables(*(tensors[name] for name in Tables._fields))
    return Score(tables, SparseTerm(*matrices) if any(matrices) else None)


def _catalogue_files(catalogue: Catalogue) -> dict[str, Any]:
    """Tensors go by a column's position, since its name may be any text."""
    columns, pictures = catalogue.columns, catalogue.pictures
    tensors = {f"column{n}": column.pairs for n, column in enumerate(columns.values())}
    return {
        "catalogue.json": [[name, c.separator, c.values] for name, c in columns.items()],
        "catalogue.safetensors": tensors | {"pictures": pictures.data, "bounds": pictures.bounds},
    }


def _catalogue_from(files: dict[str, Any]) -> Catalogue:
    if (tensors := files.get("catalogue.safetensors")) is None:
        return Catalogue()
    columns = {
        name: Column(separator, values, tensors[f"column{n}"])
        for n, (name, separator, values) in enumerate(files["catalogue.json"])
    }
    return Catalogue(columns, Pictures(tensors["pictures"], tensors["bounds"]))


def _to_files(run: Run) -> dict[str, Any]:
    """Each file's content: JSON, a dict of tensors, or bytes."""
    encoder = run.user_encoder
    kind = next(name for name, kind in _USER_ENCODERS.items() if isinstance(encoder, kind))
    files: dict[str, Any] = {
        MANIFEST: {
            "model": run.model,
            "settings": run.settings,
            "source": run.source,
            "terms": asdict(run.terms),
            "user_encoder": [kind, encoder.config],
        },
        "metrics.json": run.metrics,
        "ids.json": {"users": run.user_ids, "items": run.item_ids, "titles": run.titles},
        "tables.safetensors": _score_tensors(run.score),
        "splits.safetensors": run.splits,
        "user_encoder.safetensors": encoder.state_dict(),
        "content.safetensors": {
            f"{modality}.{part}": x
            for modality, anchors in run.anchors.items()
            for part, x in anchors._asdict().items()
        },
        "weights.safetensors": run.weights,
    }
    for name, score in (("evaluated", run.evaluated), ("validated", run.validated)):
        if score is not None:
            files[f"{name}.safetensors"] = _score_tensors(score)
    if run.catalogue.columns or len(run.catalogue.pictures):
        files |= _catalogue_files(run.catalogue)
    if run.recency is not None:
        files["dates.safetensors"] = run.recency._asdict() | {"recent_buyers": run.recent_buyers}
    if run.with_repeats:
        files["with_repeats.safetensors"] = run.with_repeats
    if picture := learning_curves(run.metrics):
        files[PICTURE] = picture
    return files


def _from_files(files: dict[str, Any]) -> Run:
    manifest, ids, content = files[MANIFEST], files["ids.json"], files["content.safetensors"]
    kind, config = manifest["user_encoder"]
    with torch.device("meta"):  # so that loading draws nothing from torch's generator
        encoder = _USER_ENCODERS[kind](**config)
    encoder.load_state_dict(files["user_encoder.safetensors"], assign=True)
    modalities = sorted(name.removesuffix(".rows") for name in content if name.endswith(".rows"))
    evaluated, validated = files.get("evaluated.safetensors"), files.get("validated.safetensors")
    dates = files.get("dates.safetensors")
    return Run(
        model=manifest["model"],
        settings=manifest["settings"],
        source=manifest["source"],
        metrics=files["metrics.json"],
        user_ids=ids["users"],
        item_ids=ids["items"],
        titles=ids["titles"],
        score=_score_from(files["tables.safetensors"]),
        terms=Terms(**manifest.get("terms", {})),
        with_repeats=files.get("with_repeats.safetensors", {}),
        splits=files["splits.safetensors"],
        user_encoder=encoder.eval().requires_grad_(False),
        anchors={
            modality: Anchors(*(content[f"{modality}.{part}"] for part in Anchors._fields))
            for modality in modalities
        },
        weights=files["weights.safetensors"],
        evaluated=evaluated and _score_from(evaluated),
        validated=validated and _score_from(validated),
        catalogue=_catalogue_from(files),
        recent_buyers=dates and dates["recent_buyers"],
        recency=dates and SparseRows(*(dates[part] for part in SparseRows._fields)),
    )


def _beside(folder: Path, role: str) -> Path:
    return folder.with_name(f".{folder.name}.{role}")


@contextlib.contextmanager
def _exclusive(folder: Path) -> Iterator[None]:
    """Keeps readers out while a folder is swapped, and first undoes a swap that was cut short."""
    with contextlib.ExitStack() as stack:
        # A parent that cannot be listed cannot be locked, nor can one on some network file systems.
        with contextlib.suppress(OSError):
            stack.callback(os.close, handle := os.open(folder.parent, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX)
        if _beside(folder, "old").exists() and not folder.exists():
            _beside(folder, "old").rename(folder)
        yield


def _manifest(folder: Path) -> dict[str, Any]:
    file = folder / MANIFEST
    if not file.is_file():
        raise FileNotFoundError(f"{folder} is not a run: there is no {file}")
    content = file.read_bytes()
    if _VERSION_KEY.encode() not in content:
        raise ValueError(
            f"{folder} is not a run: mmrec-fast did not write {file}, or it is damaged"
        )
    try:
        manifest = json.loads(content)
        version = manifest[_VERSION_KEY]
        if version <= FORMAT and manifest.pop("checksum") != digest(manifest):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            f"{file}: the run is damaged or edited. To train anew, choose another folder."
        ) from None
    if version > FORMAT:
        raise ValueError(
            f"{file}: the run has format {version}, newer than this release's {FORMAT}. Upgrade mmrec-fast."
        )
    return manifest


def _run_in(folder: Path) -> dict[str, Any] | None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    if not (folder / MANIFEST).is_file():
        raise FileExistsError(f"{folder} exists and is not a run. Choose another folder.")
    return _manifest(folder)


def require_writable(folder: Path) -> None:
    if folder.exists() and not os.access(folder, os.W_OK):
        raise PermissionError(f"cannot write in {folder}")


def destination(path: str | os.PathLike) -> Path:
    folder = Path(path).resolve()
    if Path.cwd().is_relative_to(folder):
        raise ValueError(
            f"a run replaces the folder {folder} whole, so it must be saved from outside it"
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    require_writable(folder.parent)
    return folder


def existing_run(path: str | os.PathLike) -> dict[str, Any] | None:
    """The manifest of the run in a destination, or None if it is free. Anything else raises."""
    folder = destination(path)
    with _exclusive(folder):
        return _run_in(folder)


def already_a_run(path: str | os.PathLike) -> FileExistsError:
    return FileExistsError(
        f"{path} already holds a run. Choose another folder, or pass {option('overwrite', True)}."
    )


def write_run(run: Run, path: str | os.PathLike, overwrite: bool, revisions: Revisions) -> None:
    """The caller holds the folder's lock. Files that users have put in the folder stay.

    If the run came from this folder and another has replaced it since, nothing is written.
    """
    folder, files = destination(path), _to_files(run)
    require_writable(folder)
    new, old = _beside(folder, "new"), _beside(folder, "old")
    with _exclusive(folder):
        previous = _run_in(folder)
        if previous is not None and not overwrite:
            raise already_a_run(path)
        if previous is not None and revisions.get(folder, digest(previous)) != digest(previous):
            raise FileExistsError(
                f"{path} has changed since this recommender read or wrote it, and saving would undo "
                "that change. Load it again, or save to another folder."
            )
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            if previous is None:
                new.mkdir()
            else:
                ours = {MANIFEST, PICTURE, *previous["files"], *files}
                shutil.copytree(folder, new, True, lambda at, _: ours if Path(at) == folder else ())
            contents = {name: content for name, content in files.items() if name != MANIFEST}
            for name, content in contents.items():
                _write_file(new / name, content, folder)
            checksums = {name: checksum(new / name) for name in sorted(contents) if name != PICTURE}
            manifest = {_VERSION_KEY: FORMAT} | files[MANIFEST] | {"files": checksums}
            _write_file(new / MANIFEST, manifest | {"checksum": digest(manifest)}, folder)
            if previous is not None:
                folder.rename(old)
            new.rename(folder)
            revisions[folder] = digest(manifest)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(new, ignore_errors=True)


def _unshared(tensors: dict[str, Any]) -> dict[str, Any]:
    """safetensors refuses tensors that share memory."""
    users = Counter(x.untyped_storage().data_ptr() for x in tensors.values())
    return {
        name: (x.clone() if users[x.untyped_storage().data_ptr()] > 1 else x).contiguous()
        for name, x in tensors.items()
    }


def _write_file(file: Path, content: Any, run_folder: Path) -> None:
    if file.suffix == ".safetensors":
        file.touch()
        mode = file.stat().st_mode  # save_file makes a file that only its owner can read
        save_tensors(_unshared(content), file, run_folder)
        file.chmod(mode)
    else:
        file.write_bytes(
            json.dumps(content, indent=1).encode() if file.suffix == ".json" else content
        )
    flush(file)


def read_run(path: str | os.PathLike, *, mapped: bool) -> tuple[Run, Revisions]:
    """`mapped` tensors are read as they are needed, and so would follow a file that is overwritten."""
    folder = Path(path).resolve()
    if not folder.parent.is_dir():
        raise FileNotFoundError(f"{path} is not a run: there is no such folder")
    with _exclusive(folder):
        files = {MANIFEST: _manifest(Path(path))}
        for name, saved in files[MANIFEST]["files"].items():
            file = Path(path) / Path(name).name
            if not file.is_file():
                raise ValueError(f"{file} is missing: the run is damaged")
            is_json = file.suffix == ".json"
            content = file.read_bytes() if is_json or not mapped else None
            if saved != (
                checksum(file) if content is None else hashlib.sha256(content).hexdigest()
            ):
                raise ValueError(f"{file} has changed since it was saved: the run is damaged")
            if content is None:
                files[name] = safetensors.torch.load_file(file)
            else:
                files[name] = json.loads(content) if is_json else safetensors.torch.load(content)
    return _from_files(files), {folder: digest(files[MANIFEST])}
