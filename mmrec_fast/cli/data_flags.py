"""The flags that say how to read and split a dataset, for every command that trains."""

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from mmrec_fast.cli import options as o
from mmrec_fast.cli.config import SETTINGS, apply_config
from mmrec_fast.data.options import IMAGE_ENCODER, SPLITS, TEXT_ENCODER, DataOptions


@dataclass(frozen=True)
class Loader:
    """What the flags say of a dataset. It is read only once the other arguments have been checked."""

    source: Path | list[Path]
    protocol: str | None
    keywords: dict[str, Any]

    def for_models(self, *models: Any) -> Callable[[], Any]:
        def load() -> Any:
            from mmrec_fast.data.load import load_dataset
            from mmrec_fast.training.job import protocol_for

            protocol = protocol_for(models, self.protocol)
            return load_dataset(self.source, protocol=protocol, **self.keywords)

        return load


def _loader(
    data: Annotated[
        list[Path],
        Argument(
            help="The interaction log: its files, its folder, or - for a pipe.", show_default=False
        ),
    ],
    device: o.Device = "auto",
    items: o.Items = None,
    item_id: o.ItemId = None,
    title: o.Title = None,
    text: o.Text = None,
    image: o.Image = None,
    features: o.Features = None,
    entity: Annotated[
        list[str] | None,
        o.text("A column of entities. Repeat for several.", "COLUMN[:SEPARATOR]"),
    ] = None,
    keep_column: Annotated[
        list[str] | None,
        o.text("A column to filter on when serving. Repeat for several.", "COLUMN[:SEPARATOR]"),
    ] = None,
    triples: Annotated[Path | None, o.text("A table of head, relation and tail.", "FILE")] = None,
    entity_links: Annotated[
        Path | None, o.text("A table of item and entity, for --triples.", "FILE")
    ] = None,
    text_encoder: Annotated[str, Option(help="A hub name or a folder.")] = TEXT_ENCODER,
    image_encoder: Annotated[str, Option(help="A hub name or a folder.")] = IMAGE_ENCODER,
    user_column: o.UserColumn = None,
    item_column: o.ItemColumn = None,
    rating_column: o.RatingColumn = None,
    time_column: o.TimeColumn = None,
    split_column: o.SplitColumn = None,
    event_column: o.EventColumn = None,
    event: o.Event = None,
    weight_column: o.WeightColumn = None,
    quantity_column: o.QuantityColumn = None,
    returned_column: o.ReturnedColumn = None,
    item_separator: o.ItemSeparator = None,
    date_format: o.DateFormat = None,
    encoding: o.Encoding = "utf-8",
    protocol: Annotated[
        str | None,
        o.text(
            "top-k ranks all items, and ratings tells likes from dislikes. [default: the model's]",
            "NAME",
        ),
    ] = None,
    split: Annotated[str, Option(help=f"One of {', '.join(SPLITS)}.")] = "auto",
    split_seed: Annotated[int, Option(help="Of a random split.")] = 0,
    min_rating: o.MinRating = None,
    core: Annotated[int, Option(help="Keep the users and items with this many likes.")] = 0,
    config: Annotated[
        Path | None,
        Option(
            help="Flags and settings, in YAML, TOML or JSON.",
            metavar="FILE",
            is_eager=True,
            callback=apply_config,
            show_default=False,
        ),
    ] = None,
) -> Loader:
    keywords = o.data_keywords(locals())
    DataOptions(**keywords)

    keywords.pop("protocol", None)
    return Loader(data[0] if len(data) == 1 else data, protocol, keywords)


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the DATA argument and its flags in the place of the command's first parameter, `load`."""
    _, *own = inspect.signature(command).parameters.values()
    flags = inspect.signature(_loader).parameters

    @functools.wraps(command)
    def wrapped(context: Context, **given: Any) -> None:
        given["changes"] = [*context.meta.get(SETTINGS, ()), *(given["changes"] or ())]
        if "" not in sys.path:
            sys.path.append("")  # so that package.module:Class is also found in the current folder
        load = _loader(**{name: given[name] for name in flags})
        command(load, **{parameter.name: given[parameter.name] for parameter in own})

    data, _, *others = flags.values()
    context = inspect.Parameter("context", data.kind, annotation=Context)
    parameters = [context, data, *own, *others]
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {p.name: p.annotation for p in parameters}
    return wrapped
