"""How a run reports its progress. The base class is silent; the command and the flows subclass it."""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


class Progress:
    def stage(self, name: str, work: Callable[[], Result]) -> Result:
        """Run one stage. A flow runs it as a task."""
        return work()

    def advance(self, activity: str, done: int, total: int | None, detail: str = "") -> None:
        """`total` is None while the end is not known."""

    def say(self, message: str) -> None:
        """A line that stays, such as a file's fate or a lost worker."""
