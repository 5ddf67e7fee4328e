"""How work is handed to the workers by code that knows nothing of Dask."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Mapper(Protocol):
    def __call__(
        self, name: str, function: Callable[[Item], Result], items: Sequence[Item], /
    ) -> list[Result]:
        """The function's result for each item, in their order, wherever it was computed."""
