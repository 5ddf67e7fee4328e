"""Dask tasks on workers that may die or freeze at any time.

Every task is pinned to a worker, and the driver does the recovery. Dask's own would leave a task on a frozen
worker for five minutes, and could put two tasks of one leg on the same thread.
"""

from __future__ import annotations

import concurrent.futures
import itertools
import pickle
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import dask
from distributed import Client, Future

from tidemill.cluster.dask.internals import WorkerLostError, fetch
from tidemill.cluster.dask.membership import Membership
from tidemill.cluster.local import explained
from tidemill.errors import TidemillError
from tidemill.training.rank import LinkError

# A poll takes milliseconds from the steps, where the scheduler shares their cores.
_POLL_SECONDS = 0.5
# On a large cluster, the scheduler takes a while to list its workers.
_MOST_TIME_POLLING = 0.2


class RemoteCall:
    """A call that travels as plain bytes, and that `pickle.loads(message)` makes.

    The scheduler then needs no Tidemill, and never searches our arguments for tasks.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, *arguments
        self.message = pickle.dumps(self, pickle.HIGHEST_PROTOCOL)

    def __reduce__(self) -> tuple[Any, ...]:
        return _attempt, self._call


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """Expected failures come back as values, so that a worker logs no traceback for what the driver explains."""
    try:
        with explained():
            return function(*arguments)
    except (TidemillError, LinkError) as error:
        # A new one, since the traceback would keep the task's buffers alive.
        return type(error)(*error.args)


class PinnedTask(NamedTuple):
    worker: str
    call: RemoteCall
    item: int = 0


def task_keys(client: Client, name: str) -> Iterator[Any]:
    """Keys for a run's tasks of one name. The dashboard shows it without the hexadecimal part.

    The scheduler keeps a record of each group of keys for as long as it runs, and starts a new record whenever a
    group has no task left. One trivial task therefore stays, or the scheduler would grow with every leg.
    """
    keys = zip(itertools.repeat(f"{name}-{uuid.uuid4().hex}"), itertools.count())
    _anchor = client.submit(int, key=next(keys))
    yield from keys


class PendingTasks:
    """Submitted tasks. Closing cancels those that are left; with `keep`, finished ones are held until then."""

    def __init__(self, client: Client, membership: Membership, keys: Iterator[Any], keep: bool) -> None:
        self._client, self._membership, self._keys, self._keep = client, membership, keys, keep
        self.tasks: dict[concurrent.futures.Future[Any], tuple[PinnedTask, Future[Any]]] = {}
        self._kept: list[Future[Any]] = []
        self._finished: SimpleQueue[concurrent.futures.Future[Any]] = SimpleQueue()
        self._poll_due = time.monotonic() + _POLL_SECONDS

    def submit(self, tasks: Sequence[PinnedTask]) -> None:
        """Tasks that are submitted together get one place in the scheduler's order, which every worker follows.

        So two runs can't deadlock by each holding a thread that the other's leg needs, and there is no lock
        for a dead driver to leave behind.
        """
        pins = {next(self._keys): task.worker for task in tasks}
        messages = [task.call.message for task in tasks]
        with dask.annotate(workers=pins.get):  # type: ignore[attr-defined]
            futures = self._client.map(pickle.loads, messages, key=list(pins), pure=False, fifo_timeout="0s")
        for task, future in zip(tasks, futures, strict=True):
            outcome = fetch(self._client, future)
            self.tasks[outcome] = task, future
            outcome.add_done_callback(self._finished.put)

    def completed(self) -> Iterator[tuple[PinnedTask, Any]]:
        """The tasks that end in the next moment, each with its outcome: a result or an exception."""
        with suppress(Empty):
            outcome = self._finished.get(timeout=_POLL_SECONDS)
            while True:
                if outcome in self.tasks:
                    lost = outcome.cancelled()
                    yield (
                        self._end(outcome),
                        WorkerLostError() if lost else outcome.exception() or outcome.result(),
                    )
                outcome = self._finished.get_nowait()
        if self.tasks and (started := time.monotonic()) > self._poll_due:
            alive = set(self._membership.alive())
            self._poll_due = started + max(_POLL_SECONDS, (time.monotonic() - started) / _MOST_TIME_POLLING)
            for outcome, (task, _) in list(self.tasks.items()):
                if task.worker not in alive:
                    yield self._end(outcome), WorkerLostError()

    def close(self) -> None:
        for outcome in list(self.tasks):
            self._end(outcome)
        while self._kept:
            self._kept.pop().release()

    def _end(self, outcome: concurrent.futures.Future[Any]) -> PinnedTask:
        task, future = self.tasks.pop(outcome)
        if outcome.cancel() or not self._keep:
            future.release()
        else:
            self._kept.append(future)
        return task
