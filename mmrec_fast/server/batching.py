"""Answers together the requests that arrive together, in one pass over the item table."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from typing import Any

Answer = Callable[[Sequence[str]], Sequence[Any]]  # gives one result per ID

_QUIET_TURNS = 2  # of the event loop, which is how long a request takes from its socket to here
_FULL_BATCH = 32


class Batcher:
    """It waits for no timer: a batch starts as soon as no more requests for it are coming in.

    Batches run on the event loop, since a second thread would spend its time waiting for the GIL.
    """

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[tuple[str, asyncio.Future]]] = {}

    def ask(self, kind: Hashable, answer: Answer, name: str) -> asyncio.Future:
        """Requests of one `kind` must have the same `answer`."""
        loop = asyncio.get_running_loop()
        if kind not in self._waiting:
            self._waiting[kind] = []
            loop.call_soon(self._run_when_quiet, kind, answer, 0, 0)
        self._waiting[kind].append((name, future := loop.create_future()))
        return future

    def _run_when_quiet(
        self, kind: Hashable, answer: Answer, earlier: int, quiet_turns: int
    ) -> None:
        count = len(self._waiting[kind])
        quiet_turns = quiet_turns + 1 if count == earlier else 0
        if quiet_turns < _QUIET_TURNS and count < _FULL_BATCH:
            asyncio.get_running_loop().call_soon(
                self._run_when_quiet, kind, answer, count, quiet_turns
            )
        else:
            self._run(kind, answer)

    def _run(self, kind: Hashable, answer: Answer) -> None:
        waiting = [(name, future) for name, future in self._waiting.pop(kind) if not future.done()]
        try:
            results = answer([name for name, _ in waiting])
        except Exception as error:
            for _, future in waiting:
                future.set_exception(error)
        else:
            for (_, future), result in zip(waiting, results, strict=True):
                future.set_result(result)
