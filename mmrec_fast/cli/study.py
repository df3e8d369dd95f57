"""Commands that train many models on one dataset."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mmrec_fast._runtime.launch import is_distributed
from mmrec_fast.cli import options as o
from mmrec_fast.cli.data_flags import Loader, with_data_flags
from mmrec_fast.cli.printing import print_table, printable

Folder = Annotated[Path, Option(help="The folder for the results.", show_default=False)]


def _require_alone() -> None:
    if is_distributed():
        raise ValueError("only train runs under torchrun. Start this command by itself.")


@with_data_flags
def tune(
    load: Loader,
    out: Folder,
    model: o.ModelName = o.DEFAULT_MODEL,
    over: Annotated[
        list[str] | None,
        o.text("Choices A,B,C or a range LOW:HIGH. [default: the model's ranges]", "NAME=VALUES"),
    ] = None,
    trials: Annotated[
        int | None, Option(help="Of Optuna. [default: 30, or the whole grid of choices]")
    ] = None,
    epochs: o.Epochs = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    changes: o.Changes = None,
    resume: o.Resume = False,
    memory_check: o.MemoryCheck = True,
    overwrite: o.Overwrite = False,
) -> None:
    """Search for a model's best settings, on validation rows alone."""
    _require_alone()
    from mmrec_fast import studies

    fixed, space = o.settings(changes, epochs=epochs, seed=seed), o.settings(over, flag="--over")
    where: dict[str, Any] = {
        "protocol": load.protocol,
        "out": out,
        "overwrite": overwrite,
        "resume": resume,
        "device": device,
        "memory_check": memory_check,
    }
    found = studies.tune(
        model,
        load.for_models(model),
        space,
        trials=trials,
        **where,
        **fixed,
    )
    names = [*found["trials"][0]["values"]]
    rows = (
        [
            f"{t['score']:.4f}",
            *(str(t["settings"][n]) for n in names),
            str(len(t["curve"])),
            t["state"],
        ]
        for t in sorted(found["trials"], key=lambda trial: -trial["score"])
    )
    print_table([f"valid {found['metric']}", *names, "epochs", "state"], rows)
    best = (part for name, value in found["best"].items() for part in ("--set", f"{name}={value}"))
    print(printable(f"To train the best: --model {found['model']} {shlex.join(best)}"))


@with_data_flags
def compare(
    load: Loader,
    out: Folder,
    model: Annotated[
        list[str] | None,
        o.text(
            "Repeat for several. [default: ours, and the quicker baselines]",
            "NAME[:SETTING=VALUE]...",
        ),
    ] = None,
    seeds: Annotated[str, Option(help="How many, or which: 0,1,2.")] = "3",
    epochs: o.Epochs = None,
    device: o.Device = "auto",
    changes: o.Changes = None,
    resume: o.Resume = False,
    memory_check: o.MemoryCheck = True,
    overwrite: o.Overwrite = False,
) -> None:
    """Train several models with several seeds, and tabulate their test figures."""
    numbers = [part.strip() for part in seeds.split(",") if part.strip()]
    if not numbers or not all(map(str.isdecimal, numbers)):
        raise ValueError(f"--seeds takes a count, or seeds such as 0,1,2, got {seeds!r}")
    _require_alone()
    from mmrec_fast import studies
    from mmrec_fast.studies.comparison import contender

    labels = [name for text in model or () for name in ([text] if ":" in text else text.split(","))]
    models = [contender(label, {})[0] for label in labels]
    where: dict[str, Any] = {
        "protocol": load.protocol,
        "out": out,
        "overwrite": overwrite,
        "resume": resume,
        "device": device,
        "memory_check": memory_check,
    }
    chosen = [*map(int, numbers)] if "," in seeds else int(seeds)
    shared = o.settings(changes, epochs=epochs)
    comparison = studies.compare(labels, load.for_models(*models), seeds=chosen, **where, **shared)
    print(*map(printable, comparison.markdown().splitlines()), f"Saved in {out}", sep="\n")
