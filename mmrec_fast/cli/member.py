"""How a command behaves as one of the processes that torchrun starts."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any

from mmrec_fast.launch import launched


@contextlib.contextmanager
def as_team_member() -> Iterator[None]:
    """torchrun ends the other processes when one dies. They then say so, as they do when they find
    it gone themselves."""
    from mmrec_fast.team import TeamError

    if not launched():
        yield
        return

    def stop(*_: Any) -> None:
        raise TeamError("the launcher stopped this process, as it does when another has stopped")

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is about to end, with its message
