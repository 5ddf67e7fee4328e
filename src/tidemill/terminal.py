"""What the commands print: progress on stderr, and results on stdout."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from tidemill.progress import Progress
from tidemill.wording import plain

if TYPE_CHECKING:
    import rich.progress

_LINE_SECONDS = 10


def tell(message: str) -> None:
    print(plain(message), file=sys.stderr)


def show(text: str) -> None:
    print(plain(text))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_table(rows: Sequence[Sequence[object]], indent: str = "") -> None:
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


class TerminalProgress(Progress):
    """Progress as a bar on a terminal. Elsewhere, such as in a cron job's log, it is a line every few seconds."""

    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._due = time.monotonic() + _LINE_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, message: str) -> None:
        tell(message)

    def advance(self, activity: str, done: int, total: int | None, detail: str = "") -> None:
        if sys.stderr.isatty():
            bar = self._bar = self._bar or _start_bar()
            (task,) = bar.tasks
            task.total, task.finished_time = total, None
            bar.update(task.id, description=activity, completed=done, detail=detail)
        elif done != total and time.monotonic() > self._due:
            self._due = time.monotonic() + _LINE_SECONDS
            tell(f"{activity}: {f'{done / total:.0%} ' if total else ''}{detail}".rstrip(": "))


def _start_bar() -> rich.progress.Progress:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}"),
        progress.BarColumn(24),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    bar.add_task("", total=None, detail="")
    bar.start()
    return bar
