"""Names an option in a message as its reader types it: as a flag, or as a Python keyword."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_on_command_line = ContextVar("on_command_line", default=False)
# Python takes a dict of events, where the command line repeats --event, and `from` is its keyword.
_OTHER_FLAGS = {"events": "event", "start_from": "from"}


@contextlib.contextmanager
def spelling_flags(enabled: bool = True) -> Iterator[None]:
    token = _on_command_line.set(enabled)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def option(name: str, value: Any = None) -> str:
    """`option("time_column", "none")` is --time-column none, or time_column="none". Without a value it
    is --time-column, or `time_column`."""
    if not _on_command_line.get():
        if value is None:
            return f"`{name}`"
        return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"
    flag = _OTHER_FLAGS.get(name, name.replace("_", "-"))
    if value is False:
        return f"--no-{flag}"
    return f"--{flag}" if value is None or value is True else f"--{flag} {value}"
