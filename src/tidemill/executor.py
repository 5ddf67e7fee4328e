"""The executor runs a run's work: on Dask's workers or on threads of this process, with the same results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from tidemill.training.loop import ProcessGroup
    from tidemill.training.plan import Plan

Item = TypeVar("Item")
Result = TypeVar("Result")


class Mapper(Protocol):
    """An executor's `map`, which is all that reading and scoring need of it."""

    def __call__(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], /
    ) -> list[Result]:
        """The function's result for each item, in their order. `name` is shown as the activity."""


class Executor(Protocol):
    @property
    def recoveries(self) -> int:
        """How often work was done again after a fault."""

    @property
    def map(self) -> Mapper: ...

    def on_gpus(self) -> bool: ...

    def process_group(self, plan: Plan) -> ProcessGroup:
        """The workers that compute a plan's legs together."""


def serially(name: str, function: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
    """A mapper without workers."""
    return [function(item) for item in items]
