"""The `mmrec-fast` command. Commands import torch only once they run, so `--help` is quick."""

import atexit
import gc
import logging
import signal
import sys
import traceback

import typer

from mmrec_fast._runtime.launch import is_main_process
from mmrec_fast._runtime.spelling import spelling_flags
from mmrec_fast._runtime.termination import clean_up_and_terminate
from mmrec_fast.cli import about, runs, serve, study, train
from mmrec_fast.cli.printing import printable

app = typer.Typer(
    help="Train multimodal graph recommenders, and get recommendations from them.",
    epilog="Add --traceback to any command to see where an error arose.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS = (
    train.demo,
    train.train,
    runs.recommend,
    runs.similar,
    serve.serve,
    runs.export,
    runs.add_items,
    runs.evaluate,
    study.tune,
    study.compare,
    about.info,
)
for command in COMMANDS:
    app.command()(command)


def _describe(error: Exception) -> str:
    """Our own errors say all that is needed. Any other is shown with its type."""
    message = printable(str(error)).strip()
    if isinstance(error, MemoryError) and not message:
        return "out of memory"
    if isinstance(error, ValueError | IndexError | OSError | ImportError | MemoryError) and message:
        return message
    return f"{type(error).__name__}: {message} (add --traceback to see where)"


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # the process is this command's own
        arguments = sys.argv[1:]
        # Collecting torch's objects as Python ends would take a fifth of a short command's time.
        atexit.register(gc.freeze)
        signal.signal(signal.SIGTERM, clean_up_and_terminate)
    log = logging.getLogger("mmrec_fast")
    log.setLevel(logging.INFO if is_main_process() else logging.WARNING)
    log.addHandler(handler := logging.StreamHandler())
    try:
        with spelling_flags():
            app([word for word in arguments if word != "--traceback"], prog_name="mmrec-fast")
    except Exception as error:
        if "--traceback" in arguments:
            traceback.print_exception(error)
        print(f"error: {_describe(error)}", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
