"""A call that travels through Dask as plain bytes, and whose expected failures come back as values.

The scheduler then needs no Tidemill and never searches our arguments for tasks, and a worker doesn't log
a traceback for what the driver will explain.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from tidemill.cluster.local import explained
from tidemill.errors import TidemillError
from tidemill.training.rank import LinkError


class Errand:
    """`pickle.loads(errand.message)` makes the call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, *arguments
        self.message = pickle.dumps(self, pickle.HIGHEST_PROTOCOL)

    def __reduce__(self) -> tuple[Any, ...]:
        return _attempt, self._call


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with explained():
            return function(*arguments)
    except (TidemillError, LinkError) as error:
        # A new one, since the traceback would keep the task's buffers alive.
        return type(error)(*error.args)
