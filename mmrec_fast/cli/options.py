"""Flags that several commands share."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mmrec_fast.data.options import DataOptions


def text(help: str, metavar: str = "COLUMN") -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


DEFAULT_MODEL = "smoothgcn"
MODELS = (
    "smoothgcn, upgcn, crmman, freedom, lattice, slmrec, dualgnn, grcn, mgat, mmgcn, vbpr, ckan, kgat, "
    "kgcn, cke, lightgcn, bpr; a baseline: popularity, likerate, trending, buyagain, itemknn, ease; "
    "or your own, as package.module:Class."
)
_NOT_SETTINGS = {
    "model",
    "models",
    "data",
    "space",
    "trials",
    "seeds",
    "out",
    "overwrite",
    "resume",
    "device",
    "progress",
    "distributed",
    "memory_check",
    "start_from",
    "protocol",
    "on_epoch",
}

ModelName = Annotated[str, Option(help=MODELS)]
Epochs = Annotated[int | None, Option(help="The most epochs to train for.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same run.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting of the model.")
]
Resume = Annotated[bool, Option("--resume", help="Carry on from where it stopped, if it did.")]
Run = Annotated[Path, Argument(help="A folder that `train` wrote.", show_default=False)]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
MemoryCheck = Annotated[bool, Option(help="Refuse a job that is estimated not to fit in memory.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

UserColumn = Annotated[str | None, text("The log's user column, if its name is unusual.")]
ItemColumn = Annotated[str | None, text("The log's item column, if its name is unusual.")]
RatingColumn = Annotated[str | None, text("The log's rating column, or none.")]
TimeColumn = Annotated[str | None, text("The log's date column, or none.")]
DateFormat = Annotated[str | None, text("Such as %d/%m/%Y.", "FORMAT")]
SplitColumn = Annotated[str | None, text("The log's column of train, valid and test, or none.")]
EventColumn = Annotated[str | None, text("The log's column of kinds of event, or none.")]
Event = Annotated[
    list[str] | None, text("The weight of one kind of event. Repeat for each.", "NAME=WEIGHT")
]
WeightColumn = Annotated[str | None, text("The log's column of how much each row counts.")]
QuantityColumn = Annotated[str | None, text("The log's quantity column, or none.")]
ReturnedColumn = Annotated[
    str | None, text("The log's column that marks a purchase as returned, or none.")
]
ItemSeparator = Annotated[str | None, text("Between several items in one cell, or none.", "TEXT")]
MinRating = Annotated[
    float | None, Option(help="The lowest rating that is a like. [default: the scale's middle]")
]
Encoding = Annotated[str, Option(help="Of text files.")]

Items = Annotated[Path | None, text("A table with one row per item.", "FILE")]
ItemId = Annotated[str | None, text("The item table's ID column.")]
Title = Annotated[str | None, text("The item table's title column.")]
Text = Annotated[list[str] | None, text("A column of text to encode. Repeat to join several.")]
Image = Annotated[str | None, text("A column of image paths, relative to the item table.")]
Features = Annotated[
    list[str] | None, text("Your own vectors: a table, .npz or .npy.", "NAME=FILE")
]


def assignments(flag: str, values: list[str] | None) -> dict[str, str]:
    for value in values or ():
        if "=" not in value:
            raise ValueError(f"{flag} takes NAME=VALUE, got {value!r}")
    return {name.strip(): value for name, _, value in (v.partition("=") for v in values or ())}


def settings(changes: list[str] | None, flag: str = "--set", **flags: Any) -> dict[str, Any]:
    """A model's settings, from NAME=VALUE and from those of the flags that were given."""
    given = {name.replace("-", "_"): value for name, value in assignments(flag, changes).items()}
    for name in given.keys() & _NOT_SETTINGS:
        raise ValueError(f"there is no setting {name!r}")
    return given | {name: str(value) for name, value in flags.items() if value is not None}


def data_keywords(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that are data options and were given."""
    given = {
        f.name: arguments[f.name] for f in fields(DataOptions) if arguments.get(f.name) is not None
    }
    if arguments.get("event"):
        given["events"] = assignments("--event", arguments["event"])
    return given | {"features": assignments("--features", given.get("features"))}
