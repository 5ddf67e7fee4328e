"""Tasks under way on workers that may die or freeze at any time.

Every task is pinned to a worker, and the driver does the recovery. Dask's own would leave a task on a frozen
worker for five minutes, and could put two tasks of one leg on the same thread.
"""

from __future__ import annotations

import pickle
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker

from tidemill.cluster.errands import Errand
from tidemill.cluster.roster import FROZEN_SECONDS, Roster

POLL_SECONDS = 0.2


class WorkerLostError(Exception):
    """A task's worker died, froze or was cut off."""


class Flight:
    """Closing it cancels the tasks that are left."""

    def __init__(self, client: Client, roster: Roster, name: str) -> None:
        self._client, self._roster, self._name = client, roster, name
        self.tasks: dict[Future[Any], tuple[str, Any]] = {}
        self._finished: SimpleQueue[Future[Any]] = SimpleQueue()
        self._polled = time.monotonic()

    def send(self, worker: str, errand: Errand, label: Any) -> None:
        # The dashboard names a task by its key, less the hexadecimal part.
        key = f"{self._name}-{uuid.uuid4().hex}"
        future = self._client.submit(pickle.loads, errand.message, key=key, workers=[worker], pure=False)
        self.tasks[future] = worker, label
        future.add_done_callback(self._finished.put)

    def landings(self) -> Iterator[tuple[str, Any, Any]]:
        """The worker, label and outcome (a result or an exception) of what ends in the next moment."""
        with suppress(Empty):
            future = self._finished.get(timeout=POLL_SECONDS)
            if future in self.tasks:
                yield *self.tasks.pop(future), self._outcome(future)
        if self.tasks and time.monotonic() - self._polled > POLL_SECONDS:
            alive, self._polled = self._roster.alive(), time.monotonic()
            for future, (worker, label) in list(self.tasks.items()):
                if worker not in alive:
                    del self.tasks[future]
                    future.release()
                    yield worker, label, WorkerLostError()

    def close(self) -> None:
        while self.tasks:
            self.tasks.popitem()[0].release()

    @staticmethod
    def _outcome(future: Future[Any]) -> Any:
        try:
            return future.exception() if future.status == "error" else future.result(FROZEN_SECONDS)
        except (TimeoutError, CancelledError):
            return WorkerLostError()
        finally:
            future.release()


def is_loss(outcome: Any) -> bool:
    return isinstance(outcome, WorkerLostError | KilledWorker)
