"""The `mmrec-fast` command. Commands import torch only once they run, so `--help` is quick."""

import logging
import sys

import typer

from mmrec_fast._runtime.launch import is_main_process
from mmrec_fast.cli import about, serve, study, train
from mmrec_fast.cli.printing import printable

app = typer.Typer(
    help="Train multimodal graph recommenders, and get recommendations from them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS = (
    train.demo,
    train.train,
    serve.recommend,
    serve.similar,
    serve.export,
    serve.add_items,
    serve.evaluate,
    study.tune,
    study.compare,
    about.info,
)
for command in COMMANDS:
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("mmrec_fast")
    log.setLevel(logging.INFO if is_main_process() else logging.WARNING)
    log.addHandler(handler := logging.StreamHandler())
    try:
        app(arguments, prog_name="mmrec-fast")
    except (ValueError, IndexError, OSError, ImportError, MemoryError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
