"""The run that is being served. It is replaced when its folder holds another."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mmrec_fast._runtime.memory import drop_idle
from mmrec_fast.recommender.requests import Request
from mmrec_fast.recommender.run_format import read_run
from mmrec_fast.recommender.scoring import Scorer

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.5


class LiveRun:
    """A request reads `scorer` once, and so is answered from one run, whatever happens meanwhile."""

    def __init__(self, folder: str | os.PathLike) -> None:
        self.folder = Path(folder).absolute()  # an overwrite removes the folder that "." means
        self.error: str | None = None  # why what is in the folder now is not being served
        self._files = self._look()
        self._load()

    def _look(self) -> list[tuple] | None:
        """Enough to tell that a file has changed. None while the folder is being swapped."""
        with contextlib.suppress(OSError):
            states = ((file.name, file.stat()) for file in sorted(self.folder.iterdir()))
            return [
                (name, state.st_ino, state.st_size, state.st_ctime_ns) for name, state in states
            ]
        return None

    def _load(self) -> None:
        run, revisions = read_run(self.folder, mapped=False)
        needed = {"trained_items": run.weights["trained_items"]}
        scorer = Scorer(replace(run, weights=needed, anchors={}, evaluated=None, validated=None))
        # A first answer builds the indexes, and shows that the run works.
        Request(scorer, 1).for_users(run.user_ids[:1])
        scorer.has_vector("")
        (revision,) = revisions.values()
        self.scorer, self.revision = scorer, revision[:12]

    def refresh(self) -> None:
        files = self._look()
        if files is None or files == self._files:
            return
        self._files = files
        try:
            self._load()
        except Exception as error:  # whatever is wrong with the new run, the old one still works
            self.error = str(error) or type(error).__name__
            log.warning("Keeping the run that is loaded: %s", self.error)
        else:
            self.error = None
            log.info("Now serving revision %s", self.revision)
        drop_idle()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_SECONDS_BETWEEN_LOOKS):
                self.refresh()

        (thread := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
