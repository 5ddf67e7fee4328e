"""A call that travels through Dask as plain bytes, and whose expected failures come back as values.

The scheduler then needs no Tidemill and never searches our arguments for tasks, and a worker doesn't log
a traceback for what the driver will explain.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from tidemill.cluster.channel import LinkError
from tidemill.errors import TidemillError
from tidemill_kernels import DeviceError


class Errand:
    """`pickle.loads(errand.message)` makes the call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, *arguments
        self.message = pickle.dumps(self, pickle.HIGHEST_PROTOCOL)

    def __reduce__(self) -> tuple[Any, ...]:
        return _attempt, self._call


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (TidemillError, LinkError) as error:
        # A new one, since the traceback would keep the task's buffers alive.
        return type(error)(*error.args)
    except DeviceError as error:
        return TidemillError(str(error))
    except MemoryError as error:
        return TidemillError(
            f"A worker ran out of memory ({error}). Use a smaller model, batch_size or cluster.cache_mb."
        )
