"""Progress for a program: a line in a notebook's cell, and anywhere else what the command shows."""

from __future__ import annotations

import sys
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Self

from tidemill.progress import Progress
from tidemill.terminal import TerminalProgress
from tidemill.wording import plain

_BAR_WIDTH = 24
# A notebook's server cuts off a cell that sends too many messages.
_REFRESH_SECONDS = 0.2


def displayed(progress: bool) -> AbstractContextManager[Progress]:
    if not progress:
        return nullcontext(Progress())
    is_notebook = type(sys.stdout).__module__.startswith("ipykernel")
    return NotebookProgress() if is_notebook else TerminalProgress()


class NotebookProgress(Progress):
    """One line that rewrites itself, which needs no widgets. It is on stdout, since a notebook shows stderr in red."""

    def __init__(self) -> None:
        self._width, self._due = 0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._replace("", end="\r" * bool(self._width))

    def say(self, message: str) -> None:
        for line in message.split("\n"):
            self._replace(line, end="\n")
            self._width = 0

    def advance(self, activity: str, done: int, total: int | None, detail: str = "") -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _REFRESH_SECONDS
            bar = f"{'━' * (_BAR_WIDTH * done // total):·<{_BAR_WIDTH}} {done / total:4.0%}" if total else ""
            self._replace(" ".join(filter(None, [activity, bar, detail])))

    def _replace(self, text: str, end: str = "") -> None:
        line = plain(text).ljust(self._width)
        print("\r" * bool(self._width) + line, end=end, flush=True)
        self._width = len(line)
