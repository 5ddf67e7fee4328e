"""Tasks under way on workers that may die or freeze at any time.

Every task is pinned to a worker, and the driver does the recovery. Dask's own would leave a task on a frozen
worker for five minutes, and could put two tasks of one leg on the same thread.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import itertools
import pickle
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from dask.base import annotate
from distributed import Client, Future, KilledWorker

from tidemill.cluster.errands import Errand
from tidemill.cluster.roster import NO_SCHEDULER, Roster

# A poll takes milliseconds from the steps, where the scheduler shares their cores.
_POLL_SECONDS = 0.5
# On a large cluster, the scheduler takes a while to list its workers.
_MOST_TIME_POLLING = 0.2


class WorkerLostError(Exception):
    """A task's worker died, froze or was cut off."""


class Task(NamedTuple):
    worker: str
    errand: Errand
    label: int = 0


class TaskGroup:
    """A run's tasks of one name.

    The scheduler keeps a record of each group for as long as it runs, and starts a new record whenever a group
    has no task left. One trivial task therefore stays, or the scheduler would grow with every leg.
    """

    def __init__(self, client: Client, name: str) -> None:
        # The dashboard shows the name without the hexadecimal part.
        self._name, self._numbers = f"{name}-{uuid.uuid4().hex}", itertools.count()
        self._anchor = client.submit(int, key=self.new_key())

    def new_key(self) -> Any:
        return self._name, next(self._numbers)


class Flight:
    """Closing it cancels the tasks that are left. With `keep`, it also holds the finished ones until then."""

    def __init__(self, client: Client, roster: Roster, group: TaskGroup, keep: bool = False) -> None:
        self._client, self._roster, self._group, self._keep = client, roster, group, keep
        self.tasks: dict[concurrent.futures.Future[Any], tuple[Task, Future[Any]]] = {}
        self._kept: list[Future[Any]] = []
        self._finished: SimpleQueue[concurrent.futures.Future[Any]] = SimpleQueue()
        self._poll_due = time.monotonic() + _POLL_SECONDS

    def send(self, tasks: Sequence[Task]) -> None:
        """Tasks that are sent together get one place in the scheduler's order, which every worker follows.

        So two runs can't deadlock by each holding a thread that the other's leg needs, and there is no lock
        for a dead driver to leave behind.
        """
        pins = {self._group.new_key(): task.worker for task in tasks}
        messages = [task.errand.message for task in tasks]
        with annotate(workers=pins.get):
            futures = self._client.map(pickle.loads, messages, key=list(pins), pure=False, fifo_timeout="0s")
        loop: Any = self._client.loop
        for task, future in zip(tasks, futures, strict=True):
            outcome = asyncio.run_coroutine_threadsafe(self._fetch(future), loop.asyncio_loop)
            self.tasks[outcome] = task, future
            outcome.add_done_callback(self._finished.put)

    def landings(self) -> Iterator[tuple[Task, Any]]:
        """The tasks that end in the next moment, each with its outcome: a result or an exception."""
        with suppress(Empty):
            outcome = self._finished.get(timeout=_POLL_SECONDS)
            while True:
                if outcome in self.tasks:
                    result = (
                        WorkerLostError() if outcome.cancelled() else outcome.exception() or outcome.result()
                    )
                    yield self._end(outcome), result
                outcome = self._finished.get_nowait()
        if self.tasks and (started := time.monotonic()) > self._poll_due:
            alive = set(self._roster.alive())
            self._poll_due = started + max(_POLL_SECONDS, (time.monotonic() - started) / _MOST_TIME_POLLING)
            for outcome, (task, _) in list(self.tasks.items()):
                if task.worker not in alive:
                    yield self._end(outcome), WorkerLostError()

    def close(self) -> None:
        for outcome in list(self.tasks):
            self._end(outcome)
        while self._kept:
            self._kept.pop().release()

    def _end(self, outcome: concurrent.futures.Future[Any]) -> Task:
        task, future = self.tasks.pop(outcome)
        if outcome.cancel() or not self._keep:
            future.release()
        else:
            self._kept.append(future)
        return task

    async def _fetch(self, future: Future[Any]) -> Any:
        if error := await future.exception():
            return WorkerLostError() if isinstance(error, KilledWorker) else error
        if future.status == "finished":
            # Client.gather would join this to other fetches, which one frozen worker would then hold up.
            scheduler: Any = self._client.scheduler
            with suppress(*NO_SCHEDULER):
                answer = await scheduler.gather(keys=[future.key])
                if answer["status"] == "OK":
                    return answer["data"][future.key]
        return WorkerLostError()
